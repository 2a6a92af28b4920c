"""Lines at the ends of a table that have a sample's cells and are none: dimensions, gains, and a line cut short."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from dynid._data import roles
from dynid._data.cells import is_number, number
from dynid._data.names import is_time_name
from dynid._data.pieces import with_whole_stamps
from dynid._data.request import Request
from dynid._data.rows import Row, Shape
from dynid._data.table import Table
from dynid._errors import InputError
from dynid._types import Booleans, Floats

_STRAY_LINES = 3
_FEWEST_ROWS = 5
# Among so many different values, one would be shorter if the writer dropped trailing zeros.
_MANY_VALUES = 40
_JUMP = 3
_DIGITS = str.maketrans("123456789-E", "000000000+e")
_PADDED = re.compile(r"[.,]\d+0(?:[eEdD]|$)")


def cut_short(last: Row, others: Sequence[Row], shape: Shape, mark: str) -> bool | None:
    """Whether a last line without a line ending stops in the middle of a number. None if it only may."""

    def ending(cell: str) -> str:
        return "".join(cell.partition(mark)[1:]).translate(_DIGITS)

    column = len(last.cells) - 1
    cells = [row[column] for row in others if column in row.values]
    begun = is_number(last[column]) or is_number(last[column] + "0")
    if len(cells) < _FEWEST_ROWS or not begun or last.texts & shape.numeric - {column} or not is_number(cells[0]):
        return False
    (whole, *other_endings), own = set(map(ending, cells)), ending(last[column])
    if other_endings or own == whole or not whole.startswith(own) or not last[column].strip("+-"):
        return False
    # A writer that drops trailing zeros gives 1.25 after 1.125 and 1.375, and that is complete.
    padded = any(cell.endswith("0") for cell in cells) or any(_PADDED.search(c) for row in others for c in row.cells)
    return padded or "e" in whole or last[column].endswith(mark) or len(set(cells)) >= _MANY_VALUES or None


def without_leading_numbers(table: Table, request: Request) -> Table:
    """The table without first lines that evidently give its dimensions or its channels' gains.

    One oddity is never enough, since a sample may come before a gap, or happen to equal the number of rows.
    """
    rows = table.opening[: table.rows]
    if len(rows) <= _FEWEST_ROWS or rows[0].texts or request.experiment or request.conventions.time_format:
        return table
    timed = [at for at, name in enumerate(table.names) if is_time_name(name, table.unit(at))]
    try:
        found = roles.locate(table, request.names)
    except InputError:
        # Each signal may have a time column of the same name.
        return table
    timed = [found[request.time]] if request.time in found else [at for at in timed if at not in found.values()]
    for column in sorted(rows[-1].values):
        if not is_number(rows[-1][column]):
            stray = is_number(rows[0][column]) and not any(is_number(row[column]) for row in rows[1:])
            return _without(table, 1) if stray else table
    values = np.array([[_value(row[at]) for at in range(len(table.names))] for row in rows])
    clocks = {
        at: start
        for at in timed or [at for at in range(len(table.names)) if at not in found.values()]
        if (start := _steady_from(values[:, at], bool(timed))) is not None
    }
    if not clocks:
        return _without(table, 1) if not table.has_header and _gives_size(table, rows, values) else table
    clock = min(clocks, key=clocks.__getitem__)
    start = clocks[clock]
    if not start or table.restarts or with_whole_stamps(table, request.names) is not table:
        return table
    times = roles.numbers_in(table, clock)
    direction = np.sign(values[-1, clock] - values[start, clock])
    # A saw-tooth is no clock.
    if times is None or not (direction * np.diff(times[start:]) >= 0).all():
        return table
    leads = direction * (times[start] - times[:start])
    odd = [_written_apart(row, rows[start:]) for row in rows[:start]]
    apart = [_stands_apart(own, values[start:]) for own in values[:start]]

    def evident(at: int) -> bool:
        counts = _counts(table, rows[at], start)
        if leads[at] < 0:
            return bool(counts or odd[at] or np.delete(apart[at], clock).any())
        if counts and not table.has_header and (not leads[at] or (clock in counts and len(table.names) in values[at])):
            return True
        # A sample before a gap may have whole numbers, and people add a row for time zero by hand.
        return _lacks_decimals(rows[at], rows[start:]) and bool(times[at] or counts)

    if all(map(evident, range(start))):
        return _without(table, start)
    place, name = table.values(clock).place(0), table.names[clock]
    remedy = "If it holds dimensions or gains, delete it or begin it with #"
    disordered = leads[0] < 0 or (leads[0] == 0 and not timed and not table.has_header)
    if start == 1 and disordered and request.dt is None and (timed or not table.stated):
        raise InputError(
            f"Column '{name}' {'runs backwards' if leads[0] else 'stands still'} only after {place}, so that may be "
            f"no sample. {remedy}; if it is a sample, correct its time or give the step with --dt (dt=)."
        )
    if start == 1 and (leads[0] < 0 or odd[0] or np.delete(apart[0], clock).any()):
        note = f"Took {place} for a sample, although it breaks the step of column '{name}'. {remedy}."
        return replace(table, notes=(*table.notes, note))
    return table


def _value(cell: str) -> float:
    value = number(cell, ".")
    value = number(cell, ",") if value is None else value
    return value if value is not None and abs(value) < 1e150 else np.nan


def _steady_from(times: Floats, named: bool) -> int | None:
    """The row from which a column advances evenly or, if it is `named` as the time, at least one way."""
    steps = np.diff(times)
    later = steps[min(_STRAY_LINES, len(steps) + 1 - _FEWEST_ROWS) :]
    if np.isnan(steps).any() or not (step := np.median(later)):
        return None
    for faults in (np.abs(steps / step - 1) > 0.4, steps / step <= 0)[: 1 + named]:
        if not faults[-len(later) :].any():
            return int(np.flatnonzero(faults).max(initial=-1)) + 1
    return None


def _decimals(cell: str) -> int:
    return len(match[1]) if (match := re.search(r"[.,](\d*)", cell)) else 0


def _lacks_decimals(row: Row, samples: Sequence[Row]) -> bool:
    """Whether the row is without the decimals to which a column is padded."""
    for column in row.values:
        cells, own = [sample[column] for sample in samples if column in sample.values], _decimals(row[column])
        counts = set(map(_decimals, cells))
        padded = any(_PADDED.search(cell) or (not own and cell.endswith((".0", ",0"))) for cell in cells)
        if len(counts) == 1 and own not in counts and padded:
            return True
    return False


def _written_apart(row: Row, samples: Sequence[Row]) -> bool:
    """Whether the row lacks a column's fixed decimals, or has only whole numbers where the samples have fractions."""
    fractional = sum(all(_decimals(sample[column]) for sample in samples) for column in row.values)
    whole = not any(_decimals(row[column]) for column in row.values)
    return (whole and fractional > 1) or _lacks_decimals(row, samples)


