"""The activations of the deep networks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from dynid._dynamics.interface import Array


@jax.custom_jvp
def _tanh(z: Array) -> Array:
    return jnp.tanh(z)


# JAX's own rule keeps one more array for each layer, which costs a twentieth of an epoch.
_tanh.defjvps(lambda tangent, value, _: tangent * (1 - value * value))


def _wave(exact: Callable[[Array], Array], degree: int) -> jax.custom_jvp:
    """A sine or cosine. In single precision XLA's own is not vectorised, and would triple the time of an epoch."""
    series = Chebyshev.interpolate(lambda turns: getattr(np, exact.__name__)(2 * np.pi * turns), degree, (-0.5, 0.5))
    coefficients = series.convert(kind=Polynomial).coef[::-2].tolist()

    def wave(z: Array) -> Array:
        if z.dtype != np.float32:
            return exact(z)
        turns = z * (0.5 / np.pi)
        turns -= jnp.round(turns)
        square, value = turns * turns, coefficients[0]
        for coefficient in coefficients[1:]:
            value = value * square + coefficient
        return value * turns if degree % 2 else value

    return jax.custom_jvp(wave)


_sin, _cos = _wave(jnp.sin, 13), _wave(jnp.cos, 12)
_sin.defjvps(lambda tangent, _, z: tangent * _cos(z))
_cos.defjvps(lambda tangent, _, z: -tangent * _sin(z))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "sin": _sin,
    "tanh": _tanh,
    "swish": jax.nn.swish,
    "gelu": jax.nn.gelu,
}
