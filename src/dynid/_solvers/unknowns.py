"""What a problem solves for, and what is known of it beforehand."""

from dataclasses import dataclass

import numpy as np

from dynid._types import Booleans, Floats


@dataclass(frozen=True, eq=False)
class Point:
    """Parameters, and a row of states for each experiment's start or each node of a trajectory."""

    theta: Floats
    states: Floats


@dataclass(frozen=True, eq=False)
class Prior:
    """Restrictions on the parameters. Arrays are laid out like `theta`; None means no restriction.

    Attributes
    ----------
    free
        False where a parameter is fixed.
    logarithmic
        True where a parameter keeps its sign and is stepped by factors.
    scale
        The unit in which a parameter is stepped. A logarithmic one is stepped by factors only while it is larger
        than this, and can pass through zero.
    reach
        The longest step of any one parameter. A far start then cannot leap to where a parameter has no effect.
    penalty, centre
        Adds ``penalty * (theta - centre)**2`` to the cost.
    """

    free: Booleans
    lower: Floats | None = None
    upper: Floats | None = None
    logarithmic: Booleans | None = None
    penalty: Floats | None = None
    centre: Floats | float = 0.0
    scale: Floats | None = None
    reach: float | None = None

    def cost(self, theta: Floats) -> float:
        return 0.0 if self.penalty is None else float(self.penalty @ (theta - self.centre) ** 2)

    def slope(self, theta: Floats) -> Floats | None:
        """The derivative of each parameter by the variable that is stepped, or None if all are 1."""
        if self.logarithmic is None:
            return self.scale
        if self.scale is None:
            return np.where(self.logarithmic, theta, 1.0)
        return np.hypot(self.logarithmic * theta, self.scale)

    def movable(self, theta: Floats, gradient: Floats) -> Booleans:
        """The free parameters, less those that the gradient presses against a bound."""
        movable = self.free.copy()
        if self.lower is not None:
            movable &= (theta > self.lower) | (gradient < 0)
        if self.upper is not None:
            movable &= (theta < self.upper) | (gradient > 0)
        return movable

    def move(self, point: Point, step: Point) -> Point:
        theta = point.theta + (step.theta if self.scale is None else step.theta * self.scale)
        if self.logarithmic is not None:
            factors = step.theta * self.logarithmic
            if self.scale is None:
                scaled = point.theta * np.exp(factors)
            else:
                scaled = self.scale * np.sinh(np.arcsinh(point.theta / self.scale) + factors)
            theta = np.where(self.logarithmic & (factors != 0), scaled, theta)
        if self.lower is not None or self.upper is not None:
            theta = np.clip(theta, self.lower, self.upper)
        return Point(theta, point.states + step.states)
