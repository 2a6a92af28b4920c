"""An equations text, line by line. What its names mean is settled once the record's columns are known."""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dynid._errors import InputError
from dynid._language.evaluation import evaluate
from dynid._language.syntax import Call, Mistake, Name, Node, Number, Reader, names_in, nodes, start_of, suggestion

MAX_TEXT = 100_000
MAX_TERMS = 10_000
"""Numbers, names and operations in one text. Compiling takes time in proportion."""
MAX_STATES = 50
NOISE_KINDS = ("poisson", "lognormal")
_FORMS = "x' = ..., name = ..., x(0) = ..., name ~ guess in [low, high], name per experiment, or noise name: ..."


class Definition(NamedTuple):
    line: int
    expression: Node


class Guess(NamedTuple):
    line: int = 0
    value: float | None = None
    lower: float = -math.inf
    upper: float = math.inf


@dataclass(frozen=True, eq=False)
class Document:
    """The statements of a text, by the name on their left. Starts are under ``x(0)``."""

    lines: list[str]
    derivatives: dict[str, Definition] = field(default_factory=dict)
    helpers: dict[str, Definition] = field(default_factory=dict)
    starts: dict[str, Definition] = field(default_factory=dict)
    guesses: dict[str, Guess] = field(default_factory=dict)
    per_experiment: dict[str, int] = field(default_factory=dict)
    noises: dict[str, Definition] = field(default_factory=dict)
    declarations: list[int] = field(default_factory=list)
    """The lines that hold guesses, bounds or ``per experiment``."""

    @property
    def definitions(self) -> list[Definition]:
        """All that computes something, in the order of the text."""
        return sorted([*self.derivatives.values(), *self.helpers.values(), *self.starts.values()], key=lambda d: d.line)

    def error(self, line: int, fault: str) -> InputError:
        shown = "".join(sign if sign.isprintable() else " " for sign in self.lines[line - 1][:200]).strip()
        return InputError(f"Line {line} of the equations ({shown[:70]}{'...' * (len(shown) > 70)}): {fault}")


@functools.lru_cache(maxsize=64)
def parse(text: str) -> Document:
    """Read a text, and raise `InputError` with the line of its first mistake."""
    if len(text) > MAX_TEXT:
        raise InputError(f"The equations have {len(text):,} characters, and the limit is {MAX_TEXT:,}. Shorten them.")
    document = Document(text.removeprefix("\ufeff").splitlines())
    for number, line in enumerate(document.lines, 1):
        try:
            if not (reader := Reader(line, number)).ended:
                _statement(reader, document)
                reader.finish()
        except Mistake as mistake:
            raise document.error(number, str(mistake)) from None
    if not document.derivatives:
        raise InputError("The equations define no state. Give at least one line such as x' = -k*x.")
    if (count := len(document.derivatives)) > MAX_STATES:
        raise InputError(f"The equations have {count} states, and the limit is {MAX_STATES}. Lump some together.")
    if (count := sum(1 for entry in document.definitions for _ in nodes(entry.expression))) > MAX_TERMS:
        raise InputError(f"The equations have {count:,} terms, and the limit is {MAX_TERMS:,}. Shorten them.")
    return document


def _statement(reader: Reader, document: Document) -> None:
    if reader.next.kind not in ("name", "quoted"):
        raise reader.unexpected(f"one of {_FORMS}")
    name = reader.name()
    if name == "noise" and reader.next.kind in ("name", "quoted") and reader.next.text not in ("in", "per"):
        return _noise(reader, document)
    if reader.take("'"):
        if reader.take("'"):
            raise Mistake(f"write a second derivative as two states: {name}' = v, and v' = ...")
        reader.expect("=")
        return _define(document.derivatives, name, reader, document.helpers)
    if reader.take("/", "dt"):
        raise Mistake(f"write a derivative as {name.removeprefix('d')}' = ...")
    if reader.take("("):
        if not reader.take("0", ")"):
            raise Mistake(f"only a start, {name}(0), can stand on the left. It is the first row, whatever its time.")
        name = start_of(name)
        if reader.take("="):
            return _define(document.starts, name, reader, {})
    elif reader.take("="):
        return _define(document.helpers, name, reader, document.derivatives)
    return _declaration(name, reader, document)


