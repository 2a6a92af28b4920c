"""The lagged regressors of a record, for users who bring their own learner."""

import dataclasses
from typing import NamedTuple

import numpy as np

from dynid._data.data import Data
from dynid._dynamics.scaling import Scaling
from dynid._dynamics.stage import InputStage
from dynid._errors import InputError
from dynid._families.lags import past as past_values
from dynid._families.sizes import MAX_LAGS, check_size
from dynid._types import Floats

_MAX_CELLS = 250_000_000


class RegressorTable(NamedTuple):
    """`regressors` [row, column] with their `names`, the `targets` [row, output], and each target's `time`."""

    regressors: Floats
    targets: Floats
    names: tuple[str, ...]
    time: Floats


def regressor_table(data: Data, *, past: int, feedthrough: bool = False) -> RegressorTable:
    """For each row, the inputs and then the outputs of the `past` rows before it, oldest first, in the user's units.

    With `feedthrough`, the inputs go on to the row itself. Rows whose history is incomplete are left out, so no row
    reaches into another experiment or across a gap.
    """
    if not isinstance(data, Data) or not data.output_names:
        raise InputError("regressor_table needs a dynid.Data with outputs. Make one with dynid.read.")
    check_size("past", "None" if past is None else past, 1, MAX_LAGS)
    inputs, outputs, lags = data.input_names, data.output_names, range(past, 0, -1)
    taps = tuple((column, lag) for lag in [*lags, *[0] * feedthrough] for column in range(len(inputs)))
    signals = [(inputs[column], lag) for column, lag in taps] + [(name, lag) for lag in lags for name in outputs]
    if len(data) * len(signals) > _MAX_CELLS:
        raise InputError(f"The table would have more than {_MAX_CELLS:,} cells. Shorten the past or the record.")
    stage = InputStage(Scaling.none(len(inputs)), Scaling.none(len(outputs)), data.dt or 1.0, taps=taps)
    parts = []
    for run in data.experiments:
        track = stage.track(dataclasses.replace(run, name=f"experiment '{run.name}'"))
        history = past_values(track.outputs, past).reshape(len(track), past, -1)[:, ::-1].reshape(len(track), -1)
        rows = np.hstack([np.where(track.unknown, np.nan, track.drive), history])[track.rows]
        whole = (track.rows >= past) & ~np.isnan(rows).any(axis=1) & ~np.isnan(run.outputs).any(axis=1)
        parts.append((rows[whole], run.outputs[whole], run.time[whole]))
    regressors, targets, time = map(np.concatenate, zip(*parts, strict=True))
    if not len(time):
        raise InputError(f"No row has {past} complete rows before it. Choose a shorter past, or fill the gaps.")
    return RegressorTable(regressors, targets, tuple(f"{name}[-{lag}]" if lag else name for name, lag in signals), time)
