"""Which column of a table is which: finding names, and finding the time."""

import difflib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dynid._data.cells import fold
from dynid._data.clock import TIME_NAME, first_cell, holds_stamps, stamp_parts, typical_step
from dynid._data.column import Column
from dynid._data.table import Table
from dynid._errors import InputError
from dynid._types import Floats

ASK_FOR_TIME = "Name the time column with --time (time=), or give the step with --dt (dt=)."


def locate(table: Table, names: Iterable[str]) -> dict[str, int]:
    """The position of each name that the table has: as spelled, or else in another case or padding."""
    names = list(dict.fromkeys(names))
    found: dict[str, int] = {}
    for name in names:
        matches = [index for index, own in enumerate(table.names) if own == name] or [
            index
            for index, own in enumerate(table.names)
            # Time and temperature, t and T, are the one common pair that only their case tells apart.
            if fold(own) == fold(name) and own not in names and {own, name} != {"t", "T"}
        ]
        if len(matches) > 1:
            raise InputError(
                f"The name '{name}' is ambiguous: columns {matches[0] + 1} and {matches[1] + 1} of "
                f"{table.source} both have it. Rename one of them."
            )
        if matches and matches[0] not in found.values():
            found[name] = matches[0]
    if table.names.count("T") == 1 and "T" not in names and "t" in names and "t" not in found:
        with suppress(InputError):
            if _is_time(table, table.names.index("T")):
                found["t"] = table.names.index("T")
    return found


def unknown_column(table: Table, name: str) -> InputError:
    """The error for a name that the table lacks, with the nearest that it has."""
    if not table.has_header:
        return InputError(
            f"There is no column '{name}' in {table.source}, which has no header. "
            f"Give columns by number, from 1 to {len(table.names)}."
        )
    folded = {fold(own): own for own in table.names}
    near = difflib.get_close_matches(fold(name), folded, 1) or [f for f in folded if f.startswith(fold(name))]
    listed = ", ".join(repr(own[:40]) for own in table.names[:40]) + ", ..." * (len(table.names) > 40)
    advice = f"Did you mean '{folded[near[0]]}'?" if near else "Choose one of them."
    return InputError(f"There is no column '{name}' in {table.source}. Its columns are {listed}. {advice}")


def plain_time(table: Table, used: Collection[int]) -> int | None:
    """The unused column that is plainly time: by its name, or else because it holds time stamps."""
    unused = [index for index in range(len(table.names)) if index not in used]
    found = [index for index in unused if _is_time(table, index)]
    if not found:
        stamped = {index: column for index in unused if holds_stamps(column := table.column(index))}
        # One date on every row says when the record was made, not when its samples were.
        found = [index for index, column in stamped.items() if len(set(column.text())) > 1 or table.rows == 1]
        found = [index for index in found if index not in [_date_beside(table, other) for other in found]]
    if len(found) > 1:
        names = " and ".join(f"'{table.names[index]}'" for index in found)
        raise InputError(f"Columns {names} of {table.source} could each be the time. {ASK_FOR_TIME}")
    return found[0] if found else None


def time_column(table: Table, index: int) -> Column:
    """That column, with the dates put before it if it holds only the time of day."""
    column = table.column(index)
    if (beside := _date_beside(table, index)) is None:
        return column
    stamps = [f"{date} {clock}" for date, clock in zip(table.column(beside).text(), column.text(), strict=True)]
    return replace(column, values=np.array(stamps, object))


def refuse_hidden_time(table: Table, used: Collection[int], labels: Column | None, remedy: str = ASK_FOR_TIME) -> None:
    """Before the step is taken to be 1, make sure that nothing in the table suggests another."""
    if table.stated_step:
        raise InputError(f"{table.source} has no time column, but says {table.stated_step[:60]!r}. {remedy}")
    runs = np.array(labels.text()) if labels else np.zeros(table.rows)
    order = np.argsort(runs, kind="stable")
    same_run = runs[order][1:] == runs[order][:-1]
    for index in set(range(len(table.names))).difference(used):
        values = numbers_in(table, index)
        if values is not None and same_run.any() and (np.diff(values[order])[same_run] > 0).all():
            raise InputError(
                f"Column '{table.names[index]}' of {table.source} only increases, so it may be the time. {remedy}"
            )


def numbers_in(table: Table, index: int) -> Floats | None:
    """The column's numbers, or None if it holds anything else."""
    try:
        return table.column(index).floats()
    except InputError:
        return None


def _is_time(table: Table, index: int) -> bool:
    name = table.names[index].strip()
    if name != "T":
        return TIME_NAME.fullmatch(name) is not None
    # T is as often a temperature, so it must come first and advance evenly.
    values = numbers_in(table, index) if index == 0 and "t" not in table.names else None
    if values is None or (step := typical_step([values])) is None:
        return False
    return bool(np.mean(np.abs(np.diff(values) - step) < 0.05 * step) > 0.8)


def _date_beside(table: Table, index: int) -> int | None:
    """The column of dates that belongs to a column of times of day."""

    def parts(position: int) -> tuple[bool, ...]:
        return tuple(map(bool, stamp_parts(first_cell(table.column(position)))))

    if parts(index) != (False, True):
        return None
    nearest = sorted(range(len(table.names)), key=lambda other: abs(other - index))
    return next((other for other in nearest if parts(other) == (True, False)), None)
