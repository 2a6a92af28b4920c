"""Output values that the sensor gave and the plant did not.

The tests are strict: a value that is wrongly kept costs some accuracy, and one that is wrongly dropped hides
something real.
"""

import dataclasses

import numpy as np
from scipy import special

from dynid._data.data import Data
from dynid._families.lags import filled
from dynid._solvers.regression import least_squares
from dynid._types import Booleans, Floats

_MIN_VALUES = 30
_BURST = 5
"""Longer excursions count only if the value stands still, as in a dropout."""
_NEIGHBOURS = 3
_SAMPLE = 20_000
_MOST = 0.3
_LONGEST_DELAY = 400


def without_spikes(data: Data, whose: str = "") -> Data:
    """The record with spikes and dropouts in its outputs as missing values, and a note for each output."""
    experiments, notes = list(data.experiments), []
    for column, name in enumerate(data.output_names):
        y = np.concatenate([run.outputs[:, column] for run in experiments])
        seen = np.flatnonzero(~np.isnan(y))
        edges = np.cumsum([len(run) for run in experiments])[:-1]
        if len(seen) < _MIN_VALUES:
            continue
        bad = np.zeros(len(y), bool)
        bad[seen] = _faults(y[seen], np.searchsorted(seen, edges))
        bad = _not_caused(bad, np.concatenate([run.inputs for run in experiments])) if bad.any() else bad
        if not 0 < bad.sum() < _MOST * len(seen):
            continue
        y[bad] = np.nan
        for index, values in enumerate(np.split(y, edges)):
            outputs = experiments[index].outputs.copy()
            outputs[:, column] = values
            experiments[index] = dataclasses.replace(experiments[index], outputs=outputs)
        notes.append(
            f"{bad.sum()} of {whose or 'the '}values of '{name}' are spikes or dropouts, the first at time "
            f"{data.time[bad.argmax()]:.10g}, and were left out. --keep-spikes (keep_spikes=True) keeps them."
        )
    if not notes:
        return data
    cleaned = data.with_experiments(experiments)
    cleaned.notes = (*data.notes, *notes)
    return cleaned


def _bridged(y: Floats, bad: Booleans) -> Floats:
    return filled(np.where(bad, np.nan, y)[:, None])[:, 0]


def _faults(y: Floats, joints: np.ndarray) -> Booleans:
    """`joints` are the first values of the later experiments, where anything may jump."""
    levels, steps = np.unique(y), np.diff(y)
    if len(levels) < 8:
        return np.zeros(len(y), bool)
    # A smaller error does little harm, or is the last digit of a coarse sensor.
    least = max(0.1 * float(np.ptp(np.quantile(y, [0.25, 0.75]))), 4 * float(np.median(np.diff(levels))))
    steps[joints[(joints > 0) & (joints < len(y))] - 1] = 0
    bad = _excursions(y, steps, max(12 * float(np.median(np.abs(steps))), 3 * least))
    near_a_joint = np.isin(np.arange(len(y)), joints[:, None] + np.arange(-2 * _NEIGHBOURS, 2 * _NEIGHBOURS))
    return bad | (_lone(y, bad, least) & ~near_a_joint)


def _excursions(y: Floats, steps: Floats, threshold: float) -> Booleans:
    """Values that a jump leads to, and that another brings back to about where the signal was."""
    bad, jumps, moves = np.zeros(len(y), bool), np.flatnonzero(np.abs(steps) > threshold), np.flatnonzero(steps)
    for place, out in enumerate(jumps):
        if bad[out]:
            continue
        following = moves[np.searchsorted(moves, out + 1) :][:1]
        for back in jumps[place + 1 : place + 1 + _BURST]:
            away = (y[out + 1 : back + 1] - y[out]) * np.sign(steps[out])
            frozen = back > out + 1 and back in following and steps[out] * steps[back] < 0
            brief = back - out <= _BURST and away.min() > 0.4 * away.max()
            # A plant's own pulse builds up, dies away or rings. Around a fault all is quiet, but for the same fault.
            around = np.concatenate([y[max(out - 2, 0) : out + 1], y[back + 1 : back + 4]])
            if frozen or (brief and np.ptp(around[around != y[out + 1]]) < 0.3 * away.min()):
                bad[out + 1 : back + 1] = True
                break
    return bad


def _lone(y: Floats, known: Booleans, least: float) -> Booleans:
    """Single values that their neighbours contradict, where mending that one value satisfies all of them."""
    reach, mended, found = _NEIGHBOURS, _bridged(y, known), np.zeros(len(y), bool)
    suspect = known.copy()
    for _ in range(4):
        windows = np.lib.stride_tricks.sliding_window_view(mended - np.median(y), 2 * reach + 1)
        sums = windows[:, :reach] + windows[:, :reach:-1]
        clear = np.convolve(suspect, np.ones(2 * reach + 1), "valid") == 0
        rows = np.flatnonzero(clear)[:: 1 + len(y) // _SAMPLE]
        if len(rows) < _MIN_VALUES:
            break
        weights = least_squares(sums[rows], windows[rows, reach])
        pattern = np.concatenate([-weights, [1], -weights[::-1]])
        errors = np.pad(windows @ pattern, reach)
        sizes = np.convolve(errors, pattern, "same") / (pattern @ pattern)
        before = np.convolve(errors**2, np.ones(2 * reach + 1), "same")
        peaks = np.abs(sizes) >= np.lib.stride_tricks.sliding_window_view(
            np.pad(np.abs(sizes), reach), 2 * reach + 1
        ).max(axis=1)
        usual = np.quantile(np.abs(errors[reach:-reach][clear]), 0.8)
        suspect = known | (peaks & (np.abs(sizes) > max(4 * usual, least)))
        explained = sizes**2 * (pattern @ pattern) > 0.95 * before
        found = (
            peaks
            & explained
            & (np.abs(sizes) > max(12 * usual, least))
            & ~np.convolve(known, np.ones(3), "same").astype(bool)
        )
    found[: 2 * reach] = found[-2 * reach :] = False
    return found


def _not_caused(bad: Booleans, inputs: Floats) -> Booleans:
    """`bad`, less the stretches that begin a fixed delay after an input's jumps more often than chance allows."""
    begins = np.diff(bad, prepend=False) & bad
    firsts, lags = np.flatnonzero(begins), np.arange(_LONGEST_DELAY)
    caused = np.zeros(len(firsts), bool)
    for steps in np.abs(np.diff(filled(inputs), axis=0, prepend=filled(inputs)[:1])).T:
        jumps = np.pad(steps > 0.2 * steps.max(), (_LONGEST_DELAY, 0))
        hits = np.array([jumps[firsts + _LONGEST_DELAY - lag].sum() for lag in lags])
        chance = special.gammainc(np.maximum(hits, 1e-9), len(firsts) * jumps.sum() / len(bad)) * (lags + 2) ** 2
        if chance.min() < 0.05:
            caused |= jumps[firsts + _LONGEST_DELAY - chance.argmin()]
    return bad & ~caused[np.cumsum(begins) - 1]
