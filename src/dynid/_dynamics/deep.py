"""The two deep networks of the hidden physics model, once they are trained."""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np

from dynid._data.data import Experiment
from dynid._dynamics.activations import ACTIVATIONS
from dynid._dynamics.field import NeuralField
from dynid._dynamics.interface import Array, Layout, apply, form
from dynid._dynamics.stage import measured_rows
from dynid._types import Floats

Layers = list[tuple[Array, Array]]
"""Each layer's weights [results, arguments] and bias."""


def glorot(sizes: Sequence[int], random: np.random.Generator) -> Layers:
    """Keras's first weights: uniform, with zero biases."""
    return [
        (random.uniform(-1, 1, (results, arguments)) * np.sqrt(6 / (arguments + results)), np.zeros(results))
        for arguments, results in itertools.pairwise(sizes)
    ]


def flattened(layers: Layers) -> Floats:
    return np.concatenate([np.ravel(part) for layer in layers for part in layer], dtype=float)


def unflattened(weights: Array, sizes: Sequence[int]) -> Layers:
    layers, start = [], 0
    for arguments, results in itertools.pairwise(sizes):
        middle = start + arguments * results
        layers.append((weights[start:middle].reshape(results, arguments), weights[middle : middle + results]))
        start = middle + results
    if start != len(weights):
        raise ValueError("a network's weights have other sizes")
    return layers


def hidden_units(layers: Layers, activation: str, z: Array) -> Array:
    """The units after `layers`, for one vector of arguments."""
    for weights, bias in layers:
        z = ACTIVATIONS[activation](apply(weights, z) + bias)
    return z


def perceptron(layers: Layers, activation: str, z: Array) -> Array:
    """All layers but the last are followed by the activation."""
    return apply(layers[-1][0], hidden_units(layers[:-1], activation, z)) + layers[-1][1]


@form
class DeepField(NeuralField):
    """A field of `depth` hidden layers.

    Only the last layer is in `theta`: the field is linear in it, and it is small enough for the trajectory solver.
    The others are `body`.
    """

    depth: int
    activation: str
    body: Array = None

    @property
    def layout(self) -> Layout:
        return {"outer": (self.states, self.width), "bias": (self.states,)}

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.states + self.inputs + len(self.features), *[self.width] * self.depth, self.states

    @property
    def layers(self) -> Layers:
        blocks = self.blocks
        return [*unflattened(self.body, self.sizes[:-1]), (blocks["outer"], blocks["bias"])]

    def with_layers(self, layers: Layers) -> "DeepField":
        return dataclasses.replace(self, body=flattened(layers[:-1]), theta=flattened(layers[-1:]))

    def derivative(self, x: Array, u: Array) -> Array:
        return perceptron(self.layers, self.activation, self.arguments(x, u))


@dataclass(frozen=True, eq=False)
class StateNetwork:
    """The standardised states as a function of time, on the training experiments.

    Attributes
    ----------
    origins, spans
        For each experiment the time that the network calls zero, and its first and last time.
    first_measured
        The time of each one's first measurement, by which a record with another clock is lined up with it.
    digests
        Tell those experiments from others.
    serves
        False once the field has been refined without it.
    """

    sizes: tuple[int, ...]
    activation: str
    time_scale: float
    digests: tuple[str, ...]
    origins: Floats
    spans: Floats
    first_measured: Floats
    weights: Floats
    serves: bool = True

    @property
    def layers(self) -> Layers:
        return unflattened(self.weights, self.sizes)

    def arguments(self, experiment: Array, time: Floats) -> Floats:
        """The network's time and, if there are several experiments, a 1 for the present one, along a last axis."""
        clock = ((time - self.origins[experiment]) / self.time_scale)[..., None]
        if len(self.digests) == 1:
            return clock
        return np.concatenate([clock, np.eye(len(self.digests))[np.broadcast_to(experiment, time.shape)]], axis=-1)

    def at(self, experiment: int, time: Floats) -> Floats:
        z = self.arguments(experiment, time)
        return np.asarray(_rows(self.layers, self.activation, z))

    def states(self, experiment: Experiment) -> Floats | None:
        """The states at the rows of a training experiment, which may have gained blank rows. None for any other."""
        if not self.serves or (found := digest(experiment)) not in self.digests:
            return None
        index = self.digests.index(found)
        (first, last), time = (
            self.spans[index],
            experiment.time - first_measured(experiment) + self.first_measured[index],
        )
        slack = 1e-6 * (last - first)
        return self.at(index, time) if first - slack <= time[0] and time[-1] <= last + slack else None


@jax.jit(static_argnums=1)
def _rows(layers: Layers, activation: str, z: Array) -> Array:
    return jax.lax.map(lambda row: perceptron(layers, activation, row), z, batch_size=256)


def first_measured(experiment: Experiment) -> float:
    return float(experiment.time[measured_rows(experiment.outputs)[0]])


def digest(experiment: Experiment) -> str:
    """A fingerprint of the measured rows. Single precision lets it survive a trip through a text file."""
    table = np.column_stack([experiment.time, experiment.inputs, experiment.outputs])[measured_rows(experiment.outputs)]
    table[:, 0] -= table[:1, 0]
    rounded = np.nan_to_num(table, nan=np.inf).astype("<f4") + np.zeros((), "<f4")
    return hashlib.sha256(rounded.tobytes()).hexdigest()