def _define(table: dict[str, Definition], name: str, reader: Reader, rivals: dict[str, Definition]) -> None:
    if earlier := table.get(name) or rivals.get(name):
        raise Mistake(f"'{name}' is already defined on line {earlier.line}. Keep one of the two.")
    table[name] = Definition(reader.line, reader.expression())


def _declaration(name: str, reader: Reader, document: Document) -> None:
    """``a, b ~ guess in [low, high] per experiment``, of which any one part will do."""
    names = [name]
    while reader.take(","):
        names.append(reader.name())
        if reader.take("(", "0", ")"):
            names[-1] = start_of(names[-1])
    guess = _guess(reader)
    if separate := reader.take("per"):
        reader.expect("experiment")
    if not (guess or separate):
        raise reader.unexpected(f"the rest of one of {_FORMS}")
    document.declarations.append(reader.line)
    for name in names:
        if guess and name in document.guesses:
            earlier = document.guesses[name]
            if (guess.value is None) == (earlier.value is None) or Guess()[2:] not in (guess[2:], earlier[2:]):
                raise Mistake(f"'{name}' already has a guess or bounds on line {earlier.line}. Keep one of the two.")
            value = earlier.value if guess.value is None else guess.value
            joined = Guess(earlier.line, value, max(guess.lower, earlier.lower), min(guess.upper, earlier.upper))
            document.guesses[name] = _checked(joined)
        elif guess:
            document.guesses[name] = guess
        if separate:
            document.per_experiment[name] = reader.line


def _guess(reader: Reader) -> Guess | None:
    guessed = reader.take("~")
    bounded = reader.take("in", "[")
    value = _constant(reader) if guessed and not bounded and not reader.ended else None
    if not (bounded or reader.take("in", "[")):
        if reader.take("in"):
            raise Mistake("write bounds in square brackets, such as in [0, inf].")
        return _checked(Guess(reader.line, value)) if guessed else None
    lower = _constant(reader)
    reader.expect(",")
    upper = _constant(reader)
    reader.expect("]")
    return _checked(Guess(reader.line, value, lower, upper))


def _checked(guess: Guess) -> Guess:
    if not guess.lower < guess.upper:
        raise Mistake(f"the lower bound {guess.lower:g} is not below the upper {guess.upper:g}. Fix a value with '='.")
    if guess.value is not None and not math.isfinite(guess.value):
        raise Mistake(f"a guess must be finite, not {guess.value:g}.")
    if guess.value is not None and not guess.lower <= guess.value <= guess.upper:
        raise Mistake(f"the guess {guess.value:g} lies outside its bounds [{guess.lower:g}, {guess.upper:g}].")
    return guess


def _constant(reader: Reader) -> float:
    node, known = reader.expression(), {"inf": np.float64(math.inf), "pi": np.float64(math.pi)}
    strangers = [name for name in names_in(node) if name not in known]
    strangers += ["unknown" for found in nodes(node) if isinstance(found, Call) and found.place]
    if strangers:
        raise Mistake(f"a guess or a bound must be a number, and cannot use '{strangers[0]}'.")
    return float(evaluate(node, known))


def _noise(reader: Reader, document: Document) -> None:
    outputs = [reader.name()]
    while reader.take(","):
        outputs.append(reader.name())
    reader.expect(":")
    kind = reader.expression()
    if isinstance(kind, Name) and kind.name.casefold() in NOISE_KINDS:
        kind = Name(kind.name.casefold())
    if isinstance(kind, Call) or (isinstance(kind, Number) and kind.value <= 0):
        advice = suggestion(next(iter(names_in(kind)), ""), NOISE_KINDS)
        raise Mistake(f"the noise must be poisson, lognormal, a positive number or a column.{advice}")
    for output in outputs:
        if output in document.noises:
            raise Mistake(f"the noise of '{output}' is already given on line {document.noises[output].line}.")
        document.noises[output] = Definition(reader.line, kind)
