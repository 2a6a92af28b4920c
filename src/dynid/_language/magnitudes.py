"""Orders of magnitude for parameters and hidden states that come without a guess.

Terms that are added are of about one size, a term of a derivative is about as large as that state's rate of
change, and the argument of ``exp`` or ``sin`` is not far from one. In logarithms these statements are linear, so
least squares gives magnitudes that suit any units. Noise on the statements gives other plausible ones.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynid._language.syntax import Call, Name, Node, Number
from dynid._language.system import TIME, System
from dynid._types import Floats

_FIRM, _LOOSE, _FAINT = 100.0, 0.4, 1e-3
_PASSES = 3


class Size(NamedTuple):
    """A signal's usual value, its root mean square and its rate of change."""

    usual: float
    magnitude: float
    rate: float = 0.0


@dataclass(frozen=True, eq=False)
class Balance:
    """A system, the `sizes` of the inputs, the outputs and the time, and the time in which signals move."""

    system: System
    sizes: Mapping[str, Size]
    time_scale: float

    def magnitudes(
        self, settled: Mapping[str, float], spread: float, random: np.random.Generator
    ) -> dict[str | Call, float]:
        """One for each parameter, state and unknown term.

        Those `settled` keep their sizes. The statements are off by `spread` in the natural logarithm.
        """
        system = self.system
        found: dict[str | Call, float] = dict.fromkeys([*system.parameters, *system.states, *system.unknowns], 1.0)
        # Exponents depend on the answer, so it is found again with the same noise.
        for source in [*(copy.deepcopy(random) for _ in range(_PASSES - 1)), random]:
            statements = _Statements(self, found, spread, source)
            rows = statements.collect(settled)
            logarithms = np.linalg.lstsq(rows[:, :-1], -rows[:, -1])[0]
            found = dict(zip(found, np.exp(np.clip(logarithms, -150, 150)), strict=True))
            if not statements.depends_on_answer:
                break
        return found


class _Statements:
    """A size is a row of coefficients of the unknown logarithms, then a constant. None is a size of zero."""

    def __init__(
        self, balance: Balance, latest: dict[str | Call, float], spread: float, random: np.random.Generator
    ) -> None:
        self.system, self.balance, self.spread, self.random = balance.system, balance, spread, random
        *units, self.one = np.eye(len(latest) + 1)
        self.known: dict[str | Call, Floats | None] = dict(zip(latest, units, strict=True))
        self.rows = [_FAINT * unit for unit in units]
        self.values = {name: np.float64(value) for name, value in latest.items() if isinstance(name, str)}
        self.values |= {f"{state}(0)": self.values[state] for state in self.system.free_starts}
        self.depends_on_answer = False

    def collect(self, settled: Mapping[str, float]) -> Floats:
        system, sizes = self.system, self.balance.sizes
        for name in (*system.inputs, TIME):
            self.known[name], self.values[name] = self.number(sizes[name].magnitude), np.float64(sizes[name].usual)
        for name, value in settled.items():
            self.equate(self.known[name], self.number(value), _FIRM, 0.0)
        self.known |= {f"{state}(0)": self.known[state] for state in system.free_starts}
        self.known |= {name: self.number(value) for name, value in system.constants.items() if name not in self.known}
        shown = {
            s: sizes[system.outputs[at]] for s, at in zip(system.states, system.shown, strict=True) if at is not None
        }
        self.values |= {state: np.float64(size.usual) for state, size in shown.items()}
        for name, formula in system.formulas.items():
            self.known[name] = self.size(formula)
        for name in system.outputs:
            self.equate(self.known[name], self.number(sizes[name].magnitude), _FIRM, 0.0)
        for state, (_, expression) in system.document.derivatives.items():
            own = self.known[state]
            assert own is not None
            self.equate(self.known[f"{state}(0)"], own, _LOOSE, 0.5)
            rate = (
                self.number(shown[state].rate) if state in shown else own - math.log(self.balance.time_scale) * self.one
            )
            for term in (
                expression.arguments if isinstance(expression, Call) and expression.function == "sum" else [expression]
            ):
                self.equate(self.size(term), rate)
        return np.array(self.rows)

    def number(self, value: float) -> Floats | None:
        return math.log(abs(value)) * self.one if value and math.isfinite(value) else None

    def equate(self, left: Floats | None, right: Floats | None, weight: float = 1.0, noise: float = 1.0) -> None:
        offset = noise * self.spread * self.random.normal()
        if left is not None and right is not None:
            self.rows.append(weight * (left - right - offset * self.one))

    def value(self, node: Node) -> float:
        if not isinstance(node, Number):
            self.depends_on_answer = True
        value = self.system.compute([node], self.values, np, lambda *_: np.float64(0.0))[0]
        return float(np.clip(np.nan_to_num(value), -100, 100))

    def size(self, node: Node) -> Floats | None:
        if isinstance(node, Number):
            return self.number(node.value)
        if isinstance(node, Name):
            return self.known[node.key]
        parts = [self.size(argument) for argument in node.arguments]
        present, first = [part for part in parts if part is not None], parts[0]
        match node.function:
            case "unknown":
                return self.known[node]
            case "sum" | "min" | "max" | "atan2" if present:
                for part in present[1:]:
                    self.equate(part, present[0], _LOOSE)
                fitted = (part for part in present if part[:-1].any())
                return 0 * self.one if node.function == "atan2" else next(fitted, present[0])
            case "product":
                return np.sum(present, axis=0) if len(present) == len(parts) else None
            case "negative" | "abs":
                return first
            case "inverse" | "sqrt":
                return None if first is None else first * (0.5 if node.function == "sqrt" else -1.0)
            case "power":
                self.equate(parts[1], 0 * self.one, _FIRM, 0.4)
                exponent = self.value(node.arguments[1])
                return None if first is None else exponent * first
            case "exp":
                self.equate(first, self.number(2.0), 3.0, 0.6)
                return self.value(node.arguments[0]) * self.one
            case "sin" | "cos" if TIME in self.system.sources(node):
                # A forcing goes round about as fast as the signals move.
                self.equate(first, self.number(self.balance.sizes[TIME].magnitude / self.balance.time_scale), 3.0, 0.3)
            case "sign" | "log" | "log10":
                pass
            case _:
                self.equate(first, 0 * self.one, _LOOSE, 0.5)
        return 0 * self.one
