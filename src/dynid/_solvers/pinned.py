"""A problem with one function of its parameters held at a value, for profile likelihoods."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dynid._solvers.loop import Problem
from dynid._solvers.normal import Normal
from dynid._solvers.unknowns import Point
from dynid._types import Floats


@dataclass(frozen=True, eq=False)
class Pinned(Problem):
    """`problem` plus the residual ``weight * (value(theta) - target)``."""

    problem: Problem
    value: Callable[[Floats], float]
    gradient: Callable[[Floats], Floats]
    target: float
    weight: float

    def cost(self, point: Point) -> float:
        return self.problem.cost(point) + float(np.square(self.weight * (self.value(point.theta) - self.target)))

    def linearise(self, point: Point) -> Normal:
        normal, row = self.problem.linearise(point), self.weight * self.gradient(point.theta)
        residual = self.weight * (self.value(point.theta) - self.target)
        return dataclasses.replace(
            normal,
            cost=normal.cost + residual**2,
            gradient=Point(normal.gradient.theta + residual * row, normal.gradient.states),
            gram=normal.gram + np.outer(row, row),
        )

    def bend(self, normal: Normal, point: Point, trial: Point) -> Point | None:
        bend, row = self.problem.bend(normal, point, trial), self.gradient(point.theta)
        missed = self.value(trial.theta) - self.value(point.theta) - row @ (trial.theta - point.theta)
        return bend and Point(bend.theta + self.weight**2 * missed * row, bend.states)
