"""Discovered terms as text, in the user's units."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dynid._language.syntax import Call, Name, parse_expression


@dataclass(frozen=True)
class Formulas:
    """One set of discovered equations.

    Attributes
    ----------
    lines
        The equations with their coefficients as rounded numbers, for reading.
    text
        An equations file with the coefficients as parameters, for editing and for `Equations`.
    terms
        How many terms were chosen.
    excess
        Its information criterion less that of the chosen equations. Within about 6, the data cannot tell the
        two apart.
    """

    lines: tuple[str, ...]
    text: str
    terms: int
    excess: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        return {"lines": list(self.lines), "text": self.text, "terms": self.terms, "excess": self.excess}

    def __str__(self) -> str:
        return "\n".join(self.lines)


class Term(NamedTuple):
    """``weight * factor``. The size of the weight is the parameter `name`, or without one is fixed at 1."""

    weight: float
    factor: str
    name: str | None


def coefficient_names(taken: Collection[str]) -> Iterator[str]:
    """``k1``, ``k2``, ..., or another series if any name of that one is `taken`."""
    prefixes = itertools.chain("kcp", ("k" + "_" * count for count in itertools.count(1)))
    prefix = next(p for p in prefixes if not any(re.fullmatch(rf"{p}\d+", name) for name in taken))
    return (f"{prefix}{number}" for number in itertools.count(1))


def as_factor(expression: str, *, powered: bool = False) -> str:
    """`expression`, in brackets if it needs them to be multiplied, or to be raised to a power."""
    node = parse_expression(expression)
    loose = ("sum", "negative", "product", "power") if powered else ("sum", "negative")
    plain = isinstance(node, Name) or (isinstance(node, Call) and node.function not in loose)
    return expression if plain and not expression.startswith(("-", "+")) else f"({expression})"


def guesses(terms: Sequence[Term]) -> dict[str, float]:
    return {term.name: abs(term.weight) for term in terms if term.name}


def written_sum(terms: Sequence[Term], values: Mapping[str, float] | None = None) -> str:
    """The sum with the parameters' names, or with their `values` in place of those."""
    text = ""
    for weight, factor, name in terms:
        value = values[name] if values is not None and name else 1.0
        size = name if values is None or not name else f"{abs(value):.4g}"
        negative = bool(weight < 0) != bool(value < 0)
        text += (" - " if negative else " + ") if text else "-" * negative
        text += "*".join(filter(None, [size, factor])) or "1"
    return text or "0"
