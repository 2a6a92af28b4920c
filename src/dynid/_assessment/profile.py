"""The profile likelihood: how far one quantity can move, with all else refitted, before the fit suffers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dynid._families.fitted import FittedProblem
from dynid._solvers.loop import Solution, Status, solve
from dynid._solvers.pinned import Pinned
from dynid._solvers.unknowns import Point
from dynid._types import Floats

_STEPS = 14
_USUAL_ITERATIONS = 50
_CLOSE = 0.02
_FAR = 1e3
"""A profile that is still low at this many times the value and its error is taken to stay so."""


@dataclass
class Budget:
    """The rows that the refits of one problem may still go through, so that a long record cannot take hours."""

    rows: int = 2_000_000


class Quantity(NamedTuple):
    """A function of `theta`."""

    value: Callable[[Floats], float]
    gradient: Callable[[Floats], Floats]
    bounds: tuple[float, float]


def _cost(fitted: FittedProblem, point: Point) -> float:
    return fitted.problem.cost(point) + fitted.prior.cost(point.theta)


def ratio_root(fitted: FittedProblem, point: Point) -> float:
    """The root of twice the log likelihood ratio: the distance from the optimum in standard errors."""
    excess = (_cost(fitted, point) - fitted.cost) / fitted.variance
    return math.sqrt(max(excess, 0.0)) if math.isfinite(excess) else math.inf


def relaxed(fitted: FittedProblem, point: Point) -> Point:
    """`point`, with a trajectory's states refitted to its `theta`."""
    if fitted.run is fitted.problem:
        return point
    held = replace(fitted.prior, free=np.zeros(len(point.theta), bool))
    return solve(fitted.problem, Solution(point, damping=1e-3 * fitted.variance), held, iterations=2).point


def profile_limit(fitted: FittedProblem, quantity: Quantity, std: float, reach: float, budget: Budget) -> float | None:
    """The value, on the side that the sign of `std` points to, at which `ratio_root` reaches `reach`.

    None if the `budget` does not allow for it.
    """
    if budget.rows < _USUAL_ITERATIONS * fitted.run.rows:
        return None
    refits = list[Solution]()
    centre, limit = quantity.value(fitted.point.theta), _crossing(fitted, quantity, std, reach, refits)
    budget.rows -= fitted.run.rows * sum(refit.iterations for refit in refits)
    if refits and refits[-1].status is Status.ITERATION_LIMIT and abs(limit - centre) < reach * abs(std):
        # A refit that has not converged overstates the profile, and must not make the interval narrower.
        return float(np.clip(centre + reach * std, *quantity.bounds))
    return limit


def _crossing(fitted: FittedProblem, quantity: Quantity, std: float, reach: float, refits: list[Solution]) -> float:
    side, centre = math.copysign(1.0, std), quantity.value(fitted.point.theta)
    bound = quantity.bounds[side > 0]
    room = side * (bound - centre)
    # The last point known to be inside and the nearest one outside, as distances with their roots.
    inside, outside, start = (0.0, 0.0), (math.inf, math.inf), fitted.point
    distance = min(
        reach * abs(std), room, 0.5 * abs(centre) if reach * abs(std) > abs(centre) > 0.05 * abs(std) else math.inf
    )
    for _ in range(_STEPS):
        if not distance > 0:
            return bound
        solution = _pinned(
            fitted, quantity, start, centre + side * distance, max(min(distance, abs(std)), 0.05 * distance)
        )
        point = solution.point
        refits.append(solution)
        reached, root = side * (quantity.value(point.theta) - centre), ratio_root(fitted, point)
        if abs(root / reach - 1) < _CLOSE:
            return centre + side * min(reached * reach / root, room)
        if root > reach:
            outside = min(reached, distance) if reached > inside[0] else distance, root
        elif distance >= room or distance > _FAR * (abs(centre) + abs(std)):
            return bound
        elif not reached > inside[0] + 0.01 * (distance - inside[0]):
            # It can go no further: the bounds of other parameters hold it, or the equations overflow.
            if distance - inside[0] < 0.03 * distance:
                return centre + side * inside[0]
            outside = distance, math.inf
        else:
            inside, start = (reached, root), point
        distance = min(_next(inside, outside, reach), room)
    return bound if outside[0] == math.inf else centre + side * outside[0]


def _next(inside: tuple[float, float], outside: tuple[float, float], reach: float) -> float:
    (near, low), (far, high) = inside, outside
    if far == math.inf:
        return near * float(np.clip((reach / max(low, 1e-3)) ** 1.5, 1.03, 8.0))
    share = (reach - low) / (high - low) if high < math.inf else 0.4
    return near + (far - near) * float(np.clip(share, 0.1, 0.97))


def _pinned(fitted: FittedProblem, quantity: Quantity, start: Point, target: float, scale: float) -> Solution:
    """The best fit with the quantity near `target`. Wherever it ends is exactly on the profile."""
    problem = Pinned(fitted.problem, quantity.value, quantity.gradient, target, 15 * math.sqrt(fitted.variance) / scale)
    tolerance = 0.03 * fitted.variance / max(fitted.cost, fitted.variance)
    return solve(
        problem, Solution(start, damping=1e-3 * fitted.variance), fitted.prior, iterations=20, tolerance=tolerance
    )
