"""Putting the rows of a run in the order of time: newest-first files, midnight, clock changes and repeated stamps."""

import numpy as np

from dynid._data.clock import Clock
from dynid._data.daylight import evident_zone, in_zone
from dynid._errors import InputError
from dynid._types import Booleans, Floats, Integers

# The last digit of a stamp: minutes, seconds or their fractions.
_TICKS = (60, 1, 0.1, 0.01, 0.001)
REVERSED = "The newest row came first, so the rows were reversed."


def newest_first(times: Floats) -> bool:
    steps = np.diff(times)
    return bool((steps < 0).sum() > 3 * (steps > 0).sum())


def chronological(clock: Clock, rows: Integers, timezone: str | None) -> tuple[Integers, Floats, list[str]]:
    """One run's rows from the oldest on, the time that has passed at each, and notes."""
    times, notes = clock.times[rows], []
    period = clock.stamps.period if clock.stamps else None
    if period and times.max() - times.min() < period:
        # Only a drop of nearly the whole dial is a new day; a shorter one is a fault or another run.
        steps = np.diff(times)
        turns = (steps < -0.75 * period).astype(int) - (steps > 0.75 * period)
        if turns.any() and len(set(np.sign(steps + period * turns)) - {0}) == 1:
            times = times + period * np.r_[0, np.cumsum(turns)]
            notes.append(f"Column '{clock.column.name}' has no dates, and was continued where its clock starts again.")
    if newest_first(times):
        rows, times = rows[::-1], times[::-1]
        notes.append(REVERSED)
    origin = clock.stamps.origin if clock.stamps else None
    if origin is not None and timezone != "UTC" and (zone := timezone or evident_zone(times, origin)):
        passed = in_zone(times, origin, zone)
        if (skipped := np.isnan(passed)).any():
            raise InputError(
                f"The time on {clock.column.place(rows[skipped.argmax()])} does not exist in {zone}, whose clocks "
                "went forward then. Correct --timezone (timezone=)."
            )
        if (passed != times).any():
            doubt = "" if timezone else " If the clock was never changed, give --timezone UTC."
            notes.append(f"Took out the changes of daylight-saving time, as in {zone}.{doubt}")
        times = passed
    return rows, times, notes


def spread_evenly(times: Floats) -> Floats | None:
    """For a steady logger whose stamps are too coarse to tell its rows apart, the times it sampled at."""
    steps = np.diff(times)
    if steps.min() < 0 or not steps.any():
        return None
    tick = next((tick for tick in _TICKS if abs(steps[steps > 0].min() / tick - 1) < 1e-3), None)
    if tick is None:
        return None
    stretches = np.split(times, np.flatnonzero(steps > 2.5 * tick) + 1)
    # The first row with a new stamp was taken just as the clock reached it.
    changes = [np.flatnonzero(np.diff(stretch)) + 1 for stretch in stretches]
    spans = [
        (part[at[-1]] - part[at[0]], at[-1] - at[0]) for part, at in zip(stretches, changes, strict=True) if at.size
    ]
    duration, count = np.sum(spans or [(0, 0)], axis=0)
    # A few rows too many are repeats, not a faster clock.
    if count < 4 or 0.5 < count - duration / tick < max(0.1 * count, 2.5) or count < duration / tick - 0.5:
        return None
    even = []
    for stretch, at in zip(stretches, changes, strict=True):
        grid = duration / count * np.arange(len(stretch))
        grid += np.median((stretch - grid)[at]) if at.size else stretch[0]
        if np.abs(grid - stretch).max() > 1.5 * tick:
            return None
        even.append(grid)
    return np.round(np.concatenate(even), 9)


def conflicts(repeats: Booleans, values: Floats) -> Integers:
    """Of the rows that repeat the time before them, those with another value than an earlier row gave for it."""
    earlier = merge_repeats(repeats, values, "first")[np.cumsum(~repeats) - 1]
    return np.flatnonzero(((values != earlier) & ~np.isnan(values)).any(axis=1))


def merge_repeats(repeats: Booleans, values: Floats, rule: str) -> Floats:
    """One row for each time, with the first, the last or the mean of the values that each signal has there."""
    starts = np.flatnonzero(~repeats)
    known = ~np.isnan(values)
    if rule == "mean":
        counts = np.add.reduceat(known.astype(int), starts)
        return np.add.reduceat(np.where(known, values, 0), starts) / np.where(counts, counts, np.nan)
    # Both -1 and the number of rows lead to the row of NaN that is put below them.
    pick, none = (np.minimum, len(values)) if rule == "first" else (np.maximum, -1)
    rows = pick.reduceat(np.where(known, np.arange(len(values))[:, None], none), starts)
    return np.take_along_axis(np.pad(values, [(0, 1), (0, 0)], constant_values=np.nan), rows, axis=0)
