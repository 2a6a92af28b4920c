"""Reading a sheet of a workbook into a table, by the same rules as text."""

import re
import zipfile
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from dynid._data import limits
from dynid._data.body import Body, no_table
from dynid._data.cells import fold
from dynid._data.column import Column
from dynid._data.layout import Layout, find_layout
from dynid._data.names import spellings
from dynid._data.rows import Row, Shape
from dynid._data.table import Table
from dynid._errors import InputError

_SAMPLE_CELLS = 20_000
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')


def read_workbook(
    stream: BinaryIO, source: str, wanted: Collection[str], name: str | None, decimal: str | None
) -> Table:
    """The sheet with that `name`, or else the one whose table has the `wanted` columns."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum, load_workbook

    _check_extents(stream, source)
    book = load_workbook(stream)
    entries = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    if name is None:
        names = [entry.name for entry in entries if entry.visible == SheetVisibleEnum.Visible]
    else:
        names = [_named([entry.name for entry in entries], name, source)]
    found = []
    for title in names:
        content = book.get_sheet_by_name(title, load_merged_cells=False)
        if layout := (sheet := _Sheet(content, f"sheet '{title}' of {source}")).layout(wanted):
            known = {spelling for own in layout.names for spelling in spellings(own)}
            found.append((sum(fold(name) in known for name in wanted), title, sheet, layout))
    if not found:
        raise no_table(source)
    most = max(hits for hits, *_ in found)
    best = [entry for entry in found if entry[0] == most]
    listed = ", ".join(repr(title) for _, title, *_ in best)
    if len(best) > 1 and most:
        raise InputError(
            f"The sheets {listed} of {source} all have these columns. Choose one with --sheet (sheet=), "
            f"or write {source[:-1]}#{best[0][1]}' for the file."
        )
    _, title, sheet, layout = max(best, key=lambda entry: entry[2].content.height)
    table = sheet.table(layout, decimal)
    if len(found) == 1:
        return table
    others = ", ".join(repr(other) for _, other, *_ in found if other != title)
    return replace(table, notes=(f"Read {sheet.source}, not {others} (--sheet, sheet=).", *table.notes))


def _named(titles: list[str], name: str, source: str) -> str:
    matches = [title for title in titles if title == name] or [title for title in titles if fold(title) == fold(name)]
    if not matches and name.isdecimal() and 1 <= int(name) <= len(titles):
        return titles[int(name) - 1]
    if not matches:
        raise InputError(f"There is no sheet '{name}' in {source}. Choose from {', '.join(map(repr, titles))}.")
    return matches[0]


def _check_extents(stream: BinaryIO, source: str) -> None:
    """The library sets memory aside for every cell up to the last, however many are empty."""
    if zipfile.is_zipfile(stream):
        archive = zipfile.ZipFile(stream)
        for member in archive.namelist():
            if member.startswith("xl/worksheets/") and (last := _LAST_CELL.search(archive.open(member).read(4096))):
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last[1])))
                limits.check_table(int(last[2]), columns, f"A sheet of {source}", sheet=True)
    stream.seek(0)


class _Sheet:
    def __init__(self, content: Any, source: str) -> None:
        self.content, self.source = content, source
        limits.check_table(content.height, content.width, source, sheet=True)
        self.top = (content.start or (0, 0))[0]
        self.values: list[list[Any]] = content.to_python(preserve_errors=True)

    def layout(self, wanted: Collection[str]) -> Layout | None:
        count = max(_SAMPLE_CELLS // (self.content.width or 1), 10)
        probe = [self._row(index) for index in range(0, len(self.values), len(self.values) // min(count, 300) + 1)]
        if (shape := Shape.of(probe)) is None:
            return None
        for rows in (min(count, 300), limits.MAX_PREAMBLE_LINES):
            head = [self._row(index) for index in range(min(rows, len(self.values)))]
            if layout := find_layout(head, [], shape, wanted):
                return layout
        return None

    def table(self, layout: Layout, decimal: str | None) -> Table:
        lines = enumerate(self.values[layout.start - self.top :], layout.start)
        records = ((line, line + 1, list(map(_text, row))) for line, row in lines)
        body = Body(records, layout, lambda line: f"row {line + 1} of {self.source}", pads=True)
        table = body.table(self.source, decimal or ".", "" if decimal else ",")

        def values(index: int) -> Column:
            # Numbers stay numbers, since only those that were typed as text have a decimal mark.
            own = (self.values[line - self.top][index] for line in body.lines)
            cells = np.array([value if type(value) in (int, float) else _text(value) for value in own], object)
            return replace(table.values(index), values=cells)

        return replace(table, values=cache(values))

    def _row(self, index: int) -> Row:
        return Row(self.top + index, self.top + index + 1, [_text(value).strip() for value in self.values[index]])


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    # An error such as #N/A keeps its text in `value`.
    return str(getattr(value, "value", value))
