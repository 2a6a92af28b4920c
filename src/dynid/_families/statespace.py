"""Linear state space: subspace starts, refined on the prediction error and on the free run."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dynid._dynamics.interface import Dynamics
from dynid._dynamics.linear import Predictor
from dynid._dynamics.noise import Noise
from dynid._dynamics.stage import InputStage, Track
from dynid._errors import ComputationError, InputError
from dynid._families.family import Family, Task, TooFewRows
from dynid._families.free_run import FreeRun, assemble, spectral_radius, trimmed, with_starts
from dynid._families.judge import EXACT, Fit
from dynid._families.lag_scan import LagScan
from dynid._families.lags import Delays, GivenLags, PerInput
from dynid._families.sizes import MAX_STATES, SEARCH_ROWS, check_size
from dynid._families.subspace import Subspace, subspaces
from dynid._model.model import Model
from dynid._types import Booleans

_ORDERS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24)
_PATIENCE = 3
"""Orders in a row that may fail to help before the search stops."""


def _predictor_radius(dynamics: Dynamics) -> float:
    blocks, n = dynamics.blocks, dynamics.states
    return spectral_radius(blocks["system"][:n, :n] - blocks["gain"] @ blocks["system"][n:, :n])


def _stabilised(model: Predictor) -> Predictor:
    """The plant alone, with unstable poles mirrored into the unit circle."""
    system, n = model.blocks["system"].copy(), model.states
    poles, vectors = np.linalg.eig(system[:n, :n])
    if np.abs(poles).max() > 1 + 1e-9:
        mirrored = np.where(np.abs(poles) > 1, 0.9999 * poles / np.abs(poles) ** 2, poles)
        system[:n, :n] = ((vectors * mirrored) @ np.linalg.pinv(vectors)).real
    return model.with_blocks(system=system, gain=np.zeros(()))


def _grown(model: Predictor, order: int, random: np.random.Generator) -> Predictor:
    """The same behaviour with more states, which the inputs and the other states drive but nothing reads yet."""
    grown, old = model.resized(order, model.inputs), model.states
    system = grown.blocks["system"].copy()
    system[old:order] = 0.1 * random.normal(size=system[old:order].shape)
    system[old:order, old:order] = np.diag(random.uniform(0.5, 0.95, order - old))
    return grown.with_blocks(system=system)


@dataclass(frozen=True, eq=False)
class _Delayed:
    """A task seen through one choice of delays."""

    task: Task
    delays: Delays

    @functools.cached_property
    def stage(self) -> InputStage:
        # The state equation delays by one row itself.
        return self.task.discrete_stage.with_taps(
            tuple((column, max(delay - 1, 0)) for column, delay in self.delays.paths)
        )

    @property
    def direct(self) -> Booleans:
        return np.array([delay == 0 for _, delay in self.delays.paths], bool)

    @functools.cached_property
    def tracks(self) -> list[Track]:
        return [self.stage.track(run) for run in self.task.experiments]

    @functools.cached_property
    def predictor_tracks(self) -> list[Track]:
        return [
            dataclasses.replace(
                track, drive=np.hstack([track.drive, np.nan_to_num(track.outputs), ~np.isnan(track.outputs)])
            )
            for track in trimmed(self.tracks, self.stage.lead)
        ]

    @functools.cached_property
    def subspaces(self) -> Callable[[int], list[Subspace]]:
        """By horizon. All orders share them."""
        return functools.cache(functools.partial(subspaces, self.tracks, lead=self.stage.lead))

    def starts(self, order: int) -> list[Predictor]:
        outputs = len(self.task.columns.outputs)
        least = -(-order // outputs)
        longest = min(self.task.rows // (8 * (outputs + len(self.delays.paths))), max(map(len, self.tracks)) // 4)
        horizons = {max(min(wanted, longest), least + (longest > least)) for wanted in (5, 16)}
        return [space.model(order, self.direct) for horizon in sorted(horizons) for space in self.subspaces(horizon)]

    def run(self, model: Predictor, *, plant: bool, gain: bool) -> FreeRun:
        """Shooting on the predictor, with the plant's matrices and the gain each free or held."""
        system = np.full(model.layout["system"], plant)
        system[model.states :, model.states :] &= self.direct
        free = model.pack(plant, system=system, gain=gain)
        starts = np.zeros((len(self.predictor_tracks), model.states))
        # The states have unit variance, so a wide prior only bars the huge entries that a smooth input allows.
        spreads = model.pack(math.inf, system=9.0)
        return FreeRun.of(model, self.predictor_tracks, starts, free, radius=_predictor_radius, spreads=spreads)

    def fit(self, run: FreeRun, noise_run: FreeRun | None = None) -> Fit:
        noise_run = noise_run or run
        model = noise_run.dynamics
        noise = Noise.innovations(model.blocks["gain"], noise_run.errors, noise_run.states)
        focus = "prediction" if run.dynamics.blocks["gain"].any() else "simulation"
        settings = {"states": model.states, **self.delays.settings(self.task.columns.inputs), "focus": focus}
        size = model.states * (model.inputs + model.outputs) + model.outputs * int(self.direct.sum())
        fitted = assemble(self.task, StateSpace.name, settings, model.plant, self.stage, noise)

        def again(task: Task) -> Fit:
            view = _Delayed(task, self.delays)
            return view.fit(view.resumed(fitted, focus == "prediction").advanced(10, 1e-3))

        return Fit(fitted, size, run.solution.status, run.solution.iterations, again)

    def resumed(self, model: Model, predicting: bool) -> FreeRun:
        plant, noise = model.dynamics, model.noise
        gain = np.linalg.solve(noise.measurement.T, noise.process.T).T * predicting
        shape = Predictor(states=plant.states, inputs=plant.inputs, outputs=plant.outputs)
        return self.run(shape.with_blocks(**plant.blocks, gain=gain), plant=True, gain=predicting)

    def with_gain(self, run: FreeRun) -> Fit:
        """Add the Kalman gain that predicts best for a plant fitted on its free run."""
        if run.error < EXACT:
            return self.fit(run)
        gain = self.run(run.dynamics, plant=False, gain=True)
        point = dataclasses.replace(gain.solution.point, states=run.solution.point.states)
        return self.fit(
            run,
            dataclasses.replace(gain, solution=dataclasses.replace(gain.solution, point=point)).advanced(20, 1e-3),
        )


