"""Following the hidden physics recipe with the trajectory solver."""

import dataclasses

import numpy as np

from dynid._families.annealing import Attempt
from dynid._families.field_fit import RUNGS, FieldFit
from dynid._families.judge import Fit
from dynid._families.physics_record import PhysicsRecord
from dynid._solvers.loop import Solution, Status
from dynid._solvers.unknowns import Point

_TARGET = 2e-6


def polished(fit: Fit, record: PhysicsRecord) -> Fit:
    """Refit the field's last layer together with the trajectory, which starts at the state network's."""
    model, network = fit.model, fit.model.state_network
    assert network is not None
    field, problem = model.dynamics, record.record.problem(model.dynamics)
    attempt = Attempt(
        problem,
        Solution(Point(field.theta, record.record.nodes(record.paths(network), problem.stride))),
        free=field.pack(True),
        centre=field.theta,
        spreads=field.pack(1.0),
        tuned=field.pack(False),
    )
    try:
        best = FieldFit(record.record, attempt).climb(RUNGS[1:], 20, _TARGET)[-1].resolved(10, _TARGET)
    except KeyboardInterrupt:
        return dataclasses.replace(fit, status=Status.INTERRUPTED)
    if not np.isfinite(best.attempt.loss):
        return dataclasses.replace(fit, notes=("Polishing overflowed, so the field is as it was trained.",))
    model = model.replace(
        settings=model.settings | {"polish": True},
        dynamics=best.field,
        stage=best.record.stage,
        noise=best.noise(retune=True),
        starts=best.starts,
        state_network=dataclasses.replace(network, serves=False),
    )
    return dataclasses.replace(fit, model=model, status=best.attempt.solution.status)
