"""Writing columns as CSV."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynid._data.cells import escape_formula
from dynid._data.column import Column
from dynid._errors import InputError
from dynid._files import atomic_writer

_CHUNK_ROWS = 50_000
# Other programs split on semicolons and tabs too, and skip lines that begin like a comment.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^[#%/]')


def write_csv(destination: str | os.PathLike[str] | None, columns: Mapping[str, Any]) -> None:
    """Write columns as UTF-8 CSV, with floats that read back exactly and NaN as an empty cell.

    Parameters
    ----------
    destination
        A path, which is replaced only by a complete file, or None for standard output.
    columns
        Names and their values. Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    table = [Column.of(str(name), values) for name, values in columns.items()]
    if len({len(column.values) for column in table}) != 1:
        lengths = {column.name: len(column.values) for column in table}
        raise InputError(f"Cannot write columns of lengths {lengths}. Give them all the same length.")
    if destination is None:
        sys.stdout.writelines(_chunks(table))
        return
    with atomic_writer(destination) as stream:
        stream.writelines(chunk.encode() for chunk in _chunks(table))


def _chunks(table: list[Column]) -> Iterator[str]:
    yield ",".join(_quoted(column.name) for column in table) + "\n"
    for start in range(0, len(table[0].values), _CHUNK_ROWS):
        cells = [_cells(column.values[start : start + _CHUNK_ROWS]) for column in table]
        # Alone on its line, an empty cell would be taken for a blank line.
        yield "\n".join(line or '""' for line in map(",".join, zip(*cells, strict=True))) + "\n"


def _cells(values: NDArray[Any]) -> list[str]:
    if values.dtype.kind not in "iuf":
        return list(map(_quoted, Column("", values).text()))
    cells = list(map(repr, values.tolist()))
    for row in np.flatnonzero(np.isnan(values)).tolist():
        cells[row] = ""
    return cells


def _quoted(text: str) -> str:
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
