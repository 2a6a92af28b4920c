"""Named signals over time, in one or several experiments."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dynid._data import signals
from dynid._data.clock import Clock, typical_step
from dynid._data.column import Column
from dynid._data.conventions import Conventions
from dynid._data.frames import frame_columns, is_frame, time_index
from dynid._data.sentinels import measured, refuse_sentinel
from dynid._data.units import check_same
from dynid._errors import InputError
from dynid._types import Floats, Integers

# Resampling beyond this comes from a step in the wrong unit, and would exhaust memory.
MAX_RESAMPLED_ROWS = 100_000_000


@dataclass(frozen=True, eq=False)
class Experiment:
    """One run: `time` [N], `inputs` [N, nu] and `outputs` [N, ny], with NaN for "not measured"."""

    name: str
    time: Floats
    inputs: Floats
    outputs: Floats

    def __len__(self) -> int:
        return len(self.time)

    def rows(self, start: int | None, stop: int | None) -> "Experiment":
        """The rows from `start` up to, but without, `stop`."""
        part = slice(start, stop)
        return Experiment(self.name, self.time[part], self.inputs[part], self.outputs[part])


class Data:
    """Measured inputs and outputs over time. It copies its arguments and never changes.

    Parameters
    ----------
    outputs, inputs
        A mapping from names to columns, a pandas or Polars frame or series, or an array with time along
        its first axis (named ``y`` or ``y1, y2, ...``, and ``u`` or ``u1, u2, ...``). NaN, None and masked
        values mean "not measured".
    time
        The time of each row, increasing within an experiment. Stamps become seconds from the first.
    dt
        The step, instead of `time`. With neither, a pandas time index is used, or else the step is 1.
    experiment
        A label for each row. Rows with the same label form one experiment.
    replicates
        Let a time repeat, for several measurements of one moment. Only `Equations` can be fitted to those.
    missing
        Numbers such as -999 that mean "not measured" too, or ``"none"`` if a value that looks so was measured.

    Attributes
    ----------
    input_names, output_names
        The signals, in the order of each experiment's columns.
    experiments
        The runs, in order of first appearance.
    time_name, experiment_name
        The names of those columns, or None where there was none.
    units, time_unit
        The unit of each signal whose source gave one, and that of the time or "".
    has_clock
        False when the step of 1 was assumed.
    overrides_time
        True when a step was given in place of the source's own time column.
    unused_names
        The source's other columns.
    conventions
        The options with which the source was read.
    notes
        What was assumed or done to the data, one line each.
    source_order
        Where rows were sorted or merged, ``data[name][source_order]`` has the source's own rows. Otherwise None.
    """

    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    experiments: tuple[Experiment, ...]
    time_name: str | None
    experiment_name: str | None
    units: dict[str, str]
    time_unit: str
    conventions: Conventions
    has_clock: bool
    overrides_time: bool = False
    unused_names: tuple[str, ...] = ()
    notes: tuple[str, ...]
    source_order: Integers | None
    _stamps: NDArray[Any] | None

    def __init__(
        self,
        outputs: Any = None,
        inputs: Any = None,
        *,
        time: Any = None,
        dt: float | None = None,
        experiment: Any = None,
        replicates: bool = False,
        missing: Any = (),
    ) -> None:
        if time is not None and dt is not None:
            raise InputError("Give the time (--time, time=) or the step (--dt, dt=), not both.")
        observed, driving = _signal_columns(outputs, "y"), _signal_columns(inputs, "u")
        clock = time.column if isinstance(time, Clock) else _column(time, "t")
        labels = _column(experiment, "experiment")
        if clock is None and dt is None:
            clock = time_index(outputs) or time_index(inputs)
        rows = _common_length([*observed, *driving, *filter(None, [clock, labels])])
        self.output_names = tuple(column.name for column in observed)
        self.input_names = tuple(column.name for column in driving)
        _check_names(self.input_names, self.output_names)
        self.time_name = clock.name if clock else None
        self.experiment_name = labels.name if labels else None
        self.has_clock = clock is not None or dt is not None
        assumed = "No time was given, so the step is 1. Set it with --dt or --time (dt= or time=)."
        self.notes = () if self.has_clock else (assumed,)

        step = 1.0 if dt is None else _positive(dt, "The step (--dt, dt=)")
        timed = time if isinstance(time, Clock) else clock and Clock.of(clock)
        self.conventions = Conventions(missing)
        columns, notes = measured([*driving, *observed], self.conventions)
        self.notes += tuple(notes)
        self.units = {column.name: column.unit for column in columns if column.unit}
        self.time_unit = timed.column.unit if timed else ""
        u, y = _matrix(columns[: len(driving)], rows), _matrix(columns[len(driving) :], rows)
        # Picking all rows one by one would add a tenth to the time of reading a large file.
        groups: dict[str, Any] = _groups(labels) if labels else {"1": slice(None)}
        experiments = []
        for name, group in groups.items():
            t = timed.times[group].copy() if timed else step * np.arange(len(u[group]))
            if clock:
                _check_increasing(clock, t, group, name if labels else None, replicates)
            experiments.append(Experiment(name, t, u[group], y[group]))
        self.experiments = _frozen(experiments)
        order: Any = np.concatenate(list(groups.values())) if labels else slice(None)
        self.source_order = _read_only(np.argsort(order)) if labels and (np.diff(order) != 1).any() else None
        self._stamps = timed.column.values[order].copy() if timed and timed.stamps else None

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        inputs: str | Sequence[str] = (),
        outputs: str | Sequence[str] = (),
        time: str | None = None,
        dt: float | None = None,
        experiment: str | None = None,
        **options: Any,
    ) -> "Data":
        """Take the named columns of a pandas or Polars frame, by the rules and with the options of `dynid.read`."""
        from dynid._data.read import read

        return read(frame, inputs=inputs, outputs=outputs, time=time, dt=dt, experiment=experiment, **options)

    @classmethod
    def combine(cls, records: Iterable["Data"]) -> "Data":
        """Join records of the same signals. Every experiment stays a separate one."""
        records = list(records)
        if not records or not all(isinstance(record, Data) for record in records):
            raise InputError("Data.combine needs a list of one or more Data objects.")
        first = records[0]
        experiments = [run for record in records for run in record._arranged_like(first)]
        if len({run.name for run in experiments}) < len(experiments):
            experiments = [
                replace(run, name=str(count) if run.name.isdigit() else f"{run.name} ({count})")
                for count, run in enumerate(experiments, 1)
            ]
        result = first.with_experiments(_frozen(experiments))
        result.units = {name: unit for record in reversed(records) for name, unit in record.units.items()}
        result.time_unit = next((record.time_unit for record in records if record.time_unit), "")
        for record in records:
            record.check_units(result.units, result.time_unit, "in an earlier record")
        result.notes = tuple(dict.fromkeys(note for record in records for note in record.notes))
        if all(record._stamps is not None for record in records):
            result._stamps = np.concatenate([np.asarray(record.stamps) for record in records])
        if any(record.source_order is not None for record in records):
            starts = np.cumsum([0, *map(len, records)])
            orders = [np.arange(len(r)) if r.source_order is None else r.source_order for r in records]
            result.source_order = np.concatenate([a + b for a, b in zip(starts, orders, strict=False)])
        return result

    @cached_property
    def time(self) -> Floats:
        """The times of all experiments, one after another."""
        return _read_only(np.concatenate([run.time for run in self.experiments]))

    @cached_property
    def dt(self) -> float | None:
        """The typical step, whatever the jitter and gaps. None when no experiment has two rows."""
        return typical_step(run.time for run in self.experiments)

    @cached_property
    def stamps(self) -> NDArray[np.str_] | None:
        """Each row's time stamp as text, or None when the times were numbers."""
        return None if self._stamps is None else _read_only(self._stamps.astype(str))

    def __len__(self) -> int:
        return sum(map(len, self.experiments))

    def __contains__(self, name: object) -> bool:
        return name in self.output_names or name in self.input_names

    def __getitem__(self, name: str) -> Floats:
        if name in self.output_names:
            parts = [run.outputs[:, self.output_names.index(name)] for run in self.experiments]
        elif name in self.input_names:
            parts = [run.inputs[:, self.input_names.index(name)] for run in self.experiments]
        elif name == self.time_name:
            return self.time
        else:
            known = list(self.input_names + self.output_names)
            raise InputError(f"There is no signal {name!r}. Choose from {known}.")
        return _read_only(np.concatenate(parts))

    def __repr__(self) -> str:
        runs = f" in {len(self.experiments)} experiments" if len(self.experiments) > 1 else ""
        step = "" if self.dt is None else f", dt={self.dt:.6g}{'' if self.has_clock else ' (assumed)'}"
        names = f"inputs={list(self.input_names)}, outputs={list(self.output_names)}"
        return f"Data({len(self)} rows{runs}, {names}{step})"

    def to_frame(self) -> Any:
        """A pandas frame: the experiment (if there are several), the time, the inputs and the outputs."""
        import pandas as pd

        columns: dict[str, Any] = {}
        if len(self.experiments) > 1 or self.experiment_name:
            names, lengths = [run.name for run in self.experiments], list(map(len, self.experiments))
            columns[self.experiment_name or "experiment"] = np.repeat(names, lengths)
        columns[self.time_name or ("time" if "t" in self else "t")] = self.time
        return pd.DataFrame(columns | {name: self[name] for name in self.input_names + self.output_names})

    def with_experiments(self, experiments: Iterable[Experiment]) -> "Data":
        """The same names and notes around other experiments, which are neither checked nor copied."""
        result = copy.copy(self)
        for cached in ("time", "dt", "stamps"):
            vars(result).pop(cached, None)
        result.experiments, result._stamps, result.source_order = tuple(experiments), None, None
        return result

    def with_outputs(self, names: Sequence[str]) -> "Data":
        """The record with only these of its outputs."""
        columns = [self.output_names.index(name) for name in names]
        result = copy.copy(self)
        result.output_names = tuple(names)
        result.experiments = _frozen([replace(run, outputs=run.outputs[:, columns]) for run in self.experiments])
        return result

    def check_units(self, units: dict[str, str], time_unit: str, where: str) -> None:
        """Refuse a signal or a time that is in another unit than it is `where`."""
        time = self.time_name or "the time"
        check_same(self.units | {time: self.time_unit}, units | {time: time_unit}, where)

    def check_sentinels(self) -> None:
        """Refuse a signal with a number that evidently stands for "not measured"."""
        for name in () if self.conventions.trusts_numbers else self.input_names + self.output_names:
            refuse_sentinel(name, self[name])

    def between(self, start: float | None = None, stop: float | None = None) -> "Data":
        """The rows of each experiment with ``start <= time <= stop``. None leaves that end open."""
        try:
            low, high = -np.inf if start is None else float(start), np.inf if stop is None else float(stop)
        except (TypeError, ValueError):
            raise InputError(
                f"between() takes times as numbers, not {start!r} and {stop!r}. "
                "Time stamps count in seconds from the first."
            ) from None
        tolerance = signals.slack(self.time, self.dt or 0.0)
        keep = (self.time >= low - tolerance) & (self.time <= high + tolerance)
        if not keep.any():
            raise InputError(
                f"No rows lie between {low:g} and {high:g}. "
                f"Choose times from {self.time.min():g} to {self.time.max():g}."
            )
        masks = np.split(keep, np.cumsum([len(run) for run in self.experiments])[:-1])
        result = self.with_experiments(
            run.rows(int(mask.argmax()), int(mask.argmax() + mask.sum()))
            for run, mask in zip(self.experiments, masks, strict=True)
            if mask.any()
        )
        result._stamps = None if self._stamps is None else self._stamps[keep]
        if self.source_order is not None:
            result.source_order = (np.cumsum(keep) - 1)[self.source_order[keep[self.source_order]]]
        return result

    def resample(self, step: float) -> "Data":
        """Put each experiment on an even grid that starts at its first time.

        Outputs are interpolated linearly or, on a coarser grid, averaged over one step centred on each
        time. An input becomes the mean of its held value over the step that follows, so a staircase keeps
        its integral. Gaps longer than both `step` and five of a signal's own steps stay NaN.
        """
        step = _positive(step, "The step of resample()")
        spans = [run.time[-1] - run.time[0] + signals.slack(run.time, step) for run in self.experiments]
        if sum(spans) > MAX_RESAMPLED_ROWS * step:
            raise InputError(
                f"A step of {step:g} would make more than {MAX_RESAMPLED_ROWS:,} rows. Choose a longer one."
            )
        experiments = []
        for run, span in zip(self.experiments, spans, strict=True):
            grid = run.time[0] + step * np.arange(int(span / step) + 1)
            u = [signals.resample_input(run.time, values, grid, step) for values in run.inputs.T]
            y = [signals.resample_output(run.time, values, grid, step) for values in run.outputs.T]
            experiments.append(Experiment(run.name, grid, _stack(u, len(grid)), _stack(y, len(grid))))
        result = self.with_experiments(_frozen(experiments))
        result.notes += (f"Resampled to a step of {step:g}.",)
        return result

    def detrend(self, kind: Literal["linear", "mean"] = "linear") -> "Data":
        """Subtract from every input and output its straight line, or its mean, in each experiment."""
        if kind not in ("linear", "mean"):
            raise InputError(f"There is no trend of kind {kind!r}. Choose 'linear' or 'mean'.")

        def flatten(time: Floats, values: Floats) -> Floats:
            return _stack([signals.remove_trend(time, v, linear=kind == "linear") for v in values.T], len(time))

        result = copy.copy(self)
        result.experiments = _frozen(
            Experiment(run.name, run.time, flatten(run.time, run.inputs), flatten(run.time, run.outputs))
            for run in self.experiments
        )
        result.notes += (f"Removed each signal's {'mean' if kind == 'mean' else 'linear trend'}.",)
        return result

    def _arranged_like(self, other: "Data") -> list[Experiment]:
        """The experiments, with their columns in the order of `other`."""
        if {*self.input_names} != {*other.input_names} or {*self.output_names} != {*other.output_names}:
            raise InputError(f"Cannot combine {other} with {self}. Give both the same inputs and outputs.")
        if self.has_clock != other.has_clock:
            raise InputError(
                "Cannot combine a record that has times with one that has none. "
                "Give each a time column, or give the step (--dt, dt=)."
            )
        u = [self.input_names.index(name) for name in other.input_names]
        y = [self.output_names.index(name) for name in other.output_names]
        return [replace(run, inputs=run.inputs[:, u], outputs=run.outputs[:, y]) for run in self.experiments]


