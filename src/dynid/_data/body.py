"""The samples of a table, cell by cell: without empty rows, repeated headers and the footer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynid._data.cells import is_number, unescape_formula
from dynid._data.column import Column
from dynid._data.layout import Layout
from dynid._data.rows import FOOTER_ROWS, Row
from dynid._data.stated import stated_step
from dynid._data.table import Table
from dynid._errors import InputError

Record = tuple[int, int, list[str]]
"""The arguments of a `Row`, whose cells may still be padded. A blank line has no cells, and "" has one."""


class Samples(ABC):
    """The rows of a table, however they were parsed. `place` words where a line is."""

    lines: Sequence[int]

    def __init__(self, layout: Layout, place: Callable[[int], str]) -> None:
        self.layout, self.place, self.width = layout, place, len(layout.names)
        self.notes: list[str] = []
        self.needs_time: str | None = None
        self.restarts: list[int] = []

    @abstractmethod
    def cells(self, column: int) -> list[str]:
        """A column as the file spells it."""

    def values(self, column: int) -> NDArray[Any]:
        """A column as numbers, if it has been parsed already, and else as text."""
        return np.array(self.cells(column), object)

    def note_footer(self, rows: int, line: int) -> None:
        self.notes[:] = [f"Skipped {_lines(rows)} of totals or text below the table, from {self.place(line)}."]

    def note_comments(self, lines: list[int]) -> None:
        """These comments have a sample's cells, and the mark may be the start of a label."""
        if lines:
            self.notes.append(f"Skipped {_lines(len(lines))} of values as comments, first {self.place(lines[0])}.")

    def table(self, source: str, decimal: str, doubtful: str) -> Table:
        layout = self.layout
        if not self.lines:
            raise no_table(source)

        def column(index: int, values: NDArray[Any]) -> Column:
            return Column(layout.names[index], values, lambda row: self.place(self.lines[row]), decimal, doubtful)

        notes = [f"Skipped {_lines(layout.skipped)} of text above the table in {source}."] if layout.skipped else []
        if layout.units_line is not None:
            notes.append(f"Took {self.place(layout.units_line)} for units.")
        return Table(
            source,
            layout.names,
            len(self.lines),
            cache(lambda index: column(index, self.values(index))),
            lambda index: column(index, np.array(list(map(unescape_formula, self.cells(index))), object)),
            layout.units,
            has_header=bool(layout.heading),
            notes=(*notes, *self.notes),
            needs_time=self.needs_time,
            stated=stated_step(layout.settings),
            restarts=tuple(row for row in dict.fromkeys(self.restarts) if 0 < row < len(self.lines)),
            opening=layout.opening if layout.opening[0].line == self.lines[0] else (),
        )


class Body(Samples):
    """All cells row after row, since a list for each row takes much more time and memory.

    Unless `pads`, nothing says which cell a short row lacks, and it is refused.
    """

    def __init__(self, records: Iterable[Record], layout: Layout, place: Callable[[int], str], pads: bool) -> None:
        super().__init__(layout, place)
        self.lines: list[int] = []
        self._flat: list[str] = []
        self._odd: dict[int, list[str]] = {}
        self._last_lines: dict[int, int] = {}
        self._collect(records)
        self._check_odd_rows(pads)

    def cells(self, column: int) -> list[str]:
        return self._flat[column :: self.width]

    def _collect(self, records: Iterable[Record]) -> None:
        width, lines, flat, heading = self.width, self.lines, self._flat, self.layout.heading
        lead = self.layout.shape.lead
        again = {row[lead]: row.cells[: row.width] for row in reversed(heading)}
        empty: list[int] = []
        first_empty = None
        for line, end, cells in records:
            if not "".join(cells).strip() and not (width == 1 and cells == [""]):
                # Without separators, a blank line can be a sample only in a single column.
                if lines and (width == 1 or len(cells) > 1):
                    empty.append(line)
                continue
            known = again.get(cells[lead].strip()) if len(cells) > lead else None
            if known and known == [cell.strip() for cell in cells[: len(known)]] and not is_number(cells[lead]):
                if cells[lead].strip() == heading[0][lead]:
                    self._drop_footer()
                    self.restarts.append(len(lines))
                empty.clear()
                continue
            if empty:
                first_empty = first_empty or (empty[0], len(lines))
                empty.clear()
            if end > line + 1:
                self._last_lines[len(lines)] = end
            if len(cells) != width:
                if len(cells) < width or "".join(cells[width:]).strip():
                    self._odd[len(lines)] = cells
                cells = (cells + [""] * width)[:width]
            lines.append(line)
            flat += cells
        self._drop_footer()
        if first_empty and first_empty[1] < len(lines):
            self.needs_time = (
                f"The empty {self.place(first_empty[0])} is ambiguous: it may be a sample that was not measured. "
                "Delete it, write NaN in it, or add a time column."
            )

    def _row(self, index: int) -> Row:
        cells = self._odd.get(index) or self._flat[index * self.width : (index + 1) * self.width]
        line = self.lines[index]
        return Row(line, self._last_lines.get(index, line + 1), [cell.strip() for cell in cells])

    def _drop_footer(self) -> None:
        rows = len(self.lines)
        first = max(rows - FOOTER_ROWS - 2, *self.restarts[-1:], 0)
        if count := self.layout.shape.footer([self._row(index) for index in range(first, rows)]):
            self.note_footer(count, self.lines[-count])
            del self.lines[-count:], self._flat[-count * self.width :]
            for index in range(rows - count, rows):
                self._odd.pop(index, None)
                self._last_lines.pop(index, None)

    def _check_odd_rows(self, pads: bool) -> None:
        lacking = None
        for index, cells in self._odd.items():
            if len(cells) > self.width or not pads:
                raise InputError(
                    f"The table has {self.width} columns, but {self.place(self.lines[index])} has {len(cells)} "
                    f"({' | '.join(cells)[:60]!r}). Give every column a name and every row one cell for each: write "
                    "NaN for a missing value, and quote a cell that holds the separator."
                    + " If the first cells are row names, put a name for them in front of the header."
                    * (not index and len(cells) == self.width + 1)
                )
            if lacking is None and len(cells) <= max(self.layout.shape.numeric):
                lacking = self.place(self.lines[index])
        if lacking:
            self.notes.append(f"Took the cells that rows lack, first on {lacking}, as not measured.")


def no_table(source: str) -> InputError:
    return InputError(f"{source} has no rows of numbers. Give a table with one row for each time.")


def _lines(count: int) -> str:
    return f"{count} line{'s' * (count > 1)}"
