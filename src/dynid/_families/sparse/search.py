"""From a field with every term to the shortest ones that fit."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from dynid._families.sparse.fit import TermFit
from dynid._families.sparse.moves import pruned
from dynid._solvers.unknowns import Point
from dynid._types import Booleans

_RELEVANCE_ROUNDS = 12
_TRIED_MOVES = 6
_GAUGES = 2
_PATIENCE, NEAR = 3, 40.0
"""A descent ends after this many moves, unless it has come this near to the best loss."""
_SAME = 1.0
"""Fits of the same terms whose losses differ by less are taken for the same optimum."""


def thinned(fit: TermFit) -> TermFit:
    """Shrink idle coefficients softly, so that the others have time to take over, and then drop them."""
    spreads = np.minimum(fit.point.theta**2 + 0.01, 100.0)
    for _ in range(_RELEVANCE_ROUNDS):
        fit = fit.replace(spreads=spreads).advanced(3).rescaled()
        if not math.isfinite(fit.deviance):
            return fit
        spreads, determined = fit.quadratic.relevances(spreads, fit.active, 2)
        active = fit.active & ((determined > 0.05) | (spreads > 1e-4))
        if (determined[active] > 0.9).all():
            break
        fit = fit.replace(active=active, point=Point(fit.point.theta * active, fit.point.states))
    return fit.with_terms(active)


def signature(fit: TermFit, active: Booleans) -> tuple[tuple[int, ...], ...]:
    """The same for all sets of terms that differ only in the order of their hidden states, in any library."""
    library, loose = fit.gauge.library, list(fit.gauge.loose)
    equations, terms = np.divmod(np.flatnonzero(active), len(library))
    features = np.maximum(terms - len(library.products), -1)
    spellings = []
    for shuffled in itertools.islice(itertools.permutations(loose), 24):
        order = np.arange(library.signals)
        order[loose] = shuffled
        rows = np.column_stack([np.argsort(order)[equations], features, library.powers[terms][:, order]])
        spellings.append(tuple(sorted(map(tuple, rows.tolist()))))
    return min(spellings)


@dataclass(eq=False)
class Explorer:
    """A search among sets of terms, which remembers the best fit of each."""

    random: np.random.Generator
    found: dict[object, TermFit] = field(default_factory=dict)
    _left: dict[object, float] = field(default_factory=dict)

    @property
    def ranking(self) -> list[TermFit]:
        return sorted(self.found.values(), key=lambda fit: fit.loss)

    @property
    def best_loss(self) -> float:
        return min((fit.loss for fit in self.found.values()), default=math.inf)

    def _noted(self, fit: TermFit) -> TermFit:
        key = signature(fit, fit.active)
        if fit.loss < (self.found[key].loss if key in self.found else math.inf):
            self.found[key] = fit
        return fit

    def _first_time(self, step: str, fit: TermFit) -> bool:
        """Whether this step has not yet been taken from this optimum."""
        key = step, fit.gauge.library, fit.stiffness, signature(fit, fit.active)
        if not fit.loss < self._left.get(key, math.inf) - _SAME:
            return False
        self._left[key] = fit.loss
        return True

    def descend(self, fit: TermFit) -> TermFit:
        """Add, drop and swap single terms while that lowers the loss."""
        fit = self._noted(pruned(fit))
        for step in itertools.count():
            hopeless = step >= _PATIENCE and fit.loss > self.best_loss + NEAR
            if hopeless or not self._first_time("moves", fit):
                break
            moves = fit.quadratic.neighbours(fit.active, _TRIED_MOVES)
            others = (self._noted(fit.with_terms(terms)) for change, terms in moves if change < 3)
            fit = next((other for other in others if other.loss < fit.loss - _SAME), fit)
        return fit

    def explore(self, fit: TermFit) -> TermFit:
        """Thin out the field in its sparsest gauges, and go on from the best result for as long as that gains."""
        best = dense = fit
        while (fit := best) is dense or self._first_time("gauges", fit):
            for start in self._gauges(fit):
                best = min(best, self.descend(thinned(start)), key=lambda fit: fit.loss)
            if not fit.gauge.loose:
                best = min(best, self.descend(fit), key=lambda fit: fit.loss)
            if not best.loss < fit.loss - _SAME:
                break
        return best

    def _gauges(self, fit: TermFit) -> list[TermFit]:
        maps = fit.gauge.sparsest(fit.coefficients, fit.signals, self.random, _GAUGES)
        return [fit.regauged(change) for change in maps]
