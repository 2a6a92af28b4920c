"""From a vector field to a step."""

from collections.abc import Callable

from dynid._dynamics.interface import Array


def runge_kutta(field: Callable[[Array, Array], Array], x: Array, drive: Array) -> Array:
    """One classical fourth-order step. `drive` is the input at its start, the input at its end, and its length."""
    inputs = (len(drive) - 1) // 2
    first, last, length = drive[:inputs], drive[inputs:-1], drive[-1]
    middle, half = 0.5 * (first + last), 0.5 * length
    k1 = field(x, first)
    k2 = field(x + half * k1, middle)
    k3 = field(x + half * k2, middle)
    k4 = field(x + length * k3, last)
    return x + length / 6.0 * (k1 + k4 + 2.0 * (k2 + k3))
