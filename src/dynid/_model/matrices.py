"""A linear model's state-space matrices, in the user's units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dynid._dynamics.interface import Array, Dynamics
from dynid._dynamics.scaling import Scaling
from dynid._dynamics.stage import InputStage
from dynid._types import Floats


class Matrices(NamedTuple):
    """``x[k+1] (or x') = A x + B u + state_offset`` and ``y = C x + D u + output_offset``.

    `states` names the entries of x: the model's own states, then the past inputs that its delays hold.
    """

    A: Floats
    B: Floats
    C: Floats
    D: Floats
    state_offset: Floats
    output_offset: Floats
    states: tuple[str, ...]


def matrices(
    dynamics: Dynamics, stage: InputStage, units: Scaling, states: tuple[str, ...], inputs: tuple[str, ...]
) -> Matrices:
    """Differentiate one step, taken in the user's units. `units` are those of the states."""
    longest = [max((lag for column, lag in stage.taps if column == i), default=0) for i in range(len(inputs))]
    held = [(column, lag) for column, last in enumerate(longest) for lag in range(1, last + 1)]
    slots = {tap: slot for slot, tap in enumerate([*held, *((column, 0) for column in range(len(inputs)))])}
    columns = np.array([column for column, _ in slots], int)
    n, size = dynamics.states, dynamics.states + len(held)

    def step(arguments: Array) -> Array:
        x, line = units.standardise(arguments[:n]), arguments[n:]
        u = (line - stage.inputs.offset[columns]) / stage.inputs.scale[columns]
        if stage.time_scale is not None:
            u = u[np.array(stage.channels, int)]
            y = dynamics.advance(x, jnp.concatenate([u, u, np.zeros(1)]))[1]
            return jnp.concatenate(
                [units.scale * dynamics.derivative(x, u) / stage.time_scale, stage.outputs.restore(y)]
            )
        following, y = dynamics.advance(x, u[np.array([slots[tap] for tap in stage.taps], int)])
        shifted = line[np.array([slots[column, lag - 1] for column, lag in held], int)]
        return jnp.concatenate([units.restore(following), shifted, stage.outputs.restore(y)])

    origin = np.zeros(size + len(inputs))
    slopes, offsets = map(np.array, jax.jit(lambda at: (jax.jacfwd(step)(at), step(at)))(origin))
    names = (*states, *(f"{inputs[column]}[-{lag}]" for column, lag in held))
    upper, lower = slopes[:size], slopes[size:]
    return Matrices(
        upper[:, :size],
        upper[:, size:],
        lower[:, :size],
        lower[:, size:],
        offsets[:size],
        offsets[size:],
        names,
    )
