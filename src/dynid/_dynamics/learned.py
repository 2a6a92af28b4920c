"""The function that stands for an ``unknown(...)``: a quadratic plus one tanh layer, in standardised arguments."""

from types import ModuleType

import numpy as np

from dynid._dynamics.interface import Array, Layout

_MAX_QUADRATIC = 6
"""With more arguments than this, their products would outnumber what a record can settle."""


def term_layout(arguments: int, width: int) -> Layout:
    return {
        "affine": (arguments + 1,),
        "quadratic": (len(_pairs(arguments)),),
        "inner": (width, arguments),
        "inner_bias": (width,),
        "outer": (width,),
    }


def _pairs(arguments: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(arguments) for j in range(i + 1)] if arguments <= _MAX_QUADRATIC else []


def monomials(z: list[Array]) -> list[Array]:
    """What the ``affine`` and then the ``quadratic`` coefficients multiply."""
    return [1.0, *z, *(z[i] * z[j] for i, j in _pairs(len(z)))]


def term(blocks: dict[str, Array], z: list[Array], library: ModuleType = np) -> Array:
    """The value at the arguments `z`, which are numbers, or in NumPy also columns."""
    coefficients = [*blocks["affine"], *blocks["quadratic"]]
    result = sum(weight * monomial for weight, monomial in zip(coefficients, monomials(z), strict=True))
    if not blocks["outer"].size:
        return result
    inner = blocks["inner_bias"] + sum(blocks["inner"][:, i] * entry[..., None] for i, entry in enumerate(z))
    return result + (blocks["outer"] * library.tanh(inner)).sum(axis=-1)
