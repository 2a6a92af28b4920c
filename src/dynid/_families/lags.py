"""Lag structures: their regressors, and choosing them from the data."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dynid._dynamics.stage import Taps, Track
from dynid._errors import InputError
from dynid._families.family import Task, TooFewRows
from dynid._families.sizes import MAX_DELAY, MAX_LAGS, check_size
from dynid._model.model import Model
from dynid._types import Floats

PerInput = int | Sequence[int] | Mapping[str, int] | None
"""One number for all inputs, one for each in order, or numbers by name."""

_SCAN_ORDER = 6
_SCAN_DELAY = 120


@dataclass(frozen=True)
class Lags:
    """y[k] depends on `lags` past outputs, and on `input_lags` values of each input from `delays` rows back."""

    lags: int
    input_lags: tuple[int, ...]
    delays: tuple[int, ...]

    @classmethod
    def of(cls, model: Model) -> Self:
        settings = model.settings
        return cls(settings["lags"], tuple(settings["input_lags"]), tuple(settings["delays"]))

    @property
    def taps(self) -> Taps:
        spans = enumerate(zip(self.delays, self.input_lags, strict=True))
        return tuple((column, delay + lag) for column, (delay, count) in spans for lag in range(count))

    @property
    def settings(self) -> dict[str, Any]:
        return {"lags": self.lags, "input_lags": list(self.input_lags), "delays": list(self.delays)}


@dataclass(frozen=True)
class GivenLags:
    """What the user has fixed of a `Lags`. None is open."""

    lags: int | None
    input_lags: tuple[int | None, ...]
    delays: tuple[int | None, ...]

    @classmethod
    def of(cls, task: Task, lags: int | None, input_lags: PerInput, delays: PerInput) -> Self:
        names = task.columns.inputs
        return cls(
            lags,
            _each(input_lags, names, "input_lags", 1, MAX_LAGS),
            _each(delays, names, "delays", 0, MAX_DELAY),
        )

    def impose(self, lags: Lags) -> Lags:
        def merged(given: tuple[int | None, ...], chosen: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(value if fixed is None else fixed for fixed, value in zip(given, chosen, strict=True))

        return Lags(self.lags or lags.lags, merged(self.input_lags, lags.input_lags), merged(self.delays, lags.delays))

    def of_order(self, order: int, delays: Sequence[int]) -> Lags:
        """Equally many lags of every signal. With no delay, the present input is one more."""
        return self.impose(Lags(order, tuple(order + (delay == 0) for delay in delays), tuple(delays)))


def _each(value: PerInput, names: tuple[str, ...], what: str, least: int, most: int) -> tuple[int | None, ...]:
    values: list[Any]
    if isinstance(value, Mapping):
        if unknown := set(value) - set(names):
            raise InputError(f"{what} names '{unknown.pop()}', which is not one of the inputs ({', '.join(names)}).")
        values = [value.get(name) for name in names]
    else:
        values = list(np.atleast_1d(np.array(value, object)))
        values = values * len(names) if len(values) == 1 else values
        if len(values) != len(names):
            raise InputError(f"{what} has {len(values)} numbers for {len(names)} inputs. Give one, or one for each.")
    for number in values:
        check_size(what, number, least, most)
    return tuple(None if number is None else int(number) for number in values)


def filled(outputs: Floats) -> Floats:
    """`outputs` with straight lines through the gaps."""
    if not np.isnan(outputs).any():
        return outputs
    rows, columns = np.arange(len(outputs)), []
    for y in outputs.T:
        seen = ~np.isnan(y)
        columns.append(np.interp(rows, rows[seen], y[seen]) if seen.any() else np.zeros(len(y)))
    return np.column_stack(columns)


def past(values: Floats, lags: int) -> Floats:
    """Row k is ``[values[k-1], ..., values[k-lags]]``, with the first row held before the start."""
    extended = np.concatenate([np.repeat(values[:1], lags, axis=0), values])
    return np.hstack([extended[lags - lag : len(extended) - lag] for lag in range(1, lags + 1)])


@dataclass(frozen=True, eq=False)
class Regressors:
    """The rows that have a whole history: past outputs `x`, the `drive`, and the `targets`.

    If the gaps leave too few complete rows, past outputs are interpolated and the table is not `exact`.
    """

    x: Floats
    drive: Floats
    targets: Floats
    exact: bool

    @classmethod
    def of(cls, tracks: Sequence[Track], lags: int, lead: int) -> Self:
        usable = [(track, max(lags, lead)) for track in tracks]
        x = np.concatenate([past(track.outputs, lags)[first:] for track, first in usable])
        drive = np.concatenate([track.drive[first:] for track, first in usable])
        targets = np.concatenate([track.outputs[first:] for track, first in usable])
        guessed = np.concatenate([track.unknown[first:].any(axis=1) for track, first in usable])
        complete, size = (
            ~(np.isnan(x).any(axis=1) | np.isnan(targets).any(axis=1) | guessed),
            x.shape[1] + drive.shape[1] + 1,
        )
        if len(x) <= size:
            raise TooFewRows(
                f"Too few rows: with {lags} output lags and inputs from up to {lead} rows back, {len(x)} rows are left "
                f"to fit {size} coefficients. Record for longer, or choose fewer lags."
            )
        if complete.all():
            return cls(x, drive, targets, True)
        if complete.sum() > max(len(x) // 4, 5 * size):
            return cls(x[complete], drive[complete], targets[complete], True)
        x = np.concatenate([past(filled(track.outputs), lags)[first:] for track, first in usable])
        return cls(x, drive, np.concatenate([filled(track.outputs)[first:] for track, first in usable]), False)

    @property
    def table(self) -> Floats:
        """``[x, drive, 1, targets]``."""
        return np.column_stack([self.x, self.drive, np.ones(len(self.x)), self.targets])


def likeliest_lags(task: Task, given: GivenLags) -> Lags:
    """The structure with the best information criterion on one-step errors, found by local search."""
    inputs, outputs = len(task.columns.inputs), len(task.columns.outputs)
    typical = int(np.median([len(run) for run in task.experiments]))
    order = int(np.clip(min(task.rows // (10 * (inputs + outputs)), typical // 4), 1, _SCAN_ORDER))
    reach = min(typical // 4, _SCAN_DELAY)
    widest = given.impose(Lags(order, (reach + order + 1,) * inputs, (0,) * inputs))
    spans = zip(widest.input_lags, given.input_lags, given.delays, strict=True)
    widest = dataclasses.replace(
        widest,
        input_lags=tuple(
            (count if fixed else order + 1) + (reach if delay is None else 0) for count, fixed, delay in spans
        ),
    )
    tracks = [task.discrete_stage.with_taps(widest.taps).track(run) for run in task.experiments]
    # Inputs count as held before the first row here, or the longest delay tried would decide which rows are used.
    table = np.concatenate(
        [
            np.column_stack([past(y, widest.lags), track.drive, np.ones(len(y)), y])[widest.lags :]
            for track in tracks
            for y in [filled(track.outputs)]
        ]
    )
    rows = max(len(table), 2)
    gram = table.T @ table / rows + 1e-13 * np.eye(table.shape[1])
    column = {tap: widest.lags * outputs + index for index, tap in enumerate(widest.taps)}

    def loss(lags: Lags) -> float:
        if (
            not 1 <= lags.lags <= widest.lags
            or min(lags.input_lags, default=1) < 1
            or not all(tap in column for tap in lags.taps)
        ):
            return math.inf
        chosen = [*range(lags.lags * outputs), *(column[tap] for tap in lags.taps), *range(-outputs - 1, 0)]
        block = gram[np.ix_(chosen, chosen)]
        unexplained = np.linalg.slogdet(block)[1] - np.linalg.slogdet(block[:-outputs, :-outputs])[1]
        return rows * max(unexplained, outputs * math.log(1e-11)) + math.log(rows) * outputs * len(chosen)

    best = given.impose(Lags(min(order, 4), (min(order, 3),) * inputs, (min(reach, 1),) * inputs))
    for index in [*range(inputs)] * min(inputs, 2):
        best = min(
            (given.impose(_changed(best, index, delay - best.delays[index], 0)) for delay in range(reach + 1)),
            key=loss,
        )
    while (neighbour := min(map(given.impose, _neighbours(best)), key=loss)) != best and loss(neighbour) < loss(best):
        best = neighbour
    return best


def _changed(lags: Lags, index: int, later: int, more: int) -> Lags:
    def bumped(values: tuple[int, ...], by: int) -> tuple[int, ...]:
        return (*values[:index], values[index] + by, *values[index + 1 :])

    return Lags(lags.lags, bumped(lags.input_lags, more), bumped(lags.delays, later))


def _neighbours(lags: Lags) -> Iterator[Lags]:
    for change in (-1, 1):
        yield dataclasses.replace(lags, lags=lags.lags + change)
        yield Lags(lags.lags + change, tuple(count + change for count in lags.input_lags), lags.delays)
        for index in range(len(lags.delays)):
            yield from (_changed(lags, index, *move) for move in ((0, change), (change, -change), (change, 0)))


def delay_choices(likeliest: Lags, given: GivenLags) -> list[tuple[int, ...]]:
    """The likeliest delays, then shorter ones: a slow first response or a smooth input makes a delay look long."""
    choices = [likeliest.delays] + [
        tuple(delay if delay > 4 + most else min(delay, most) for delay in likeliest.delays) for most in (1, 0)
    ]
    choices += [
        tuple(max(delay - 2, min(delay, 1)) for delay in likeliest.delays),
        tuple(min(delay, 1) for delay in likeliest.delays),
    ]
    return list(dict.fromkeys(given.impose(dataclasses.replace(likeliest, delays=delays)).delays for delays in choices))
