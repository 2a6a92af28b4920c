"""The deep hidden physics loss. Points lie along the last axis, where XLA's CPU kernels are quickest."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from dynid._dynamics.activations import ACTIVATIONS
from dynid._dynamics.deep import DeepField, Layers
from dynid._dynamics.interface import Array
from dynid._errors import InputError
from dynid._solvers.descent import Losses

_THIN = 3


class Known(NamedTuple):
    """What stays the same over the epochs.

    Attributes
    ----------
    field
        For its features and units. It has no weights.
    arguments, measured, weights
        At the data's rows: the state network's arguments, the outputs, and α over the number of measurements.
    offsets, scales, time_scale
        The way back to the user's units.
    """

    field: DeepField
    arguments: Array
    measured: Array
    weights: Array
    offsets: Array
    scales: Array
    time_scale: Array


class Points(NamedTuple):
    """Collocation points: the time since the experiment's start, the state network's arguments, and the inputs."""

    time: Array
    arguments: Array
    inputs: Array


@dataclass(frozen=True)
class PhysicsLoss:
    """``Σ α mean (state - data)² + Σ mean (d state / dt - field(state))²``, plus the user's `extra`."""

    names: tuple[str, ...]
    extra: Callable[..., Array] | None = None

    def __call__(self, networks: tuple[Layers, Layers], known: Known, points: Points) -> Losses:
        field, activation = known.field, ACTIVATIONS[known.field.activation]
        x, slopes = _with_slopes(networks[0], activation, points.arguments)
        rates = _forward(networks[1], activation, jax.vmap(field.arguments, 1, 1)(x, points.inputs))
        misfit = _forward(networks[0], activation, known.arguments)[: field.outputs] - known.measured
        losses = {"data": (known.weights * misfit**2).sum(), "equation": ((slopes - rates) ** 2).sum() / x.shape[1]}
        if self.extra is not None:
            values = known.offsets[:, None] + known.scales[:, None] * jnp.concatenate([x, points.inputs])
            rates = known.scales[: len(x), None] / known.time_scale * rates
            signals = {"t": points.time} | {f"d_{name}": rate for name, rate in zip(self.names, rates, strict=False)}
            extra = jnp.asarray(self.extra(_Signals(signals | dict(zip(self.names, values, strict=True)))), x.dtype)
            if extra.ndim:
                raise InputError(f"extra_loss returned an array of shape {extra.shape}. Return one number, its mean.")
            losses["extra"] = extra
        return losses | {"total": sum(losses.values())}


@dataclass(frozen=True)
class RetracingLoss:
    """The state network's distance from given states."""

    activation: str

    def __call__(self, layers: Layers, targets: tuple[Array, Array], _: Array) -> Losses:
        return {"total": ((_forward(layers, ACTIVATIONS[self.activation], targets[0]) - targets[1]) ** 2).mean()}


class _Signals(dict[str, Array]):
    def __missing__(self, name: str) -> Array:
        raise InputError(f"extra_loss asks for {name!r}, which is not one of: {', '.join(self)}. Name the states.")


def _forward(layers: Layers, activation: Callable[[Array], Array], z: Array) -> Array:
    for weights, bias in layers[:-1]:
        z = activation(_shifted(_product(weights, z), bias))
    return _shifted(_product(layers[-1][0], z), layers[-1][1])


def _with_slopes(layers: Layers, activation: Callable[[Array], Array], z: Array) -> tuple[Array, Array]:
    """The network and its derivative by its first argument, by forward differentiation of each layer."""
    slopes = jnp.zeros_like(z).at[0].set(1)
    for weights, bias in layers[:-1]:
        z, slopes = jax.jvp(activation, (_shifted(_product(weights, z), bias),), (_product(weights, slopes),))
    return _shifted(_product(layers[-1][0], z), layers[-1][1]), _product(layers[-1][0], slopes)


# The two functions below are ``weights @ z`` and ``z + bias``. XLA's general kernels are slow on a matrix of very few
# rows and on sums along the points, so those cases and their gradients are spelled out, for a fifth of an epoch.


def _multiply(weights: Array, z: Array) -> Array:
    if len(z) > _THIN:
        return weights @ z
    return functools.reduce(jnp.add, (weights[:, row, None] * z[row, None] for row in range(len(z))))


def _product_gradients(given: tuple[Array, Array], pull: Array) -> tuple[Array, Array]:
    weights, z = given
    if len(pull) <= _THIN:
        by_weights = jnp.stack([z @ row for row in pull])
    else:
        by_weights = jnp.stack([pull @ row for row in z], axis=1) if len(z) <= _THIN else pull @ z.T
    return by_weights, _multiply(weights.T, pull)


def _shift(z: Array, bias: Array) -> Array:
    return z + bias[:, None]


def _shift_gradients(_: None, pull: Array) -> tuple[Array, Array]:
    return pull, pull @ jax.lax.optimization_barrier(jnp.ones(pull.shape[1], pull.dtype))


_product, _shifted = jax.custom_vjp(_multiply), jax.custom_vjp(_shift)
_product.defvjp(lambda weights, z: (_multiply(weights, z), (weights, z)), _product_gradients)
_shifted.defvjp(lambda z, bias: (_shift(z, bias), None), _shift_gradients)
