"""From files and frames to `Data`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

from dynid._data.conventions import Conventions
from dynid._data.data import Data
from dynid._data.edges import without_leading_numbers
from dynid._data.frames import is_frame
from dynid._data.limits import within_memory
from dynid._data.request import Names, Request, one_name, several_names
from dynid._data.reshaping import on_one_clock
from dynid._data.selection import select
from dynid._data.sources import open_table
from dynid._errors import InputError
from dynid._files import split_sheet


def read(
    source: Any,
    *,
    inputs: Names = (),
    outputs: Names = (),
    time: str | int | None = None,
    dt: float | None = None,
    experiment: str | int | None = None,
    replicates: bool = False,
    missing: float | str | Iterable[float | str] = (),
    sheet: str | int | None = None,
    decimal: Literal[".", ","] | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    repeats: Literal["first", "last", "mean"] | None = None,
) -> Data:
    """Read measurements from text, a workbook, a Parquet, MATLAB or NumPy file, or a data frame.

    Parameters
    ----------
    source
        A path, or a pandas or Polars frame. A list of them is several experiments.
    inputs, outputs
        Columns by name, or by number from 1 in a file with no header. A name matches as spelled, or else
        whatever its case, padding and unit. Empty cells and NaN mean "not measured".
    time
        The time column. One that is plainly time (``t``, ``time``, time stamps) is found without it.
    dt
        The step, instead of a time column. With neither the step is 1, unless an unused column may be time.
    experiment
        A column whose labels tell the runs apart.
    replicates
        Let a time repeat, for several measurements of one moment. Only `Equations` can be fitted to those.
    missing
        Numbers such as -200, or words, that mean "not measured" too. ``"none"`` says that all numbers were measured.
    sheet
        A workbook's sheet, by name or by number from 1. A path such as ``book.xlsx#Sheet`` names it too.
    decimal
        The decimal mark, where a file does not show it.
    time_format
        ``"day-first"``, ``"month-first"``, ``"year-first"``, ``"spreadsheet"`` or a `strptime` pattern.
    timezone
        The zone of local stamps, such as ``"Europe/Paris"``, whose clock changes are taken out.
    repeats
        Which value to keep where rows with the same time differ.

    Raises
    ------
    InputError
        If the source cannot be read, or could be read in more than one way.
    """
    conventions = Conventions(missing, decimal, time_format, timezone, repeats)
    columns = several_names(inputs), several_names(outputs), one_name(time)
    return fulfil(source, Request(*columns, dt, one_name(experiment), replicates, one_name(sheet), conventions))


def fulfil(source: Any, request: Request) -> Data:
    """Read one source, or several as separate experiments."""
    sources = list(source) if isinstance(source, Iterable) and not _is_one_source(source) else [source]
    if not sources:
        raise InputError("There is nothing to read. Give at least one file or frame.")
    records = [_read_one(one, request) for one in sources]
    if len(records) == 1:
        return records[0]
    for one, record in zip(sources, records, strict=True):
        if not is_frame(one) and record.experiment_name is None and len(record.experiments) == 1:
            path, sheet = split_sheet(one)
            record.experiments = (replace(record.experiments[0], name=sheet or path.stem),)
    return Data.combine(records)


def _read_one(source: Any, request: Request) -> Data:
    with within_memory():
        table = open_table(source, request.names, request.sheet, request.conventions.decimal)
        table = without_leading_numbers(table, request)
        return select(on_one_clock(table, request.inputs + request.outputs, request.time, request.conventions), request)


def _is_one_source(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) or is_frame(source) or hasattr(source, "read")
