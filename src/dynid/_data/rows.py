"""Rows of cells, from text or from a sheet, and what tells a sample from the words around the table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

from dynid._data.cells import is_missing, is_number
from dynid._data.stamps import stamp_parts

FOOTER_ROWS = 200
_SUMMARY = re.compile(
    r"\W*(?:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median|min(?:imum)?|max(?:imum)?"
    r"|std\.? ?(?:dev\w*)?|stdev|standard deviation|rms|count)\W*",
    re.IGNORECASE,
)
_KEY = re.compile(r".*[:=]|\W*(?:end|eof|samples|rows|records|points|(?:number|no\.?) of)\b.*", re.IGNORECASE)


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    return is_number(cell) or any(stamp_parts(cell))


def is_text(cell: str) -> bool:
    return bool(cell) and not is_value(cell) and not is_missing(cell)


@dataclass(frozen=True)
class Row:
    """Cells without their padding, from line `line` up to line `end`. Lines count from 0."""

    line: int
    end: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @cached_property
    def values(self) -> frozenset[int]:
        return frozenset(column for column, cell in enumerate(self.cells) if cell and is_value(cell))

    @cached_property
    def texts(self) -> frozenset[int]:
        return frozenset(
            column for column, cell in enumerate(self.cells) if column not in self.values and is_text(cell)
        )

    @cached_property
    def width(self) -> int:
        return max((count for count, cell in enumerate(self.cells, 1) if cell), default=0)


@dataclass(frozen=True)
class Shape:
    """What the samples of a table look like: their number of cells, and which columns hold values or text."""

    cells: int
    width: int
    numeric: frozenset[int]
    textual: frozenset[int]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self | None:
        """The shape of most of these rows, among which settings and titles count for little."""
        weighted = [(row, max(len(row.values) - len(row.texts), 0.1)) for row in rows if row.values]
        if not weighted:
            return None
        lengths, widths, values, texts = (defaultdict[int, float](float) for _ in range(4))
        # A preamble may be as long as a short table, and then only its place tells them apart.
        for place, (row, weight) in enumerate(weighted, len(weighted) // 2 + 1):
            lengths[len(row.cells)] += (weight := weight * place)
            widths[row.width] += weight
            for column in row.values:
                values[column] += weight
            for column in row.texts:
                texts[column] += weight
        later = [row for row, _ in weighted[len(weighted) // 2 :]]
        seen = Counter(column for row in later for column in row.values)
        numeric = {column for column in seen if values[column] >= texts[column]} or set(seen)
        textual = {column for row in later for column in row.texts} - numeric
        most = (max(votes, key=votes.__getitem__) for votes in (lengths, widths))
        return cls(next(most), next(most), frozenset(numeric), frozenset(textual))

    @cached_property
    def lead(self) -> int:
        """The first column of values, where titles and footers have their words."""
        return min(self.numeric)

    def spans(self, row: Row) -> bool:
        return len(row.cells) >= self.cells or row.width >= self.width

    def fits(self, row: Row) -> bool:
        return self.spans(row) and bool(row.values & self.numeric) and not row.texts & self.numeric

    def wordy(self, row: Row) -> bool:
        return bool(row.texts) and not row.values & self.numeric

    def failed_sample(self, row: Row) -> bool:
        """Whether a row with text in place of values is a sample all the same, such as ERR,5 or ERR,ERR."""
        words = {row[column] for column in row.texts & self.numeric}
        if not self.spans(row) or any(_KEY.fullmatch(word) or _SUMMARY.fullmatch(word) for word in words):
            return False
        if len(self.numeric) == 1 or row.values & self.numeric:
            return (len(words) <= 1 and not any(" " in word for word in words)) or self.lead not in row.texts
        return len(words) == 1 and self.numeric <= row.texts

    def footer(self, rows: Sequence[Row]) -> int:
        """How many of these last rows of a table are totals and remarks."""
        start = len(rows)
        while start > 1 and self._remark(rows, start - 1):
            start -= 1
        if len(rows) - start >= FOOTER_ROWS:
            return 0
        for index in range(start, len(rows)):
            row, spacing = rows[index], rows[start - 1].line - rows[start - 2].end if start > 1 else 0
            repeated = any(other[self.lead] == row[self.lead] for other in rows[index + 1 :]) and self.fits_beside(row)
            set_apart = row.line - rows[index - 1].end > spacing
            if self._total(rows, index) or (not repeated and (set_apart or not self.failed_sample(row))):
                return len(rows) - index
        return 0

    def fits_beside(self, row: Row) -> bool:
        """Whether the row has values apart from its first."""
        return self.spans(row) and bool(row.values & self.numeric)

    def _remark(self, rows: Sequence[Row], index: int) -> bool:
        row = rows[index]
        misshapen = len(row.cells) != self.cells and bool(row.texts & self.numeric) and self.lead in row.values
        words = sum(len(row[column].split()) for column in row.texts & self.numeric)
        return self.lead in row.texts or self.wordy(row) or (misshapen and words > 1) or self._total(rows, index)

    def _total(self, rows: Sequence[Row], index: int) -> bool:
        """Whether the row's label says that it sums up the others. A label that other rows have too names a run."""
        column = min(rows[index].texts, default=None)
        if column is None or column > self.lead or not _SUMMARY.fullmatch(label := rows[index][column]):
            return False
        return sum(row[column] == label for row in rows) == 1
