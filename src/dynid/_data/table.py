"""Named columns from any source, before anyone has said which of them matter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dynid._data.column import Column
from dynid._errors import InputError


@dataclass(frozen=True, eq=False)
class Table:
    """What each file format and each kind of frame is turned into.

    Attributes
    ----------
    source
        The table as messages call it.
    column, labels
        The column at a position. `labels` keeps a file's own spelling, in which 1.1 and 1.10 differ.
    has_header
        False when the names are the numbers from 1.
    notes
        What was skipped or assumed.
    needs_time
        Why the rows cannot be taken as evenly spaced, if so.
    stated_step
        A line outside the table that seems to give the step, if there is one.
    """

    source: str
    names: list[str]
    rows: int
    column: Callable[[int], Column]
    labels: Callable[[int], Column]
    has_header: bool = True
    notes: tuple[str, ...] = ()
    needs_time: str | None = None
    stated_step: str | None = None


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
    series = (values for _, values in frame.items()) if hasattr(frame, "iloc") else frame.get_columns()
    return [Column.of(str(values.name), values) for values in series]


def frame_table(frame: Any) -> Table:
    """A frame's columns, and the levels of a pandas index that hold times or have a name."""
    columns = frame_columns(frame)
    taken = {column.name for column in columns}
    index: Any = frame.index if hasattr(frame, "iloc") else None
    for level in range(0 if index is None else index.nlevels):
        values = index.get_level_values(level)
        column = time_index(values.to_series()) or (values.name and Column.of(str(values.name), values))
        if column and column.name not in taken:
            columns.append(column)
    if not columns:
        raise InputError("The frame has no columns. Give one with a column for each signal.")
    names = [column.name for column in columns]
    return Table("the frame", names, len(columns[0].values), columns.__getitem__, columns.__getitem__)
