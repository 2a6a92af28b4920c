"""Subspace starts: states as the part of the past that best predicts the future."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dynid._dynamics.linear import Predictor
from dynid._dynamics.stage import Track
from dynid._families.lags import filled, past
from dynid._solvers.regression import least_squares, triangular
from dynid._types import Booleans, Floats


@dataclass(frozen=True, eq=False)
class Subspace:
    """State sequences [row, state], most important state first, with the signals of the same rows."""

    states: Floats
    following: Floats
    inputs: Floats
    outputs: Floats

    def model(self, order: int, direct: Booleans) -> Predictor:
        """Regress one step on the first `order` states. Only the inputs marked `direct` reach the output at once."""
        x, u, y = self.states[:, :order], self.inputs, self.outputs
        regressors = np.column_stack([x, u, np.ones(len(x))])
        used = np.concatenate([np.ones(order, bool), direct, [True]])
        observe = np.zeros((len(used), y.shape[1]))
        observe[used] = least_squares(regressors[:, used], y)
        innovations = y - regressors @ observe
        step = least_squares(regressors, self.following[:, :order])
        # The ridge leaves the gain at zero where the innovations are only rounding.
        gain = np.linalg.solve(
            innovations.T @ innovations + 1e-12 * len(y) * np.eye(y.shape[1]),
            innovations.T @ (self.following[:, :order] - regressors @ step),
        )
        system = np.hstack([step, observe]).T
        shape = Predictor(states=order, inputs=u.shape[1], outputs=y.shape[1])
        return shape.with_blocks(system=system[:, :-1], bias=system[:, -1], gain=gain.T)


def subspaces(tracks: Sequence[Track], horizon: int, lead: int) -> list[Subspace]:
    """Two estimates from `horizon` rows of past and future.

    The first projects the future outputs on the past, along the future inputs (N4SID). It is exact without noise,
    but a smooth input makes past and future inputs nearly dependent, and feedback biases it. The second builds
    the same map from a long ARX model (PBSID), which never looks at future inputs.
    """
    inputs, outputs = tracks[0].drive.shape[1], tracks[0].outputs.shape[1]
    signals = [
        np.hstack([track.drive, filled(track.outputs)])[lead:] for track in tracks if len(track) > lead + 2 * horizon
    ]
    if not signals:
        return []
    width = inputs + outputs
    windows = np.concatenate([past(np.vstack([signal, signal[-1:]]), 2 * horizon)[2 * horizon :] for signal in signals])
    # A window runs from the newest row to the oldest: the future is its first half, reversed.
    future = windows[:, : horizon * width].reshape(len(windows), horizon, width)[:, ::-1]
    history, now = windows[:, horizon * width :], future[:, 0]
    later = windows[:, (horizon - 1) * width : -width]
    blocks = [
        np.ones((len(now), 1)),
        history,
        future[..., :inputs].reshape(len(now), -1),
        future[..., inputs:].reshape(len(now), -1),
    ]
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    factor = triangular(*blocks)
    if len(now) <= edges[3]:
        return []
    # Dropping the first row and column of the factor removes the means.
    _, old, coming_u, coming_y = (factor[1:, first:last] for first, last in itertools.pairwise(edges))

    projection = least_squares(np.hstack([old, coming_u]), coming_y)[: horizon * width]
    markov = least_squares(np.hstack([old, coming_u[:, :inputs]]), coming_y[:, :outputs])[: horizon * width]
    predictor = np.hstack([np.pad(markov[shift * width :], [(0, shift * width), (0, 0)]) for shift in range(horizon)])
    found = []
    for weights, basis in ((projection, old - coming_u @ least_squares(coming_u, old)), (predictor, old)):
        directions = weights @ np.linalg.svd(basis @ weights, full_matrices=False)[2].T
        states = history @ directions
        centre, spread = states.mean(axis=0), np.maximum(states.std(axis=0), 1e-300)
        found.append(
            Subspace(
                (states - centre) / spread,
                (later @ directions - centre) / spread,
                now[:, :inputs],
                now[:, inputs:],
            )
        )
    return found
