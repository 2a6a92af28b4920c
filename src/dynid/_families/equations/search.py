"""The search for the best of a system's many local optima."""

import math
from dataclasses import dataclass, field

import numpy as np

from dynid._dynamics.equations import STIFF
from dynid._families.equations.candidate import Candidate
from dynid._families.equations.draws import Draws
from dynid._families.family import Task
from dynid._solvers.loop import Status

PULLS = (6.0, 1.5, 0.3, 0.0)
"""The rates, in standardised time, at which a run is drawn to the data on its way to being free."""
EXACT = 1e-4
"""An error, in spreads, that no other optimum could beat by enough to matter."""
_SEARCH_STEPS, _SEARCH_TRIES = 20_000, (40, 1000)
_ROUNDS = 8
_LOST = 0.2
_FEWEST, _MOST = 6, 64
_SAME = 1.02


@dataclass(eq=False)
class Route:
    """One start's fits, from the hardest pull to the lightest that it bears."""

    fits: dict[float, Candidate] = field(default_factory=dict)
    torn: bool = False
    """Whether a lighter pull lost the data, as it must on a long chaotic record."""

    def cost(self, pull: float) -> float:
        return self.fits[pull].cost if pull in self.fits else math.inf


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
        """Fit under ever lighter pulls, until the run is free or has fallen far behind the best so far."""
        # Pulled runs can all lead to one optimum that is not the free run's best, so some starts go without.
        pulls = PULLS[-1:] if number % 4 == 1 and not self.chaotic else PULLS
        tries = allowed_tries(start)
        route, latest = Route(), start.replace(field=start.field.replace(implicit=self.implicit))
        for pull in pulls:
            best = min((other.cost(pull) for other in self.routes), default=math.inf)
            earlier, latest = latest, _roughly(latest.as_run(pull).integrating(1e-5 if pull else 1e-6, tries), best)
            if pull == pulls[0] and self.draws.presses_on_zero(start, latest):
                latest = _roughly(latest.replace(limits=self.draws.limits(latest.field)), best)
            route.fits[pull] = latest
            if pull != pulls[0] and latest.cost > max(_LOST, 4 * earlier.cost):
                route.torn = True
                break
            if latest.cost == math.inf or latest.cost > 10 * best + 1e-2:
                break
        return route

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
        # An optimum that leaves more than noise may be a poor one, however often it comes up.
        enough = 40 if fits[0].error > 0.3 else 12 if hits >= 5 else 24
        return count >= _MOST or (hits >= 2 and (explained or count >= enough))


def allowed_tries(fit: Candidate) -> int:
    """The integrator's tries in one row. A start that needs more would take longer than all the others together."""
    return int(np.clip(_SEARCH_STEPS / len(fit.record.drive), *_SEARCH_TRIES))


def _roughly(fit: Candidate, best: float) -> Candidate:
    """Fitted in rounds, for as long as it gains quickly or may yet overtake the `best` cost."""
    learning = bool(fit.field.system.unknowns)
    for done in range(_ROUNDS):
        earlier, fit = fit, fit.solved(10, 3e-3 if fit.pull else 1e-3, damping=fit.damping if done else None)
        if fit.cost == math.inf or (fit.cost > best and not fit.field.implicit and fit.stable_steps > STIFF):
            break
        gain = fit.cost / max(earlier.cost, 1e-300)
        if learning:
            # The penalties are weighed against the error, so a fit that has converged may now go further.
            fit = fit.replace(variance=max(fit.cost, 1e-20))
        going = fit.status is Status.ITERATION_LIMIT and fit.cost * gain**3 < 1.5 * best and gain < 0.99
        if not (going or (learning and gain < 0.3)):
            break
    return fit
