"""Short products and sums of parameters that the data determine, where they do not determine the parameters."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dynid._assessment.intervals import Covariance
from dynid._families.fitted import FittedProblem
from dynid._language.syntax import written
from dynid._solvers.loop import Solution, solve
from dynid._solvers.unknowns import Point
from dynid._types import Floats

_MOST_NAMES, _MOST_SUBSETS = 5, 5000
_ELSEWHERE = 0.2


@dataclass(frozen=True, eq=False)
class Combination:
    """`value` is a function of `theta`. There is none if the combination is neither a product nor a sum."""

    names: tuple[str, ...]
    text: str
    value: Callable[[Floats], float] | None


def combinations(fitted: FittedProblem, covariance: Covariance, names: Sequence[str]) -> list[Combination]:
    """Independent ones among the unidentifiable `names`, shortest first. Starts count only where nothing else does."""
    if len(names) < 2:
        return []
    parameters = [name for name in names if "(0)" not in name]
    slope, found, gradients = fitted.prior.slope(fitted.point.theta), list[Combination](), list[Floats]()
    assert slope is not None
    other = functools.cache(lambda: _another_optimum(fitted, covariance))
    for subset in itertools.islice(itertools.chain(_subsets(parameters), _subsets(names)), _MOST_SUBSETS):
        used, given = {name for one in found for name in one.names}, {*subset} & {*parameters}
        if len(given) < len(subset) and given <= used:
            continue
        places, gradient = [fitted.positions[name] for name in subset], np.zeros(len(covariance.norms))
        weights = np.linalg.svd(covariance.null[places])[0][:, -1]
        gradient[places] = weights * covariance.norms[places]
        stacked = np.array([*gradients, gradient / covariance.norms])
        if np.abs(weights).min() < 1e-3 or not covariance.determines(gradient):
            continue
        if np.linalg.matrix_rank(stacked, tol=1e-3) == len(stacked):
            gradients.append(stacked[-1])
            found.append(_named(subset, places, (gradient / slope)[places], fitted.point.theta, other()))
    return found


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (subset for size in range(2, _MOST_NAMES + 1) for subset in itertools.combinations(names, size))


def _another_optimum(fitted: FittedProblem, covariance: Covariance) -> Floats:
    """Some way along the valley. At a single point a sum cannot be told from a product of equal factors."""
    free = np.linalg.qr(covariance.null / covariance.norms[:, None])[0]
    step = free @ np.random.default_rng(0).uniform(0.5, 1, free.shape[1])
    step *= _ELSEWHERE / np.abs(step).max()
    moved = fitted.prior.move(fitted.point, Point(step, np.zeros_like(fitted.point.states)))
    return solve(fitted.problem, Solution(moved), fitted.prior, iterations=20, tolerance=1e-8).point.theta


def _named(names: tuple[str, ...], places: list[int], gradient: Floats, theta: Floats, other: Floats) -> Combination:
    """The product or the sum that has this gradient, and the same value at the `other` optimum."""
    here, there = theta[places], other[places]
    shown = [name if "(0)" in name or "[" in name else written(name) for name in names]
    for form, weights, moves in [(_product, gradient * here, np.log(there / here)), (_sum, gradient, there - here)]:
        whole = _whole_numbers(weights)
        if whole is None and form is _sum:
            whole = np.array([float(f"{weight:.4g}") for weight in weights / weights[0]])
        if whole is not None and abs(whole @ moves) <= 2e-3 * np.abs(whole) @ np.abs(moves):
            text, value = form(shown, whole)
            return Combination(names, text, lambda theta: value(theta[places]))  # noqa: B023  It returns at once.
    return Combination(names, f"a combination of {', '.join(names)}", None)


def _whole_numbers(weights: Floats) -> Floats | None:
    """Small ones in the same proportions, the first of them positive."""
    for first in (1, 2, 3, 4):
        scaled = weights * first / weights[0]
        if np.allclose(scaled, scaled.round(), rtol=2e-3, atol=0) and np.abs(scaled).max() < 6.5:
            return scaled.round()
    return None


def _product(names: Sequence[str], powers: Floats) -> tuple[str, Callable[[Floats], float]]:
    factors = sorted(zip(names, powers, strict=True), key=lambda factor: factor[1] < 0)
    text = "".join("*/"[int(power < 0)] + name + f"^{abs(power):g}" * int(abs(power) != 1) for name, power in factors)
    return text[1:], lambda values: float(np.prod(values**powers))


def _sum(names: Sequence[str], weights: Floats) -> tuple[str, Callable[[Floats], float]]:
    terms = zip(names, weights, strict=True)
    text = "".join(f" {'+-'[int(w < 0)]} " + f"{abs(w):g}*" * int(abs(w) != 1) + name for name, w in terms)
    return text[3:], lambda values: float(weights @ values)
