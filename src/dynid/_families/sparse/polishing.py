"""Handing discovered equations to the fitting of `Equations`, from an optimum that is already known."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynid._dynamics.guided import GuidedField
from dynid._errors import ComputationError
from dynid._families.equations.candidate import Candidate
from dynid._families.equations.draws import Draws
from dynid._families.equations.finishing import process_noise, settled
from dynid._families.equations.packing import fitted_problem, model_parts
from dynid._families.equations.record import EquationRecord
from dynid._families.equations.search import EXACT
from dynid._families.equations.weighting import Weighting
from dynid._families.family import Task
from dynid._families.field_fit import RIGID
from dynid._families.judge import Fit
from dynid._model.model import Model
from dynid._types import Floats

_FOLLOWS = 0.35
"""A free run follows a record if its error, in spreads, is below this."""


@dataclass(frozen=True, eq=False)
class Lead:
    """What an earlier fit has found out about a record.

    Attributes
    ----------
    states
        [row, state] in the user's units, with the experiments end to end.
    deviations
        The standardised noise of each output.
    stiffness
        The measurement noise over the process noise, across `time_scale` of the user's time.
    """

    states: Floats
    deviations: Floats
    stiffness: float
    time_scale: float

    def candidate(self, task: Task, text: str, *, equal: bool = False, **blocks: Floats) -> Candidate:
        """The guesses of `text`, or these `blocks`, as a trajectory through the states."""
        record, states = EquationRecord.of(task), self.states
        field = GuidedField.of(text, task.columns.inputs, task.columns.outputs, record.stage)
        draws, system = Draws(record, field), field.system
        first, spread = draws.draw(0, np.random.default_rng(0)), states.std(axis=0)
        hidden = np.array([at is None for at in system.shown]) & (spread > 0)
        units = np.where(hidden, [states.mean(axis=0), spread], first.field.state_units)
        starts = states[record.firsts][:, [system.states.index(name) for name in system.free_starts]]
        field = first.field.replace(state_units=units).with_blocks(starts=starts, **blocks)
        weighting = Weighting.stated(system, record, equal)
        deviations = np.where(np.equal(weighting.kinds, "estimated"), self.deviations, weighting.deviations)
        weighting = dataclasses.replace(weighting, deviations=deviations)
        fit = first.replace(field=field, limits=draws.limits(field), weighting=weighting, variance=weighting.unit**2)
        nodes = [part[:: fit.stride] for part in np.split(field.units.standardise(states), record.firsts[1:])]
        stiffness = min(self.stiffness, RIGID) * math.sqrt(self.time_scale / field.integration[0])
        return fit.replace(nodes=np.concatenate(nodes), stiffness=float(f"{stiffness:.3g}"))

    def polished(self, start: Candidate) -> Candidate:
        """The optimum next to a `candidate`: one free run if that follows the record, and otherwise a trajectory."""
        along = start
        for _ in range(2):
            # Where the equations leave no room for process noise, a free run must do as well as the trajectory.
            tolerable = max(1.2 * along.error + EXACT, _FOLLOWS * (self.stiffness < RIGID))
            hopeful = along.as_run().error < 2 * max(_FOLLOWS, along.error) and not along.sensitive
            if hopeful and (run := settled(along.as_run())).error < tolerable:
                return run
            along = settled(start, iterations=20) if along is start else along
        if along.cost == math.inf:
            raise ComputationError(
                "The equations that were found overflow on the whole record. Lower the degree, or check the features."
            )
        return along


def packed(task: Task, best: Candidate, family: str, settings: Mapping[str, Any]) -> Fit:
    problem, notes = fitted_problem(best, [])
    along = {} if best.nodes is None else {"stiffness": best.stiffness}
    model = Model(family, {**settings, **along}, task.columns, **model_parts(best, *process_noise(best)))
    size = round(best.fitted)
    return Fit(model, size, best.status, best.iterations, misfit=best.error, notes=tuple(notes), problem=problem)
