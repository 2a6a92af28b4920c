"""One column of the user's values, and its conversion to numbers or labels."""

import numbers
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dynid._data.cells import decimal_mark, is_missing, is_number, number
from dynid._errors import InputError
from dynid._types import Floats, Integers


def _row(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass(frozen=True, eq=False)
class Column:
    """Values as they came.

    Attributes
    ----------
    place
        Words where a row is.
    decimal, doubtful
        The decimal mark of its file, and the marks that the file does not show to be decimal or to group digits.
    zoned
        Whether its dates had a time zone, and are now in UTC.
    """

    name: str
    values: NDArray[Any]
    place: Callable[[int], str] = _row
    decimal: str = "."
    doubtful: str = ","
    unit: str = ""
    zoned: bool = False

    @classmethod
    def of(cls, name: str, values: Any) -> "Column":
        """Wrap a sequence, an array, or a pandas or Polars series."""
        dtype = getattr(values, "dtype", None)
        zoned = (getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)) is not None
        if zoned and hasattr(values, "array"):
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
        return cls(name, array, zoned=zoned)

    def take(self, rows: Integers) -> Self:
        """Only these rows, which messages still place in the source."""
        return replace(self, values=self.values[rows], place=lambda row: self.place(int(rows[row])))

    def first(self) -> str:
        """The first value that is not missing, as text."""
        if self.values.dtype.kind == "f" and self.values.size and np.isnan(self.values[0]):
            return next(map(_text, self.values[~np.isnan(self.values)]), "")
        return next((cell.strip() for cell in map(_text, self.values) if not is_missing(cell)), "")

    def groups(self) -> dict[str, Integers]:
        """The rows of each label, in order of first appearance."""
        cells = self.text()
        code_of = {name: code for code, name in enumerate(dict.fromkeys(cells))}
        codes = np.array([code_of[cell] for cell in cells], int)
        return dict(
            zip(code_of, np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))), strict=False)
        )

    def text(self) -> list[str]:
        """Each value as text, with "" for those that are absent."""
        if self.values.dtype.kind in "mM":
            return [_text(value) for value in self.values.astype(str)]
        with suppress(TypeError):
            return list(map(str.strip, self.values))
        return [value.strip() if isinstance(value, str) else _text(value) for value in self.values.tolist()]

    def floats(self, missing: Collection[str] = ()) -> Floats:
        """The values in float64, with NaN for "not measured" and for the words in `missing`. It may be no copy."""
        kind = self.values.dtype.kind
        if kind in "cmM":
            held = "complex numbers" if kind == "c" else "dates or durations"
            raise InputError(f"Column '{self.name}' holds {held}. Give real numbers.")
        words = {word.lower() for word in missing}
        result = self.values.astype(float, copy=False) if kind in "biuf" else self._parse(words)
        if (infinite := np.isinf(result)).any():
            if words & {"inf", "+inf", "-inf", "infinity"}:
                return np.where(infinite, np.nan, result)
            raise InputError(
                f"Column '{self.name}' is infinite on {self.place(int(infinite.argmax()))}. "
                "Correct that value or, if it was not measured, give --missing inf (missing=)."
            )
        return result

    def _parse(self, missing: Collection[str]) -> Floats:
        if self.values.dtype.kind == "O" and len(kinds := set(map(type, self.values))) > 1 and str in kinds:
            # Only text has a decimal mark: beside "1,5", the number 1.375 is not 1375.
            typed = np.array([isinstance(value, str) for value in self.values])
            mixed = np.empty(len(typed))
            mixed[typed] = self.take(np.flatnonzero(typed))._parse(missing)
            mixed[~typed] = replace(self.take(np.flatnonzero(~typed)), decimal=".", doubtful="")._parse(missing)
            return mixed
        cells = self.text()
        if words := {word for word in missing if not is_number(word)}:
            cells = ["" if cell.lower() in words else cell for cell in cells]
        joined = "".join(cells)
        mark = self._decimal_mark(cells) if "," in joined or "." in self.doubtful or self.decimal == "," else "."
        # Python's own parser is much faster, but it would take 1_000, and 1.000 among decimal commas.
        if "_" not in joined and (mark == "." or "." not in joined):
            with suppress(ValueError):
                return np.array([float(cell.replace(mark, ".") or "nan") for cell in cells])
        parsed = np.empty(len(cells))
        for row, cell in enumerate(cells):
            if (value := number(cell, mark)) is None:
                raise InputError(
                    f"Column '{self.name}' has no number on {self.place(row)} (found {cell[:40]!r}). "
                    'Correct that cell or, if it means "not measured", name it with --missing (missing=).'
                )
            parsed[row] = value
        return parsed

    def _decimal_mark(self, cells: list[str]) -> str:
        """The mark that the column shows, or else the file's, unless that is a guess."""
        if shown := decimal_mark(cells):
            return shown
        for row, cell in enumerate(cells):
            if (marks := [mark for mark in self.doubtful if mark in cell]) and is_number(cell):
                raise InputError(
                    f"Column '{self.name}' is ambiguous on {self.place(row)}: the '{marks[0]}' in {cell!r} "
                    "may be a decimal mark or a thousands separator. Give the decimal mark with --decimal (decimal=)."
                )
        return self.decimal


def _text(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    text = repr(float(value)) if isinstance(value, float) else str(value)
    if isinstance(value, numbers.Real):
        return "" if text == "nan" else text.removesuffix(".0")
    return "" if text in ("None", "<NA>", "NaT", "--") else text
