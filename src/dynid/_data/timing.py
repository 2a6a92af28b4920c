"""Where a table's times come from: a column, a given step, a step that the file states, or none."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dynid._data import roles
from dynid._data.clock import Clock
from dynid._data.column import Column
from dynid._data.names import ROW_NAMES
from dynid._data.ordering import REVERSED, chronological
from dynid._data.request import Request
from dynid._data.table import Table
from dynid._errors import InputError


@dataclass(frozen=True)
class Timing:
    """A time column, which is at `index`, or a `step` from `start` in `unit`. With neither, the step is 1.

    A step that `overrides` a time column takes from it only whether the rows run `backwards`.
    """

    column: Column | None = None
    index: int | None = None
    step: float | None = None
    start: float = 0.0
    unit: str = ""
    notes: tuple[str, ...] = ()
    overrides: bool = False
    backwards: bool = False


def find_timing(table: Table, request: Request, found: dict[str, int], labels: Column | None) -> Timing:
    used = list(found.values())
    if table.names[0] == ROW_NAMES and table.column(0).first() == "1":
        used.append(0)
    if request.time in found:
        if request.dt is not None and not request.remembered:
            raise InputError("Give the time (--time, time=) or the step (--dt, dt=), not both.")
        return Timing(replace(roles.time_column(table, found[request.time]), name=request.time), found[request.time])
    if request.overrides_time or (request.dt is not None and not request.remembered):
        return _given_step(table, request, used)
    if (index := roles.plain_time(table, used)) is not None:
        return Timing(roles.time_column(table, index), index)
    remedy = roles.ASK_FOR_TIME
    if request.remembered:
        remedy = f"The model takes its time from a column '{request.time or 't'}': rename that one, or remove it."
    rising = None if request.remembered and request.time is None else roles.possible_time(table, used, labels)
    if table.stated and table.stated.step:
        stated = table.stated
        if rising is None or _counts_rows(table, rising):
            note = f"The step is {stated.step:g}{f' {stated.unit}'.rstrip()}, from {stated.words[:60]!r}."
            return Timing(step=stated.step, start=stated.start, unit=stated.unit, notes=(note,))
    elif table.stated and not (request.remembered and request.time is None):
        remedy = f"Add a column '{request.time}'." if request.remembered else remedy
        raise InputError(f"{table.source} has no time column, but says {table.stated.words[:80]!r}. {remedy}")
    if rising is not None:
        raise InputError(
            f"Column '{table.names[rising]}' of {table.source} only increases, so it may be the time. {remedy}"
        )
    if not request.remembered and (index := roles.unfamiliar_stamps(table, used)) is not None:
        raise InputError(
            f"Column '{table.names[index]}' of {table.source} seems to hold time stamps, in an unfamiliar form. "
            "Give --time and --time-format (time=, time_format=), or the step with --dt (dt=)."
        )
    if request.dt is not None and request.time is not None:
        note = f"There is no column '{request.time}', so the step is the model's, {request.dt:g}."
        return Timing(step=request.dt, notes=(note,))
    return Timing(step=request.dt)


def _given_step(table: Table, request: Request, used: list[int]) -> Timing:
    index, backwards = None, False
    with suppress(InputError):
        if (index := roles.plain_time(table, used)) is not None:
            clock = Clock.of(roles.time_column(table, index), request.conventions.time_format)
            backwards = REVERSED in chronological(clock, np.arange(table.rows), "UTC")[2]
    replaced = f"column '{table.names[index]}'" if index is not None else table.stated and repr(table.stated.words[:60])
    notes = [f"Used the given step, not {replaced}."] if replaced and not request.remembered else []
    notes += [REVERSED] * backwards
    return Timing(step=request.dt, notes=tuple(notes), overrides=bool(replaced), backwards=backwards)


def _counts_rows(table: Table, index: int) -> bool:
    return bool((np.diff(table.column(index).floats()) == 1).all())
