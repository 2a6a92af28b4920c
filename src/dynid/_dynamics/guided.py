"""Equations as the solvers see them: with their starts among the parameters, and a pull towards the data."""

import jax
import jax.numpy as jnp
import numpy as np

from dynid._dynamics.equations import EquationField, of_run
from dynid._dynamics.interface import Array, Layout, form
from dynid._dynamics.stage import Track
from dynid._types import Floats


@form
class GuidedField(EquationField):
    """An `EquationField` with one more block, ``starts``: each experiment's free starts in the user's units.

    So they can have bounds and intervals like any parameter, and known starts can depend on them. The state that a
    solver holds for an experiment's first row is ignored. It runs on the tracks that `guided` makes.
    """

    @property
    def layout(self) -> Layout:
        return super().layout | {"starts": (self.runs, len(self.system.free_starts))}

    @property
    def plain(self) -> EquationField:
        return EquationField(**vars(self)).with_theta(None).with_blocks(**self.blocks)

    def first_states(self, drive: Floats) -> Floats:
        """The standardised start of each experiment, from the first row of each."""
        x = np.zeros((len(drive), self.states))
        x[:, [self.system.states.index(name) for name in self.system.free_starts]] = self.blocks["starts"]
        return self.started(self.units.standardise(x), drive)

    def respond(self, x: Array, drive: Array) -> Array:
        u, (measured, gains) = drive[: self.inputs], drive[2 * self.inputs + 1 : -1].reshape(2, self.outputs)
        free = dict(zip(self.system.free_starts, of_run(self.blocks["starts"], u[-1], jnp), strict=True))
        start: Array = jnp.stack([free.get(state, 0.0) for state in self.system.states])
        x = jnp.where(drive[2 * self.inputs] > 0, self.started(self.units.standardise(start), drive, jnp), x)
        y, slopes = self.observe(x, u), jax.jacfwd(self.observe)(x, u)
        # The least change of the state that closes each gap. The constant tames it where an output is flat.
        pulls = gains * (measured - y) / ((slopes**2).sum(axis=1) + 0.2)
        x += jnp.where(gains[:, None] > 0, pulls[:, None] * slopes, 0.0).sum(axis=0)
        return jnp.concatenate([self.integrated(x, drive), y])


def guided(track: Track, pull: float = 0.0) -> Track:
    """`track` for a `GuidedField`, which closes its gap to the measurements at the rate `pull`.

    A run that is pulled stays in phase with the data whatever its parameters, so its error has far fewer local
    minima than a free run's. With no pull it is a free run.
    """
    time, gains = np.cumsum(track.drive[:, -1]) - track.drive[:, -1], np.zeros(track.outputs.shape)
    for column, values in enumerate(track.outputs.T if pull else ()):
        rows = np.flatnonzero(~np.isnan(values))
        gains[rows, column] = -np.expm1(-pull * np.diff(time[rows], prepend=0.0))
    added = np.column_stack([np.arange(len(track)) == 0, np.nan_to_num(track.outputs), gains])
    drive = np.hstack([track.drive[:, :-1], added, track.drive[:, -1:]])
    return Track(drive, track.outputs, np.zeros(drive.shape, bool), track.rows)
