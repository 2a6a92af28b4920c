"""ARX through an MLP: two linear layers, trained on the one-step error by mini-batch Adam."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dynid._data.data import Experiment
from dynid._dynamics.deep import Layers, glorot
from dynid._dynamics.interface import Array
from dynid._dynamics.lagged import Lagged
from dynid._errors import ComputationError
from dynid._families.arx import equation_noise
from dynid._families.family import Task, TooFewRows
from dynid._families.free_run import assemble, with_starts
from dynid._families.judge import Fit
from dynid._families.lags import Lags, Regressors
from dynid._solvers.descent import Descent, Losses, Objective, descend, joined
from dynid._solvers.loop import Status
from dynid._types import Floats

_ROWS_AT_ONCE = 2_000_000


def decaying_rates(epochs: int) -> Floats:
    """Adam's usual rate, which keeps jumping about the optimum, and for the last quarter one that settles there."""
    return 1e-3 * 1e-3 ** np.maximum(np.linspace(-3, 1, epochs), 0)


def train(task: Task, lags: Lags, width: int, batch: int, rates: Floats, start: Fit | None) -> Fit:
    """The model is the product of the two layers. Its history is the mean square error in the user's units."""
    stage = task.discrete_stage.with_taps(lags.taps)

    def table(experiments: Sequence[Experiment]) -> tuple[Regressors, Floats]:
        rows = Regressors.of([stage.track(run).quantised() for run in experiments], lags.lags, stage.lead)
        return rows, np.hstack([rows.x, rows.drive, rows.targets])

    (regressors, rows), outputs = table(task.experiments), len(task.columns.outputs)
    random, count, batch = task.random(), len(rows), min(batch, len(rows))
    (inner, _), (outer, bias) = glorot([rows.shape[1] - outputs, width, outputs], random)
    if start is not None:
        inner, outer, bias = _factored(start.model.dynamics.blocks, inner)
    constants = {"rows": rows, "variances": task.outputs.scale**2}
    if task.judge.held_out:
        # A validation record can be too short for a table, and is still scored afterwards.
        with contextlib.suppress(TooFewRows):
            constants["validation"] = table(task.judge.experiments)[1]

    def batches(epochs: int) -> Array:
        order = random.permuted(np.tile(np.arange(count, dtype=np.int32), (epochs, 1)), axis=1)
        return np.pad(order, [(0, 0), (0, -count % batch)], constant_values=-1).reshape(epochs, -1, batch)

    def observe(descent: Descent) -> bool:
        task.report(f"narx: epoch {descent.epochs:,} of {len(rates):,}, loss {descent.loss:.2e}")
        return task.out_of_time

    at_once = int(np.clip(_ROWS_AT_ONCE // count, 1, 100))
    descent = descend(_OBJECTIVE, (inner, outer, bias), constants, batches, rates, observe=observe, at_once=at_once)
    if descent.status is Status.DIVERGED and not descent.epochs:
        raise ComputationError("The loss overflowed in its first epochs. Lower the learning rate.")
    inner, outer, bias = map(np.asarray, descent.parameters)
    shape = Lagged(states=regressors.x.shape[1], inputs=regressors.drive.shape[1], outputs=outputs)
    dynamics = shape.with_blocks(linear=outer @ inner, bias=bias)
    noise = equation_noise(dynamics, _errors((inner, outer, bias), rows), regressors.x)
    settings = lags.settings(task.columns.inputs) | {"kind": "linear", "width": width}
    history = joined(start.model.history if start else {}, descent.history)
    model = assemble(task, "narx", settings, dynamics, stage, noise).replace(history=history)
    return with_starts(Fit(model, len(dynamics.theta), descent.status, descent.epochs), task)


def _factored(blocks: dict[str, Floats], fresh: Floats) -> tuple[Floats, Floats, Floats]:
    """Two layers whose product is a fitted linear map. Units that it does not need keep their `fresh` weights."""
    left, sizes, right = np.linalg.svd(blocks["linear"], full_matrices=False)
    used = min(len(sizes), len(fresh))
    outer = np.pad((left * sizes)[:, :used], [(0, 0), (0, len(fresh) - used)])
    return np.vstack([right[:used], fresh[used:]]), outer, blocks["bias"]


def _errors(layers: Any, rows: Array) -> Array:
    inner, outer, bias = layers
    z, targets = rows[:, : -len(bias)], rows[:, -len(bias) :]
    # Sums of products, which XLA fuses. A real product of such small matrices is mostly overhead.
    units = (z[:, None, :] * inner[None]).sum(axis=2)
    return targets - (units[:, None, :] * outer[None]).sum(axis=2) - bias[None]


def _losses(layers: Layers, constants: dict[str, Array], batch: Array) -> Losses:
    """The last batch of an epoch is filled up with -1."""
    real = batch >= 0
    squares = (real[:, None] * _errors(layers, constants["rows"][batch]) ** 2).sum(axis=0) / real.sum()
    return {"total": squares.mean(), "training": (squares * constants["variances"]).mean()}


def _monitors(layers: Layers, constants: dict[str, Array]) -> Losses:
    if "validation" not in constants:
        return {}
    return {"validation": ((_errors(layers, constants["validation"]) ** 2).mean(0) * constants["variances"]).mean()}


_OBJECTIVE = Objective(_losses, _monitors)
