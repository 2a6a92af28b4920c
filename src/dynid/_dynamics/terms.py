"""A vector field that is a weighted sum of candidate terms."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from dynid._dynamics.expression import evaluate
from dynid._dynamics.integrator import runge_kutta
from dynid._dynamics.interface import Array, Dynamics, Layout, apply, form
from dynid._types import Floats, Integers


@dataclass(frozen=True)
class Library:
    """The products of up to `degree` of some signals, from the constant upwards, and then the `features`.

    Features are expressions in `names`. Without features the names may be left out, so that libraries of one
    size share their compiled code.
    """

    signals: int
    degree: int
    features: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return math.comb(self.signals + self.degree, self.degree) + len(self.features)

    @functools.cached_property
    def products(self) -> list[tuple[int, ...]]:
        """The factors of each product."""
        choices = (itertools.combinations_with_replacement(range(self.signals), d) for d in range(self.degree + 1))
        return list(itertools.chain.from_iterable(choices))

    @functools.cached_property
    def powers(self) -> Integers:
        """The exponents [term, signal]. Those of a feature are zero."""
        rows = [np.bincount(np.array(factors, int), minlength=self.signals) for factors in self.products]
        return np.vstack([*rows, np.zeros((len(self.features), self.signals), int)])

    @functools.cached_property
    def _factors(self) -> Integers:
        return np.array([factors + (self.signals,) * (self.degree - len(factors)) for factors in self.products]).T

    def multiply(self, z: Floats) -> Floats:
        """The products [..., term] of the signals [..., signal]."""
        padded = np.concatenate([z, np.ones((*z.shape[:-1], 1))], axis=-1)
        return math.prod(padded[..., column] for column in self._factors)  # type: ignore[return-value]

    def spell(self, names: tuple[str, ...]) -> list[str]:
        """Each term as a factor in an equation. The constant is the empty string."""
        products = [
            "*".join(name if power == 1 else f"{name}^{power}" for name, power in zip(names, row, strict=True) if power)
            for row in self.powers[: len(self.products)]
        ]
        return products + list(self.features)


@form
class TermField(Dynamics):
    """``x' = coefficients @ terms(z)``, where ``z = [x, u] + origin``. The first states are the measured signals.

    A field is sparse about one origin only, which for a measured signal is the zero of the user's units. Features
    see the user's units, whose offsets and scales are the rows of `units`, and are divided by `feature_sizes`.
    """

    library: Library
    origin: Array = None
    units: Array = None
    feature_sizes: Array = None

    continuous: ClassVar[bool] = True

    @property
    def layout(self) -> Layout:
        return {"coefficients": (self.states, len(self.library))}

    @property
    def linear(self) -> bool:
        return self.library.degree == 1 and not self.library.features

    @property
    def wiring(self) -> tuple[slice, ...]:
        return slice(0, self.states), slice(self.states, self.states + self.outputs)

    def terms(self, x: Array, u: Array) -> Array:
        both, library = jnp.concatenate([x, u]) if self.inputs else x, self.library
        z = both + self.origin
        values: dict[tuple[int, ...], Array] = {(): jnp.ones(())}
        for factors in library.products[1:]:
            values[factors] = values[factors[:-1]] * z[factors[-1]]
        signals = (
            dict(zip(library.names, self.units[0] + self.units[1] * both, strict=True)) if library.features else {}
        )
        features = [evaluate(text, signals) / self.feature_sizes[k] for k, text in enumerate(library.features)]
        return jnp.stack([*values.values(), *features])

    def derivative(self, x: Array, u: Array) -> Array:
        return apply(self.blocks["coefficients"], self.terms(x, u))

    def respond(self, x: Array, drive: Array) -> Array:
        # The inner jit lets the four stages share one trace.
        return runge_kutta(jax.jit(self.derivative), x, drive)
