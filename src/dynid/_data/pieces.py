"""Times that a file gives in pieces: a time of day as bare digits, or a column for each part of a stamp."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

import numpy as np

from dynid._data import roles
from dynid._data.cells import fold, number
from dynid._data.clock import DATE_NAME, PACKED_DATE
from dynid._data.column import Column
from dynid._data.names import is_time_name, short_forms, spellings
from dynid._data.stamps import DAY, stamp_parts
from dynid._data.table import Table
from dynid._errors import InputError
from dynid._types import Floats

_MILLISECONDS = re.compile(r"ms|msecs?|milli\w*")
_WHOLE_SECOND = re.compile(r"(?<=\d:\d\d:)\d\d(?![\d.,:])")
_GLANCE = 1000
_PARTS = {
    "year": r"years?|yr|yy(?:yy)?|jahr|année|annee|año|ano|anno|jaar|год|年",
    "month": r"months?|mon?|mth|mm|monat|mois|mes|mese|maand|месяц|月",
    "day": r"days?|dy|dd|day[ _]?of[ _]?month|tag|jour|día|dia|giorno|dag|день|日",
    "yearday": r"doy|yday|jday|day[ _]?of[ _]?year|julian[ _]?day",
    "hour": r"hours?|hr|hh|stunde|heure|hora|ora|uur|час|時|时",
    "minute": r"minutes?|min|mn|mi|mm|minuto|minuut|минута|分",
    "second": r"seconds?|sec|ss|sekunde|seconde|segundo|secondo|секунда|秒",
}
_CLOCK_PARTS = {"hour": (3600, 25), "minute": (60, 60), "second": (1, 61)}


def with_whole_stamps(table: Table, wanted: Collection[str]) -> Table:
    """The table with such times written out, where that makes their steps more even. `wanted` columns are signals."""
    folded = set(map(fold, wanted))
    for index, name in enumerate(table.names):
        if is_time_name(name) and not table.unit(index) and not folded & spellings(name):
            table = _from_digits(table, index)
        elif index and _MILLISECONDS.fullmatch(fold(name)) and fold(name) not in folded:
            table = _with_milliseconds(table, index - 1)
    return _with_parts_joined(table, folded)


def _with_parts_joined(table: Table, wanted: set[str]) -> Table:
    """The table with one more column, of stamps, if it has no time but the year, the month and so on apart."""
    parts = _named_parts(table) if table.has_header else _numbered_parts(table, wanted)
    if not parts:
        return table
    with suppress(InputError):
        timed = roles.plain_time(table, list(parts.values()))
        # A time of day only lacks its dates.
        if timed is None or (stamp_parts(roles.time_column(table, timed).first()) == (False, True) and "year" in parts):
            cells = _stamps(table, parts)
            if len(set(cells)) > 1:
                return _appended(table, list(parts.values()), cells)
    return table


def _named_parts(table: Table) -> dict[str, int]:
    """The columns of a whole date, and of the hour and its parts."""
    names = [fold(short_forms(name)[0]).lstrip("#") for name in table.names]
    found: dict[str, int] = {}
    for part, pattern in _PARTS.items():
        # Beside "max", "min" is no minute.
        free = (
            at for at, name in enumerate(names) if at not in found.values() and (name != "min" or "max" not in names)
        )
        if (index := next((at for at in free if re.fullmatch(pattern, names[at])), None)) is not None:
            found[part] = index
        if part == "year" and not found:
            names = ["minute" if name == "mm" else name for name in names]
    dates = (["year", "month", "day"], ["year", "yearday"])
    date = next((own for own in dates if set(own) <= set(found)), [])
    clock = list(takewhile(found.__contains__, _CLOCK_PARTS))
    return {part: found[part] for part in date + clock} if date or len(clock) > 1 else {}


def _numbered_parts(table: Table, wanted: set[str]) -> dict[str, int]:
    """Without a header: a year, a month and a day in front, and as many more columns as tell the rows apart."""
    if len(table.names) < 4 or not re.fullmatch(r"(?:1[89]|20)\d\d", table.column(0).first()):
        return {}
    parts, moments = {}, np.zeros(table.rows)
    ranges = {"year": 2100, "month": 13, "day": 32} | {part: end for part, (_, end) in _CLOCK_PARTS.items()}
    for index, (part, end) in enumerate(list(ranges.items())[: len(table.names) - 1]):
        values = roles.numbers_in(table, index)
        if values is None or str(index + 1) in wanted or not ((values >= (index < 3)) & (values < end)).all():
            break
        if part != "second" and (values % 1).any():
            break
        parts[part], moments = index, moments * end + values
        if index > 1 and abs(np.sign(np.diff(moments)).sum()) == table.rows - 1:
            return parts
    return parts if len(parts) > 3 and np.mean(np.diff(moments) > 0) > 0.9 else {}


def _stamps(table: Table, parts: dict[str, int]) -> list[str]:
    """The parts as ISO stamps. Where one is faulty they are only put side by side, for the clock to refuse."""
    columns = {part: table.column(index) for part, index in parts.items()}
    dates = [columns[part].text() for part in parts if part not in _CLOCK_PARTS]
    written = {date: _date(*date) for date in set(zip(*dates, strict=True))}
    cells = [written[date] for date in zip(*dates, strict=True)] or [""] * table.rows
    if "hour" not in parts:
        return cells
    seconds = np.zeros(table.rows)
    for part in _CLOCK_PARTS.keys() & parts.keys():
        size, end = _CLOCK_PARTS[part]
        values = np.array([_number(cell) for cell in columns[part].text()])
        # Loggers write half past nine as 930.
        if part == "hour" and "minute" not in parts and np.mean(values >= 100) > 0.5:
            values = values // 100 + values % 100 / 60
        seconds += np.where((values >= 0) & ((values < end) | (part == "hour" and not dates)), size * values, np.nan)
    minutes, rest = np.divmod(np.round(seconds, 6), 60)
    digits = 6 * bool(np.nansum(rest % 1))
    clocks = [
        f"{own // 60:02.0f}:{own % 60:02.0f}:{second:0{2 + digits + bool(digits)}.{digits}f}"
        for own, second in zip(minutes.tolist(), rest.tolist(), strict=True)
    ]
    if (faulty := np.flatnonzero(np.isnan(seconds))).size:
        texts = [columns[part].take(faulty).text() for part in parts if part in _CLOCK_PARTS]
        for row, *own in zip(faulty, *texts, strict=True):
            clocks[row] = " ".join(cell or "?" for cell in own) if any(own) or cells[row] else ""
    return [f"{date} {clock}".strip() for date, clock in zip(cells, clocks, strict=True)]


def _number(cell: str) -> float:
    value = number(cell, "," if "," in cell else ".")
    return value if value is not None and abs(value) < 1e7 else np.nan


def _date(*cells: str) -> str:
    """From a year, a month and a day, or from a year and the day of that year."""
    year, *others = (re.sub(r"[.,]0*$", "", cell) for cell in cells)
    if year.isdecimal() and len(year) < 3:
        year = str(int(year) + (2000 if int(year) < 69 else 1900))
    if len(others) == 1 and re.fullmatch(r"\d{4} \d{1,3}", f"{year} {others[0]}") and 1 <= int(others[0]) <= 366:
        return str(np.datetime64(f"{int(year):04}-01-01") + np.timedelta64(int(others[0]) - 1, "D"))
    return "-".join([year, *(cell.zfill(2) if cell else "?" for cell in others)]) if any(cells) else ""


def _appended(table: Table, parts: list[int], cells: list[str]) -> Table:
    name, count = "-".join(table.names[index] for index in parts), len(table.names)
    stamps = Column(name, np.array(cells, object), table.values(parts[0]).place)
    return replace(
        table,
        names=[*table.names, name],
        values=lambda index: stamps if index == count else table.values(index),
        labels=lambda index: stamps if index == count else table.labels(index),
        units=table.units and [*table.units, ""],
        notes=(*table.notes, f"Joined the parts of the time into one column, '{name}'."),
    )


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
