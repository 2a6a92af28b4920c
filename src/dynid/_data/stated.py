"""The step that a file states among its settings, in place of a time column."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from dynid._data.cells import decimal_mark, number
from dynid._data.units import measure

_STEP = (
    r"delta[ _]?[xt]|(?-i:dt|Ts)|x?[ _]?incr(?:ement)?|(?:t_?)?intervall?|sampl\w*[ _]?time"
    r"|t_?inc|h(?:orizontal)?[ _]?resolution"
    r"|(?:sampl\w*|log\w*|scan|time|record\w*|storage|acquisition)[ _]?(?:interval|period|step|increment)"
    r"|abtast(?:zeit|intervall)"
)
_FREQUENCY = r"fs|sampl\w*[ _]?freq\w*|abtastfrequenz"
_RATE = r"(?:sampl\w*|scan|acquisition|frame|log\w*)[ _]?rate|abtastrate"
_SETTING = re.compile(
    rf"(?:^\W*|[\t,;] *)(?:(?P<step>{_STEP})|(?P<frequency>{_FREQUENCY})|(?P<rate>{_RATE})|(?P<start>start|[xt]_?0))"
    r"(?: ?[(\[](?P<unit>[^)\]]*)[)\]]|_(?P<suffix>[a-zµ]+))?[\s:=,;]+(?=[+-]?[.,]?\d)(?P<rest>.*)",
    re.IGNORECASE,
)
_NEXT_SETTING = re.compile(r"[\t,;] *[^\W\d][\w ]*[:=]")
_NUMBER = re.compile(r"(?<![\w/])[+-]?(?:\d+(?:[.,]\d+)*|[.,]\d+)(?:[eE][+-]?\d+)?(?!/)")
_DURATION = re.compile(r"(\d\d?):(\d\d):(\d\d(?:\.\d+)?)\s*")
_LONGEST = 2000


@dataclass(frozen=True)
class Stated:
    """`step` is None where the `words` seem to give it, but could be taken in several ways."""

    words: str
    step: float | None
    unit: str = ""
    start: float = 0.0


def stated_step(settings: Iterable[str]) -> Stated | None:
    """What these lines say about the step. Each is a name and a value, with tabs between its cells."""
    matches = [match for line in settings if (match := _SETTING.search(line[:_LONGEST]))]
    found = [_reading(match) for match in matches if not match["start"]]
    if not found:
        return None
    clear = [one for one in found if one.step is not None]
    steps = [one.step for one in clear if one.step is not None]
    if not steps or max(steps) > 1.001 * min(steps):
        return Stated(" and ".join(dict.fromkeys(one.words for one in found[:2])), None)
    starts = {_value(match["rest"]) for match in matches if match["start"] and not match["unit"]}
    start, unit = starts.pop() if len(starts) == 1 else (None, "")
    return Stated(clear[0].words, clear[0].step, clear[0].unit, 0.0 if unit or clear[0].unit else start or 0.0)


def _value(text: str) -> tuple[float | None, str]:
    """The one number in the text, which may stand there once for each channel, and the words around it."""
    numbers = set(_NUMBER.findall(text))
    words = " ".join(dict.fromkeys(_NUMBER.sub(" ", text).strip(" \t,;.()[]").split()))
    if len(numbers) != 1:
        return None, words
    cell = numbers.pop()
    mark = decimal_mark([cell]) or ("." if "," not in cell else None)
    return number(cell, mark) if mark else None, words


def _reading(match: re.Match[str]) -> Stated:
    rest = _NEXT_SETTING.split(match["rest"])[0]
    words = " ".join(dict.fromkeys((match.string[match.start() : match.start("rest")] + rest).split())).strip("#%,; ")
    value, unit = _value(rest)
    if (duration := _DURATION.fullmatch(rest)) and "interval" in words.lower():
        value, unit = 3600 * int(duration[1]) + 60 * int(duration[2]) + float(duration[3]), "s"
    # A rate without a unit is as often an interval.
    unit = unit or match["unit"] or match["suffix"] or ("Hz" if match["frequency"] else "")
    # A step is never in siemens.
    base, size = measure(re.sub(r"^(.?)S$", r"\1s", unit)) or ("", 1.0)
    if value is None or not 1e-30 < value < 1e30:
        return Stated(words, None)
    if base in ("s", "Hz"):
        return Stated(words, float(f"{value * size if base == 's' else 1 / (value * size):.15g}"), "s")
    return Stated(words, value if match["step"] and not unit else None)
