"""Matching the names that users give to the headers that files have."""

import re
from functools import lru_cache

from dynid._data.cells import fold, unescape_formula
from dynid._data.units import is_temperature, split_unit

ROW_NAMES = "row.names"
"""What R calls the first column of a file, to which its header gives no name."""
TIME_WORD = r"time|zeit|uhrzeit|temps|heure|tiempo|hora|tempo|tijd|tid|czas|aika|время|时间|時間|時刻|시간"
_TIME = re.compile(
    rf"(?:(?:elapsed|relative|rel\.?|local|utc|date)[ _/]?)?(?:{TIME_WORD})(?:[ _]?stamp)?(?:[ _](?:utc|local))?"
    r"|zeitstempel|horodatage|t_?stamp"
)
# "Voltage U_1 / V" is a description, a symbol and a unit.
_DESCRIBED = re.compile(r"(.+) ([^\W\d](?:_\w+|\d+)?)")


@lru_cache(maxsize=4096)
def short_forms(header: str) -> tuple[str, ...]:
    """What else a column may be called: its name without the unit, its symbol, or its field in a structure."""
    stem, unit = split_unit(unescape_formula(header))
    if unit and " / " in header and (match := _DESCRIBED.fullmatch(stem)):
        return stem, match[1], match[2]
    if "." in stem and all(part.isidentifier() for part in stem.split(".")):
        return stem, stem.rpartition(".")[2]
    return (stem,)


def spellings(header: str) -> set[str]:
    """Every folded name that selects this column."""
    return {fold(unescape_formula(header)), *map(fold, short_forms(header))}


def is_time_name(header: str, unit: str = "") -> bool:
    """Whether the name alone says that this is the time. T is left out, since it is as often a temperature."""
    if is_temperature(unit or split_unit(header)[1]):
        return False
    return any(form == "t" or _TIME.fullmatch(fold(form)) for form in short_forms(header))
