"""A fitted field as equations in the user's units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynid._dynamics.scaling import Scaling
from dynid._families.sparse.fit import TermFit
from dynid._families.sparse.formulas import Formulas, Term, as_factor, coefficient_names, guesses, written_sum
from dynid._language.rewriting import with_guesses
from dynid._language.syntax import start_of, written
from dynid._model.records import Columns
from dynid._types import Booleans, Floats

HIDDEN_REMARK = "# A coefficient of 1 sets the unit of each hidden state.\n"


@dataclass(frozen=True, eq=False)
class Wording:
    """The terms of each state's equation, by its name.

    `places` says which of the field's states they are, and `units` takes those to the user's. `starts` is the
    mean first row of the experiments.
    """

    equations: dict[str, list[Term]]
    places: list[int]
    units: Scaling
    starts: Floats
    has_hidden: bool

    @classmethod
    def of(cls, fit: TermFit, columns: Columns, hidden: Sequence[str]) -> Self:
        """Hidden states that no output depends on are left out. The loose ones are named as they come into play."""
        field, library, n = fit.field, fit.gauge.library, fit.gauge.states
        sizes = np.concatenate([np.ones(len(library.products)), field.feature_sizes])
        rates = fit.coefficients / sizes / fit.record.time_scale
        active, scales, places, units_set = fit.active.reshape(n, -1), field.units[1].copy(), [], set()
        for state, anchor in _in_order_of_use(fit, active):
            places.append(state)
            if anchor:
                scales[state] = _unit_scale(fit, rates, scales, state, anchor)
                units_set.add(anchor)
        names = [*columns.outputs, *hidden[: n - field.outputs], *columns.inputs]
        free = [names[state] for state in fit.gauge.loose]
        for state, name in zip((state for state in places if state in fit.gauge.loose), free, strict=False):
            names[state] = name
        weights = rates * scales[:n, None] / np.prod(scales**library.powers, axis=1)
        factors = library.spell(tuple(map(written, names)))[: len(library.products)]
        factors += map(as_factor, library.features)
        parameters = coefficient_names(names)
        equations = {
            names[state]: [
                Term(weights[state, term], factors[term], None if (state, term) in units_set else next(parameters))
                for term in np.flatnonzero(active[state])
            ]
            for state in places
        }
        units = Scaling((scales * field.origin)[places], scales[places])
        starts = units.restore(fit.point.states[fit.problem.firsts][:, places]).mean(axis=0)
        return cls(equations, places, units, starts, bool(units_set))

    @property
    def terms(self) -> list[Term]:
        return [term for terms in self.equations.values() for term in terms]

    def lines(self, values: Mapping[str, float] | None = None) -> tuple[str, ...]:
        return tuple(f"{written(name)}' = {written_sum(terms, values)}" for name, terms in self.equations.items())

    @property
    def text(self) -> str:
        starts = dict(zip(map(start_of, self.equations), self.starts, strict=True))
        body = HIDDEN_REMARK * self.has_hidden + "\n".join(self.lines())
        return with_guesses(body, guesses(self.terms) | starts)

    def formulas(self, excess: float) -> Formulas:
        return Formulas(self.lines(guesses(self.terms)), self.text, len(self.terms), excess)


def _in_order_of_use(fit: TermFit, active: Booleans) -> Iterator[tuple[int, tuple[int, int] | None]]:
    """The states that matter to the outputs, each after an equation that uses it.

    With a loose one comes the (equation, term) whose coefficient can set its unit, if there is one: a term in which
    all else has its unit already.
    """
    n, powers = fit.gauge.states, fit.gauge.library.powers
    done = [state for state in range(n) if state not in fit.gauge.loose]
    yield from ((state, None) for state in done)
    while True:
        waiting = [state for state in range(n) if state not in done]
        uses = [
            (np.count_nonzero(powers[term, waiting]), powers[term, state], powers[term].sum(), state, equation, term)
            for equation in done
            for term in np.flatnonzero(active[equation])
            for state in waiting
            if powers[term, state]
        ]
        if not uses:
            return
        new, _, _, state, equation, term = min(uses)
        done.append(state)
        yield state, (equation, int(term)) if new == 1 else None


def _unit_scale(fit: TermFit, rates: Floats, scales: Floats, state: int, anchor: tuple[int, int]) -> float:
    """The scale of a hidden state that makes the anchor's coefficient 1 or -1.

    A state that keeps to one side of zero is made positive, like the amounts and energies that do so.
    """
    powers = fit.gauge.library.powers[anchor[1]]
    weight = rates[anchor] * scales[anchor[0]] / np.prod(scales**powers)
    level = fit.signals[:, state].mean()
    return math.copysign(abs(weight) ** (1 / powers[state]), level if abs(level) > 0.7 else weight)
