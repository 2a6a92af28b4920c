"""Weighing models and penalties by the Laplace approximation of their evidence (MacKay, 1992)."""

import math
from dataclasses import dataclass

import numpy as np

from dynid._solvers.loop import Problem
from dynid._solvers.normal import Factor
from dynid._solvers.unknowns import Point, Prior
from dynid._types import Booleans, Floats


@dataclass(frozen=True, eq=False)
class Curvature:
    """What the normal equations say about a fitted point.

    Attributes
    ----------
    log_ratio
        The log determinant of the curvature, less that of the penalties on the free parameters.
    determined
        For each parameter, the share between 0 and 1 that the data settle, and not its penalty.
    """

    log_ratio: float
    determined: Floats

    def retuned(self, variances: Floats, theta: Floats, group: Booleans) -> Floats:
        """Prior `variances`, with the common one of a group set to what makes the data most likely."""
        likeliest = theta[group] @ theta[group] / max(self.determined[group].sum(), 0.5)
        return np.where(group, np.clip(likeliest, 1e-8, 1e2), variances)


def curvature(problem: Problem, point: Point, prior: Prior) -> Curvature:
    assert prior.penalty is not None
    normal, determined = problem.linearise(point), np.zeros(len(point.theta))
    # Rounding leaves the Schur complement of a nearly exact fit slightly indefinite.
    for damping in (0.0, *np.logspace(-13, 2, 16)):
        try:
            factor = Factor(normal, prior, point.theta, damping)
        except np.linalg.LinAlgError:
            continue
        penalty = prior.penalty[factor.columns] + damping
        determined[factor.columns] = np.clip(1 - penalty * factor.variances(), 0, 1)
        return Curvature(factor.log_determinant() - float(np.log(penalty[penalty > 0]).sum()), determined)
    return Curvature(math.inf, determined)


def correlation_time(errors: Floats) -> float:
    """How many rows of `errors` [row, signal] carry as much information as one independent row."""
    errors = np.nan_to_num(errors)
    spectrum = np.abs(np.fft.rfft(errors, 2 * len(errors), axis=0)) ** 2
    covariance = np.fft.irfft(spectrum.sum(axis=1))[: max(len(errors) // 4, 1)]
    if not covariance[0] > 0:
        return 1.0
    # Squares keep an oscillating autocorrelation from cancelling itself. The last term is what white noise would give.
    return max(float(4 * ((covariance[1:] / covariance[0]) ** 2).sum() + 1 - 4 * len(covariance) / len(errors)), 1.0)
