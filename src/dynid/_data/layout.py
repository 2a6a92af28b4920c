"""Finding the table in lines of delimited text, from a sample of them."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from dynid._data.cells import decimal_mark, fold, is_missing, is_number, unescape_formula
from dynid._data.clock import TIME_NAME, stamp_parts

SAMPLE_LINES = 300
SPACES = " "

# "#N/A", a column named "#" and a label such as "#2" are cells, not comments.
_COMMENT = re.compile(r"\s*(?:#(?!N/?[AV]\b|[A-Z/0]+[!?]|\d*[,;]|\d+\t)|%|//)")
_UNIT = re.compile(
    r"[(\[].*[)\]]|-|%.*|°.*|\w\S*/\w.*|deg.*|rad|rpm|min|h|bar|psi|ppm|a\.u\.|units?"
    r"|[pnuµμmckMG]?(?:s|m|g|l|L|V|A|W|N|Nm|K|C|Pa|Hz|mol)|(?i:sec|second|volt|amp|ampere|meter|metre)s?"
)


@dataclass(frozen=True)
class Layout:
    """Where the table is. Lines count from 0: the data begins at `start`."""

    delimiter: str
    decimal: str | None
    names: list[str]
    header: int | None
    units: int | None
    start: int


@dataclass(frozen=True)
class _Row:
    line: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def width(self) -> int:
        return max((count for count, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def wordy(self) -> bool:
        return any(map(_is_text, self.cells)) and not any(map(_is_value, self.cells))

    @property
    def like_units(self) -> bool:
        return self.wordy and 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in self.cells) >= self.filled


def is_comment(line: str) -> bool:
    """Whether the line begins with #, % or //."""
    return _COMMENT.match(line) is not None


