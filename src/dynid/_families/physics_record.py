"""A record as the two hidden physics networks see it: their first weights, their data and their collocation points."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from dynid._dynamics.deep import DeepField, Layers, StateNetwork, digest, flattened
from dynid._dynamics.kernels import derivative_each
from dynid._dynamics.noise import Noise
from dynid._families.field_record import FieldRecord
from dynid._families.hidden_starts import Curves
from dynid._families.physics_loss import Known, Points
from dynid._types import Floats, Integers


def glorot(sizes: Sequence[int], random: np.random.Generator) -> Layers:
    """Keras's first weights: uniform, with zero biases."""
    return [
        (random.uniform(-1, 1, (results, arguments)) * np.sqrt(6 / (arguments + results)), np.zeros(results))
        for arguments, results in itertools.pairwise(sizes)
    ]


def single(arrays: Any) -> Any:
    """In single precision, as the paper trained."""
    return jax.tree.map(lambda array: np.asarray(array, np.float32), arrays)


@dataclass(frozen=True, eq=False)
class PhysicsRecord:
    """Unless it is `scaled`, the record's stage leaves the signals and the time in the user's units."""

    record: FieldRecord
    scaled: bool

    @functools.cached_property
    def digests(self) -> tuple[str, ...]:
        return tuple(map(digest, self.record.experiments))

    @functools.cached_property
    def spans(self) -> Floats:
        return np.array([run.time[[0, -1]] for run in self.record.experiments])

    @functools.cached_property
    def rows(self) -> tuple[Integers, Floats]:
        """The experiment and the time of each row."""
        runs = self.record.experiments
        return np.repeat(np.arange(len(runs)), list(map(len, runs))), np.concatenate([run.time for run in runs])

    @functools.cached_property
    def measured(self) -> Floats:
        return np.concatenate([track.outputs[track.rows] for track in self.record.tracks])

    def state_network(self, sizes: Sequence[int], activation: str, random: np.random.Generator) -> StateNetwork:
        """An untrained one, of these hidden and final `sizes`."""
        count, origins = len(self.spans), self.spans.mean(axis=1) if self.scaled else self.spans[:, 0]
        sizes = (1 + count * (count > 1), *sizes)
        weights = flattened(glorot(sizes, random))
        return StateNetwork(sizes, activation, self.record.time_scale, self.digests, origins, self.spans, weights)

    def known(self, network: StateNetwork, field: DeepField, alpha: Floats) -> Known:
        seen = ~np.isnan(self.measured)
        return single(
            Known(
                dataclasses.replace(field, theta=None, body=None),
                network.arguments(*self.rows).T,
                np.nan_to_num(self.measured).T,
                (seen * alpha / np.maximum(seen.sum(axis=0), 1)).T,
                field.signal_units[0],
                field.signal_units[1],
                self.record.time_scale,
            )
        )

    def points(self, network: StateNetwork, count: int | None, random: np.random.Generator, epochs: int) -> Points:
        """One batch for each epoch: a Latin hypercube over all experiments or, with no `count`, the data's times."""
        if count is None:
            experiment, time = np.tile(self.rows[0], (epochs, 1, 1)), np.tile(self.rows[1], (epochs, 1, 1))
        else:
            edges = np.concatenate([[0], np.cumsum(np.diff(self.spans))])
            # In one dimension a Latin hypercube is one point in each of `count` equal intervals.
            along = (np.arange(count) + random.random((epochs, 1, count))) * (edges[-1] / count)
            experiment = np.searchsorted(edges[1:-1], along, side="right")
            time = along + (self.spans[:, 0] - edges[:-1])[experiment]
        elapsed = time - self.spans[experiment, 0]
        arguments, inputs = network.arguments(experiment, time), self._inputs(experiment, elapsed)
        return single(Points(elapsed, arguments.swapaxes(-1, -2), inputs.swapaxes(-1, -2)))

    def _inputs(self, experiment: Integers, elapsed: Floats) -> Floats:
        """The standardised inputs, under the hold."""
        count = len(self.record.stage.inputs.scale)
        inputs = np.empty((*elapsed.shape, count))
        for index, (times, track) in enumerate(
            zip(self.record.times, self.record.tracks, strict=True) if count else ()
        ):
            here = experiment == index
            position = np.interp(elapsed[here] / self.record.time_scale, times, np.arange(len(times))) + 1e-4
            drive = track.drive[np.minimum(position.astype(int), len(times) - 1)]
            inputs[here] = drive[:, :count] + (position % 1)[:, None] * (drive[:, count:-1] - drive[:, :count])
        return inputs

    def paths(self, network: StateNetwork) -> list[Curves]:
        """The network's states at every step of the integrator."""
        return [
            Curves(times, network.at(index, self.spans[index, 0] + times * self.record.time_scale))
            for index, times in enumerate(self.record.times)
        ]

    def noise(self, field: DeepField, paths: Sequence[Curves]) -> Noise:
        """For the filter: the misfit is the sensor's noise, and the equation's residual is the process's."""
        pairs = list(zip(paths, self.record.tracks, strict=True))
        misfit = np.concatenate([path.values[track.rows, : field.outputs] for path, track in pairs]) - self.measured
        residuals = [
            np.diff(path.values, axis=0) / np.diff(path.knots)[:, None]
            - derivative_each(field, (path.values[1:] + path.values[:-1]) / 2, track.drive[:-1, : field.inputs])
            for path, track in pairs
        ]
        return Noise.independent(
            np.sqrt(np.mean(np.concatenate(residuals) ** 2, axis=0)),
            np.sqrt(np.nanmean(misfit**2, axis=0)),
            np.concatenate([path.values for path in paths]),
        )