def _column(values: Any, name: str) -> Column | None:
    if values is None or isinstance(values, Column):
        return values
    if isinstance(values, str):
        raise InputError(f"Data takes values, not a column's name ({values!r}). For names, use dynid.read.")
    own = getattr(values, "name", None)
    return Column.of(own if own and isinstance(own, str) else name, values)


def _signal_columns(values: Any, letter: str) -> list[Column]:
    if isinstance(values, Mapping):
        return [v if isinstance(v, Column) else Column.of(str(name), v) for name, v in values.items()]
    if is_frame(values):
        return frame_columns(values)
    if values is None or (isinstance(values, list | tuple) and not values):
        return []
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else values
    if np.ndim(array) != 2 or array.shape[1] == 1:
        return list(filter(None, [_column(values, letter)]))
    if array.shape[1] > max(len(array), 10):
        raise InputError(f"The array '{letter}' has shape {array.shape}. Time is the first axis: transpose it.")
    return [Column.of(f"{letter}{index + 1}", array[:, index]) for index in range(array.shape[1])]


def _common_length(columns: list[Column]) -> int:
    if not columns or not any(len(column.values) for column in columns):
        raise InputError("The data has no rows. Give outputs, inputs or times.")
    rows = len(columns[0].values)
    for column in columns:
        if len(column.values) != rows:
            raise InputError(
                f"Column '{column.name}' has {len(column.values)} rows but '{columns[0].name}' has {rows}. "
                "Give all the same length, with NaN where a signal was not measured."
            )
    return rows


