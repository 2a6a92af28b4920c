"""Fitting a field on the trajectory problem while its defects are weighted ever more stiffly."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynid._dynamics.stage import measured_rows
from dynid._solvers.evidence import correlation_time, curvature
from dynid._solvers.loop import Solution, Status, solve
from dynid._solvers.trajectory import Trajectory
from dynid._solvers.unknowns import Prior
from dynid._types import Booleans, Floats

NOISE_FLOOR = 1e-7
_START_VARIANCE = 9.0
_ROUND = 10


@dataclass(frozen=True, eq=False)
class Attempt:
    """A field and its trajectory at one stiffness, with the penalties that the evidence has chosen.

    Attributes
    ----------
    centre, spreads
        The prior mean and variance of each parameter.
    tuned
        The parameters whose common prior variance is chosen from the data.
    variance
        The measurement noise.
    loss
        Minus twice the log evidence.
    """

    problem: Trajectory
    solution: Solution
    free: Booleans
    centre: Floats
    spreads: Floats
    tuned: Booleans
    variance: float = 1e-3
    loss: float = math.inf
    determined: float = 0.0

    @property
    def prior(self) -> Prior:
        return Prior(self.free, penalty=self.free * self.variance / self.spreads, centre=self.centre)

    @property
    def white(self) -> bool:
        """Whether the trajectory's errors are uncorrelated, as pure measurement noise would be."""
        errors = self.problem.residuals(self.solution.point)[0] - self.problem.measured
        errors = errors.reshape(-1, errors.shape[-1])
        return correlation_time(errors[measured_rows(errors)]) < 1.5

    @property
    def misfit(self) -> float:
        """The root mean square distance of the trajectory from the data."""
        outputs = self.problem.residuals(self.solution.point)[0]
        return math.sqrt(self.problem.misfit.weigh(outputs, self.problem.measured)[2] / self.problem.measurements)

    def advanced(self, stiffness: float, iterations: int, tolerance: float = 1e-3, target: float = 0.0) -> Self:
        """Fit at `stiffness` until the noise estimate settles within `tolerance` or falls below `target`."""
        attempt = self
        for _ in range(-(-iterations // _ROUND)):
            earlier, attempt = attempt, attempt._round(stiffness, min(iterations, _ROUND), tolerance)
            status = attempt.solution.status
            settled = abs(attempt.variance / earlier.variance - 1) < 10 * tolerance and earlier is not self
            if settled or attempt.variance <= max(target, NOISE_FLOOR) ** 2:
                status = Status.CONVERGED if status is Status.ITERATION_LIMIT else status
                return attempt.replace(solution=dataclasses.replace(attempt.solution, status=status))
            if status is Status.DIVERGED or (
                status is not Status.ITERATION_LIMIT and attempt.variance > 0.5 * earlier.variance
            ):
                break
        return attempt

    def _round(self, stiffness: float, iterations: int, tolerance: float) -> Self:
        problem = self.problem.with_weights(stiffness, self.variance / _START_VARIANCE)
        prior = self.prior
        count = problem.measurements
        damping = min(self.solution.damping, 1.0) * max(stiffness / self.problem.stiffness, 1.0)
        start = dataclasses.replace(self.solution, damping=damping, slow_steps=0)
        solution = solve(
            problem,
            start,
            prior,
            iterations=iterations,
            tolerance=tolerance,
            floor=count * NOISE_FLOOR**2 / 100,
        )
        if solution.status is Status.DIVERGED:
            return self.replace(solution=solution, loss=math.inf)
        theta, local = solution.point.theta, curvature(problem, solution.point, prior)
        determined = float(local.determined.sum())
        starts = solution.point.states[problem.firsts]
        fitted = solution.cost - prior.cost(theta) - problem.start_penalty * float(np.vdot(starts, starts))
        variance = max(fitted / max(count - determined - starts.size, 0.2 * count), NOISE_FLOOR**2)
        loss = (
            count * math.log(variance)
            + fitted / variance
            + (solution.cost - fitted) / self.variance
            + local.log_ratio
            - problem.log_defect_weight()
            - starts.size * math.log(problem.start_penalty)
        )
        spreads = local.retuned(self.spreads, theta, self.tuned)
        return self.replace(
            problem=problem,
            solution=solution,
            spreads=spreads,
            variance=variance,
            loss=loss,
            determined=determined,
        )

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]
