"""A local search among sets of terms. It knows a fit only by its loss and its quadratic model."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from dynid._families.field_fit import CLEAR_EVIDENCE
from dynid._families.sparse.quadratic import Quadratic
from dynid._types import Booleans

NEAR = 40.0
"""A fit whose loss is further than this from the best is not worth much effort."""
SAME = 1.0
"""Fits of the same terms whose losses differ by less are taken for the same optimum."""
MAX_RIVALS = 5
_TRIED_MOVES = 6
_PATIENCE = 3


class Selection(Protocol):
    """A fit of the `active` ones of some candidate terms."""

    @property
    def active(self) -> Booleans: ...

    @property
    def loss(self) -> float: ...

    @property
    def quadratic(self) -> Quadratic: ...

    @property
    def signature(self) -> Hashable:
        """Equal for fits whose equations read alike."""

    @property
    def setting(self) -> Hashable:
        """Equal for fits that have the same moves open to them."""

    def with_terms(self, active: Booleans) -> Self: ...


SelectionT = TypeVar("SelectionT", bound=Selection)


def pruned(fit: SelectionT) -> SelectionT:
    """Drop many terms at a time, and fewer when the refit shows that the prediction was too hopeful."""
    while math.isfinite(fit.loss) and (idle := fit.quadratic.eliminated(fit.active)):
        count, terms = -(-len(idle) // 2), np.arange(len(fit.active))
        while not (shorter := fit.with_terms(fit.active & ~np.isin(terms, idle[:count]))).loss < fit.loss:
            if count == 1:
                return fit
            count = max(count // 3, 1)
        fit = shorter
    return fit


@dataclass(eq=False)
class Trails(Generic[SelectionT]):
    """Where earlier searches went on to from each fit that they passed, so that none is followed twice."""

    _ends: dict[Hashable, tuple[float, SelectionT]] = field(default_factory=dict)

    def end(self, fit: SelectionT) -> SelectionT | None:
        loss, end = self._ends.get((fit.setting, fit.signature), (math.inf, None))
        return end if fit.loss > loss - SAME else None

    def add(self, trail: list[SelectionT], end: SelectionT) -> None:
        self._ends |= {(fit.setting, fit.signature): (fit.loss, end) for fit in trail}


@dataclass(eq=False)
class Descent(Generic[SelectionT]):
    """Remembers the best fit of each set of terms that it has tried."""

    _found: dict[Hashable, SelectionT] = field(default_factory=dict)
    _trails: Trails[SelectionT] = field(default_factory=Trails)

    @property
    def best(self) -> SelectionT | None:
        return min(self._found.values(), key=lambda fit: fit.loss, default=None)

    def leaders(self, within: float = CLEAR_EVIDENCE, count: int = 1 + MAX_RIVALS) -> list[SelectionT]:
        """The best fit, and those that the data cannot tell from it."""
        ranking = sorted(self._found.values(), key=lambda fit: fit.loss)[:count]
        return [fit for fit in ranking if fit.loss <= ranking[0].loss + within]

    def note(self, fit: SelectionT) -> SelectionT:
        known = self._found.get(fit.signature)
        if fit.loss < (known.loss if known else math.inf):
            self._found[fit.signature] = fit
        return fit

    def descend(self, fit: SelectionT) -> SelectionT:
        """Prune, and then add, drop and swap single terms while that lowers the loss."""
        fit, trail = self.note(pruned(fit)), []
        for step in itertools.count():
            if not math.isfinite(fit.loss) or (step >= _PATIENCE and not self._near(fit)):
                break
            if known := self._trails.end(fit):
                fit = known
                break
            trail.append(fit)
            moves = fit.quadratic.neighbours(fit.active, _TRIED_MOVES)
            others = (self.note(trail[-1].with_terms(terms)) for change, terms in moves if change < CLEAR_EVIDENCE)
            if (fit := next((other for other in others if other.loss < fit.loss - SAME), fit)) is trail[-1]:
                break
        self._trails.add(trail, fit)
        return fit

    def _near(self, fit: SelectionT) -> bool:
        return (best := self.best) is None or fit.loss < best.loss + NEAR