def _check_names(inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
    for name in inputs + outputs:
        if name in inputs and name in outputs:
            raise InputError(f"'{name}' is both an input and an output. Use it as one of them.")
        if (inputs + outputs).count(name) > 1:
            raise InputError(f"Two signals are named '{name}'. Rename or drop one of them.")


def _check_increasing(clock: Column, time: Floats, group: Integers | slice, run: str | None, replicates: bool) -> None:
    if not (faults := np.flatnonzero(time[1:] < time[:-1] if replicates else time[1:] <= time[:-1])).size:
        return
    index, rows = faults[0], np.arange(len(clock.values))[group]
    before, after = replace(clock, values=clock.values[rows[index : index + 2]]).text()
    repeats = time[index] == time[index + 1]
    fault, found = ("repeats", after) if repeats else ("runs backwards", f"{after} after {before}")
    remedy = "Give each row its own time" if repeats else "Sort the rows by time"
    if run is None:
        remedy += " or, if these are several runs, name the column that labels them (--experiment, experiment=)"
    if repeats:
        remedy += ". Equations can be fitted to replicates (--equations, replicates=True)"
    raise InputError(
        f"Time {fault} in column '{clock.name}' on {clock.place(rows[index + 1])}"
        f"{'' if run is None else f', in experiment {run!r}'}: {found}. {remedy}."
    )


def _groups(labels: Column) -> dict[str, Integers]:
    groups = labels.groups()
    if "" in groups:
        raise InputError(
            f"Experiment column '{labels.name}' has no label on {labels.place(groups[''][0])}. Label every row."
        )
    return groups


def _positive(value: Any, what: str) -> float:
    if hasattr(value, "total_seconds"):
        value = value.total_seconds()
    try:
        number = float(value / np.timedelta64(1, "s") if isinstance(value, np.timedelta64) else value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{what} must be a positive number, not {value!r}.")
    return number


def _matrix(columns: list[Column], rows: int) -> Floats:
    return _stack([column.values for column in columns], rows)


def _stack(columns: list[Floats], rows: int) -> Floats:
    return np.column_stack(columns) if columns else np.empty((rows, 0))


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def _frozen(experiments: Iterable[Experiment]) -> tuple[Experiment, ...]:
    return tuple(
        Experiment(run.name, _read_only(run.time), _read_only(run.inputs), _read_only(run.outputs))
        for run in experiments
    )
