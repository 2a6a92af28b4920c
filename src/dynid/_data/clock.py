"""Time columns: numbers and time stamps to seconds, and the typical step."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynid._data.cells import is_missing
from dynid._data.column import Column
from dynid._errors import InputError
from dynid._types import Floats

_UNIT = r"(?:[nuµμm]?s|m?secs?|(?:milli)?seconds?|mins?|minutes?|h|hrs?|hours?|d|days?|years?|utc)"
TIME_NAME = re.compile(
    rf"(?:t|time|time[ _]?stamp|date[ _/]?time)(?: ?[(\[/] ?{_UNIT}[)\]]?)?|time[ _]{_UNIT}", re.IGNORECASE
)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    r"\d{4}-\d\d(?:-\d\d)?|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)|\d{8}(?=T)"
    rf"|\d\d?[-/. ]+{_MONTH}[-/, ]+(?:\d{{4}}|\d\d)|{_MONTH} \d\d?,? \d{{4}}"
)
_CLOCK = r"(?:\d+:\d\d(?::\d\d(?:[.,]\d+)?)?|(?<=T)\d{6})(?: ?[ap]m)?(?: ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?))?"
_STAMP = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{_DATE})?(?:(?:^|T|,? +)(?P<clock>{_CLOCK}))?",
    re.IGNORECASE,
)
_DATE_ORDERS = (
    *("%Y %m %d", "%Y %m", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y"),
    *("%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y"),
)
_ISO = "Write the times as 2024-01-31 13:45:00, or as numbers."


def stamp_parts(cell: str) -> tuple[str, str]:
    """The date and the time of day in a cell, each "" when it has none."""
    match = _STAMP.fullmatch(cell.strip())
    return (match["date"] or "", match["clock"] or "") if match else ("", "")


def holds_stamps(column: Column) -> bool:
    """Whether the column's first value is a date or a time of day."""
    if column.values.dtype.kind not in "OU":
        return column.values.dtype.kind in "mM"
    return any(stamp_parts(first_cell(column)))


def first_cell(column: Column) -> str:
    """The first value that is not missing, as text."""
    return next((cell for cell in map(str, column.values) if not is_missing(cell)), "")


def to_times(column: Column) -> tuple[Floats, NDArray[Any] | None]:
    """The column's times, and its stamps if it has them. Stamps count seconds from the first."""
    kind, stamps = column.values.dtype.kind, None
    if kind == "m":
        time = column.values / np.timedelta64(1, "s")
    elif kind == "M":
        stamps = column.values.copy()
        time = _elapsed(stamps.astype(np.result_type(stamps.dtype, "datetime64[s]")))
    elif holds_stamps(column):
        stamps = np.array(column.text())
        time = _parse_stamps(column, stamps.tolist())
    else:
        time = column.floats()
    if (absent := np.flatnonzero(np.isnan(time))).size:
        raise InputError(
            f"Time column '{column.name}' has no value on {column.place(absent[0])}. "
            "Every row needs a time: fill it in or remove the row."
        )
    return time, stamps


def typical_step(times: Iterable[Floats]) -> float | None:
    """The mean of the steps near the median, so that jitter and rounding cancel and gaps do not count."""
    steps = np.concatenate([np.diff(time) for time in times])
    if not (steps := steps[steps > 0]).size:
        return None
    median = np.quantile(steps, 0.5, method="lower")
    # Twelve digits drop the round-off of the subtraction: 0.1, not 0.09999999999999999.
    return float(f"{steps[(steps > 0.4 * median) & (steps < 1.75 * median)].mean():.12g}")


def _elapsed(stamps: NDArray[Any]) -> Floats:
    return (stamps - stamps[np.argmin(np.isnat(stamps))]) / np.timedelta64(1, "s")


def _parse_stamps(column: Column, cells: list[str]) -> Floats:
    def refuse(row: int, cause: str) -> InputError:
        return InputError(
            f"Time column '{column.name}' has {cells[row][:40]!r} on {column.place(row)}, {cause}. {_ISO}"
        )

    dates, clocks = zip(*map(stamp_parts, cells), strict=True)
    for row, (date, clock) in enumerate(zip(dates, clocks, strict=True)):
        if not (date or clock) or bool(date) != bool(dates[0]):
            raise refuse(row, "which is not a time stamp like the others")
    if not dates[0] and re.fullmatch(r"\d+:\d\d", clocks[0]):
        raise refuse(0, "which is ambiguous: hours and minutes, or minutes and seconds")
    distinct = list(dict.fromkeys(dates))
    readings = [[_date(date, order) for date in distinct] for order in _DATE_ORDERS]
    possible = [np.array(days, "datetime64[D]") for days in readings if None not in days]
    if not possible:
        worst = max(days.index(None) for days in readings)
        raise refuse(dates.index(distinct[worst]), "which is not a date like those before it")
    # Only the distances between the dates matter, so one day's record is never ambiguous.
    for other in possible[1:]:
        if (differs := np.flatnonzero(_elapsed(other) != _elapsed(possible[0]))).size:
            row = dates.index(distinct[differs[0]])
            raise refuse(row, "which is ambiguous: the day or the month may come first")
    days = dict(zip(distinct, _elapsed(possible[0]), strict=True))
    within = {clock: _seconds(clock) for clock in dict.fromkeys(clocks)}
    if unreadable := [clock for clock, value in within.items() if value is None]:
        raise refuse(clocks.index(unreadable[0]), "which is not a time of day")
    whole, fraction = np.array([within[clock] for clock in clocks]).T
    whole += [days[date] for date in dates]
    return np.round((whole - whole[0]) + (fraction - fraction[0]), 9)


def _date(date: str, order: str) -> datetime | None:
    if not date:
        return datetime.min
    parts = [date[:4], date[4:6], date[6:]] if date.isdigit() else re.findall(r"\d+|[^\W\d]+", date)
    # Dotted dates are never written month first.
    if not (order.startswith("%m") and "." in date):
        with suppress(ValueError):
            return datetime.strptime(" ".join(p if p.isdigit() else p[:3] for p in parts), order)
    return None


_CLOCK_FIELDS = re.compile(r"(\d+?):?(\d\d)(?::?(\d\d))?(?:[.,](\d+))? ?([ap]m)? ?(?:z|utc|gmt|([+-])(\d\d):?(\d\d)?)?")


def _seconds(clock: str) -> tuple[float, float] | None:
    """Whole seconds since midnight UTC, and the fraction apart so that it keeps its digits."""
    match = _CLOCK_FIELDS.fullmatch(clock.lower() or "0:00")
    if match is None:
        return None
    hours, minutes, seconds, fraction, half, sign, zone_hours, zone_minutes = match.groups("0")
    if int(minutes) > 59 or int(seconds) > 60:
        return None
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half == "pm")
    zone = (60 * int(zone_hours) + int(zone_minutes)) * (-1 if sign == "-" else 1)
    return 3600.0 * hour + 60 * (int(minutes) - zone) + int(seconds), float(f"0.{fraction}")
