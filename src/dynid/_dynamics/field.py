"""A learned vector field whose first states are the measured signals."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp

from dynid._dynamics.expression import evaluate
from dynid._dynamics.integrator import runge_kutta
from dynid._dynamics.interface import Array, Dynamics, Layout, form
from dynid._dynamics.network import network, network_layout


@form
class NeuralField(Dynamics):
    """``x' = network([x, u, features(x, u)])``.

    `features` are expressions in `names` (states, then inputs) and in the user's units. The rows of
    `signal_units` and `feature_units` are the offsets and scales that lead there and back.
    """

    width: int = 0
    features: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    signal_units: Array = None
    feature_units: Array = None

    continuous: ClassVar[bool] = True

    @property
    def layout(self) -> Layout:
        return network_layout(self.states + self.inputs + len(self.features), self.width, self.states)

    @property
    def linear(self) -> bool:
        return not (self.width or self.features)

    @property
    def wiring(self) -> tuple[slice, ...]:
        # The outputs are the first entries of the old state, which follows the response.
        return slice(0, self.states), slice(self.states, self.states + self.outputs)

    @property
    def state_outputs(self) -> list[tuple[int, int] | None]:
        return [(state, 0) if state < self.outputs else None for state in range(self.states)]

    def arguments(self, x: Array, u: Array) -> Array:
        """What the network sees."""
        z = jnp.concatenate([x, u]) if self.inputs else x
        if not self.features:
            return z
        signals = dict(zip(self.names, self.signal_units[0] + self.signal_units[1] * z, strict=True))
        values = jnp.stack([evaluate(feature, signals) for feature in self.features])
        return jnp.concatenate([z, (values - self.feature_units[0]) / self.feature_units[1]])

    def derivative(self, x: Array, u: Array) -> Array:
        return network(self.blocks, self.arguments(x, u))

    def respond(self, x: Array, drive: Array) -> Array:
        blocked = self.with_theta(self.blocks)
        # The inner jit lets the four stages share one trace, and tracing is most of a small fit's time.
        field: Callable[[Array, Array], Array] = jax.jit(lambda x, u: blocked.derivative(x, u))
        return runge_kutta(field, x, drive)
