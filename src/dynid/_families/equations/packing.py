"""A finished candidate as a model, and as the problem that it has solved."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from dynid._dynamics.equations import MAX_TRIES, TOLERANCE
from dynid._dynamics.guided import GuidedField
from dynid._families.annealing import NOISE_FLOOR
from dynid._families.equations.candidate import Candidate
from dynid._families.equations.search import PULLS
from dynid._families.fitted import FittedProblem, Optimum
from dynid._language.syntax import Name, start_of
from dynid._model.equations import names_by_run, parts_of
from dynid._solvers.shooting import Shooting
from dynid._types import Floats


def model_parts(fit: Candidate, stiffness: float, share: float) -> dict[str, Any]:
    """`stiffness` and `share` are its `process_noise`."""
    record = fit.record
    factors = fit.weighting.misfit(record).weigh(fit.run[1], record.measured)[1]
    # The filter knows one deviation for each output, so one that varies is taken at its median.
    typical = np.array([np.median(column[column > 0]) if column.any() else 1.0 for column in factors.T])
    deviations = np.maximum(share * fit.weighting.unit / typical, NOISE_FLOOR)
    field = fit.rescaled().integrating(min(TOLERANCE, fit.field.integration[1]), MAX_TRIES).field.plain
    runs = np.split(fit.field.units.restore(fit.run[0]), record.firsts[1:])
    return parts_of(field, record.stage, runs, deviations, share * fit.weighting.unit / stiffness)


def fitted_problem(fit: Candidate, rivals: Sequence[Candidate]) -> tuple[FittedProblem, list[str]]:
    """The problem, and notes on what widens or cuts its intervals."""
    field, (inflation, freedom, notes) = fit.field, _inflation(fit)
    run = (fit if fit.nodes is None else fit.as_run(PULLS[0])).problem
    assert isinstance(run, Shooting)
    polynomial = {name: True for name in field.layout if name.startswith(("affine", "quadratic"))}
    others = (_optimum(rival, (rival.loss - fit.loss) / inflation) for rival in rivals)
    problem = FittedProblem(
        fit.problem,
        fit.point,
        fit.prior,
        fit.variance * inflation,
        freedom,
        _positions(fit),
        _derived(fit),
        field.pack(False, **polynomial),
        field,
        run,
        _optimum(fit, 0.0),
        tuple(others),
    )
    pressed = (field.theta == fit.limits.lower) | (field.theta == fit.limits.upper)
    if names := [name for name, place in problem.positions.items() if pressed[place]]:
        notes.append(f"The fit stopped at a bound of {', '.join(names)}. The data would go past it.")
    return problem, notes


def _inflation(fit: Candidate) -> tuple[float, float, list[str]]:
    """By how much the noise's variance understates the doubt, its degrees of freedom, and why."""
    record, weighting, notes = fit.record, fit.weighting, []
    count = float(record.counts.sum())
    inflation, freedom = 1.0, max(count - fit.fitted, 1.0)
    if not fit.free:
        how = "to predict a little ahead" if fit.pull else f"with process noise (stiffness {fit.stiffness:g})"
        notes.append(f"The equations were fitted along the record {how}, and not as one free run.")
    elif (stated := ~weighting.estimated).any():
        spare = freedom * record.counts[stated].sum() / count
        squares = weighting.squares(record, fit.run[1])[stated].sum()
        if special.chdtrc(spare, squares) < 0.01:
            inflation = squares / spare
            notes.append(f"The errors are {math.sqrt(inflation):.2g} times the stated noise, and so are the intervals.")
        elif stated.all():
            freedom = math.inf
    if (time := fit.correlation_time) > 1:
        inflation, freedom = inflation * time, max(freedom / time, min(freedom, 4.0))
        notes.append(
            f"The errors are correlated over about {time:.0f} rows, so the equations miss something or the noise is "
            "not white. The intervals are widened to match."
        )
    return inflation, freedom, notes


def _positions(fit: Candidate) -> dict[str, int]:
    system, places = fit.field.system, fit.field.with_theta(np.arange(len(fit.field.theta))).blocks
    positions = dict(zip(system.shared, places["shared"], strict=True))
    for names, block in [(system.separate, "separate"), (map(start_of, system.free_starts), "starts")]:
        for name, column in zip(names, places[block].T, strict=True):
            positions |= zip(names_by_run(name, fit.record.stage), column, strict=True)
    return {name: int(place) for name, place in positions.items()}


def _derived(fit: Candidate) -> dict[str, Callable[[Floats], float]]:
    system, firsts, derived = fit.field.system, fit.record.drive[fit.record.firsts], {}
    for name in system.derived:
        shared = system.sources(Name(name)) <= set(system.shared)
        for run, label in enumerate([name] if shared else names_by_run(name, fit.record.stage)):
            derived[label] = functools.partial(_value, fit.field, firsts, name, run)
    return dict(derived)


def _value(field: GuidedField, firsts: Floats, name: str, run: int, theta: Floats) -> float:
    field = field.with_theta(theta)
    return float(field.compute([Name(name)], field.first_states(firsts)[run], firsts[run, : field.inputs], np)[0])


def _optimum(fit: Candidate, excess: float) -> Optimum:
    theta = fit.field.theta
    values = {name: float(theta[place]) for name, place in _positions(fit).items()}
    values |= {name: function(theta) for name, function in _derived(fit).items()}
    return Optimum(values, fit.field.units.restore(fit.run[0]), excess)
