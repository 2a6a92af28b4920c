"""Handing discovered equations to the fitting of `Equations`, from an optimum that is already known."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynid._dynamics.guided import GuidedField
from dynid._errors import ComputationError
from dynid._families.equations.candidate import Candidate
from dynid._families.equations.draws import Draws
from dynid._families.equations.finishing import annealed, settled
from dynid._families.equations.packing import fitted_problem, model_parts
from dynid._families.equations.record import EquationRecord
from dynid._families.equations.search import EXACT
from dynid._families.equations.weighting import Weighting
from dynid._families.family import Task
from dynid._families.judge import Fit
from dynid._model.model import Model
from dynid._types import Floats


def candidate_along(task: Task, text: str, states: Floats, **blocks: Floats) -> Candidate:
    """The guesses of `text`, or these `blocks`, as a trajectory through `states` [row, state] in the user's units."""
    record = EquationRecord.of(task)
    field = GuidedField.of(text, task.columns.inputs, task.columns.outputs, record.stage)
    draws, system = Draws(record, field), field.system
    first, spread = draws.draw(0, np.random.default_rng(0)), states.std(axis=0)
    hidden = np.array([at is None for at in system.shown]) & (spread > 0)
    units = np.where(hidden, [states.mean(axis=0), spread], first.field.state_units)
    starts = states[record.firsts][:, [system.states.index(name) for name in system.free_starts]]
    field = first.field.replace(state_units=units).with_blocks(starts=starts, **blocks)
    fit = first.replace(field=field, limits=draws.limits(field))
    nodes = [part[:: fit.stride] for part in np.split(field.units.standardise(states), record.firsts[1:])]
    return fit.replace(nodes=np.concatenate(nodes), stiffness=1.0)


def polished(start: Candidate, equal: bool = False) -> Candidate:
    """The optimum next to a `candidate_along`: one free run if that follows the record, and otherwise a trajectory."""
    weighting = Weighting.stated(start.field.system, start.record, equal)
    tolerable = 1.2 * start.error + EXACT
    if start.as_run().error < 0.3 and (run := settled(start.as_run(), weighting)).error < tolerable:
        return run
    along = annealed(start, weighting, None)
    if along.cost == np.inf:
        raise ComputationError(
            "The equations that were found overflow on the whole record. Lower the degree, or check the features."
        )
    return settled(along.as_run(), weighting) if along.as_run().error < 1.2 * along.error + EXACT else along


def packed(task: Task, best: Candidate, family: str, settings: Mapping[str, Any]) -> Fit:
    problem, notes = fitted_problem(best, [])
    along = {} if best.nodes is None else {"stiffness": best.stiffness}
    model = Model(family, {**settings, **along}, task.columns, **model_parts(best))
    size = round(best.fitted)
    return Fit(model, size, best.status, best.iterations, misfit=best.error, notes=tuple(notes), problem=problem)
