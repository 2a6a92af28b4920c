"""Short products and sums of parameters that the data determine, where they do not determine the parameters."""

import dataclasses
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
    """Independent ones among the unidentifiable `names`: those with a formula first, and then the shortest.

    Starts count only where nothing else does.
    """
    if len(names) < 2:
        return []
    parameters = [name for name in names if "(0)" not in name]
    found, gradients = list[Combination](), list[Floats]()
    other = functools.cache(lambda: _another_optimum(fitted, covariance))
    for group in (parameters, names):
        candidates = sorted(_determined(fitted, covariance, group, other), key=lambda pair: pair[0].value is None)
        for candidate, gradient in candidates:
            used, given = {name for one in found for name in one.names}, {*candidate.names} & {*parameters}
            if len(given) < len(candidate.names) and given <= used:
                continue
            if np.linalg.matrix_rank([*gradients, gradient], tol=1e-3) > len(gradients):
                gradients.append(gradient)
                found.append(candidate)
    return found


def _determined(
    fitted: FittedProblem, covariance: Covariance, names: Sequence[str], other: Callable[[], FittedProblem]
) -> Iterator[tuple[Combination, Floats]]:
    """Each with its gradient in the variables of the null directions."""
    minimal = list[set[str]]()
    for subset in itertools.islice(_subsets(names), _MOST_SUBSETS):
        # Beside a smaller one, the weights would be an arbitrary mix.
        if any(smaller <= {*subset} for smaller in minimal):
            continue
        places, gradient = [fitted.positions[name] for name in subset], np.zeros(len(covariance.norms))
        gradient[places] = weights = np.linalg.svd(covariance.null[places])[0][:, -1]
        if np.abs(weights).min() >= 1e-3 and covariance.determines(gradient * covariance.norms, strictly=True):
            minimal.append({*subset})
            yield _named(subset, places, gradient * covariance.norms, covariance, fitted.point.theta, other()), gradient


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (subset for size in range(2, _MOST_NAMES + 1) for subset in itertools.combinations(names, size))


def _another_optimum(fitted: FittedProblem, covariance: Covariance) -> FittedProblem:
    """Some way along the valley. At a single point a sum cannot be told from a product of equal factors."""
    free = np.linalg.qr(covariance.null / covariance.norms[:, None])[0]
    step = free @ np.random.default_rng(0).uniform(0.5, 1, free.shape[1])
    step *= _ELSEWHERE / np.abs(step).max()
    moved = fitted.prior.move(fitted.point, Point(step, np.zeros_like(fitted.point.states)))
    found = solve(fitted.problem, Solution(moved), fitted.prior, iterations=20, tolerance=1e-8)
    return dataclasses.replace(fitted, point=found.point)


def _named(
    names: tuple[str, ...],
    places: list[int],
    gradient: Floats,
    covariance: Covariance,
    theta: Floats,
    other: FittedProblem,
) -> Combination:
    """The product or the sum that has this gradient, and the same value at the `other` optimum."""
    here, there, weights = theta[places], other.point.theta[places], (gradient / covariance.slope)[places]
    shown = [name if "(0)" in name or "[" in name else written(name) for name in names]

    def holds(factors: Floats, slopes: Floats | float, moves: Floats) -> bool:
        rounded = np.zeros(len(theta))
        rounded[places] = factors * slopes
        steady = abs(factors @ moves) <= 2e-3 * np.abs(factors) @ np.abs(moves)
        return bool(steady) and covariance.determines(rounded * covariance.slope, strictly=True)

    def named(text: str, value: Callable[[Floats], float]) -> Combination:
        return Combination(names, text, lambda theta: value(theta[places]))

    if (powers := _whole_numbers(weights * here)) is not None and holds(powers, 1 / here, np.log(there / here)):
        return named(*_product(shown, powers))
    # A sum that comes to zero has a fitted ratio among its weights, as when (a + b)/c is determined.
    if abs(weights @ here) > 1e-3 * np.abs(weights) @ np.abs(here):
        if (whole := _whole_numbers(weights)) is not None and holds(whole, 1.0, there - here):
            return named(*_sum(shown, whole))
        # Any curve is close to its tangent, so free weights must be the same at the other optimum.
        if holds(weights, 1.0, there - here):
            elsewhere = Covariance.of(other)
            if elsewhere.determines(gradient / covariance.slope * elsewhere.slope, strictly=True):
                return named(*_sum(shown, weights / weights[0]))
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
    text = "".join(f" {'+-'[int(w < 0)]} " + f"{abs(w):.4g}*" * int(abs(w) != 1) + name for name, w in terms)
    return text[3:], lambda values: float(weights @ values)
