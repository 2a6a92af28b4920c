"""From a table to `Data`: the wanted columns, with each run's rows in the order of time."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dynid._data import ordering, roles
from dynid._data.cells import is_missing
from dynid._data.clock import Clock, typical_step
from dynid._data.column import Column
from dynid._data.data import Data
from dynid._data.request import Request
from dynid._data.sentinels import measured
from dynid._data.table import Table
from dynid._data.timing import Timing, find_timing
from dynid._errors import InputError
from dynid._types import Booleans, Floats, Integers


def select(table: Table, request: Request) -> Data:
    found = roles.locate(table, request.names)
    for name in request.inputs if request.remembered else request.names:
        if name not in found:
            raise roles.unknown_column(table, name)
    signals, notes = _signals(table, request, found)
    labels = replace(table.labels(found[run]), name=run) if (run := request.experiment) in found else None
    timing = find_timing(table, request, found, labels)
    if timing.column is None and table.needs_time:
        raise InputError(table.needs_time)
    if timing.column is None and not signals:
        raise InputError(f"No columns of {table.source} were chosen. Name them with -y and -u (outputs=, inputs=).")
    rows = _Rows(table, request, signals, labels, timing, [*found.values(), timing.index])
    data = rows.record()
    taken = {*(table.names[index] for index in found.values()), data.time_name}
    data.unused_names = tuple(name.strip() for name in table.names if name not in taken)
    data.notes = tuple(dict.fromkeys((*table.notes, *timing.notes, *notes, *rows.notes, *data.notes)))
    data.overrides_time, data.conventions = timing.overrides, request.conventions
    return data


def _signals(table: Table, request: Request, found: dict[str, int]) -> tuple[list[Column], list[str]]:
    """The inputs and then the outputs, as numbers."""
    names = request.inputs + request.outputs
    present, notes = measured(
        [replace(table.column(found[n]), name=n) for n in names if n in found], request.conventions
    )
    notes += [
        f"There is no column '{name}', so that output counts as unmeasured." for name in names if name not in found
    ]
    columns = iter(present)
    return [next(columns) if name in found else Column(name, np.full(table.rows, np.nan)) for name in names], notes


class _Rows:
    """The rows of a record while they are put in order."""

    def __init__(
        self,
        table: Table,
        request: Request,
        signals: list[Column],
        labels: Column | None,
        timing: Timing,
        used: list[int | None],
    ) -> None:
        self.table, self.request, self.signals, self.labels, self.timing = table, request, signals, labels, timing
        self.used = [index for index in used if index is not None]
        self.notes: list[str] = []
        self.clock: Clock | None = None
        self.order: Integers | None = None
        """For each row of the table that is kept, the row that it has become."""

    @cached_property
    def source(self) -> Integers:
        """The table's own row for each."""
        return np.arange(self.table.rows)

    def record(self) -> Data:
        if self.timing.column is not None:
            self._read_clock(self.timing.column)
        self._label_restarts()
        if self.clock is not None:
            self._put_in_order(self.clock)
        elif self.timing.backwards:
            self._rearrange(np.arange(self.table.rows)[::-1])
        count = len(self.request.inputs)
        inputs, outputs = ({c.name: c for c in part} for part in (self.signals[:count], self.signals[count:]))
        replicates, timing = self.request.replicates, self.timing
        data = Data(outputs, inputs, time=self.clock, dt=timing.step, experiment=self.labels, replicates=replicates)
        if timing.start:
            order = data.source_order
            data = data.with_experiments(replace(run, time=run.time + timing.start) for run in data.experiments)
            data.source_order = order
        if self.order is not None:
            data.source_order = self.order if data.source_order is None else data.source_order[self.order]
        if self.labels is not None and self.labels.name != self.request.experiment:
            data.experiment_name = None
        data.time_unit = data.time_unit or timing.unit
        return data

    def _keep(self, rows: Integers) -> None:
        self.signals = [signal.take(rows) for signal in self.signals]
        self.labels = self.labels and self.labels.take(rows)
        self.clock = self.clock and self.clock.take(rows)
        self.source = self.source[rows]

    def _rearrange(self, rows: Integers) -> None:
        self._keep(rows)
        self.order = np.argsort(rows)

    def _read_clock(self, column: Column) -> None:
        """Rows without a time are left out if they have no values either, as below a shorter channel."""
        valueless = np.ones(self.table.rows, bool)
        for signal in self.signals:
            valueless &= np.isnan(signal.values)
        blank = np.flatnonzero(valueless)
        blank = blank[np.array([is_missing(cell) for cell in column.take(blank).text()], bool)]
        if 0 < len(blank) < self.table.rows:
            kept = np.delete(self.source, blank)
            self._keep(kept)
            column = column.take(kept)
            self.notes.append(f"Skipped {len(blank):,} rows that have neither a time nor values.")
        self.clock = Clock.of(column, self.request.conventions.time_format)
        self.notes += self.clock.notes

    def _label_restarts(self) -> None:
        """Below a repeated header a new run begins, unless the time goes on."""
        if self.labels is not None or not self.table.restarts:
            return
        starts = np.searchsorted(self.source, self.table.restarts)
        starts = starts[(starts > 0) & (starts < len(self.source))]
        if self.clock is not None:
            direction = -1 if ordering.newest_first(self.clock.times) else 1
            starts = starts[direction * (self.clock.times[starts] - self.clock.times[starts - 1]) <= 0]
        if not starts.size:
            self.notes.append("Skipped the header where it is repeated.")
            return
        self.labels = Column("", np.searchsorted(starts, np.arange(len(self.source)), side="right") + 1)
        self.notes.append(f"The header is repeated, so the table was read as {len(starts) + 1} experiments.")

    def _put_in_order(self, clock: Clock) -> None:
        if clock.stamps is None and self.labels is None and (clock.times[1:] > clock.times[:-1]).all():
            return
        groups = self.labels.groups().values() if self.labels else [np.arange(len(clock.times))]
        orders, times = [], []
        for group in groups:
            rows, passed, notes = ordering.chronological(clock, group, self.request.conventions.timezone)
            orders.append(rows)
            times.append(self._told_apart(clock, rows, passed))
            self.notes += notes
        rows, passed = np.concatenate(orders), np.concatenate(times)
        if (np.diff(rows) != 1).any():
            self._rearrange(rows)
        # Stamps count from the oldest row.
        self.clock = replace(self.clock or clock, times=np.round(passed - passed[0], 9) if clock.stamps else passed)
        repeats = np.concatenate([np.r_[False, np.diff(run) == 0] for run in times])
        if repeats.any() and (self.request.conventions.repeats or not self.request.replicates):
            self._merge(self.clock, repeats)

    def _told_apart(self, clock: Clock, rows: Integers, times: Floats) -> Floats:
        """The times, spread evenly if they repeat only because their stamps are coarse."""
        repeats = np.r_[False, np.diff(times) == 0]
        if clock.stamps is None or not repeats.any() or self.request.conventions.repeats:
            return times
        values = np.column_stack([times, *(signal.values[rows] for signal in self.signals)])
        doubled = self.signals and not ordering.conflicts(repeats, values).size
        if doubled or self._labelling(clock) is not None or (even := ordering.spread_evenly(times)) is None:
            return times
        step = typical_step([even])
        self.notes.append(f"The stamps are too coarse to tell the rows apart, so those were spaced by {step:g} s.")
        return even

    def _labelling(self, clock: Clock) -> int | None:
        times = np.full(self.table.rows, np.nan)
        times[self.source] = clock.times
        return None if self.labels else roles.labelling_column(self.table, self.used, times)

    def _merge(self, clock: Clock, repeats: Booleans) -> None:
        rule = self.request.conventions.repeats
        values = np.column_stack([clock.times, *(signal.values for signal in self.signals)])
        if not rule and (differing := ordering.conflicts(repeats, values)).size:
            raise self._repeated(clock, int(differing[0]))
        merged = ordering.merge_repeats(repeats, values, rule or "first")
        moments = np.cumsum(~repeats) - 1
        self._keep(np.flatnonzero(~repeats))
        self.signals = [replace(signal, values=own) for signal, own in zip(self.signals, merged.T[1:], strict=True)]
        self.order = moments if self.order is None else moments[self.order]
        how = f"taking the {rule} of their values" if rule else "with which they agree"
        self.notes.append(f"Merged {int(repeats.sum()):,} rows into others of the same time, {how}.")

    def _repeated(self, clock: Clock, row: int) -> InputError:
        column, label = clock.column, self._labelling(clock)
        run = f", in experiment {self.labels.take(np.array([row])).first()!r}" if self.labels else ""
        runs = "" if self.labels else "; name the column that labels the runs with --experiment (experiment=)"
        if label is not None:
            runs += f", such as '{self.table.names[label]}', or give its labels as -y and -u if they name signals"
        return InputError(
            f"Time repeats in column '{column.name}' on {column.place(row)}{run}, with other values: "
            f"{column.take(np.array([row])).first()}. Keep one value with --repeats first, last or mean "
            f"(repeats=){runs}; or, if the times are only rounded, give --dt (dt=). Equations can be fitted to "
            "replicates (--equations, replicates=True)."
        )
