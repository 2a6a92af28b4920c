"""Choosing the number of states and the degree, from small to large."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dynid._dynamics.terms import TermField
from dynid._families.field_fit import CLEAR_EVIDENCE
from dynid._families.field_record import FieldRecord
from dynid._families.sparse.fit import TermFit
from dynid._families.sparse.gauge import Gauge
from dynid._families.sparse.search import NEAR, Explorer
from dynid._families.sparse.starts import dense_start, state_guesses
from dynid._types import Floats

RUNGS = (1.0, 3.0, 10.0, 30.0)
"""Stiffnesses. Terms are sought at the last, where a trajectory is nearly a free run and still easy to move."""
_STARTS = 10
_FALLBACKS = 3
LOG = lambda *a: None


def annealed(fit: TermFit) -> TermFit:
    """A field with every term, at the highest stiffness that is not far less likely than a lower one."""
    fits: list[TermFit] = []
    for stiffness in RUNGS:
        fit = fit.advanced(10, stiffness, damping=1e-2).whitened()
        fits.append(fit)
        if not fit.deviance < min(fit.deviance for fit in fits) + 2 * NEAR:
            break
    least = min(fit.deviance for fit in fits)
    return next(fit for fit in reversed(fits) if fit.deviance <= least + NEAR)


def complete(fit: TermFit) -> bool:
    """Whether nothing is left to explain: neither correlated errors nor process noise."""
    return fit.stiffness >= RUNGS[-1] and math.isfinite(fit.deviance) and fit.white


def _promise(dense: TermFit) -> float:
    """Akaike's criterion: about the deviance that the field's useful terms would reach."""
    return dense.deviance + 2 * len(dense.active)


@dataclass(frozen=True, eq=False)
class SizeSearch:
    """Fills `explorer` with fits. `sizes` gives the degrees to try for each number of states."""

    record: FieldRecord
    sizes: Mapping[int, Sequence[int]]
    form: Callable[[int, int], tuple[TermField, Gauge]]
    explorer: Explorer
    report: Callable[[str], None]

    def run(self) -> None:
        """Grow until some equations are complete. If none are, thin out the fields that came closest."""
        waiting: list[TermFit] = []
        least, failures = math.inf, 0
        for states, degrees in self.sizes.items():
            for degree in degrees:
                solved = self._solved()
                guesses = [self._states_of(solved)] if solved else state_guesses(self.record, states, degree, _STARTS)
                waiting += self._thin(self._dense(states, degree, guesses[: 2 if degree == 1 else None]), complete)
            if self._solved():
                return self._shrink()
            promise = min(map(_promise, waiting), default=math.inf)
            least, failures = (promise, 0) if promise < least - CLEAR_EVIDENCE else (least, failures + 1)
            if failures == 2:
                break
        by_size = {(fit.gauge.states, fit.gauge.library): fit for fit in sorted(waiting, key=_promise, reverse=True)}
        for leader in sorted(by_size.values(), key=_promise)[:_FALLBACKS]:
            alike = [fit for fit in waiting if fit.gauge == leader.gauge and fit.deviance < leader.deviance + NEAR]
            self._thin(sorted(alike, key=_promise)[:_FALLBACKS], lambda _: True)
        self._shrink()

    def _solved(self) -> TermFit | None:
        return next((fit for fit in self.explorer.ranking[:1] if complete(fit)), None)

    def _states_of(self, fit: TermFit) -> Floats:
        paths = self.record.paths(fit.problem, fit.point.states)
        return np.concatenate([path.at(curve.knots) for path, curve in zip(paths, self.record.curves, strict=True)])

    def _dense(self, states: int, degree: int, guesses: Iterable[Floats]) -> Iterator[TermFit]:
        self.report(f"{states} states, degree {degree}")
        field, gauge = self.form(states, degree)
        return (annealed(dense_start(self.record, field, gauge, x)) for x in guesses)

    def _thin(self, fields: Iterable[TermFit], ready: Callable[[TermFit], bool]) -> list[TermFit]:
        """Explore from the `ready` fields until two have led to the best equations. Returns the others."""
        others = []
        for dense in fields:
            LOG("dense", dense.gauge.states, dense.gauge.library.degree, dense.deviance, dense.stiffness, ready(dense))
            best = next(iter(self.explorer.ranking), None)
            if not ready(dense):
                others.append(dense)
            elif dense.deviance < (best.deviance + NEAR if best else math.inf):
                found = self.explorer.explore(dense.about_zero())
                LOG("  ->", found)
                # Long equations are what a poor optimum looks like, however often it is reached.
                if best and abs(found.loss - best.loss) < CLEAR_EVIDENCE and found.active.mean() < 0.4:
                    break
        return others

    def _shrink(self) -> None:
        """Try the best equations' own states with one left out, since a smaller size may have lacked a good start."""
        while self.explorer.found and (best := self.explorer.ranking[0]).gauge.states - 1 in self.sizes:
            states, x = best.gauge.states - 1, self._states_of(best)
            guesses = [np.delete(x, spare, axis=1) for spare in best.gauge.loose]
            self._thin(self._dense(states, self.sizes[states][-1], guesses), lambda _: True)
            if self.explorer.ranking[0] is best:
                return
