"""Finding what separates the cells of a text file, and splitting its lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dynid._data.rows import Row, Shape, is_text
from dynid._data.spacing import Spacing

SPACES = " "
# "#N/A", a column named "#" and a label such as "#2" are cells, not comments.
_COMMENT = re.compile(r"\s*(?:#(?!N/?[AVDB]\b|[A-Z/0]+[!?]|\d*[,;]|\d+\t|#+(?:[,;\t]|$))|%|//)")
_COMMA_AT_EDGE = re.compile(r"^,|,$")
_ROWS_TRIED = 30


def is_comment(line: str) -> bool:
    """Whether the line begins with #, % or //."""
    return _COMMENT.match(line) is not None


@dataclass(frozen=True)
class Separator:
    """A character between cells, or runs of spaces."""

    character: str
    spacing: Spacing | None = None

    def split(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Each record's cells, after the number of lines read so far. A quoted cell may span lines."""
        if self.character == SPACES:
            return enumerate(map((self.spacing or Spacing()).cells, lines), 1)
        reader = csv.reader((line + "\n" for line in lines), delimiter=self.character, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)

    def rows(self, lines: Iterable[str]) -> list[Row]:
        """The rows that are not empty."""
        rows, line = [], 0
        for end, cells in self.split(lines):
            rows.append(Row(line, end, [cell.strip() for cell in cells]))
            line = end
        return [row for row in rows if row.width]

    def each(self, lines: Iterable[str], first: int = 0) -> list[Row]:
        """The same for lines from anywhere in a file, where a quote may close a cell as well as open one."""
        return [Row(at, at + 1, row.cells) for at, line in enumerate(lines, first) for row in self.rows([line])]


def find_separator(head: Sequence[str], probe: Sequence[str], decimal: str | None) -> Separator:
    """The separator that explains the lines of `probe`, which are mostly samples, and a header in `head`."""
    later = probe[len(probe) // 3 :]
    tried = later[:: len(later) // _ROWS_TRIED + 1]
    demerits, tabbed = {}, False
    for character in ("\t", ";", "|", ",", SPACES):
        separator = Separator(character)
        rows = separator.each(tried)
        shape = Shape.of([row for row in rows if len(row.cells) > 1])
        samples = [row for row in rows if row.values and len(row.cells) > 1]
        if shape is None or 2 * len(samples) < sum(bool(row.values) for row in rows):
            continue
        unexplained = [sum(map(len, _doubts(row, character))) for row in rows]
        # Titles and footers are unexplained under any separator, so the typical line decides.
        typical = sorted(unexplained)[(len(unexplained) - 1) // 2]
        top = separator.each(head[:_ROWS_TRIED])
        last = max((at for at, row in enumerate(top) if shape.fits(row)), default=len(top))
        headed = any(shape.numeric - {0} <= row.texts for row in top[:last] if row.width > 1)
        tabbed |= character == "\t" and not typical and len(shape.numeric) == shape.width
        uneven = len(samples) - Counter(len(row.cells) for row in samples).most_common(1)[0][1]
        if 4 * len(samples) >= len(rows):
            demerits[character] = (typical > 0, not headed, typical, uneven > len(samples) // 2)
    # Spaces split any remark into words and any stamp in two, so they win only by explaining everything, and more.
    if len(demerits) > 1 and SPACES in demerits and (tabbed or demerits[SPACES][0]):
        del demerits[SPACES]
    best = min(demerits, key=demerits.__getitem__, default=None)
    if best is None or (best == "," and demerits[best][1] and _one_column(head, tried, decimal)):
        alone = best is not None or any(row.values for row in Separator("\t").each(tried))
        return Separator("\t" if alone else max("\t;,", key=lambda character: "".join(tried).count(character)))
    return Separator(best, Spacing.of(probe) if best == SPACES else None)


def _doubts(row: Row, character: str) -> list[str]:
    """The cells that are text, or that are numbers only because another separator was taken for part of them."""
    if character == SPACES:
        return [cell for cell in row.cells if is_text(cell) or _COMMA_AT_EDGE.search(cell)]
    return [row[column] for column in row.texts]


def _one_column(head: Sequence[str], tried: Sequence[str], decimal: str | None) -> bool:
    """Whether 1,5 is one number: because it stands under one name, or because the user says so."""
    words = [line for line in head if is_text(line.strip().strip('"'))]
    numbers = sum(not is_text(line.strip()) for line in tried)
    return 2 * numbers >= len(tried) and (decimal == "," or (bool(words) and not any("," in line for line in words)))
