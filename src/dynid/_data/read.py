"""From files and frames to `Data`."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dynid._data import roles
from dynid._data.clock import to_times, typical_step
from dynid._data.column import Column
from dynid._data.data import Data
from dynid._data.delimited import read_delimited
from dynid._data.table import Table, frame_table, is_frame
from dynid._errors import InputError

Names = str | int | Iterable[str | int]


def read(
    source: Any,
    *,
    inputs: Names = (),
    outputs: Names = (),
    time: str | int | None = None,
    dt: float | None = None,
    experiment: str | int | None = None,
    replicates: bool = False,
) -> Data:
    """Read measurements from delimited text or from a data frame.

    Parameters
    ----------
    source
        A path, or a pandas or Polars frame. A list of them is several experiments.
    inputs, outputs
        Columns by name, or by number from 1 in a file with no header. A name matches as spelled, or else
        whatever its case and padding. Empty cells and NaN mean "not measured".
    time
        The time column. One that is plainly time (``t``, ``time``, time stamps) is found without it.
    dt
        The step, instead of a time column. With neither the step is 1, unless an unused column may be time.
    experiment
        A column whose labels tell the runs apart.
    replicates
        Let a time repeat, for several measurements of one moment. Only `Equations` can be fitted to those.

    Raises
    ------
    InputError
        If the source cannot be read, or could be read in more than one way.
    """
    return _read_all(source, _Request(_names(inputs), _names(outputs), _name(time), dt, _name(experiment), replicates))


def read_for_model(
    source: Any,
    *,
    inputs: Names,
    outputs: Names,
    time_name: str | None,
    dt: float | None,
    experiment_name: str | None,
    overrides_time: bool = False,
    replicates: bool = False,
) -> Data:
    """Read the columns that a model remembers, of which only the inputs must be there.

    Absent outputs are NaN. The time is the remembered column, else a plain one, else steps of `dt`. A model whose
    `dt` was given in place of a time column (`overrides_time`) ignores that column here too.
    """
    request = _Request(
        _names(inputs),
        _names(outputs),
        time_name,
        dt,
        experiment_name,
        replicates,
        remembered=True,
        overrides_time=overrides_time,
    )
    return _read_all(source, request)


def describe(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a file holds, in plain JSON types.

    Returns
    -------
    dict
        ``rows``; ``columns``, their names; ``time`` and ``dt``, None without a plain time column;
        ``signals``, the ``min``, ``max`` and count of ``missing`` for every other numeric column; and
        ``notes`` on what was skipped or not understood.
    """
    table = _table(path, ())
    clock, dt, notes = None, None, list(table.notes)
    try:
        if (clock := roles.plain_time(table, ())) is not None:
            dt = typical_step([to_times(roles.time_column(table, clock))[0]])
    except InputError as error:
        notes.append(str(error))
    signals = {}
    for index, name in enumerate(table.names):
        if index != clock and (values := roles.numbers_in(table, index)) is not None:
            known = values[~np.isnan(values)]
            low, high = (float(known.min()), float(known.max())) if known.size else (None, None)
            signals[name] = {"min": low, "max": high, "missing": len(values) - len(known)}
    time = None if clock is None else table.names[clock]
    return {
        "rows": table.rows,
        "columns": table.names,
        "dt": dt,
        "time": time,
        "signals": signals,
        "notes": notes,
    }


@dataclass(frozen=True)
class _Request:
    """The columns to read. Those that a model `remembered` may be absent, except for its inputs."""

    inputs: list[str]
    outputs: list[str]
    time: str | None
    dt: float | None
    experiment: str | None
    replicates: bool = False
    remembered: bool = False
    overrides_time: bool = False

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.outputs, *filter(None, [self.time, self.experiment])]


def _name(name: str | int | None) -> str | None:
    if name is not None and not isinstance(name, str | int | np.integer):
        raise InputError(f"Columns are given by name, not as {type(name).__name__}. For values, use dynid.Data.")
    return None if name is None else str(name)


