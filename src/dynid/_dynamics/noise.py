"""What a filter needs beside the dynamics."""

from typing import NamedTuple, Self

import numpy as np

from dynid._dynamics.interface import Array, regrouped
from dynid._types import Floats

_ANCHORS = 256
_FLOOR = 1e-10


class Noise(NamedTuple):
    """``x[k+1] += process e[k]`` and ``y[k] += measurement e[k]``, for one white e of unit variance.

    Shared columns correlate the two, as in ARX and the innovation form. In continuous time `process` is per root
    of standardised time. `anchors` are states that the training data visited, from which a first guess is drawn.
    """

    process: Array
    measurement: Array
    anchors: Array

    @classmethod
    def innovations(cls, gain: Floats, errors: Floats, states: Floats) -> Self:
        """One-step `errors` (NaN where unmeasured) that reach the state through `gain`."""
        seen = ~np.isnan(errors)
        scaled = np.where(seen, errors, 0.0) / np.sqrt(np.maximum(seen.sum(axis=0), 1))
        root = gram_root(np.vstack([scaled, _FLOOR * np.eye(errors.shape[1])]))
        return cls(gain @ root, root, _spread_out(states))

    @classmethod
    def independent(cls, process: Floats, measurement: Floats, states: Floats) -> Self:
        """Unrelated noises with these deviations."""
        both = np.diag(np.maximum(np.concatenate([process, measurement]), _FLOOR))
        return cls(both[: len(process)], both[len(process) :], _spread_out(states))

    @property
    def gain(self) -> Floats:
        """The gain that `innovations` was given."""
        return np.linalg.solve(self.measurement.T, self.process.T).T

    def resized(self, states: int) -> "Noise":
        """For `Dynamics.resized`."""
        sizes = (len(self.process),), (states,)
        return Noise(regrouped(self.process, 0, *sizes), self.measurement, regrouped(self.anchors, 1, *sizes))


def gram_root(rows: Floats) -> Floats:
    """A lower triangular L with ``L Lᵀ = rowsᵀ rows``, found without squaring."""
    return np.transpose(np.linalg.qr(rows, mode="r"))


def _spread_out(states: Floats) -> Floats:
    return states[np.unique(np.linspace(0, len(states) - 1, _ANCHORS).astype(int))]
