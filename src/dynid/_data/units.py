"""Units of measurement, as headers write them. They are kept as text and never converted."""

import re
import unicodedata

from dynid._errors import InputError

_PREFIXES = {"p": 1e-12, "n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "k": 1e3, "M": 1e6, "G": 1e9}
_SYMBOL = re.compile(rf"([{''.join(_PREFIXES)}]?)(s|m|g|l|L|V|A|W|N|Nm|J|Wh|K|Pa|bar|Hz|mol|rad|Ω|Ohm)")
_SPELLED = [
    (r"s|secs?|seconds?|sek|sekunden?|с|сек|秒", "s", 1.0),
    (r"msecs?|milliseconds?|millis", "s", 1e-3),
    (r"usecs?|microseconds?|micros", "s", 1e-6),
    (r"nanoseconds?", "s", 1e-9),
    (r"mins?|minutes?|minuten", "s", 60.0),
    (r"h|hrs?|hours?", "s", 3600.0),
    (r"d|days?", "s", 86400.0),
    (r"weeks?", "s", 604800.0),
    (r"yrs?|years?", "s", 31557600.0),
    (r"volts?", "V", 1.0),
    (r"amps?|amperes?", "A", 1.0),
    (r"meters?|metres?", "m", 1.0),
    (r"hz|sa?/s|sps|samples?/s(?:ec(?:ond)?)?|1/s", "Hz", 1.0),
    (r"khz|ksa?/s|ksps", "Hz", 1e3),
    (r"(?-i:M)(?:sa?/s|sps)", "Hz", 1e6),
    (r"gsa?/s|gsps", "Hz", 1e9),
    (r"(?:°|deg\.?) ?c|celsius", "°C", 1.0),
    (r"(?:°|deg\.?) ?f|fahrenheit", "°F", 1.0),
    (r"psi", "Pa", 6894.757),
]
_OTHER = re.compile(r"[(\[].*[)\]]|%.*|°.*|(?!I/O)\w\S*/\w\S*|(?i:deg\w*|rpm|ppm|ppb|a\.u\.|units?|db|counts?)|[CF]")
_BRACKETED = re.compile(r"(.*\S)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")
_SEPARATED = re.compile(r"(.*?\S)(?: / |, | in )(\S+)")
_JOINED = re.compile(r"(.+?)[/_](.+)")
_LONGEST_NAME = 200
_FUNCTION = re.compile(r"der|pre|d|ddt|diff|delta|abs|sqrt|exp|ln|log\d*|a?(?:sin|cos|tan)h?|re|im|real|imag|mag|ph")
# A circuit simulator's voltage at a node and current through a part.
_PROBE = re.compile(r"v(?:[mpri]|db)?|i[bcdegsx]?")


def measure(unit: str) -> tuple[str, float] | None:
    """The base of a familiar unit, and its size in that base."""
    unit = unicodedata.normalize("NFKC", unit).strip()
    if match := _SYMBOL.fullmatch(unit):
        return match[2].replace("L", "l").replace("Ohm", "Ω"), _PREFIXES.get(match[1], 1.0)
    return next(((base, size) for words, base, size in _SPELLED if re.fullmatch(words, unit, re.IGNORECASE)), None)


def seconds_in(unit: str) -> float | None:
    """The length of a unit of time. None for any other unit."""
    base, size = measure(unit) or ("", 0.0)
    return size if base == "s" else None


def is_temperature(unit: str) -> bool:
    return unit in ("C", "F", "K") or unit.lower().startswith(("°", "º", "℃", "deg"))


def is_unit(cell: str) -> bool:
    return len(cell) < 30 and (measure(cell) is not None or _OTHER.fullmatch(cell) is not None)


def bare(cell: str) -> str:
    """A cell of a units row, without its brackets. A dash is no unit."""
    unit = cell[1:-1].strip() if cell[:1] + cell[-1:] in ("[]", "()") else cell
    return "" if unit in ("-", "--", "1") else unit


def split_unit(name: str) -> tuple[str, str]:
    """A header such as ``Level [m]``, ``U / V`` or ``time/ms`` as its stem and its unit, which may be ""."""
    name = name.strip()
    if len(name) > _LONGEST_NAME:
        return name, ""
    if (match := _BRACKETED.fullmatch(name)) and not (unit := (match[2] or match[3] or "").strip()).isdigit():
        # "Temp, °C (serial: 12)" has a remark after its unit.
        if ": " in unit and (inner := split_unit(match[1]))[1]:
            return inner
        attached = match[3] is not None and name[len(match[1])] == "("
        return match[1].rstrip("_"), "" if attached and _is_argument(match[1], unit) else bare(unit)
    if seconds_in(alone := bare(name.removeprefix("in "))) and alone != name:
        return name, alone
    if (match := _SEPARATED.fullmatch(name)) and (is_unit(match[2]) or " / " in name):
        return match[1], bare(match[2])
    # After an underscore there is more often a subscript than a unit, as in u_m or T_min.
    match = _JOINED.fullmatch(name)
    if match and measure(match[2]) and (name[len(match[1])] == "/" or match[1] == "t" or "time" in match[1].lower()):
        return match[1], match[2]
    return name, ""


def _is_argument(stem: str, inner: str) -> bool:
    """Whether the brackets right after a stem belong to the name, as in ``der(x)``, ``V(in)`` and ``y(t)``."""
    word = re.split(r"[\s.*/+-]", stem)[-1]
    # d(mm) is a distance.
    if _FUNCTION.fullmatch(word) and not (word == "d" and is_unit(inner)):
        return True
    if _PROBE.fullmatch(word.lower()) and (not is_unit(inner) or inner in ("d", "g", "s", "D", "G", "S")):
        return True
    return re.fullmatch(r"[tkn](?:[+-]\d+)?", inner) is not None and len(word) < 3


def check_same(units: dict[str, str], expected: dict[str, str], where: str) -> None:
    """Refuse a signal that is in another familiar unit than it is `where`."""
    for name, unit in units.items():
        found, known = measure(unit), measure(expected.get(name, ""))
        if found and known and found != known:
            raise InputError(
                f"'{name}' is in {unit} here, but in {expected[name]} {where}. dynid converts no units: "
                "convert the column, or correct its header."
            )
