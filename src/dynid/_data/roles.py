"""Which column of a table is which: the named signals, and the time."""

import difflib
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dynid._data.cells import fold, is_number
from dynid._data.clock import DATE_NAME, SERIAL_DAYS, Clock, holds_stamps, typical_step
from dynid._data.column import Column
from dynid._data.names import is_time_name, short_forms, spellings
from dynid._data.stamps import stamp_parts
from dynid._data.table import Table
from dynid._data.units import is_temperature, seconds_in
from dynid._errors import InputError
from dynid._types import Floats

ASK_FOR_TIME = "Name the time column with --time (time=), or give the step with --dt (dt=)."
_DOTTED_CLOCK = re.compile(r"\d\d?\.\d\d\.\d\d(?:[.,]\d+)?")
_ANY_CLOCK = re.compile(r"\d:\d\d")
_GLANCE = 1000


def locate(table: Table, names: Iterable[str]) -> dict[str, int]:
    """The position of each name that the table has: as spelled, or else without its unit, or in another case."""
    names = list(dict.fromkeys(names))
    found: dict[str, int] = {}
    for name in names:
        matches = _matches(table, name, names)
        if len(matches) > 1:
            first, second = (table.names[index] for index in matches[:2])
            remedy = "Rename one of them." if first == second else f"Give '{first}' or '{second}' in full."
            raise InputError(
                f"The name '{name}' is ambiguous: columns {matches[0] + 1} and {matches[1] + 1} of "
                f"{table.source} both have it. {remedy}"
            )
        if matches and matches[0] not in found.values():
            found[name] = matches[0]
    if table.names.count("T") == 1 and "T" not in names and "t" in names and "t" not in found:
        with suppress(InputError):
            if _is_time(table, table.names.index("T")):
                found["t"] = table.names.index("T")
    return found


def _matches(table: Table, name: str, taken: Collection[str]) -> list[int]:
    if name in table.names:
        return [index for index, own in enumerate(table.names) if own == name]
    free = [(index, own) for index, own in enumerate(table.names) if own not in taken]
    # Time and temperature, t and T, are the one common pair that only their case tells apart.
    other_case = {"t": "T", "T": "t"}.get(name)
    return (
        [index for index, own in free if name in short_forms(own)]
        or [index for index, own in free if fold(own) == fold(name) and own != other_case]
        or [index for index, own in free if fold(name) in spellings(own) and other_case not in short_forms(own)]
    )


def unknown_column(table: Table, name: str) -> InputError:
    """The error for a name that the table lacks, with the nearest that it has."""
    if not table.has_header:
        return InputError(
            f"There is no column '{name}' in {table.source}, which has no header. "
            f"Give columns by number, from 1 to {len(table.names)}."
        )
    folded = {fold(own[:100]): own for own in table.names}
    near = difflib.get_close_matches(fold(name), folded, 1) or [f for f in folded if f.startswith(fold(name))]
    listed = ", ".join(repr(own[:40]) for own in table.names[:40]) + ", ..." * (len(table.names) > 40)
    advice = f"Did you mean '{folded[near[0]]}'?" if near else "Choose one of them."
    return InputError(f"There is no column '{name}' in {table.source}. Its columns are {listed}. {advice}")


def plain_time(table: Table, used: Collection[int]) -> int | None:
    """The unused column that is plainly time: by its name, by its stamps, or by its unit or its step."""
    if table.time is not None:
        return table.time
    unused = [index for index in range(len(table.names)) if index not in used]
    found = [index for index in unused if _is_time(table, index)]
    if not found:
        # One date on every row says when the record was made, not when its samples were.
        found = [index for index in unused if _is_stamped(table, index) and _varies(table.column(index))]
    found = [index for index in found if index not in [date_beside(table, other) for other in found]]
    if not found:
        found = [index for index in unused if _counts_time(table, index)][:1]
    if len(found) == 2 and (elapsed := _seconds_beside_stamps(table, found)) is not None:
        return elapsed
    if len(found) > 1 and not _same_clock(table, found):
        names = " and ".join(f"'{table.names[index]}'" for index in found[:10])
        raise InputError(f"Columns {names} of {table.source} could each be the time. {ASK_FOR_TIME}")
    return found[0] if found else None


def time_column(table: Table, index: int) -> Column:
    """That column or, if it holds only the date or only the time of day, both together."""
    if index + 1 < len(table.names) and date_beside(table, index + 1) == index:
        return replace(time_column(table, index + 1), name=table.names[index])
    column = table.column(index)
    if (beside := date_beside(table, index)) is None:
        return column
    dates = table.column(beside)
    if is_number(column.first()):
        return replace(column, name=f"{dates.name} {column.name}", values=dates.floats() + column.floats())
    days, stamps = "", []
    for date, clock in zip(_date_texts(dates), column.text(), strict=True):
        # People write the date on the first row of each day only.
        days = date or days
        stamps.append(clock and f"{days} {clock}")
    return replace(column, values=np.array(stamps, object))


