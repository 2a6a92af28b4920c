"""Integration over one row with error control, for fields whose time scales are not known beforehand.

Time runs from 0 to 1 over the row. Everything is written with sums and selections, without library calls or
scatters, so that `fused_scan` can compile it. Stages are loops, so that the field is compiled once.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dynid._dynamics.interface import Array

Field = Callable[[Array, Array], Array]
Method = Callable[[Field, Array, Array, Array], tuple[Array, Array]]
"""From the field, the state, the time and a step: the next state, and an estimate of its error of fifth order."""

_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
    ]
)
_EMBEDDED = np.array([5179 / 57600, 0, 7571 / 16695, 393 / 640, -92097 / 339200, 187 / 2100, 1 / 40])
_SUBSTEPS = np.arange(1, 6)
_OVERFLOW = 1e14


def dormand_prince(field: Field, x: Array, time: Array, step: Array) -> tuple[Array, Array]:
    """The explicit pair of orders 5 and 4 (Dormand and Prince, 1980)."""

    def combined(weights: Array, slopes: Array) -> Array:
        return step * sum(weights[stage] * slopes[stage] for stage in range(len(_TABLEAU)))

    def stage(slopes: Array, given: tuple[Array, Array, Array]) -> tuple[Array, None]:
        weights, share, own = given
        slope = field(x + combined(weights, slopes), time + share * step)
        return jnp.where(own[:, None], slope[None], slopes), None

    stages = _TABLEAU, _TABLEAU.sum(axis=1), np.eye(len(_TABLEAU), dtype=bool)
    slopes = jax.lax.scan(stage, jnp.zeros((len(_TABLEAU), len(x))), stages)[0]
    return x + combined(_TABLEAU[-1], slopes), combined(_TABLEAU[-1] - _EMBEDDED, slopes)


def extrapolated_euler(field: Field, x: Array, time: Array, step: Array) -> tuple[Array, Array]:
    """Linearly implicit Euler steps, extrapolated to order 5 (Deuflhard, 1985). For stiff fields.

    The order holds whatever matrix stands for the Jacobian, so sensitivities need not differentiate it.
    """
    jacobian = jax.lax.stop_gradient(jax.jacfwd(field)(jax.lax.stop_gradient(x), time))

    def sequence(totals: Array, given: tuple[Array, Array]) -> tuple[Array, None]:
        count, weights = given
        substep = step / count
        solver = substep * _inverse(np.eye(len(x)) - substep * jacobian)

        def euler(index: Array, change: Array) -> Array:
            return change + (solver * field(x + change, time + (index + 1) * substep)[None]).sum(axis=1)

        return totals + weights[:, None] * jax.lax.fori_loop(0, count, euler, jnp.zeros_like(x))[None], None

    finest, coarser = _extrapolation(_SUBSTEPS), np.append(0.0, _extrapolation(_SUBSTEPS[1:]))
    sequences = _SUBSTEPS, np.column_stack([finest, finest - coarser])
    change, error = jax.lax.scan(sequence, jnp.zeros((2, len(x))), sequences)[0]
    return x + change, error


def _extrapolation(counts: Array) -> Array:
    """The weights that take a polynomial in the substep to a substep of zero."""
    return np.array([np.prod([own / (own - other) for other in counts if other != own]) for own in counts])


def _inverse(matrix: Array) -> Array:
    """Gauss-Jordan elimination with partial pivoting."""
    size = len(matrix)
    rows = np.arange(size)

    def eliminate(index: Array, both: Array) -> Array:
        column = jnp.where(np.arange(2 * size)[None] == index, both, 0.0).sum(axis=1)
        sizes = jnp.where(rows >= index, jnp.abs(column), -1.0)
        chosen, own = rows == jnp.where(sizes == sizes.max(), rows, size).min(), rows == index
        pivot = jnp.where(chosen[:, None], both / column[:, None], 0.0).sum(axis=0)[None]
        reduced = both - column[:, None] * pivot
        displaced = jnp.where(own[:, None], reduced, 0.0).sum(axis=0)[None]
        return jnp.where(own[:, None], pivot, jnp.where(chosen[:, None], displaced, reduced))

    return jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrix, np.eye(size)], axis=1))[:, size:]


def integrate(
    method: Method,
    field: Field,
    x: Array,
    allowed: Callable[[Array], Array],
    *,
    budget: Array,
    shortest: float = 0.0,
    idle: Array = False,
) -> Array:
    """The state at time 1, or NaN if it overflows or takes more than `budget` tries.

    `allowed` gives the error that a step may make in each entry of a state. A step as short as `shortest` is
    taken whatever its error, since a discontinuous field can switch without end. An `idle` row has no length.
    """

    def unfinished(carry: Any) -> Array:
        x, time, _, tries = carry
        return (time < 1) & (tries < budget) & (jnp.abs(x).sum() < _OVERFLOW)

    def attempt(carry: Any) -> Any:
        x, time, step, tries = carry
        last = step >= 1 - time
        step = jnp.where(last, 1 - time, step)
        following, error = method(field, x, time, step)
        excess = jax.lax.stop_gradient(jnp.abs(error / jnp.maximum(allowed(x), allowed(following))).sum())
        excess = jnp.where(excess < jnp.inf, excess, jnp.inf)
        taken = (excess <= 1) | (step <= shortest)
        time = jnp.where(taken, jnp.where(last, 1.0, time + step), time)
        step = jnp.maximum(step * jnp.clip(0.85 * excess**-0.2, 0.05, 5.0), shortest)
        return jnp.where(taken, following, x), time, step, tries + 1

    x, time, _, _ = jax.lax.while_loop(unfinished, attempt, (x, jnp.where(idle, 1.0, 0.0), jnp.ones(()), 0))
    return x * jnp.where(time < 1, jnp.nan, 1.0)


def differentiated_forwards(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function` of some vectors and then of one tree of constants, with Jacobians taken in forward mode.

    Reverse mode cannot pass through a loop of unknown length, but can through the product with a Jacobian.
    """
    wrapped = jax.custom_jvp(function)

    def product(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        zero = jax.custom_derivatives.SymbolicZero
        moving = [i for i, tangent in enumerate(tangents[:-1]) if not isinstance(tangent, zero) and tangent.size]

        def twice(joined: Array) -> tuple[Array, Array]:
            parts = dict(zip(moving, jnp.split(joined, np.cumsum([len(primals[i]) for i in moving])), strict=False))
            result = function(*(parts.get(index, primal) for index, primal in enumerate(primals)))
            return result, result

        jacobian, result = jax.jacfwd(twice, has_aux=True)(jnp.concatenate([primals[i] for i in moving]))
        return result, (jacobian * jnp.concatenate([tangents[i] for i in moving])[None]).sum(axis=1)

    wrapped.defjvp(product, symbolic_zeros=True)
    return wrapped
