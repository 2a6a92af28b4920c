"""Tables from pandas and Polars frames, and from Parquet files."""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from dynid._data.clock import holds_stamps
from dynid._data.column import Column
from dynid._data.limits import check_bytes, check_table
from dynid._data.table import Table
from dynid._data.units import bare, is_unit
from dynid._errors import InputError


def is_frame(source: Any) -> bool:
    """Whether this is a pandas or Polars frame, found without importing either."""
    return hasattr(type(source), "columns")


def time_index(source: Any) -> Column | None:
    """The index of a pandas frame or series, if it holds dates or durations."""
    index: Any = getattr(source, "index", None)
    if hasattr(index, "to_timestamp"):
        index = index.to_timestamp()
    if getattr(getattr(index, "dtype", None), "kind", "O") not in "mM":
        return None
    return Column.of(str(index.name or "t"), index)


def frame_columns(frame: Any) -> list[Column]:
    """Every column of a frame, without its index."""
    if hasattr(frame, "collect_schema") and hasattr(frame, "collect"):
        frame = frame.collect()
    if not hasattr(frame, "iloc") and not hasattr(frame, "get_columns"):
        raise InputError(f"Cannot read a {type(frame).__name__}. Convert it to a pandas or Polars frame.")
    series = (values for _, values in frame.items()) if hasattr(frame, "iloc") else frame.get_columns()
    return [_column(values) for values in series]


def frame_table(frame: Any, source: str = "the frame") -> Table:
    """A frame's columns, and the levels of a pandas index that hold times or have a name."""
    columns = frame_columns(frame)
    taken = {column.name for column in columns}
    index: Any = frame.index if hasattr(frame, "iloc") else None
    for level in range(0 if index is None else index.nlevels):
        values = index.get_level_values(level)
        column = time_index(values.to_series()) or Column.of(str(values.name or "t"), values)
        if (values.name or holds_stamps(column)) and column.name not in taken:
            columns.append(column)
    if not columns or not len(columns[0].values):
        raise InputError(f"There are no rows or no columns in {source}. Give a column for each signal.")
    return Table.of(source, columns)


def read_parquet(stream: BinaryIO, source: str) -> Table:
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise InputError(f"{source} is a Parquet file. To read it, run: pip install 'dynid[parquet]'") from None
    file = ParquetFile(stream)
    check_table(file.metadata.num_rows, file.metadata.num_columns, source)
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    check_bytes(sum(group.total_byte_size for group in groups), source, unpacked=True)
    return frame_table(file.read(use_threads=False).to_pandas(use_threads=False), source)


def _column(series: Any) -> Column:
    if hasattr(series.dtype, "is_nested") and series.dtype.is_nested():
        return Column(series.name, np.fromiter(series.to_list(), object, len(series)))
    if isinstance(series.name, tuple) and len(series.name) == 2 and is_unit(bare(str(series.name[1]))):
        # What pandas makes of a header and a units row.
        return replace(Column.of(str(series.name[0]), series), unit=bare(str(series.name[1])))
    return Column.of(str(series.name), series)