def date_beside(table: Table, index: int) -> int | None:
    """The column of dates that belongs to a column of times of day."""
    first = table.column(index).first()
    if (
        index
        and (_DOTTED_CLOCK.fullmatch(first) and _holds_dates(table, index - 1))
        and first != _first(table, index - 1)
    ):
        return index - 1
    if index and is_number(first) and _holds_serial_dates(table, index - 1):
        values = numbers_in(table, index)
        fractions = values is not None and is_time_name(table.names[index]) and ((values >= 0) & (values < 1)).all()
        return index - 1 if fractions else None
    if stamp_parts(first) != (False, True):
        return None
    nearest = sorted(range(len(table.names)), key=lambda other: abs(other - index))
    return next((other for other in nearest if _holds_dates(table, other)), None)


def possible_time(table: Table, used: Collection[int], labels: Column | None) -> int | None:
    """An unused column that only increases within each run."""
    runs = [rows for rows in (labels.groups().values() if labels else [np.arange(table.rows)]) if len(rows) > 1]
    for index in sorted(set(range(len(table.names))).difference(used)) if runs else ():
        values = numbers_in(table, index)
        if values is not None and all((np.diff(values[rows]) > 0).all() for rows in runs):
            return index
    return None


def unfamiliar_stamps(table: Table, used: Collection[int]) -> int | None:
    """An unused column of text in which each row has another time of day, in a form that is not known."""
    for index in sorted(set(range(len(table.names))).difference(used)) if table.rows > 2 else ():
        if _ANY_CLOCK.search(_first(table, index)):
            cells = table.column(index).take(np.arange(min(table.rows, _GLANCE))).text()
            if all(map(_ANY_CLOCK.search, cells)) and 2 * len(set(cells)) > len(cells):
                return index
    return None


def labelling_column(table: Table, used: Collection[int], times: Floats) -> int | None:
    """An unused column of a few labels that tells apart all the rows with the same time."""
    head = np.arange(min(len(times), _GLANCE))
    for index in sorted(set(range(len(table.names))).difference(used)):
        labels = table.column(index).take(head).text()
        if 3 * len(set(labels)) <= len(head) == len(set(zip(labels, times[head], strict=True))) > len(set(times[head])):
            return index
    return None


def numbers_in(table: Table, index: int) -> Floats | None:
    """The column's numbers, or None if it holds anything else."""
    try:
        return table.column(index).floats()
    except InputError:
        return None


def _first(table: Table, index: int) -> str:
    return table.column(index).first()


def _varies(column: Column) -> bool:
    return len(column.values) == 1 or bool((column.values != column.values[0]).any())


def _date_texts(column: Column) -> list[str]:
    if column.values.dtype.kind == "M":
        column = replace(column, values=column.values.astype("datetime64[D]"))
    return [cell.removesuffix(" 00:00:00") for cell in column.text()]


def _holds_dates(table: Table, index: int) -> bool:
    """Whether a column holds dates without times of day, which spreadsheets and frames keep as midnight."""
    column = table.column(index)
    if column.values.dtype.kind == "M":
        return bool((column.values == column.values.astype("datetime64[D]")).all())
    cells = [column.first(), *column.take(np.arange(min(table.rows, 10))).text()]
    return bool(cells[0]) and all(stamp_parts(c.removesuffix(" 00:00:00")) == (True, False) for c in cells if c)


def _holds_serial_dates(table: Table, index: int) -> bool:
    if not DATE_NAME.search(table.names[index]) or (days := numbers_in(table, index)) is None:
        return False
    return bool(((days >= SERIAL_DAYS[0]) & (days < SERIAL_DAYS[1])).all())


def _is_stamped(table: Table, index: int) -> bool:
    column = table.column(index)
    if DATE_NAME.search(table.names[index]) and is_number(column.first()):
        with suppress(InputError):
            return Clock.of(column).stamps is not None
    return holds_stamps(column)


def _is_time(table: Table, index: int) -> bool:
    name = table.names[index].strip()
    if name != "T":
        return is_time_name(name, table.unit(index)) and bool(_first(table, index))
    # T is as often a temperature, so it must come first and advance evenly.
    if index or "t" in table.names or is_temperature(table.unit(index)):
        return False
    if (values := numbers_in(table, index)) is None or (step := typical_step([values])) is None:
        return False
    return bool(np.mean(np.abs(np.diff(values) - step) < 0.05 * step) > 0.8)


def _counts_time(table: Table, index: int) -> bool:
    """Whether a column increases, in a unit of time or by the step that the file states."""
    stated = table.stated.step if table.stated else None
    if not (timed := seconds_in(table.unit(index))) and not stated:
        return False
    values = numbers_in(table, index)
    if values is None or len(values) < 2 or not np.mean(np.diff(values) > 0) > 0.9:
        return False
    return bool(timed or (stated and abs((typical_step([values]) or 0) / stated - 1) < 0.01))


def _seconds_beside_stamps(table: Table, pair: list[int]) -> int | None:
    """The one of two time columns that counts the seconds which pass between the stamps of the other."""
    with suppress(InputError):
        clocks = {index: Clock.of(time_column(table, index)) for index in pair}
        counting = [index for index, clock in clocks.items() if not clock.stamps and (np.diff(clock.times) > 0).all()]
        first, second = clocks.values()
        if len(counting) == 1 and (first.stamps or second.stamps) and np.ptp(first.times - second.times) <= 1:
            return counting[0]
    return None


def _same_clock(table: Table, columns: list[int]) -> bool:
    """Whether these columns repeat one another, as where each channel is saved with its times."""
    first, *others = (table.column(index) for index in columns)
    return all(other.text() == first.text() for other in others)
