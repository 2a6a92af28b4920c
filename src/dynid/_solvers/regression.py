"""One-step error: the states are measured, so each row stands alone."""

import numpy as np
from scipy import linalg

from dynid._dynamics.interface import Dynamics
from dynid._dynamics.kernels import linearise_each, respond_each
from dynid._dynamics.noise import gram_root
from dynid._solvers.loop import Problem
from dynid._solvers.misfit import Misfit
from dynid._solvers.normal import Normal
from dynid._solvers.unknowns import Point
from dynid._types import Floats

_BLOCK = 8192


def triangular(*columns: Floats) -> Floats:
    """The R of a QR factorisation of `columns` side by side. A regression among them has the same answer on it."""
    factor: Floats = np.hstack([part[:0] for part in columns])
    for start in range(0, len(columns[0]), _BLOCK):
        factor = gram_root(np.vstack([factor, np.hstack([part[start : start + _BLOCK] for part in columns])])).T
    return factor


def least_squares(regressors: Floats, targets: Floats) -> Floats:
    """The shortest coefficients that fit best, by pivoted QR. Directions lost in rounding are left out."""
    if not regressors.size or not targets.size:
        return np.zeros((regressors.shape[1], *targets.shape[1:]))
    return linalg.lstsq(regressors, targets, cond=1e-12, lapack_driver="gelsy", check_finite=False)[0]


class Regression(Problem):
    """The misfit of ``dynamics.respond(x, drive)`` against `targets`, row by row. Its points have no states."""

    def __init__(
        self, dynamics: Dynamics, x: Floats, drive: Floats, targets: Floats, misfit: Misfit | None = None
    ) -> None:
        self.dynamics, self.x, self.drive, self.targets = dynamics, x, drive, targets
        self.misfit = misfit or Misfit()

    def cost(self, point: Point) -> float:
        predicted = respond_each(self.dynamics.with_theta(point.theta), self.x, self.drive)
        return self.misfit.weigh(predicted, self.targets)[2]

    def linearise(self, point: Point) -> Normal:
        dynamics, size = self.dynamics.with_theta(point.theta), len(point.theta)
        cost, gram, gradient = 0.0, np.zeros((size, size)), np.zeros(size)
        for start in range(0, len(self.x), _BLOCK):
            rows = slice(start, start + _BLOCK)
            local = linearise_each(dynamics, self.x[rows], self.drive[rows])
            residuals, factors, part = self.misfit.weigh(local[..., -1], self.targets[rows])
            jacobian = (local[..., dynamics.states : -1] * factors[..., None]).reshape(-1, size)
            cost += part
            gram += jacobian.T @ jacobian
            gradient += residuals.ravel() @ jacobian
        return Normal(cost, Point(gradient, point.states), gram, np.zeros((0, 0, size)), np.zeros((0, 0, 0)))
