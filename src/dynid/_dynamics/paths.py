"""Continuous-time linear paths from inputs to outputs, stepped exactly."""

from collections.abc import Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from dynid._dynamics.interface import Array, Dynamics, Layout, form

_SQUARINGS = 16


@form
class Paths(Dynamics):
    """Each input of the form leads along one transfer function to the output that `targets` names for it.

    A path's `orders` states are z and its derivatives, where ``D(s/rate) z = u - balance``. D is monic, and
    `denominator` holds its other coefficients from the constant up. The path adds ``numerator · states`` and
    ``direct (u - balance)`` to its output. Dead times are the input stage's.
    """

    orders: tuple[int, ...]
    targets: tuple[int, ...]

    continuous: ClassVar[bool] = True

    @property
    def layout(self) -> Layout:
        each = dict.fromkeys(("rate", "direct", "balance"), (self.inputs,))
        return {"denominator": (self.states,), "numerator": (self.states,), **each, "offset": (self.outputs,)}

    @property
    def linear(self) -> bool:
        return True

    @property
    def wiring(self) -> tuple[slice, ...]:
        return slice(0, self.states), slice(self.states, self.states + self.outputs)

    @property
    def spans(self) -> Iterator[slice]:
        """Each path's states."""
        return (slice(end - order, end) for order, end in zip(self.orders, np.cumsum(self.orders), strict=True))

    def derivative(self, x: Array, u: Array) -> Array:
        rates, net = self.blocks["rate"], u - self.blocks["balance"]
        parts = []
        for path, span in enumerate(self.spans):
            top = net[path] - (self.blocks["denominator"][span] * x[span]).sum()
            parts.append(rates[path] * jnp.append(x[span][1:], top))
        return jnp.concatenate(parts)

    def respond(self, x: Array, drive: Array) -> Array:
        blocks, following, y = self.blocks, [], list(self.blocks["offset"])
        first, last = drive[: self.inputs] - blocks["balance"], drive[self.inputs : -1] - blocks["balance"]
        for path, span in enumerate(self.spans):
            # The input and its change over the step are two more states, so that one exponential does it all.
            n, length = self.orders[path], blocks["rate"][path] * drive[-1]
            top = np.eye(n + 2, 1, 1 - n) * jnp.pad(blocks["denominator"][span], (0, 2))[None]
            chain = np.eye(n + 2, k=1) * (np.arange(n + 2) < n)[:, None]
            change = _exponential_less_one(length * (chain - top) + (np.eye(n + 2, k=1) - chain))[:n]
            extended = jnp.concatenate([x[span], jnp.stack([first[path], last[path] - first[path]])])
            following.append(x[span] + (change * extended[None]).sum(axis=1))
            y[self.targets[path]] += (blocks["numerator"][span] * x[span]).sum() + blocks["direct"][path] * first[path]
        return jnp.concatenate([*following, jnp.stack(y)])


def _exponential_less_one(matrix: Array) -> Array:
    """By scaling and squaring. JAX's own calls LAPACK, which cannot be compiled into a scan."""

    def product(left: Array, right: Array) -> Array:
        return sum(left[:, k, None] * right[None, k] for k in range(len(left)))

    small = result = matrix / 2.0**_SQUARINGS
    for degree in (5, 4, 3, 2):
        result = small + product(small, result) / degree
    return jax.lax.fori_loop(0, _SQUARINGS, lambda _, less: 2 * less + product(less, less), result)