def split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, after the number of lines read so far. A quoted cell may span lines."""
    if delimiter == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def find_layout(lines: list[str], wanted: Collection[str]) -> Layout | None:
    """The layout, or None if there are no numbers. `wanted` names the columns in use."""
    wanted = {fold(name) for name in wanted}
    content = (index for index, line in enumerate(lines) if line.strip() and not is_comment(line))
    sample = list(islice(content, SAMPLE_LINES))
    if not sample:
        return None
    delimiter = _delimiter([lines[index] for index in sample])
    rows = _rows(["" if is_comment(line) else line for line in lines[: sample[-1] + 1]], delimiter)
    first = _first_data_row(rows, wanted)
    if first is None:
        return None
    header, units, first = _heading(rows, first, wanted)
    body = rows[first:]
    width = max(row.width for row in body)
    header = header or _commented_header(lines[: body[0].line], delimiter, width, wanted)
    if header is None:
        names = [str(count) for count in range(1, width + 1)]
    else:
        # A column with data and no name, such as a saved index, is called by its number.
        named = header.cells[: max(header.width, width)]
        names = [unescape_formula(name) or str(count) for count, name in enumerate(named, 1)]
    # Commas between cells and decimal points go together; with tabs or semicolons, 1.234 may be either.
    decimal = decimal_mark(cell for row in body for cell in row.cells)
    decimal = decimal or (None if delimiter == ";" else ".")
    above = units or header
    start = body[0].line if above is None else above.end
    return Layout(delimiter, decimal, names, header.line if header else None, units.line if units else None, start)


@lru_cache(maxsize=4096)
def _is_value(cell: str) -> bool:
    return is_number(cell) or any(stamp_parts(cell))


def _is_text(cell: str) -> bool:
    return not is_missing(cell) and not _is_value(cell)


def _rows(lines: list[str], delimiter: str) -> list[_Row]:
    rows, line = [], 0
    for end, cells in split(lines, delimiter):
        rows.append(_Row(line, end, [cell.strip() for cell in cells]))
        line = end
    return [row for row in rows if row.filled]


def _delimiter(lines: list[str]) -> str:
    """The delimiter that leaves the least text unexplained in the later, surely tabular, lines."""
    body = lines[len(lines) // 2 :][-20:]
    unexplained = {}
    for delimiter in ("\t", ";", "|", ",", SPACES):
        rows = _rows(body, delimiter)
        cells = [cell for row in rows for cell in row.cells]
        if 2 * sum(len(row.cells) > 1 for row in rows) >= len(rows) and any(map(_is_value, cells)):
            unexplained[delimiter] = sum(len(cell) for cell in cells if _is_text(cell))
    # Spaces split any remark into words, so they win only by explaining everything.
    if unexplained.get(SPACES) and len(unexplained) > 1:
        del unexplained[SPACES]
    best = min(unexplained, key=unexplained.__getitem__, default=None)
    # Under one name, 1,5 is one number.
    words = [line for line in lines if _is_text(line.strip().strip('"'))]
    if best == "," and words and not any("," in line for line in words):
        return "\t"
    if best is None:
        return max("\t;,", key=lambda delimiter: min(line.count(delimiter) for line in body))
    return best


def _holds_names(row: _Row, wanted: Collection[str]) -> int:
    return sum(fold(unescape_formula(cell)) in wanted and not is_number(cell) for cell in set(row.cells))


def _first_data_row(rows: list[_Row], wanted: Collection[str]) -> int | None:
    """The first row that is as wide as the later ones, with values, and no text, where they have values."""
    later = rows[len(rows) // 2 :][-40:]
    if not later:
        return None
    values = Counter(index for row in later for index, cell in enumerate(row.cells) if _is_value(cell))
    texts = Counter(index for row in later for index, cell in enumerate(row.cells) if _is_text(cell))
    numeric = {index for index in values if values[index] >= texts[index]} or set(values)
    width = min(len(row.cells) for row in later if row.filled > 1 or row is later[0])
    named = max(range(len(rows)), key=lambda index: _holds_names(rows[index], wanted))
    after = named + 1 if _holds_names(rows[named], wanted) else 0
    for index, row in enumerate(rows[after:], after):
        cells = [cell for column, cell in enumerate(row.cells) if column in numeric or not texts[column]]
        if len(row.cells) >= width and any(map(_is_value, cells)) and not any(map(_is_text, cells)):
            return index
    # A bad cell in every row is for the column to report.
    return next((i for i in range(after, len(rows)) if any(map(_is_value, rows[i].cells))), None)


def _heading(rows: list[_Row], first: int, wanted: Collection[str]) -> tuple[_Row | None, _Row | None, int]:
    """The header, the units row and the index of the first row of data, which may hold a bad cell."""
    width = Counter(row.width for row in rows[first:]).most_common(1)[0][0]
    index = _header_index(rows[:first], width, wanted)
    if index is None:
        while first and rows[first - 1].width == width and (width == 1 or not rows[first - 1].wordy):
            first -= 1
        return None, None, first
    below = rows[index + 1]
    # One word, alone or repeated, is more likely a failed reading than an unfamiliar unit.
    if index + 1 < first and (below.like_units or (below.wordy and len(set(below.cells) - {""}) > 1)):
        return rows[index], below, index + 2
    return rows[index], None, index + 1


def _header_index(above: list[_Row], width: int, wanted: Collection[str]) -> int | None:
    """The row with most of the wanted names, or else the last that looks like names rather than units."""
    # Searching upwards settles ties, since titles and settings come before the header.
    upwards = range(len(above) - 1, -1, -1)
    best = max(upwards, key=lambda index: _holds_names(above[index], wanted), default=None)
    if best is None or _holds_names(above[best], wanted):
        return best
    for index in upwards:
        row = above[index]
        if index and row.like_units and above[index - 1].filled >= max(row.filled, min(width, 2)):
            return index - 1
        names = row.wordy or any(TIME_NAME.fullmatch(cell) for cell in row.cells)
        if names and 2 * row.filled >= width and (row.filled > 1 or row.width == width):
            return index
    return None


def _commented_header(lines: list[str], delimiter: str, width: int, wanted: Collection[str]) -> _Row | None:
    """The header that numpy.savetxt and gnuplot put in a comment, unless columns are asked for by number."""
    if wanted and all(name.isdigit() for name in wanted):
        return None
    comments = [line if is_comment(line) else "" for line in lines]
    rows = _rows([line.lstrip().lstrip("#%/") for line in comments], delimiter) + _rows(comments, delimiter)
    fitting = [row for row in rows if row.width == width and any(map(_is_text, row.cells))]
    return max(fitting, key=lambda row: (_holds_names(row, wanted), row.line), default=None)
