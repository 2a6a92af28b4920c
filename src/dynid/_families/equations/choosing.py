"""Finishing the leaders of a search, and choosing among them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dynid._errors import ComputationError
from dynid._families.equations.candidate import Candidate
from dynid._families.equations.draws import Draws
from dynid._families.equations.finishing import along_record, on_whole_record, settled, with_layer
from dynid._families.equations.search import EXACT, PULLS, Search
from dynid._families.equations.weighting import Weighting
from dynid._families.field_fit import CLEAR_EVIDENCE

_FINALISTS = 4
_TIE = 2.0


@dataclass(frozen=True, eq=False)
class Final:
    """`draws` and `weighting` are those of the whole record. `width` and `stiffness` are the user's, if any."""

    search: Search
    draws: Draws
    weighting: Weighting
    width: int | None
    stiffness: float | None

    def optima(self) -> list[Candidate]:
        """The distinct optima, with the chosen one first."""
        along = self.stiffness is not None or self.search.chaotic
        leaders = self.search.ranked(PULLS[0] if along else 0.0) or self.search.ranked(PULLS[0])
        finalists, crowded_out = self._finalists(leaders)
        fits = [fit for fit in map(self._finished, finalists) if fit.loss < math.inf]
        if not fits:
            raise ComputationError(
                f"The equations overflow or are undefined from all {len(self.search.routes)} starts. Check their "
                "signs and the arguments of log and of divisions, or give guesses and bounds (k ~ 2 in [0, inf])."
            )
        first = self._preferred(fits)
        fits += [fit for fit in map(self._finished, crowded_out) if fit.loss < math.inf]
        rivals = sorted((f for f in fits if f is not first and f.compares_with(first)), key=lambda fit: fit.loss)
        optima = _distinct([first, *rivals])
        if first.field.system.unknowns and self.width != 0 and (layered := self._layered(first)) is not first:
            # The others were compared as polynomials, and keep that distance.
            return [layered, *(fit.replace(loss=fit.loss - first.loss + layered.loss) for fit in optima[1:])]
        return optima

    def _finalists(self, leaders: list[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
        """Those to choose from, and rivals whose places went to further points of one valley."""
        close = [fit for fit in leaders if fit.cost < 3 * leaders[0].cost + EXACT**2]
        tied = [fit for fit in close if fit.cost < 1.02 * leaders[0].cost + EXACT**2]
        # A long record takes long to finish, and seldom leaves a choice.
        count = _FINALISTS if self.draws.record is self.search.draws.record else 2
        ordered = _distinct(sorted(tied, key=self._strangeness) + close[len(tied) :])
        valleys = _distinct(ordered, _rescaling)[:count]
        return ordered[:count], [fit for fit in valleys if fit not in ordered[:count]]

    def _finished(self, leader: Candidate) -> Candidate:
        self.search.task.report("equations: all rows")
        fit = on_whole_record(leader, self.draws)
        # Inputs keep a run in step with its record. Without any, an error that grows with the rows is a drift.
        bearable = max(0.2 if fit.field.system.inputs else 0.01, 4 * leader.cost)
        if not fit.pull and (fit.record is leader.record or (fit.cost < bearable and not fit.sensitive)):
            return settled(fit, self.weighting)
        if not fit.pull:
            # From the leader, since a free run that has lost the data has spoilt the values.
            fit = on_whole_record(leader.as_run(PULLS[0]), self.draws)
        if fit.cost == math.inf:
            return fit
        along = along_record(fit, self.weighting, self.stiffness)
        if self.stiffness is None and not along.sensitive and along.as_run().error < 1.2 * along.error + EXACT:
            return settled(along.as_run(), self.weighting)
        return along

    def _layered(self, fit: Candidate) -> Candidate:
        """With tanh units in its unknown terms, if they were asked for or the data call for them."""
        if fit.field.width or (self.width is None and fit.error < 0.1 * EXACT):
            return fit
        self.search.task.report("equations: unknown terms")
        most = max(len(term.arguments) for term in fit.field.system.unknowns)
        width = self.width or min(4 * most + 2, 16)
        wider = with_layer(fit, self.draws, width, self.search.task.random())
        if self.width is None and len(wider.field.theta) >= fit.record.counts.sum():
            return fit
        wider = settled(wider)
        return wider if wider.loss < (math.inf if self.width else fit.loss - CLEAR_EVIDENCE) else fit

    def _preferred(self, fits: Sequence[Candidate]) -> Candidate:
        """Of those that the data cannot tell apart, the one that is most like the guesses."""
        # A free run that fits is the better answer. Failing that, the leader of the search sets the kind.
        bearable = 2 * min(fit.error for fit in fits) + EXACT
        kind = min(fits, key=lambda fit: (fit.error >= bearable) * 2 if fit.free else 1)
        fits = [fit for fit in fits if fit.compares_with(kind)]
        best = min(fits, key=lambda fit: fit.loss)
        tied = (fit for fit in fits if fit.loss < best.loss + _TIE or max(fit.error, best.error) < 0.1 * EXACT)
        return min(tied, key=lambda fit: (self._strangeness(fit), fit.loss))

    def _strangeness(self, fit: Candidate) -> tuple[int, float, int]:
        """Signs unlike those of the guesses, then the distance from the guesses, then negative values."""
        system, blocks = fit.field.system, fit.field.blocks
        values = dict(
            zip(system.fitted, [*blocks["shared"], *blocks["separate"][0], *blocks["starts"][0]], strict=True)
        )
        ratios = np.array([values[name] / guess for name, guess in self.draws.guesses.items() if guess])
        distance = float(np.abs(np.log(np.abs(ratios) + 1e-300)).sum())
        negative = sum(2 if name in system.parameters else 1 for name, value in values.items() if value < 0)
        return int((ratios < 0).sum()), round(distance, 1), negative


def _alike(one: Candidate, other: Candidate) -> bool:
    """Whether two fits have about the same states, and the same named parameters."""
    states = [fit.field.units.restore(fit.run[0]) for fit in (one, other)]
    sizes = states[0].std(axis=0) + 1e-3 * np.abs(states[0]).max(axis=0)
    if (np.sqrt(np.mean((states[0] - states[1]) ** 2, axis=0)) > 0.05 * sizes).any():
        return False
    return np.allclose(one.field.blocks["shared"], other.field.blocks["shared"], rtol=0.2, atol=0)


def _rescaling(one: Candidate, other: Candidate) -> bool:
    """Whether each state of one fit is about that of the other, but for a scale and an offset."""
    x, y = (fit.run[0] - fit.run[0].mean(axis=0) for fit in (one, other))
    shared, sizes = (x * y).sum(axis=0) ** 2, (x * x).sum(axis=0) * (y * y).sum(axis=0)
    return bool((shared >= (1 - 0.05**2) * sizes).all())


def _distinct(fits: Sequence[Candidate], alike: Callable[[Candidate, Candidate], bool] = _alike) -> list[Candidate]:
    kept = list[Candidate]()
    for fit in fits:
        if not any(alike(fit, other) for other in kept):
            kept.append(fit)
    return kept
