"""Choosing the terms of a polynomial."""

import itertools
import math

import numpy as np

from dynid._solvers.regression import least_squares
from dynid._types import Floats, Integers

_MAX_CANDIDATES = 900
_MAX_ROWS = 8000


def select_products(z: Floats, targets: Floats, ranked: list[int], degree: int, count: int) -> Integers:
    """Up to `count` products of the columns of `z`, by forward orthogonal least squares, most useful first.

    Each row lists a product's factors, padded with the index one past the last column. Where all products would
    be too many, only the columns early in `ranked` are multiplied.
    """
    while math.comb(len(ranked) + degree, degree) > _MAX_CANDIDATES:
        ranked = ranked[:-1]
    one, every = z.shape[1], -(-len(z) // _MAX_ROWS)
    factors = np.array(
        [term for term in itertools.combinations_with_replacement([*ranked, one], degree) if term[1] != one]
    )
    base, targets = np.column_stack([z, np.ones(len(z))])[::every], targets[::every]
    table = np.column_stack([products(base[:, :-1], factors), targets])
    sizes = (table**2).sum(axis=0)[: len(factors)]
    table -= base @ least_squares(base.T @ base, base.T @ table)
    gram, chosen = table.T @ table, []
    for _ in range(min(count, len(factors))):
        left = np.diag(gram)[: len(factors)]
        gains = np.where(left > 1e-8 * sizes, (gram[: len(factors), len(factors) :] ** 2).sum(axis=1) / left, 0.0)
        best = int(np.argmax(gains))
        if not gains[best] > 1e-18 * len(base):
            break
        chosen.append(best)
        gram = gram - np.outer(gram[best], gram[best] / gram[best, best])
    return factors[chosen].reshape(-1, degree)


def products(z: Floats, factors: Integers) -> Floats:
    padded = np.column_stack([z, np.ones(len(z))])
    return math.prod(padded[:, column] for column in factors.T)  # type: ignore[return-value]
