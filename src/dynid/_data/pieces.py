"""Times that a file gives in pieces: a time of day as bare digits, or milliseconds in a column of their own."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dynid._data import roles
from dynid._data.cells import fold
from dynid._data.clock import DATE_NAME, PACKED_DATE
from dynid._data.column import Column
from dynid._data.names import is_time_name, spellings
from dynid._data.stamps import DAY, stamp_parts
from dynid._data.table import Table
from dynid._types import Floats

_MILLISECONDS = re.compile(r"ms|msecs?|milli\w*")
_WHOLE_SECOND = re.compile(r"(?<=\d:\d\d:)\d\d(?![\d.,:])")
_GLANCE = 1000


def with_whole_stamps(table: Table, wanted: Collection[str]) -> Table:
    """The table with such times written out, where that makes their steps more even. `wanted` columns are signals."""
    folded = set(map(fold, wanted))
    for index, name in enumerate(table.names):
        if is_time_name(name) and not table.unit(index) and not folded & spellings(name):
            table = _from_digits(table, index)
        elif index and _MILLISECONDS.fullmatch(fold(name)) and fold(name) not in folded:
            table = _with_milliseconds(table, index - 1)
    return table


def _from_digits(table: Table, index: int) -> Table:
    """As numbers, 105959 and 110000 would be 4,041 apart. Four digits are a time of day only beside a date."""
    column = table.column(index)
    if not column.first().isdecimal() or (digits := roles.numbers_in(table, index)) is None:
        return table
    if not all(((part >= 0) & (part % 1 == 0) & (part % 100 < 60)).all() for part in (digits[:_GLANCE], digits)):
        return table
    date = table.column(index - 1).first() if index else ""
    packed = len(date) == 8 and PACKED_DATE.fullmatch(date) and DATE_NAME.search(table.names[index - 1])
    short, dated = digits.max() <= 2400, packed or stamp_parts(date) == (True, False)
    if short and not dated:
        return table
    hours, rest = np.divmod(digits.astype(int) * (100 if short else 1), 10_000)
    minutes, seconds = np.divmod(rest, 100)
    steps = np.diff(3600 * hours + 60 * minutes + seconds) % DAY
    if hours.max() > 24 or minutes.max() >= 60 or not _jumps(steps) < _jumps(np.diff(digits)):
        return table
    # Elapsed times such as 0, 10, 50, 100, 5000, 10000 would pass all of that, but they begin small.
    if np.mean(steps > 2 * np.median(steps)) > 0.1 or not (dated or len(table.labels(index).first()) > 4):
        return table
    columns = {index: [f"{h:02}:{m:02}:{s:02}" for h, m, s in zip(hours, minutes, seconds, strict=True)]}
    if packed:
        columns[index - 1] = [f"{cell[:4]}-{cell[4:6]}-{cell[6:]}" for cell in table.column(index - 1).text()]
    return _rewritten(table, columns, f"Read column '{column.name}' as times of day, hhmm{'' if short else 'ss'}.")


def _with_milliseconds(table: Table, index: int) -> Table:
    cells, extra = table.column(index).text(), roles.numbers_in(table, index + 1)
    found = [match for cell in cells if (match := _WHOLE_SECOND.search(cell))]
    if extra is None or len(found) < len(cells) or not ((extra >= 0) & (extra < 1000) & (extra % 1 == 0)).all():
        return table
    seconds = np.array([int(match[0]) for match in found])
    # A delay in milliseconds would make the steps less even.
    if not _roughness(np.diff(seconds + extra / 1000) % 60) < _roughness(np.diff(seconds) % 60):
        return table
    stamps = [f"{m.string[: m.end()]}.{part:03.0f}{m.string[m.end() :]}" for m, part in zip(found, extra, strict=True)]
    note = f"Added the milliseconds in column '{table.names[index + 1]}' to '{table.names[index]}'."
    return _rewritten(table, {index: stamps}, note)


def _jumps(steps: Floats) -> int:
    """How many steps are more than twice the median, or negative."""
    return int(((steps > 2 * np.median(steps)) | (steps < 0)).sum()) if steps.size else 0


def _roughness(steps: Floats) -> float:
    return round(float(np.abs(np.diff(steps)).sum()), 6)


def _rewritten(table: Table, cells: dict[int, list[str]], note: str) -> Table:
    columns = {index: replace(table.values(index), values=np.array(own, object)) for index, own in cells.items()}

    def values(index: int) -> Column:
        return columns.get(index) or table.values(index)

    return replace(table, values=values, notes=(*table.notes, note))