def _stands_apart(own: Floats, samples: Floats) -> Booleans:
    """For each column, whether the step from `own` to the first sample is far larger than those that follow."""
    largest = np.fmax.reduce(np.abs(np.diff(samples, axis=0)))
    return np.asarray((np.abs(own - samples[0]) > _JUMP * largest) & (largest > 0))


def _counts(table: Table, row: Row, start: int) -> list[int]:
    """The columns in which the row gives the number of samples, if those begin at `start`."""
    return [column for column in row.values if row[column] == str(table.rows - start)]


def _gives_size(table: Table, rows: Sequence[Row], values: Floats) -> bool:
    """Whether the first row of a table without a clock counts the rows, and does not lead into them."""
    if not (counts := _counts(table, rows[0], 1)):
        return False
    odd = _written_apart(rows[0], rows[1:])
    wide = any(rows[0][column] == str(len(table.names)) for column in rows[0].values)
    fractions = all(_decimals(row[counts[0]]) for row in rows[1:])
    return bool(_stands_apart(values[0], values[1:])[counts].any() and (odd or wide or fractions)) or (odd and wide)


def _without(table: Table, count: int) -> Table:
    kept = np.arange(count, table.rows)
    cells = " | ".join(table.opening[0].cells)[:60]
    more = f" and the next {count - 1}" if count > 1 else ""
    note = f"Skipped {table.values(0).place(0)} ({cells!r}){more} as dimensions or gains."
    return replace(
        table,
        rows=len(kept),
        values=cache(lambda index: table.values(index).take(kept)),
        labels=lambda index: table.labels(index).take(kept),
        notes=(*table.notes, note),
        restarts=tuple(row - count for row in table.restarts if row > count),
        opening=table.opening[count:],
    )
