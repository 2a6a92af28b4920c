"""Rows of cells, from text or from a sheet, and what tells a sample from the words around the table."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Self

from dynid._data.cells import is_missing, is_number, number
from dynid._data.stamps import stamp_parts

FOOTER_ROWS = 200
_STRAY_NUMBERS = 2
_RECENT_ROWS = 10
_SUMMARY = re.compile(
    r"\W*(?:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median|min(?:imum)?|max(?:imum)?"
    r"|std\.? ?(?:dev\w*)?|stdev|standard deviation|rms|count)\W*",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"total|sum|gesamt", re.IGNORECASE)
_EXTREME = re.compile(r"\W*(min|max)", re.IGNORECASE)
_KEY = re.compile(r".*[:=]|\W*(?:end|eof|samples|rows|records|points|(?:number|no\.?) of)\b.*", re.IGNORECASE)


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    return is_number(cell) or any(stamp_parts(cell))


def is_summary(cell: str) -> bool:
    return _SUMMARY.fullmatch(cell) is not None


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
        numeric = {column for column in seen if values[column] >= 1.5 * texts[column]} or set(seen)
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

    def has_values(self, row: Row) -> bool:
        return self.spans(row) and bool(row.values & self.numeric)

    def failed_sample(self, row: Row) -> bool:
        """Whether a row with text in place of values is a sample all the same, such as ERR,5 or ERR,ERR."""
        words = {row[column] for column in row.texts & self.numeric}
        if not self.spans(row) or any(_KEY.fullmatch(word) or is_summary(word) for word in words):
            return False
        if len(self.numeric) == 1:
            return not any(" " in word for word in words)
        return self.has_values(row) or (len(words) == 1 and self.numeric <= row.texts)

    def footer(self, rows: Sequence[Row]) -> int:
        """How many of these last rows of a table are totals and remarks."""
        start = len(rows)
        while start > 1 and self._doubtful(rows, start - 1):
            start -= 1
        if len(rows) - start >= FOOTER_ROWS:
            return 0
        spacing = rows[start - 1].line - rows[start - 2].end if start > 1 else 0
        leads = Counter(row[self.lead] for row in rows[start:])
        for index, row in enumerate(rows[start:], start):
            set_apart = row.line - rows[index - 1].end > spacing
            if row.texts:
                # One word on several rows that have their other values is a sensor that failed.
                repeated = leads[row[self.lead]] > 1 and self.has_values(row)
                ends = self._labelled(rows, index) or not (repeated or (self.failed_sample(row) and not set_apart))
            else:
                ends = set_apart and len(rows) - index <= _STRAY_NUMBERS and 2 * row.width <= self.width
            if ends and (row.texts & self.numeric or set_apart or self._labelled(rows, index) or not row.values):
                return len(rows) - index
        return 0

    def _doubtful(self, rows: Sequence[Row], index: int) -> bool:
        row = rows[index]
        words = sum(len(row[column].split()) for column in row.texts & self.numeric)
        sentence = words > 1 and len(row.values) == 1 and not self.width <= len(row.cells) <= self.cells
        return (
            self.lead in row.texts or self.wordy(row) or sentence or not self.spans(row) or self._labelled(rows, index)
        )

    def _labelled(self, rows: Sequence[Row], index: int) -> bool:
        """Whether the row's label says that it is about the others. A label that other rows have too names a run."""
        row = rows[index]
        if (column := min(row.texts, default=None)) is None:
            return False
        if any(at > self.lead and is_summary(row[at]) and self._sums_up(rows, index, at) for at in row.texts):
            return True
        if column > self.lead:
            return False
        # Where the time goes on by its step, "max" marks an event.
        times = [number(own[self.lead], ".") or 0.0 for own in rows[max(index - 2, 0) : index + 1]]
        steps = [after - before for before, after in pairwise(times)]
        if column < self.lead and len(steps) == 2 and steps[0] > 0 and math.isclose(*steps):
            return False
        key = _KEY.fullmatch(row[column]) and (row[column][-1] in ":=" or not self.numeric <= row.values)
        return bool(key or is_summary(row[column])) and sum(own[column] == row[column] for own in rows) == 1

    def _sums_up(self, rows: Sequence[Row], index: int, column: int) -> bool:
        """Whether a word such as Total on the right is about the other rows, and no remark on a sample."""
        row, label = rows[index], rows[index][column]
        samples = [own for own in rows[:index] if self.fits(own) and not is_summary(own[column])]
        if len(samples) < 2 or sum(own[column] == label for own in rows) > 1:
            return False
        total, clocked = bool(_TOTAL.search(label)), False
        for at in self.numeric:
            if at in samples[-1].values and not is_number(samples[-1][at]):
                return at not in row.values
            *steps, step = (b - a for a, b in pairwise(_numbers([*samples[-_RECENT_ROWS:], row], at)))
            if all(own * steps[0] > 0 for own in steps):
                clocked = True
                # After a gap the time is still in order, but so is its sum.
                if step * steps[0] > 0 and (not total or abs(step) <= 2 * max(map(abs, steps))):
                    return False
        if clocked or total or not self.numeric <= row.values:
            return True
        if extreme := _EXTREME.match(label):
            pick = min if extreme[1].lower() == "min" else max
            columns = [_numbers([row, *samples], at) for at in self.numeric]
            return all(own[0] == pick(own[len(rows) < FOOTER_ROWS :]) for own in columns)
        return not any(own[column] for own in samples)


def _numbers(rows: Sequence[Row], column: int) -> list[float]:
    values = (number(row[column], "," if "," in row[column] and "." not in row[column] else ".") for row in rows)
    return [math.nan if value is None else value for value in values]
