"""First guesses of a trajectory, hidden states included, from the measured signals alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from dynid._solvers.regression import least_squares
from dynid._types import Floats

_DIFFERENCE = np.array([-1.0, 3.0, -3.0, 1.0])
_MAX_KNOTS = 20_000


@dataclass(frozen=True, eq=False)
class Curves:
    """Smooth versions of one experiment's signals [knot, signal], on even knots."""

    knots: Floats
    values: Floats

    def at(self, time: Floats) -> Floats:
        return np.column_stack([np.interp(time, self.knots, column) for column in self.values.T])

    def slopes(self) -> "Curves":
        return Curves(self.knots, np.gradient(self.values, self.knots[1] - self.knots[0], axis=0, edge_order=2))


def smoothed(time: Floats, signals: Floats) -> Curves:
    """Whittaker's smoother, through uneven times and gaps. An unmeasured signal is zero."""
    span = max(time[-1] - time[0], np.finfo(float).tiny)
    count = round(span / np.median(np.diff(time))) + 1 if len(time) > 1 else 0
    knots = time[0] + np.linspace(0, span if count else 1.0, np.clip(count, 5, max(_MAX_KNOTS, min(len(time), count))))
    position = (time - knots[0]) / (knots[1] - knots[0])
    columns = [_whittaker(position[~np.isnan(y)], y[~np.isnan(y)], len(knots)) for y in signals.T]
    return Curves(knots, np.column_stack(columns))


def _whittaker(position: Floats, y: Floats, count: int) -> Floats:
    """Penalise third differences, by the weight that makes `y` most likely."""
    if len(y) < 6:
        return np.interp(np.arange(count), position, y) if len(y) else np.zeros(count)
    left = np.minimum(position.astype(int), count - 2)
    share = position - left
    fit, rough = np.zeros((4, count)), np.zeros((4, count))
    fit[0] = np.bincount(left, (1 - share) ** 2, count) + np.bincount(left + 1, share**2, count)
    fit[1] = np.bincount(left, share * (1 - share), count)
    right = np.bincount(left, (1 - share) * y, count) + np.bincount(left + 1, share * y, count)
    for offset in range(4):
        rough[offset, : count - offset] = np.convolve(
            np.ones(count - 3), _DIFFERENCE[offset:] * _DIFFERENCE[: 4 - offset]
        )
    best = np.inf, np.zeros(count)
    for weight in np.logspace(-3, 11, 15):
        root, failed = lapack.dpbtrf(fit + weight * rough, lower=1)
        if failed:
            continue
        curve = lapack.dpbtrs(root, right, lower=1)[0]
        misfit = y - (1 - share) * curve[left] - share * curve[left + 1]
        cost = misfit @ misfit + weight * (np.diff(curve, 3) ** 2).sum() + 1e-20
        loss = (len(y) - 3) * np.log(cost) + 2 * np.log(root[0]).sum() - (count - 3) * np.log(weight)
        if loss < best[0]:
            best = loss, curve
    return best[1]


@dataclass(frozen=True, eq=False)
class Guess:
    """States for each experiment. ``chain[i] = (j, rate)`` says that state i changes as ``rate * state j``."""

    curves: list[Curves]
    chain: dict[int, tuple[int, float]]


def unexplained(candidate: Floats, known: Floats) -> Floats:
    """The part of `candidate` that is not a linear function of `known`."""
    regressors = np.column_stack([known, np.ones(len(known))])
    return candidate - regressors @ least_squares(regressors, candidate)


def _novelty(candidate: Floats, known: Floats) -> float:
    return float(unexplained(candidate, known).std() / (candidate.std() + 1e-12))


def derivative_guess(curves: Sequence[Curves], inputs: Floats, states: int) -> Guess:
    """Hidden states as time derivatives, each time of the state whose derivative is least explained so far.

    `inputs` are given at all knots, end to end.
    """
    curves, chain = list(curves), dict[int, tuple[int, float]]()
    while (count := curves[0].values.shape[1]) < states:
        slopes = [curve.slopes().values for curve in curves]
        known = np.column_stack([np.concatenate([curve.values for curve in curves]), inputs])
        every = np.concatenate(slopes)
        parent = max((i for i in range(count) if i not in chain), key=lambda i: _novelty(every[:, i], known))
        rate = float(np.sqrt(np.mean(every[:, parent] ** 2))) + 1e-9
        chain[parent] = count, rate
        curves = [
            Curves(curve.knots, np.column_stack([curve.values, slope[:, parent] / rate]))
            for curve, slope in zip(curves, slopes, strict=True)
        ]
    return Guess(curves, chain)


def memory_guess(curves: Sequence[Curves], inputs: Floats, states: int, random: np.random.Generator) -> Guess:
    """Hidden states as low-passed signals, which suits slow states and needs no derivative of noisy data."""
    curves = list(curves)
    edges = np.cumsum([len(curve.knots) for curve in curves])[:-1]
    while (known := np.concatenate([curve.values for curve in curves])).shape[1] < states:
        signals, lag = np.column_stack([known, inputs]), 10 ** random.uniform(-0.5, 0.3)
        lagged = [
            low_pass(part, (c.knots[1] - c.knots[0]) / lag)
            for c, part in zip(curves, np.split(signals, edges), strict=True)
        ]
        new = unexplained(max(np.concatenate(lagged).T, key=lambda column: _novelty(column, known)), known)
        parts = np.split(new / (new.std() + 1e-9), edges)
        curves = [Curves(c.knots, np.column_stack([c.values, part])) for c, part in zip(curves, parts, strict=True)]
    return Guess(curves, {})


def low_pass(signals: Floats, step: float) -> Floats:
    """A first-order lag, `step` time constants a row, solved as a bidiagonal system."""
    keep = np.exp(-step)
    band = np.array([np.ones(len(signals)), np.full(len(signals), -keep)])
    return lapack.dtbtrs(band, np.vstack([signals[:1], (1 - keep) * signals[:-1]]), uplo="L")[0]
