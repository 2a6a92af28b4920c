"""NARX: each output is a nonlinear function of past outputs and inputs."""

import contextlib
import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from dynid._dynamics.kernels import respond_each
from dynid._dynamics.lagged import Lagged, Polynomial
from dynid._dynamics.network import random_layer
from dynid._dynamics.stage import InputStage, Track
from dynid._errors import InputError
from dynid._families.arx import equation_noise, lagged_run, regress, stabilised
from dynid._families.family import Family, Task, TooFewRows
from dynid._families.free_run import FreeRun, assemble, with_starts
from dynid._families.judge import Fit
from dynid._families.lags import GivenLags, Lags, PerInput, Regressors, delay_choices, likeliest_lags
from dynid._families.products import products, select_products
from dynid._families.sizes import MAX_LAGS, MAX_WIDTH, SEARCH_ROWS, check_parameters, check_size
from dynid._model.model import Model
from dynid._solvers.loop import Solution, solve
from dynid._solvers.regression import Regression, least_squares
from dynid._solvers.unknowns import Point, Prior
from dynid._types import Floats

_ORDERS = (1, 2, 3, 5, 8)
_TERMS = 32
_ROUNDS = (10, 20, 40)
"""Free-run steps for all candidates, then for the better third, and so on."""


@dataclass(frozen=True, eq=False)
class _Structure:
    """A task seen through one choice of lags."""

    task: Task
    lags: Lags

    @functools.cached_property
    def stage(self) -> InputStage:
        return self.task.discrete_stage.with_taps(self.lags.taps)

    @functools.cached_property
    def tracks(self) -> list[Track]:
        return [self.stage.track(run).quantised() for run in self.task.experiments]

    @functools.cached_property
    def table(self) -> Regressors:
        return Regressors.of(self.tracks, self.lags.lags, self.stage.lead)

    @functools.cached_property
    def z(self) -> Floats:
        return np.hstack([self.table.x, self.table.drive])

    @functools.cached_property
    def linear(self) -> FreeRun:
        """The stable linear model with the best free run."""
        start = stabilised(regress(self.table))
        return lagged_run(start, self.tracks, self.stage.lead, start.pack(True)).advanced(20, 1e-3)

    def run(self, dynamics: Lagged) -> FreeRun:
        return lagged_run(dynamics, self.tracks, self.stage.lead, **_priors(dynamics))

    def fit(self, dynamics: Lagged, solution: Solution, share: float = 1.0) -> Fit:
        common = dynamics.resized(*dynamics.common_size)
        errors = self.table.targets - respond_each(common, *self.padded(common))
        settings = self.lags.settings | ({"kind": "mlp", "width": dynamics.width} if dynamics.width else {"kind": "polynomial", "degree": dynamics.factors.shape[1]})
        noise = equation_noise(dynamics, errors, self.table.x, share)
        model = assemble(self.task, NARX.name, settings, dynamics, self.stage, noise)
        return Fit(model, int(np.count_nonzero(dynamics.theta)), solution.status, solution.iterations)

    def padded(self, common: Lagged) -> tuple[Floats, Floats]:
        x, drive = self.table.x, self.table.drive
        return np.pad(x, [(0, 0), (0, common.states - x.shape[1])]), np.pad(drive, [(0, 0), (0, common.inputs - drive.shape[1])])


def _priors(dynamics: Lagged) -> dict[str, Any]:
    blocks = dynamics.blocks
    if isinstance(dynamics, Polynomial):
        used = (dynamics.factors < dynamics.states + dynamics.inputs).any(axis=1)
        spread = np.mean(blocks["products"][:, used] ** 2) if blocks["products"].any() else 1e-3
        return {"free": dynamics.pack(True, products=used), "spreads": dynamics.pack(math.inf, products=spread), "tuned": dynamics.pack(False, products=used)}
    return {
        "free": dynamics.pack(True),
        "centre": dynamics.pack(inner=blocks["inner"], inner_bias=blocks["inner_bias"]),
        "spreads": dynamics.pack(math.inf, inner=1.0, inner_bias=1.0, outer=np.mean(blocks["outer"] ** 2) if blocks["outer"].any() else 1e-2),
        "tuned": dynamics.pack(False, outer=True),
    }


