"""Linear state-space dynamics plus one bounded layer."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp

from dynid._dynamics.interface import Array, Layout, form, regrouped
from dynid._dynamics.linear import Linear, Predictor
from dynid._dynamics.network import layer, layer_layout


@form
class NeuralStep(Linear):
    """``[x[k+1], y[k]] = system z + bias + outer tanh(inner z + inner_bias)``, with ``z = [x[k], u[k]]``.

    The two rows of `limits` are the levels at which each output saturates.
    """

    width: int
    limits: Array

    @property
    def layout(self) -> Layout:
        return super().layout | layer_layout(self.states + self.inputs, self.width, self.states + self.outputs)

    @property
    def linear(self) -> bool:
        return False

    def resized(self, states: int, inputs: int) -> Self:
        blocks = self.blocks
        for name in ("system", "inner"):
            blocks[name] = regrouped(blocks[name], 1, (self.states, self.inputs), (states, inputs))
        for name in ("system", "bias", "outer"):
            blocks[name] = regrouped(blocks[name], 0, (self.states, self.outputs), (states, self.outputs))
        return dataclasses.replace(self, states=states, inputs=inputs, theta=None).with_blocks(**blocks)

    def respond(self, x: Array, drive: Array) -> Array:
        both = super().respond(x, drive) + layer(self.blocks, jnp.concatenate([x, drive[: self.inputs]]))
        return jnp.concatenate([both[: self.states], jnp.clip(both[self.states :], self.limits[0], self.limits[1])])


@form
class NeuralPredictor(Predictor, NeuralStep):
    """`NeuralStep` corrected by its own errors."""

    @property
    def plant(self) -> NeuralStep:
        sizes: dict[str, Any] = vars(self) | {"theta": None}
        return NeuralStep(**sizes).with_blocks(**self.blocks)