def _race(runs: Sequence[FreeRun]) -> FreeRun | None:
    """A few steps for each start, and the rest for the leader."""
    runs = sorted((run.advanced(1) for run in runs), key=lambda run: run.error)[:3]
    leader = min((run.advanced(4, 1e-3) for run in runs), key=lambda run: run.error, default=None)
    return leader.advanced(20, 1e-3) if leader is not None and math.isfinite(leader.error) else None


@dataclass(frozen=True, kw_only=True)
class StateSpace(Family):
    """``x[k+1] = A x[k] + B u[k] + K e[k]`` and ``y[k] = C x[k] + D u[k] + e[k]``, about an offset.

    Parameters
    ----------
    states
        The order, not counting the delays.
    delays
        The rows before each input first shows in the outputs: one number, one for each input, or numbers by name.
        D is free only where this is 0.
    focus
        Minimise the free-run error (``"simulation"``) or the one-step error (``"prediction"``), which also serves
        unstable plants. By default both are tried.
    """

    name: ClassVar[str] = "statespace"

    states: int | None = None
    delays: PerInput = None
    focus: str | None = None

    def __post_init__(self) -> None:
        check_size("states", self.states, 1, MAX_STATES)
        if self.focus not in (None, "simulation", "prediction"):
            raise InputError(f"The focus is 'simulation' or 'prediction', not {self.focus!r}.")

    def search(self, task: Task) -> Fit:
        task, given = task.sampled(SEARCH_ROWS // 2), GivenLags.of(task, None, None, self.delays)
        signals = len(task.columns.inputs) + len(task.columns.outputs)
        task.require((self.states or 1) * (signals + 1) + 1, f"a state-space model of order {self.states or 1}")
        orders = (
            [self.states] if self.states else [n for n in _ORDERS if n == 1 or 8 * n * signals <= task.measurements]
        )
        choices = LagScan(task, given).delay_choices()
        # Separate paths come first, or the orders would climb to make up for their dead time.
        first, *others = (_Delayed(task, delays) for delays in sorted(choices, key=lambda delays: not delays.later))
        fits = self._sweep(first, orders)
        for view in others if fits else ():
            # Shorter delays are tried where they could win: at the best order so far, and a little above it.
            best = task.judge.best(fits)
            if task.judge.error(best) > 2 * EXACT:
                fits += self._sweep(view, [n for n in orders if -1 <= n - best.model.dynamics.states <= 2])
        if not fits:
            raise TooFewRows(
                f"Too few rows: no experiment is long enough to start a state-space model of order {orders[0]}. "
                "Record for longer, or choose fewer states."
            )
        return task.choose(fits)

    def _sweep(self, view: _Delayed, orders: Sequence[int]) -> list[Fit]:
        judge, fits, previous, failures = view.task.judge, list[Fit](), None, 0
        for order in orders:
            view.task.report(f"{self.name}: order {order}")
            starts, new = view.starts(order), []
            predictor = (
                None
                if self.focus == "simulation"
                else _race([view.run(start, plant=True, gain=True) for start in starts])
            )
            if predictor is not None:
                new.append(view.fit(predictor))
                starts.append(predictor.dynamics)
            plants = [_stabilised(start) for start in starts] + (
                [_grown(previous, order, view.task.random(order))] if previous else []
            )
            plant = (
                None
                if self.focus == "prediction"
                else _race([view.run(start, plant=True, gain=False) for start in plants])
            )
            if plant is not None:
                new.append(view.fit(plant))
                previous = plant.dynamics
            fits += new
            failures = 0 if fits and judge.best(fits) in new else failures + 1
            if failures >= _PATIENCE or (fits and min(map(judge.error, fits)) < 2 * EXACT):
                break
        return fits

    def refine(self, fit: Fit, task: Task) -> Fit:
        task.report(f"{self.name}: all rows")
        predicting = (self.focus or fit.model.settings["focus"]) == "prediction"
        view = _Delayed(task, Delays.of(fit.model))
        run = view.resumed(fit.model, predicting).advanced(40, 2e-4)
        if not math.isfinite(run.error):
            raise ComputationError("The state-space model diverged on the whole record. Try focus='prediction'.")
        return with_starts(view.fit(run) if predicting else view.with_gain(run), task)
