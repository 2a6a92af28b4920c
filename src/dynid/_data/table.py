"""Named columns from any source, before anyone has said which of them matter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dynid._data.column import Column
from dynid._data.limits import check_table
from dynid._data.rows import Row
from dynid._data.stated import Stated
from dynid._data.units import split_unit


@dataclass(frozen=True, eq=False)
class Table:
    """What each file format and each kind of frame is turned into.

    Attributes
    ----------
    source
        The table as messages call it.
    values, labels
        The column at a position. `labels` keeps a file's own spelling, in which 1.1 and 1.10 differ.
    units
        The cells of a units row, if there is one.
    has_header
        False when the names are the numbers from 1.
    notes
        What was skipped or assumed.
    needs_time
        Why the rows cannot be taken as evenly spaced, if so.
    stated
        What the settings around the table say about the step.
    restarts
        The rows above which the header stands again.
    time
        The time column, if it is known already.
    opening
        The first rows as a text file or a sheet spells them.
    """

    source: str
    names: list[str]
    rows: int
    values: Callable[[int], Column]
    labels: Callable[[int], Column]
    units: Sequence[str] = ()
    has_header: bool = True
    notes: tuple[str, ...] = ()
    needs_time: str | None = None
    stated: Stated | None = None
    restarts: tuple[int, ...] = ()
    time: int | None = None
    opening: Sequence[Row] = ()

    @classmethod
    def of(cls, source: str, columns: list[Column], **facts: Any) -> "Table":
        rows = len(columns[0].values)
        check_table(rows, len(columns), source)
        names, units = [column.name for column in columns], [column.unit for column in columns]
        return cls(source, names, rows, columns.__getitem__, columns.__getitem__, units, **facts)

    def unit(self, index: int) -> str:
        return (self.units[index] if self.units else "") or split_unit(self.names[index])[1]

    def column(self, index: int) -> Column:
        return replace(self.values(index), unit=self.unit(index))
