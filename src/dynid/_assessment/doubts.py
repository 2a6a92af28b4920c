"""The ways in which a fitted problem could be different, and still explain its data."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynid._assessment.intervals import Covariance
from dynid._families.field_fit import CLEAR_EVIDENCE
from dynid._families.fitted import FittedProblem, Optimum
from dynid._solvers.unknowns import Point
from dynid._types import Floats

_STEP = 1e-3
_UNBOUNDED = 30.0
"""How far a direction without any effect on the outputs counts as going, in the variables that are stepped."""
_RIVAL = 3.0
"""A rival is as likely as the best fit, so its distance weighs more than a standard error."""
_ROWS = 1000
_EXACT = 1e-5


@dataclass(frozen=True, eq=False)
class Doubts:
    """Each last index is one doubt: a standard error of the fit, a direction that the data leave free, or a rival.

    Attributes
    ----------
    values
        [row, state] on some of the training rows, over each state's spread.
    states
        [row, state, doubt]: how those would change.
    parameters
        [parameter, doubt]: how the named parameters would change, over their sizes.
    rivals
        The other optima that fit as well, and that no guess speaks against.
    """

    values: Floats
    states: Floats
    parameters: Floats
    rivals: tuple[Optimum, ...]

    @classmethod
    def of(cls, fitted: FittedProblem, covariance: Covariance) -> Self:
        best, theta = fitted.best, fitted.point.theta
        rows = np.unique(np.linspace(0, len(best.states) - 1, _ROWS).astype(int))
        # A state that hardly moves is judged by its size.
        spreads = np.maximum(best.states.std(axis=0), 0.1 * np.sqrt(np.mean(best.states**2, axis=0))) + 1e-300
        names, places = list(fitted.positions), list(fitted.positions.values())
        slope = fitted.prior.slope(theta)
        assert slope is not None
        steps, rivals = _directions(covariance), close_rivals(fitted)
        states = [_state_change(fitted, slope, step)[rows] for step in steps]
        states += [_RIVAL * (rival.states - best.states)[rows] for rival in rivals]
        parameters = [(slope * step)[places] for step in steps]
        parameters += [np.array([rival.parameters[name] - best.parameters[name] for name in names]) for rival in rivals]
        sizes = np.maximum(np.abs(theta), 0.1 * np.abs(slope))[places]
        return cls(
            best.states[rows] / spreads,
            np.moveaxis(np.reshape(states, (len(states), len(rows), len(spreads))), 0, -1) / spreads[:, None],
            np.reshape(parameters, (len(parameters), len(places))).T / sizes[:, None],
            rivals,
        )

    def of_state(self, state: int, *, rescaled: bool = False) -> float:
        """Its root mean square doubt over its spread or, if `rescaled`, what no scale and offset account for."""
        changes = self.states[:, state]
        if rescaled:
            line = np.column_stack([np.ones(len(changes)), self.values[:, state]])
            changes = changes - line @ np.linalg.lstsq(line, changes)[0]
        return float(np.sqrt((changes**2).sum() / len(changes)))

    def after_measuring(self, state: int, noise: float) -> Self:
        """What would remain if that state were measured too, with this noise over its spread."""
        # The rows of zeros make the decomposition span every doubt, however few rows there are.
        rows = np.vstack([self.states[:, state] / noise, np.zeros((self.states.shape[-1],) * 2)])
        _, gains, axes = np.linalg.svd(rows, full_matrices=False)
        shrink = axes.T / np.hypot(1, gains)
        return type(self)(self.values, self.states @ shrink, self.parameters @ shrink, self.rivals)


def close_rivals(fitted: FittedProblem) -> tuple[Optimum, ...]:
    """Those that the data cannot rule out. A guess settles a sign that the data leave open."""
    count, guesses = int((~np.isnan(fitted.run.measured)).sum()), fitted.field.system.document.guesses

    def as_good(rival: Optimum) -> bool:
        # Between two fits of exact data, the likelihood compares only rounding errors.
        exact = math.log(fitted.variance) + rival.excess / count < 2 * math.log(_EXACT)
        return rival.excess < CLEAR_EVIDENCE or exact

    def against_a_guess(rival: Optimum) -> bool:
        guessed = ((name, guesses.get(name.partition("[")[0])) for name in fitted.positions)
        return any(
            guess
            and guess.value
            and guess.value * rival.parameters[name] < 0 < guess.value * fitted.best.parameters[name]
            for name, guess in guessed
        )

    return tuple(rival for rival in fitted.rivals if as_good(rival) and not against_a_guess(rival))


def _directions(covariance: Covariance) -> list[Floats]:
    """In the variables that are stepped: independent standard errors, and then the directions of no effect."""
    scaled = covariance.matrix * np.outer(covariance.norms, covariance.norms)
    variances, axes = np.linalg.eigh(scaled)
    errors = (axes * np.sqrt(np.maximum(variances, 0))).T / covariance.norms
    free = np.linalg.qr(covariance.null / covariance.norms[:, None])[0].T
    return [*(error for error in errors if error.any()), *(_UNBOUNDED * free)]


def _state_change(fitted: FittedProblem, slope: Floats, step: Floats) -> Floats:
    """To first order. Central differences reuse the compiled run, where exact sensitivities would compile anew."""
    share, field, run = min(1.0, _STEP / np.abs(step).max()), fitted.field, fitted.run
    ends = []
    for side in (share, -share):
        theta = fitted.point.theta + side * slope * step
        states = run.run(Point(theta, np.zeros((field.runs, field.states))))[0].copy()
        states[run.firsts] = field.with_theta(theta).first_states(run.drive[run.firsts])
        ends.append(states)
    return np.nan_to_num((ends[0] - ends[1]) * field.units.scale / (2 * share), posinf=0.0, neginf=0.0)
