"""Initial states that need no measured history."""

import numpy as np

from dynid._dynamics.interface import Dynamics
from dynid._dynamics.kernels import advance_each, linearise_each, roll, route_each
from dynid._dynamics.noise import Noise
from dynid._dynamics.stage import Track
from dynid._inference.filter import smooth
from dynid._solvers.regression import least_squares
from dynid._types import Floats

_SETTLING_STEPS = 4096


def _linearised(dynamics: Dynamics, x: Floats, drive: Floats) -> tuple[Floats, Floats]:
    """``[A, next x]`` and ``[C, y]`` at one state."""
    local, n = linearise_each(dynamics, x[None], drive[None]), dynamics.states
    following, output = route_each(dynamics, local[..., [*range(n), -1]], np.column_stack([np.eye(n), x])[None])
    return following[0], output[0]


def steady_state(dynamics: Dynamics, noise: Noise, drive: Floats) -> Floats | None:
    """A state that a constant `drive` leaves unchanged, or None if none is found.

    A nonlinear model first runs for a while, so that it finds a stable equilibrium where it has several.
    """
    guesses = [noise.anchors.mean(axis=0)]
    if not dynamics.linear:
        guesses.insert(0, roll(dynamics, guesses[0], np.tile(drive, (_SETTLING_STEPS, 1)))[0][-1])
    for x in guesses:
        for _ in range(50 if np.isfinite(x).all() else 0):
            following = _linearised(dynamics, x, drive)[0]
            drift = following[:, -1] - x
            step = least_squares(np.eye(len(x)) - following[:, :-1], drift)
            # Far beyond the data, an "equilibrium" is an integrator's pole that rounding has moved off 1.
            if np.abs(drift).max() < 1e-11 and np.abs(x).max() < 1e6:
                return x
            trials = x + 0.5 ** np.arange(12)[:, None] * step
            moved = advance_each(dynamics, trials, np.tile(drive, (len(trials), 1)))[0] - trials
            x = trials[np.argmin(np.nan_to_num((moved**2).sum(axis=1), nan=np.inf))]
    return None


def state_with_outputs(dynamics: Dynamics, noise: Noise, drive: Floats, outputs: Floats) -> Floats:
    """A state that shows `outputs` (NaN for any), as if they had been holding there."""
    rows = 2 * dynamics.states + 2
    held = np.tile(drive, (rows, 1))
    history = Track(held, np.tile(outputs, (rows, 1)), np.ones(held.shape, bool), np.arange(rows))
    x, given = smooth(dynamics, noise, history).states[-1], ~np.isnan(outputs)
    for _ in range(1 if dynamics.linear else 8):
        output = _linearised(dynamics, x, drive)[1][given]
        x = x + least_squares(output[:, :-1], outputs[given] - output[:, -1])
    return x
