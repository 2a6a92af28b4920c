"""One column of the user's values, and its conversion to numbers or labels."""

import numbers
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynid._data.cells import decimal_mark, is_missing, number
from dynid._errors import InputError
from dynid._types import Floats


def _row(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass(frozen=True, eq=False)
class Column:
    """Values as they came. `place` words where a row is; `decimal` is the mark its file uses, if known."""

    name: str
    values: NDArray[Any]
    place: Callable[[int], str] = _row
    decimal: str | None = "."

    @classmethod
    def of(cls, name: str, values: Any) -> "Column":
        """Wrap a sequence, an array, or a pandas or Polars series."""
        if getattr(getattr(values, "dtype", None), "tz", None) is not None:
            values = values.array.tz_convert(None)
        if isinstance(values, np.ma.MaskedArray):
            values = np.where(np.ma.getmaskarray(values), np.array(None), values.data)
        try:
            array = np.asarray(values)
        except ValueError:
            array = np.asarray(values, dtype=object)
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if array.ndim != 1:
            raise InputError(f"Column '{name}' has shape {array.shape}. Give one value for each row.")
        return cls(name, array)

    def text(self) -> list[str]:
        """Each value as text, with "" for those that are absent."""
        if self.values.dtype.kind in "mM":
            return [_text(value) for value in self.values.astype(str)]
        return [value.strip() if isinstance(value, str) else _text(value) for value in self.values.tolist()]

    def floats(self) -> Floats:
        """A float64 copy, with NaN for "not measured"."""
        kind = self.values.dtype.kind
        if kind in "cmM":
            held = "complex numbers" if kind == "c" else "dates or durations"
            raise InputError(f"Column '{self.name}' holds {held}. Give real numbers.")
        result = self.values.astype(float) if kind in "biuf" else self._parse()
        if (infinite := np.flatnonzero(np.isinf(result))).size:
            raise InputError(
                f"Column '{self.name}' is infinite on {self.place(infinite[0])}. "
                "Correct that value, or leave it empty (NaN) if it was not measured."
            )
        return result

    def _parse(self) -> Floats:
        cells = self.text()
        mark = decimal_mark(cells) or self._mark_of_file(cells)
        joined = "".join(cells)
        # Python's own parser is much faster, but it would take 1_000, and 1.000 among decimal commas.
        if "_" not in joined and (mark == "." or "." not in joined):
            with suppress(ValueError):
                return np.array([float(cell.replace(mark, ".") or "nan") for cell in cells])
        parsed = [number(cell, mark) for cell in cells]
        if None in parsed:
            row = parsed.index(None)
            raise InputError(
                f"Column '{self.name}' has no number on {self.place(row)} (found {cells[row][:40]!r}). "
                "Correct that cell or leave it empty."
            )
        return np.array(parsed)

    def _mark_of_file(self, cells: list[str]) -> str:
        """The decimal mark of a column that does not show it: the file's, unless that is a guess."""
        doubtful = {".": ",", ",": ".", None: ".,"}[self.decimal]
        for row, cell in enumerate(cells):
            if ("." in cell or "," in cell) and (marks := [m for m in doubtful if m in cell]):
                if number(cell, marks[0]) is None or is_missing(cell):
                    continue
                raise InputError(
                    f"Column '{self.name}' is ambiguous on {self.place(row)}: the '{marks[0]}' in {cell!r} "
                    "may be a decimal mark or a thousands separator. "
                    "Save the file with commas between cells, decimal points and no thousands separators."
                )
        return self.decimal or "."


def _text(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    text = repr(float(value)) if isinstance(value, float) else str(value)
    if isinstance(value, numbers.Real):
        return "" if text == "nan" else text.removesuffix(".0")
    return "" if text in ("None", "<NA>", "NaT", "--") else text
