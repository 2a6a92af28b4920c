"""From a rough fit to the optimum on the whole record, with the noise and the unknown terms that the data support."""

import dataclasses
import math

import numpy as np

from dynid._dynamics import learned
from dynid._dynamics.network import random_layer
from dynid._families.annealing import NOISE_FLOOR
from dynid._families.equations.candidate import Candidate
from dynid._families.equations.draws import Draws, term_spreads
from dynid._families.equations.search import EXACT, PULLS, allowed_tries
from dynid._families.equations.weighting import Weighting
from dynid._families.field_fit import CLEAR_EVIDENCE, RUNGS
from dynid._solvers.evidence import curvature
from dynid._solvers.loop import Status
from dynid._solvers.regression import least_squares
from dynid._solvers.trajectory import Trajectory

_ROUNDS = 8
_NEAR = 1e-3
"""The damping, against the cost, of a fit that starts near its optimum."""


def settled(fit: Candidate, weighting: Weighting | None = None, iterations: int = 60) -> Candidate:
    """Converged, together with its noise and its penalties. `weighting` replaces the one that it has."""
    if fit.cost == math.inf:
        return fit.replace(status=Status.DIVERGED)
    if weighting is not None:
        fit = _reweighted(fit.replace(weighting=weighting), len(fit.field.theta) if fit.nodes is None else 0)
    learning, count = bool(fit.field.system.unknowns), fit.record.counts.sum()
    for _ in range(_ROUNDS):
        fit = fit.integrating(float(np.clip(2e-5 * fit.error, 1e-10, 1e-6)), 10 * allowed_tries(fit))
        # A change of the cost by less than a thousandth of one value's share means nothing.
        tolerance = 1e-3 if learning else max(min(1e-3 / count, 1e-6), 1e-9)
        earlier, fit = fit, fit.solved(iterations // 3 if learning else iterations, tolerance, damping=_NEAR * fit.cost)
        if fit.cost == math.inf:
            break
        fit = _with_evidence(fit)
        moved = np.log(fit.weighting.deviations / earlier.weighting.deviations)
        if np.ptp(moved) < 0.01 and (not learning or abs(math.log(fit.variance / earlier.variance)) < 0.05):
            return fit.replace(status=Status.CONVERGED) if learning else fit
        if learning and fit.error < 0.1 * EXACT:
            return fit.replace(status=Status.CONVERGED)
    return fit


def _reweighted(fit: Candidate, fitted: float) -> Candidate:
    weighting = fit.weighting.updated(fit.record, fit.run[1], fitted)
    return fit.replace(weighting=weighting, variance=weighting.unit**2)


def _with_evidence(fit: Candidate) -> Candidate:
    """With the noise and the penalties that are likeliest here, and minus twice the log evidence (MacKay, 1992)."""
    field, record, count = fit.field, fit.record, fit.record.counts.sum()
    theta, spreads, fitted, charge = field.theta, fit.spreads, float(fit.limits.free.sum()), 0.0
    if field.system.unknowns or fit.nodes is not None:
        local = curvature(fit.problem, fit.point, fit.prior)
        fitted, charge = float(local.determined.sum()), local.log_ratio + fit.prior.cost(theta) / fit.variance
        charge -= float((fit.limits.free & np.isinf(spreads)).sum()) * math.log(fit.variance)
        for index in range(len(field.system.unknowns)):
            for block in ("quadratic", "outer"):
                spreads = local.retuned(
                    spreads, theta, field.pack(False, **{f"{block}{index}": True}) & fit.limits.free
                )
    if isinstance(fit.problem, Trajectory):
        variance = max(fit.cost * count / max(count - fitted, 0.2 * count), NOISE_FLOOR**2)
        weights = np.log(fit.weighting.deviations / fit.weighting.unit)
        loss = count * math.log(variance) + fit.cost * count / variance + 2 * record.counts @ weights
        charge -= fit.problem.log_defect_weight()
        return fit.replace(variance=variance, spreads=spreads, loss=loss + charge, fitted=fitted)
    found = _reweighted(fit, fitted)
    return found.replace(spreads=spreads, loss=found.weighting.loss(record, fit.run[1]) + charge, fitted=fitted)


def on_whole_record(fit: Candidate, draws: Draws) -> Candidate:
    """A fit of the search on the record of `draws`, with its parameters free to change sign."""
    moved = fit.rescaled().replace(record=draws.record, limits=draws.limits(fit.field))
    if draws.record is fit.record or moved.cost < 2 * fit.cost + EXACT**2:
        return moved
    # Values that suit the first rows may drift out of phase on the rest.
    for pull in (pull for pull in PULLS[1:] if pull >= fit.pull):
        moved = moved.as_run(pull).solved(6, 1e-2)
    return moved


def annealed(fit: Candidate, weighting: Weighting, stiffness: float | None) -> Candidate:
    """A pulled run as a trajectory, at the `stiffness` given or else at the likeliest."""
    rungs = RUNGS if stiffness is None else [*(rung for rung in RUNGS if rung < stiffness), stiffness]
    # The weights come from the pulled run, since a soft trajectory follows the noise.
    fits = [
        fit.replace(loss=math.inf, weighting=weighting.updated(fit.record, fit.run[1], 0.0)).as_trajectory(rungs[0])
    ]
    for rung in rungs:
        fits.append(settled(fits[-1].replace(stiffness=rung), iterations=20))
        if stiffness is None and not fits[-1].loss < fits[-2].loss - 2:
            break
    # Of those that are as likely as any, the softest is the best conditioned.
    likeliest = min(fit.loss for fit in fits)
    return fits[-1] if stiffness else next(fit for fit in fits if fit.loss <= likeliest + 2)


def process_noise(fit: Candidate) -> tuple[float, float]:
    """For the filter: the likeliest stiffness of these fixed equations, and the share of the error that is noise."""
    if fit.nodes is not None:
        return fit.stiffness, math.sqrt(fit.variance) / fit.weighting.unit
    if fit.correlation_time == 1:
        return RUNGS[-1], 1.0
    held = fit.replace(limits=dataclasses.replace(fit.limits, free=fit.field.pack(False))).as_trajectory(RUNGS[-1])
    best = _with_evidence(held)
    for rung in (*RUNGS[-3::-1], 0.03):
        softer = _with_evidence(held := held.replace(stiffness=rung).solved(3, 1e-2, damping=1e-9))
        best = softer if softer.loss < best.loss - CLEAR_EVIDENCE else best
    return best.stiffness, math.sqrt(best.variance) / fit.weighting.unit


def with_layer(fit: Candidate, draws: Draws, width: int, random: np.random.Generator) -> Candidate:
    """The same polynomial terms, standardised along their run, and `width` idle tanh units beside each."""
    field, blocks, units = fit.field, dict(fit.field.blocks), fit.field.term_units.copy()
    for index, term in enumerate(field.system.unknowns):
        columns = field.compute(term.arguments, fit.run[0], fit.record.inputs, np)
        arguments = np.column_stack([np.broadcast_to(column, len(fit.run[0])) for column in columns])
        values, span = field.term(index, list(arguments.T)), field.term_span(index)
        spread = arguments.std(axis=0)
        units[0, span][:-1] = arguments.mean(axis=0)
        units[1, span][:-1] = np.where(spread > 1e-6 * units[1, span][:-1], spread, units[1, span][:-1])
        units[1, span][-1] = max(np.sqrt(np.mean(values**2)), 0.1 * units[1, span][-1])
        z = (arguments - units[0, span][:-1]) / units[1, span][:-1]
        monomials = np.column_stack(np.broadcast_arrays(*learned.monomials(list(z.T))))
        affine, quadratic = np.split(least_squares(monomials, values / units[1, span][-1]), [z.shape[1] + 1])
        layer = random_layer(z, width, random) | {"affine": affine, "quadratic": quadratic, "outer": np.zeros(width)}
        blocks |= {f"{name}{index}": block for name, block in layer.items()}
    wider = field.replace(width=width, term_units=units, theta=None).with_blocks(**blocks)
    return fit.replace(field=wider, limits=draws.limits(wider), spreads=term_spreads(wider))