def _names(names: Names | None) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    result = [name for name in map(_name, listed) if name is not None]
    if repeated := [name for name in result if result.count(name) > 1]:
        raise InputError(f"Column '{repeated[0]}' is given twice. Give it once.")
    return result


def _read_all(source: Any, request: _Request) -> Data:
    sources = list(source) if isinstance(source, Iterable) and not _is_one_source(source) else [source]
    if not sources:
        raise InputError("There is nothing to read. Give at least one file or frame.")
    records = [_select(_table(one, request.names), request) for one in sources]
    if len(records) == 1:
        return records[0]
    for one, record in zip(sources, records, strict=True):
        if not is_frame(one) and record.experiment_name is None:
            record.experiments = (replace(record.experiments[0], name=Path(one).stem),)
    return Data.combine(records)


def _is_one_source(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) or is_frame(source) or hasattr(source, "read")


def _table(source: Any, wanted: Collection[str]) -> Table:
    """The one place that tells kinds of source apart."""
    if is_frame(source):
        return frame_table(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read a {type(source).__name__}. Give a path or a data frame; for arrays, use dynid.Data."
        )
    path = Path(source)
    try:
        raw = Path(os.path.expanduser(path)).read_bytes()
    except OSError as error:
        cause = "It is a directory" if os.path.isdir(path) else error.strerror
        raise InputError(f"Cannot read '{path}': {cause}. Give the path of a CSV file.") from None
    return read_delimited(raw, path, wanted)


def _select(table: Table, request: _Request) -> Data:
    found = roles.locate(table, request.names)
    for name in request.inputs if request.remembered else request.names:
        if name not in found:
            raise roles.unknown_column(table, name)

    def signal(name: str) -> Column:
        if name in found:
            return replace(table.column(found[name]), name=name)
        return Column(name, np.full(table.rows, np.nan))

    run = request.experiment
    labels = replace(table.labels(found[run]), name=run) if run in found else None
    clock, dt, notes = _clock(table, request, found, labels)
    overridden = clock is None and bool(notes) and not request.remembered
    if clock is None and table.needs_time:
        raise InputError(table.needs_time)
    if clock is None and not request.inputs and not request.outputs:
        raise InputError(f"No columns of {table.source} were chosen. Name them with -y and -u (outputs=, inputs=).")
    outputs, inputs = ({name: signal(name) for name in names} for names in (request.outputs, request.inputs))
    data = Data(outputs, inputs, time=clock, dt=dt, experiment=labels, replicates=request.replicates)
    taken = {*(table.names[index] for index in found.values()), data.time_name}
    data.unused_names = tuple(name.strip() for name in table.names if name not in taken)
    absent = [name for name in request.outputs if name not in found]
    notes += [f"There is no column '{name}', so that output counts as unmeasured." for name in absent]
    data.notes = (*table.notes, *notes, *data.notes)
    data.overrides_time = overridden
    return data


def _clock(
    table: Table, request: _Request, found: dict[str, int], labels: Column | None
) -> tuple[Column | None, float | None, list[str]]:
    """The time column or the step, and notes on that choice."""
    if request.time in found:
        column = replace(roles.time_column(table, found[request.time]), name=request.time)
        return column, None if request.remembered else request.dt, []
    if request.dt is not None and not request.remembered:
        with suppress(InputError):
            if (index := roles.plain_time(table, found.values())) is not None:
                return None, request.dt, [f"Used the given step, not column '{table.names[index]}'."]
        return None, request.dt, []
    if not request.overrides_time and (index := roles.plain_time(table, found.values())) is not None:
        return roles.time_column(table, index), None, []
    if not request.remembered:
        roles.refuse_hidden_time(table, found.values(), labels)
    elif request.dt is not None and request.time is not None:
        remedy = f"The model takes its time from a column '{request.time}': rename that one, or remove it."
        roles.refuse_hidden_time(table, found.values(), labels, remedy)
        note = f"There is no column '{request.time}', so the step is the model's, {request.dt:g}."
        return None, request.dt, [note]
    return None, request.dt, []
