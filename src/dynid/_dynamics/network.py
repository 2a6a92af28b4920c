"""A linear map plus one bounded tanh layer, shared by the neural forms."""

import jax
import numpy as np

from dynid._dynamics.interface import Array, Layout, apply
from dynid._types import Floats


def layer_layout(arguments: int, width: int, results: int) -> Layout:
    return {"inner": (width, arguments), "inner_bias": (width,), "outer": (results, width)}


def network_layout(arguments: int, width: int, results: int) -> Layout:
    return {"linear": (results, arguments), "bias": (results,)} | layer_layout(arguments, width, results)


def layer(blocks: dict[str, Array], z: Array) -> Array:
    """``outer tanh(inner z + inner_bias)``."""
    return apply(blocks["outer"], jax.lax.tanh(apply(blocks["inner"], z) + blocks["inner_bias"]))


def network(blocks: dict[str, Array], z: Array) -> Array:
    """``linear z + bias`` plus the `layer`."""
    result = apply(blocks["linear"], z) + blocks["bias"]
    return result + layer(blocks, z) if blocks["inner_bias"].size else result


def random_layer(samples: Floats, width: int, random: np.random.Generator, gain: float = 0.7) -> dict[str, Floats]:
    """Inner weights that put each unit's bend inside the cloud of `samples`, with arguments of spread `gain`."""
    inner = random.normal(size=(width, samples.shape[1]))
    inner *= gain / np.maximum((samples @ inner.T).std(axis=0), 0.3)[:, None]
    centres = samples[random.integers(len(samples), size=width)]
    return {"inner": inner, "inner_bias": -(inner * centres).sum(axis=1)}
