"""Reading a delimited text file into a table."""

import csv
import io
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from dynid._data.cells import unescape_formula
from dynid._data.column import Column
from dynid._data.layout import SPACES, Layout, find_layout, is_comment, split
from dynid._data.table import Table
from dynid._errors import InputError
from dynid._types import Floats

_HEAD_LINES = 5_000
# Below this many characters, importing pandas takes longer than its faster parser saves.
_LARGE = 8_000_000

_SUMMARY = re.compile(r"\W*(?:grand )?(?:totals?|sum|mean|average)\W*", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_STATED_STEP = re.compile(r"\W*(?:delta|dt\b|(?:sampl\w+[ _]?)?(?:interval|increment|period|rate))\w*\W+\d", re.I)


def read_delimited(raw: bytes, path: Path, wanted: Collection[str]) -> Table:
    """The table in a file's bytes. `wanted` names the columns in use, which helps to find the header."""
    source = f"'{path}'"
    text = decode(raw, source)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    lines = text[: _HEAD_LINES * 1000].split("\n", _HEAD_LINES)[:_HEAD_LINES]
    try:
        layout = find_layout(lines, wanted)
        if layout is None:
            raise InputError(f"{source} has no rows of numbers. Give a CSV file with one row for each time.")
        block = _Block(source, text, sum(len(line) + 1 for line in lines[: layout.start]), layout)
        rows = len(block.records[0]) if block.numbers is None else len(block.numbers)
    except csv.Error:
        raise InputError(f"{source} has an overlong cell. Look for a quote that is never closed.") from None
    above = [line.strip() for line in lines[: layout.start if layout.header is None else layout.header]]
    notes = []
    if titles := sum(bool(line.strip(layout.delimiter)) and not is_comment(line) for line in above):
        notes.append(f"Skipped {titles} line{'s' * (titles > 1)} of text above the table in {source}.")
    if layout.units is not None:
        notes.append(f"Took line {layout.units + 1} of {source} for units.")
    return Table(
        source,
        layout.names,
        rows,
        block.column,
        block.labels,
        has_header=layout.header is not None,
        notes=(*notes, *block.notes),
        needs_time=block.needs_time,
        stated_step=next((" ".join(line.split()) for line in above if _STATED_STEP.match(line)), None),
    )


def decode(raw: bytes, source: str, kind: str = "CSV") -> str:
    from charset_normalizer import from_bytes

    if not raw or raw.isspace():
        raise InputError(f"{source} is empty. Give a {kind} file{' with one row for each time' * (kind == 'CSV')}.")
    # The library's ranking is made for prose: it takes a lone θ among numbers for two Latin letters.
    matches = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10.0)
    text = str(min(matches, key=lambda match: match.encoding != "utf_8", default=""))
    if not text or _CONTROL.search(text[:65536]):
        raise InputError(f"{source} is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as {kind}.")
    return text


class _Pieces(io.TextIOBase):
    """Text as a stream. StringIO would copy all of it, which takes as long as parsing it."""

    def __init__(self, text: str, offset: int) -> None:
        self.text, self.offset = text, offset

    def read(self, size: int | None = -1) -> str:
        piece = self.text[self.offset : None if size is None or size < 0 else self.offset + size]
        self.offset += len(piece)
        return piece


def _parse_large(text: str, offset: int, delimiter: str, width: int) -> Floats | None:
    import pandas as pd

    # Older versions round the last digit unless told not to; newer ones have dropped the option.
    old = np.lib.NumpyVersion(pd.__version__) < "3.1.0"
    numbers = pd.read_csv(
        _Pieces(text, offset),
        sep=delimiter,
        header=None,
        dtype=float,
        quoting=csv.QUOTE_NONE,
        skip_blank_lines=False,
        keep_default_na=False,
        na_values=["", "nan", "NaN"],
        **({"float_precision": "round_trip"} if old else {}),
    ).to_numpy()
    # pandas fills empty and short rows with NaN in silence.
    absent = np.isnan(numbers)
    odd = absent.any() and (absent.all(axis=1).any() or text.count(delimiter, offset) != len(numbers) * (width - 1))
    return None if odd or numbers.shape[1] != width else numbers


