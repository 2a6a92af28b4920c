"""The search for the best of a system's many local optima."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from dynid._dynamics.equations import STIFF
from dynid._families.equations.candidate import Candidate
from dynid._families.equations.draws import Draws
from dynid._families.family import Task

PULLS = (6.0, 1.5, 0.3, 0.0)
"""The rates, in standardised time, at which a run is drawn to the data on its way to being free."""
EXACT = 1e-4
"""An error, in spreads, that no other optimum could beat by enough to matter."""
SEARCH_TOLERANCE, _SEARCH_TRIES = 1e-6, 400
_LOST = 0.2
_FEWEST, _MOST = 6, 64
_SAME = 1.02


@dataclass(eq=False)
class Route:
    """One start's fits, from the hardest pull to the lightest that it bears."""

    fits: dict[float, Candidate] = field(default_factory=dict)
    torn: bool = False

    def cost(self, pull: float) -> float:
        return self.fits[pull].cost if pull in self.fits else math.inf


def descend(
    start: Candidate, pulls: tuple[float, ...], fit: Callable[[Candidate], Candidate], best: dict[float, float]
) -> Route:
    """Fit under each of `pulls` in turn, until the run is lost or falls far behind the `best` costs so far."""
    route, latest = Route(), start
    for pull in pulls:
        earlier, latest = latest, fit(latest.as_run(pull))
        route.fits[pull] = latest
        if earlier is not start and latest.cost > max(_LOST, 4 * earlier.cost):
            # As on a chaotic record, which no free run can follow for long.
            route.torn = True
            latest = earlier if pull else latest
        if latest.cost == math.inf or (earlier is not start and latest.cost > 30 * best.get(pull, math.inf) + 1e-2):
            break
    return route


@dataclass(eq=False)
class Search:
    """Fits from many starts. `stiff` is the user's choice of integrator, and `attempts` of their number."""

    task: Task
    draws: Draws
    attempts: int | None
    stiff: bool | None
    routes: list[Route] = field(default_factory=list)
    implicit: bool = False

    def run(self, first: Candidate | None = None) -> None:
        """`first` takes the place of the first draw."""
        self.implicit = bool(self.stiff)
        while not self._finished():
            number = len(self.routes)
            self.task.report(f"equations: start {number + 1}")
            start = first if first and not number else self.draws.draw(number, self.task.random(number))
            route = self._follow(start, number)
            if self.stiff is None and not self.implicit and self._needs_implicit(start, route):
                self.implicit = True
                route = self._follow(start, number)
            self.routes.append(route)

    def _follow(self, start: Candidate, number: int) -> Route:
        start = start.replace(field=start.field.replace(implicit=self.implicit)).integrating(
            SEARCH_TOLERANCE, _SEARCH_TRIES
        )
        best = {pull: min((route.cost(pull) for route in self.routes), default=math.inf) for pull in PULLS}
        # Pulled runs can all lead to one optimum that is not the free run's best, so some starts go without.
        unguided = number % 4 == 1 and not self.chaotic
        return descend(start, PULLS[-1:] if unguided else PULLS, _roughly, best)

    def _needs_implicit(self, start: Candidate, route: Route) -> bool:
        """Whether the best fit so far is stiff, or the first draws all fail."""
        last = min(route.fits.values(), key=lambda fit: (fit.cost == math.inf, fit.pull))
        if last.cost == math.inf:
            failed = all(min(map(other.cost, PULLS)) == math.inf for other in self.routes)
            return failed and (len(self.routes) >= 2 or last.stable_steps > STIFF)
        leads = last.cost < min((other.cost(last.pull) for other in self.routes), default=math.inf)
        return leads and last.stable_steps > STIFF

    @property
    def chaotic(self) -> bool:
        """Whether the equations follow the data when pulled, but no free run does."""
        leader = min(self.routes, key=lambda route: route.cost(PULLS[0]), default=Route())
        return leader.torn and min(route.cost(0.0) for route in self.routes) > 0.5 * _LOST

    def ranked(self, pull: float) -> list[Candidate]:
        return sorted(
            (route.fits[pull] for route in self.routes if route.cost(pull) < math.inf), key=lambda fit: fit.cost
        )

    def _finished(self) -> bool:
        """Whether the best optimum has come up so often that a better one is unlikely to."""
        count = len(self.routes)
        if self.attempts is not None:
            return count >= self.attempts
        if count < _FEWEST or not (fits := self.ranked(PULLS[0] if self.chaotic else 0.0)):
            return count >= _MOST
        hits = sum(fit.cost <= _SAME * fits[0].cost + EXACT**2 for fit in fits)
        explained = fits[0].error < EXACT or (fits[0].error < 0.5 and fits[0].correlation_time == 1)
        return (
            count >= _MOST or (hits >= 2 and explained) or (hits >= 4 and count >= 2 * _FEWEST and fits[0].error < 0.3)
        )


def _roughly(fit: Candidate) -> Candidate:
    for _ in range(3):
        earlier, fit = fit, fit.solved(20, 3e-3 if fit.pull else 1e-3)
        fit = fit.replace(variance=fit.cost) if fit.field.system.unknowns and fit.cost < math.inf else fit
        if not fit.cost < 0.3 * earlier.cost or (fit.status != "iteration-limit" and not fit.field.system.unknowns):
            break
    return fit