@dataclass(frozen=True, kw_only=True)
class NARX(Family):
    """ARX plus a tanh network or a polynomial, started on the one-step error and refined on the free run.

    The linear part is kept stable and the rest is bounded, so a stable plant's free run stays bounded. A
    polynomial's factors are clipped far outside the training range to that end.

    Parameters
    ----------
    lags, input_lags, delays
        As in `ARX`.
    kind
        ``"mlp"`` or ``"polynomial"``. Giving `width` or `degree` settles it; otherwise both are tried.
    width
        The number of tanh units.
    degree
        The highest degree of the polynomial's terms, which are selected from the data.
    """

    name: ClassVar[str] = "narx"

    lags: int | None = None
    input_lags: PerInput = None
    delays: PerInput = None
    kind: Literal["mlp", "polynomial"] | None = None
    width: int | None = None
    degree: int | None = None

    def __post_init__(self) -> None:
        check_size("lags", self.lags, 1, MAX_LAGS)
        check_size("width", self.width, 1, MAX_WIDTH)
        check_size("degree", self.degree, 2, 7)
        if self.kind not in (None, "mlp", "polynomial"):
            raise InputError(f"The kind of a NARX is 'mlp' or 'polynomial', not {self.kind!r}.")
        if not self._kinds:
            raise InputError("width belongs to the kind 'mlp' and degree to 'polynomial'. Give one of the two.")

    @property
    def _kinds(self) -> list[str]:
        excluded = {"mlp": self.degree is not None, "polynomial": self.width is not None}
        return [kind for kind, out in excluded.items() if not out and self.kind in (None, kind)]

    def search(self, task: Task) -> Fit:
        task = task.sampled(SEARCH_ROWS // 2)
        runs, fits = [], []
        for structure in self._structures(task):
            task.report(f"{self.name}: starts with {structure.lags.lags} lags")
            for kind in self._kinds:
                for start in (self._network_starts if kind == "mlp" else self._polynomial_starts)(structure):
                    runs.append((structure, structure.run(start)))
        for iterations in _ROUNDS:
            task.report(f"{self.name}: refining {len(runs)} candidates")
            runs = [(structure, run.advanced(iterations, 1e-3)) for structure, run in runs]
            scored = [(structure.fit(run.dynamics, run.solution), structure, run) for structure, run in runs]
            horizon = task.judge.horizon_for([fit for fit, _, _ in scored])
            scored.sort(key=lambda entry: task.judge.error(entry[0], horizon))
            if DEBUG: print([(s.lags.lags,s.lags.delays,f.model.settings['kind'][0],f.size,round(r.error,4),round(task.judge.error(f),4)) for f,s,r in scored])
            fits = [fit for fit, _, _ in scored]
            runs = [(structure, run) for _, structure, run in scored[: max(len(scored) // 3, 2)]]
        return task.judge.best(fits)

    def refine(self, model: Model, task: Task) -> Fit:
        assert isinstance(model.dynamics, Lagged)
        task.report(f"{self.name}: all rows")
        structure = _Structure(task, Lags.of(model))
        run = structure.run(model.dynamics).advanced(40, 1e-3)
        fit = structure.fit(run.dynamics, run.solution)
        return Fit(with_starts(fit.model, task), fit.size, fit.status, fit.iterations)

    def _structures(self, task: Task) -> list[_Structure]:
        given = GivenLags.of(task, self.lags, self.input_lags, self.delays)
        likeliest = likeliest_lags(task, given)
        outputs, signals = len(task.columns.outputs), len(task.columns.outputs) + len(task.columns.inputs)
        orders = [order for order in _ORDERS if order == 1 or (order * signals <= 24 and 30 * order * signals <= task.rows)]
        structures = []
        for order in orders:
            rivals = []
            for delays in delay_choices(likeliest, given):
                structure = _Structure(task, given.of_order(order, delays))
                check_parameters(((self.width or 1) + outputs) * (outputs * structure.lags.lags + len(structure.lags.taps)))
                with contextlib.suppress(*[TooFewRows] * bool(structures or rivals)):
                    rivals.append((structure.linear.error, structure))
            if rivals:
                structures.append(min(rivals, key=lambda rival: rival[0])[1])
        return list({structure.lags: structure for structure in structures}.values())

    def _network_starts(self, structure: _Structure) -> list[Lagged]:
        linear, task = structure.linear.dynamics, structure.task
        width = self.width or (6 if task.rows < 300 else 10)
        starts = []
        for attempt in range(2):
            layer = random_layer(structure.z, width, task.random(structure.lags.lags, attempt))
            start = dataclasses.replace(linear, width=width, theta=None).with_blocks(**linear.blocks | layer | {"outer": 0.0})
            starts.append(start if attempt else _one_step(structure, start))
        return starts

    def _polynomial_starts(self, structure: _Structure) -> list[Lagged]:
        linear, z, lags = structure.linear.dynamics, structure.z, structure.lags
        ages = [1 + state // linear.outputs for state in range(linear.states)] + [1 + lag - lags.delays[column] for column, lag in lags.taps]
        degree = self.degree or 3
        chosen = select_products(z, structure.table.targets, list(np.argsort(ages, kind="stable")), degree, _TERMS)
        reach = np.ptp(z, axis=0) / 2
        starts = []
        for count in (8, _TERMS):
            factors = np.full((_TERMS, degree), z.shape[1])
            used = chosen[:count]
            factors[: len(used)] = used
            shape = Polynomial(states=linear.states, inputs=linear.inputs, outputs=linear.outputs, factors=factors, lower=z.min(axis=0) - reach, upper=z.max(axis=0) + reach)
            solved = least_squares(np.column_stack([z, np.ones(len(z)), products(z, used)]), structure.table.targets).T
            one_step = stabilised(shape.with_blocks(linear=solved[:, : z.shape[1]], bias=solved[:, z.shape[1]], products=np.pad(solved[:, z.shape[1] + 1 :], [(0, 0), (0, _TERMS - len(used))])))
            starts.append(one_step if structure.run(one_step).error < 2 * structure.linear.error else shape.with_blocks(**linear.blocks))
        return starts

DEBUG = False

def _one_step(structure: _Structure, start: Lagged) -> Lagged:
    """Fit the one-step error, with the feedback of the linear part held."""
    common = start.resized(*start.common_size)
    held = np.arange(start.states + start.inputs) >= start.states
    free = start.with_theta(start.pack(1.0, linear=held)).resized(common.states, common.inputs).theta > 0
    problem = Regression(common, *structure.padded(common), structure.table.targets)
    solution = Solution(Point(common.theta, np.zeros((0, 0))))
    for _ in range(2):
        variance = problem.cost(solution.point) / structure.table.targets.size
        prior = Prior(free, penalty=variance * common.pack(inner=1.0, inner_bias=1.0, outer=10.0), centre=common.theta)
        solution = solve(problem, solution, prior, iterations=8, tolerance=1e-3)
    return common.with_theta(solution.point.theta).resized(start.states, start.inputs)