class _Block:
    """The lines of `text` from `offset` on. They are split into cells only if one call cannot parse them."""

    def __init__(self, source: str, text: str, offset: int, layout: Layout) -> None:
        self.source, self.text, self.offset, self.layout = source, text, offset, layout
        self.notes: list[str] = []
        self.needs_time: str | None = None
        self.numbers = self._all_numbers()

    def column(self, index: int) -> Column:
        values = np.array(self._cells(index), object) if self.numbers is None else self.numbers[:, index]
        return Column(self.layout.names[index], values, self._place, self.layout.decimal)

    def labels(self, index: int) -> Column:
        cells = [unescape_formula(cell) for cell in self._cells(index)]
        return Column(self.layout.names[index], np.array(cells, object), self._place)

    def _cells(self, index: int) -> list[str]:
        return self.records[1][index :: len(self.layout.names)]

    def _place(self, row: int) -> str:
        return self._line(self.records[0][row])

    def _line(self, count: int) -> str:
        return f"line {self.layout.start + count} of {self.source}"

    def _all_numbers(self) -> Floats | None:
        """Every cell, if all are plain numbers and no line needs a second look."""
        text, delimiter, width = self.text, self.layout.delimiter, len(self.layout.names)
        if self.layout.decimal == "," and delimiter != "," and text.find(".", self.offset) < 0:
            text = text.replace(",", ".")
        elif self.layout.decimal != ".":
            return None
        with suppress(ValueError):
            if len(text) > _LARGE and delimiter != SPACES:
                return _parse_large(text, self.offset, delimiter, width)
            lines = text[self.offset :].rstrip("\n").split("\n")
            numbers = np.loadtxt(lines, delimiter=delimiter.strip(SPACES) or None, comments=None, ndmin=2)
            if numbers.shape == (len(lines), width):
                return numbers
        return None

    @cached_property
    def lines(self) -> list[str]:
        return self.text[self.offset :].split("\n")

    @cached_property
    def records(self) -> tuple[list[int], list[str]]:
        """The line on which each row ends, and all cells row after row (a list for each is much slower)."""
        ends: list[int] = []
        flat: list[str] = []
        width, end, empty = len(self.layout.names), 0, None
        for line, cells in split(self.lines, self.layout.delimiter):
            text, spanned, end = self.lines[end], line - end, line
            if is_comment(text):
                self._check_quotes(line, spanned, 0)
                continue
            if not "".join(cells).strip() and not (width == 1 and '"' in text):
                if ends and (width == 1 or len(cells) > 1):
                    empty = empty or line
                continue
            if spanned > 1:
                self._check_quotes(line, spanned, width)
            if empty and not self.needs_time:
                self.needs_time = (
                    f"The empty {self._line(empty)} is ambiguous: it may be a sample that was not measured. "
                    "Delete the line, or write NaN in it."
                )
            ends.append(line)
            flat += cells if len(cells) == width else self._fitted(cells, line)
        if len(ends) > 1 and _SUMMARY.fullmatch(flat[-width]) and flat[-width] != flat[-2 * width]:
            raise InputError(f"The '{flat[-width]}' on {self._line(ends[-1])} is not a sample. Delete that row.")
        return ends, flat

    def _check_quotes(self, end: int, spanned: int, width: int) -> None:
        """Refuse a quoted cell that has swallowed what look like rows."""
        inside = self.lines[end - spanned + 1 : end]
        if any(line.count(self.layout.delimiter) >= width - 1 for line in inside):
            raise InputError(f"A quote on {self._line(end - spanned + 1)} is not closed. Close or remove it.")

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        """A row without its trailing separators, or with the empty cells that it left off."""
        width = len(self.layout.names)
        # Without names or separators to go by, nothing says which cell of a short row is absent.
        unplaced = len(cells) < width and (self.layout.header is None or self.layout.delimiter == SPACES)
        if unplaced or "".join(cells[width:]).strip():
            raise InputError(
                f"The table has {width} columns, but {self._line(line)} has {len(cells)} "
                f"({self.lines[line - 1][:60]!r}). Give every row one cell for each column: write NaN for "
                "a missing value, and quote a cell that holds the separator."
            )
        if len(cells) < width and not self.notes:
            self.notes.append(f"Took the cells that rows lack, first on {self._line(line)}, as not measured.")
        return (cells + [""] * width)[:width]
