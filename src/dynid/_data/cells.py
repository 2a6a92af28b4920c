"""What the text of a cell means: a number, a missing value or neither."""

import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nat", "null", "(null)", "none", "nil", "missing", "\\n", "?", "."}
    | {"#n/a", "#na", "#nv", "#n/d", "#n/b", "#н/д"}  # A spreadsheet's, in several languages.
    | {"nan", "+nan", "-nan", "nan(ind)", "-nan(ind)", "1.#qnan", "-1.#qnan", "1.#ind", "-1.#ind"}
    | {"-", "--", "---", "----", "–", "—"}
)
_WORDS = {"true": 1.0, "false": 0.0} | {
    sign + word: float("inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}

# Signs that look like a minus or a point, and the spaces and apostrophes that group digits.
_PLAIN = str.maketrans("−–－．\xa0\u202f\u2009’", "---.   '")
_NUMBER = {
    mark: re.compile(
        rf"(?:[+-] *)?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+|[dD][+-]\d+)?"
    )
    for mark, other in (".,", ",.")
}
# Fortran writes its exponents with a D.
_TO_PYTHON = {mark: str.maketrans(f"{mark}dD", ".ee", f"{other} '") for mark, other in (".,", ",.")}
_INVISIBLE = str.maketrans("", "", "\ufeff\u200b\u200e\u200f")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def is_missing(cell: str) -> bool:
    """Whether the cell says "not measured"."""
    return cell.strip().lower() in MISSING


def number(cell: str, mark: str) -> float | None:
    """The cell's value with `mark` as the decimal mark: NaN if it is missing, None if it is text."""
    cell = cell.strip().translate(_PLAIN)
    if _NUMBER[mark].fullmatch(cell):
        return float(cell.translate(_TO_PYTHON[mark]))
    return float("nan") if is_missing(cell) else _WORDS.get(cell.lower())


def is_number(cell: str) -> bool:
    """Whether the cell holds a number under either decimal mark."""
    return not is_missing(cell) and (number(cell, ".") is not None or number(cell, ",") is not None)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that can be read in one way only, as 0,5 can and 1,500 cannot."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER["."].fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    """Undo `escape_formula`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def fold(name: str) -> str:
    """A name without its letter case, its padding and its choice of Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().translate(_INVISIBLE).split())
