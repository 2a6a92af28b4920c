"""Splitting lines whose cells are set apart by spaces, although names hold spaces too and cells may be blank."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dynid._data.rows import is_text, is_value
from dynid._data.stamps import stamp_parts

_CELL = re.compile(r'"([^"]*)"|(\S*:\d\d ?[AaPp][Mm]\b|\S+)')
_NAME_AND_UNIT = re.compile(r"[^\s(\[]+(?: ?(?:\[[^\]]*\]|\([^)]*\))| / \S+)?")
_WIDE_GAP = re.compile(r"\s{2,}|\t")
_SPECIAL = re.compile(r'["Mm]')


@dataclass(frozen=True)
class Spacing:
    """The usual number of cells, the column that holds a date just before its time, and where aligned columns lie.

    `starts` and `ends` map the edges that a column has on every line to that column.
    """

    width: int | None = None
    date: int | None = None
    starts: tuple[tuple[int, int], ...] = ()
    ends: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, lines: Sequence[str]) -> Self:
        found = [list(_CELL.finditer(line)) for line in lines]
        samples = [cells for cells in found if 2 * sum(not is_text(cell[0]) for cell in cells) >= len(cells) > 0]
        samples = [cells for cells in samples if is_value(cells[0][0])] or samples
        if not samples:
            return cls()
        counts = Counter(map(len, samples))
        width = counts.most_common(1)[0][0]
        # Blank cells may be on most lines, so a wider line that is aligned with them shows the columns.
        for count in (max(counts), width):
            full = [cells for cells in samples if len(cells) == count]
            edges = [
                tuple((at.pop(), column) for column in range(count) if len(at := {edge(c[column]) for c in full}) == 1)
                for edge in (re.Match.start, re.Match.end)
            ]
            padded = any(_WIDE_GAP.search(cells[0].string) for cells in full)
            aligned = cls(count, _date_column(full[0]), *edges)
            placed = sum(bool(aligned._by_position(cells[0].string)) for cells in samples)
            if padded and placed > 0.8 * len(samples):
                return aligned
        return cls(width, _date_column(full[0]))

    def cells(self, line: str) -> list[str]:
        cells = [quoted or plain for quoted, plain in _CELL.findall(line)] if _SPECIAL.search(line) else line.split()
        if (
            not cells
            or self.width is None
            or (len(cells) == self.width and (self.date is None or cells[0][0].isdigit()))
        ):
            return cells
        if not any(map(is_value, cells)) or 2 * sum(map(is_text, cells)) > len(cells):
            return self._names(line, cells)
        return (len(cells) < self.width and self._by_position(line)) or cells

    def _names(self, line: str, words: list[str]) -> list[str]:
        for names in (_WIDE_GAP.split(line.strip()), _NAME_AND_UNIT.findall(line), words):
            names = [name.strip('"') for name in names]
            if len(names) == self.width:
                return names
            if self.date is not None and len(names) + 1 == self.width:
                return [*names[: self.date], "date", *names[self.date :]]
        return self._by_position(line) or words

    def _by_position(self, line: str) -> list[str] | None:
        """The cells, if each lines up with a column of its own."""
        cells, starts, ends = [""] * (self.width or 0), dict(self.starts), dict(self.ends)
        for cell in _CELL.finditer(line):
            columns = {starts.get(cell.start()), ends.get(cell.end())} - {None}
            column = columns.pop() if len(columns) == 1 else None
            if column is None or cells[column]:
                return None
            cells[column] = cell[0].strip('"')
        return cells


def _date_column(cells: Sequence[re.Match[str]]) -> int | None:
    parts = [stamp_parts(cell[0]) for cell in cells]
    return next((at for at in range(len(parts) - 1) if parts[at : at + 2] == [(True, False), (False, True)]), None)
