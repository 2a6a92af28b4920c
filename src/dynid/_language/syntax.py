"""From one line of text to an expression tree.

The parser is our own because Python's refuses names such as ``lambda``, and cannot bound its work.
"""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dynid._errors import InputError

MAX_LINE = 5000
MAX_NESTING = 32
MAX_ARGUMENTS = 16

_UNARY = "abs acos asin atan cos cosh exp log log10 sign sin sinh sqrt tan tanh"
FUNCTIONS = dict.fromkeys(_UNARY.split(), (1, 1)) | {
    "atan2": (2, 2),
    "max": (2, MAX_ARGUMENTS),
    "min": (2, MAX_ARGUMENTS),
    "unknown": (1, MAX_ARGUMENTS),
}
"""The fewest and the most arguments of each function."""
SYNONYMS = {"ln": "log", "arccos": "acos", "arcsin": "asin", "arctan": "atan", "arctan2": "atan2"}

_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{_NAME})|`(?P<quoted>[^`]+)`|(?P<comment>#.*)|(?P<sign>\*\*|\S))"
)
# What a formula copied from a paper or a word processor holds in place of the plain signs.
_TYPESET = {"**": "^", "−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "’": "'", "′": "'"}


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    """A name, or with `at_start` that state's value on the first row: ``x(0)``."""

    name: str
    at_start: bool = False

    @property
    def key(self) -> str:
        return start_of(self.name) if self.at_start else self.name


@dataclass(frozen=True)
class Call:
    """A function, or one of ``sum``, ``product``, ``negative``, ``inverse`` and ``power``.

    Sums and products hold all their operands, so a long one is not a deep one. `place` tells apart two calls of
    ``unknown``: it is the line, and the span of characters in it.
    """

    function: str
    arguments: tuple["Node", ...]
    place: tuple[int, int, int] | None = None


Node = Number | Name | Call


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    stop: int


class Mistake(InputError):
    """A fault in one line. Whoever knows where the line came from adds that."""


def start_of(state: str) -> str:
    return f"{state}(0)"


def written(name: str) -> str:
    """A name as the text must spell it: in backticks, unless it is a plain word."""
    return name if re.fullmatch(_NAME, name) else f"`{name}`"


def suggestion(name: str, known: Iterable[str]) -> str:
    """`` Did you mean ...?`` if one of `known` is close to `name`, and otherwise nothing."""
    folded = {other.casefold(): other for other in known if other != name}
    near = difflib.get_close_matches(name.casefold()[:100], folded, 1, 0.6)
    return f" Did you mean '{folded[near[0]]}'?" if near else ""


def nodes(node: Node) -> Iterator[Node]:
    """The whole tree, in the order of the text."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, Call):
            waiting += reversed(node.arguments)


def names_in(node: Node) -> list[str]:
    return [found.key for found in nodes(node) if isinstance(found, Name)]


def parse_expression(text: str) -> Node:
    reader = Reader(text)
    node = reader.expression()
    reader.finish()
    return node


class Reader:
    """The tokens of one line, consumed from the left."""

    def __init__(self, text: str, line: int = 0) -> None:
        if len(text) > MAX_LINE:
            raise Mistake(f"it has {len(text):,} characters, and the limit is {MAX_LINE:,}. Split it up.")
        self.line, self._at, self._depth, self._tokens = line, 0, 0, []
        self.text, self.comment = text, ""
        for match in _TOKEN.finditer(text.rstrip()):
            if (kind := str(match.lastgroup)) == "comment":
                self.comment = match[kind]
            else:
                found = _TYPESET.get(match[kind], match[kind]) if kind == "sign" else match[kind]
                self._tokens.append(Token(kind, found, match.start(kind) - (kind == "quoted"), match.end()))
        self._tokens.append(Token("end", "", len(text), len(text)))

    @property
    def next(self) -> Token:
        return self._tokens[self._at]

    @property
    def ended(self) -> bool:
        return self.next.kind == "end"

    def take(self, *texts: str) -> bool:
        """Consume these signs or words if they all come next."""
        ahead = self._tokens[self._at : self._at + len(texts)]
        if found := [token.text for token in ahead if token.kind != "quoted"] == list(texts):
            self._at += len(texts)
        return found

    def expect(self, text: str) -> None:
        if not self.take(text):
            raise self.unexpected(f"'{text}'")

    def name(self) -> str:
        if self.next.kind not in ("name", "quoted"):
            raise self.unexpected("a name")
        self._at += 1
        return self._tokens[self._at - 1].text

    def finish(self) -> None:
        if not self.ended:
            raise self.unexpected("an operator or the end of the line")

    def unexpected(self, wanted: str) -> Mistake:
        token, before = self.next, self._tokens[self._at - 1]
        found = "the line ends" if self.ended else f"{token.text[:40]!r} stands at column {token.start + 1}"
        operand = token.kind in ("name", "number", "quoted") or token.text == "("
        advice = ""
        if operand and self._at and (before.kind != "sign" or before.text == ")") and "operator" in wanted:
            advice = " Write a product with '*'."
        elif token.text in ("<", ">"):
            advice = " There are no conditions: build them from min, max and sign."
        elif token.text == "'":
            advice = " A derivative can only be defined, not used: give its right-hand side a name and use that."
        return Mistake(f"{found} where {wanted} should be.{advice}")

    def argument_texts(self) -> list[str]:
        """The arguments of the call that comes next, as they are written."""
        self.name()
        texts = list[str]()
        while self.take(",") or (not texts and self.take("(")):
            first = self.next.start
            self.expression()
            texts.append(self.text[first : self.next.start].strip())
        return texts

    def expression(self) -> Node:
        terms = [self._product()]
        while (plus := self.take("+")) or self.take("-"):
            terms.append(self._product() if plus else Call("negative", (self._product(),)))
        return terms[0] if len(terms) == 1 else Call("sum", tuple(terms))

    def _product(self) -> Node:
        factors = [self._signed()]
        while (times := self.take("*")) or self.take("/"):
            factors.append(self._signed() if times else Call("inverse", (self._signed(),)))
        return factors[0] if len(factors) == 1 else Call("product", tuple(factors))

    def _signed(self) -> Node:
        # Every way of nesting passes through here.
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Mistake(f"it is nested more than {MAX_NESTING} deep. Give its parts names of their own.")
        if self.take("-"):
            node = self._signed()
            node = Number(-node.value) if isinstance(node, Number) else Call("negative", (node,))
        elif self.take("+"):
            node = self._signed()
        else:
            node = self._operand()
            node = Call("power", (node, self._signed())) if self.take("^") else node
        self._depth -= 1
        return node

    def _operand(self) -> Node:
        token = self.next
        if self.take("("):
            node = self.expression()
            self._close()
            return node
        if token.kind == "number":
            self._at += 1
            if not math.isfinite(value := float(token.text)):
                raise Mistake(f"the number {token.text[:40]} is too large.")
            return Number(value)
        if token.kind not in ("name", "quoted"):
            raise self.unexpected("a number, a name or '('")
        name = self.name()
        if token.kind == "name" and SYNONYMS.get(name, name) in FUNCTIONS and self.take("("):
            return self._call(SYNONYMS.get(name, name), token.start)
        if self.take("(", "0", ")"):
            return Name(name, at_start=True)
        if self.take("("):
            advice = suggestion(name, FUNCTIONS) if len(name) > 2 else ""
            raise Mistake(
                f"there is no function '{name[:40]}'.{advice} Write a product with '*', or use one of: "
                f"{', '.join(sorted(FUNCTIONS))}."
            )
        return Name(name)

    def _call(self, function: str, start: int) -> Node:
        arguments = [self.expression()]
        while self.take(","):
            arguments.append(self.expression())
        place = self.line, start, self.next.stop
        self._close()
        least, most = FUNCTIONS[function]
        if not least <= len(arguments) <= most:
            wanted = f"{least} argument{'s' * (least > 1)}" if least == most else f"{least} to {most} arguments"
            raise Mistake(f"{function} takes {wanted}, not {len(arguments)}.")
        return Call(function, tuple(arguments), place if function == "unknown" else None)

    def _close(self) -> None:
        if not self.take(")"):
            raise self.unexpected("')'" if self.ended else "an operator or ')'")
