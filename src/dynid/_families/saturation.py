"""Sensors and plants that top out."""

from collections.abc import Sequence

import numpy as np

from dynid._dynamics.stage import Track
from dynid._types import Floats

_UNLIMITED = 1e12


def saturation_limits(tracks: Sequence[Track]) -> Floats:
    """Where each output saturates: an extreme that it reaches, sits at exactly, and leaves again."""
    y = np.concatenate([track.outputs for track in tracks])
    limits = np.array([np.fmin.reduce(y), np.fmax.reduce(y)])
    for side, column in np.ndindex(limits.shape):
        values = y[~np.isnan(y[:, column]), column]
        levels, counts = np.unique(values, return_counts=True)
        at = values == limits[side, column]
        # A plant at rest, or one that settles after each step, also sits at one value. So does a coarse sensor.
        arrivals = np.flatnonzero(~at[:-1] & at[1:])
        abrupt = (np.abs(values[arrivals] - values[np.maximum(arrivals - 2, 0)]) > 0.01).any()
        crowded = len(levels) > 8 and at.sum() >= max(
            0.01 * len(values), 5, 4 * (counts[-4:-1] if side else counts[1:4]).max()
        )
        if not (crowded and abrupt):
            limits[side, column] = _UNLIMITED if side else -_UNLIMITED
    return limits
