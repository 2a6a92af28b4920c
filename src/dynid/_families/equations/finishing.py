"""From a rough fit to the optimum on the whole record, with the noise and the unknown terms that the data support."""

import dataclasses
import math

import numpy as np
from scipy import linalg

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
from dynid._solvers.normal import SINGULAR, eliminate_states, spectrum
from dynid._solvers.regression import least_squares
from dynid._solvers.trajectory import Trajectory
from dynid._types import Booleans

_ROUNDS = 8
_SOFTEST = 0.03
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
    moved = moved.replace(record=draws.record.thinned)
    for pull in (pull for pull in PULLS[1:] if pull >= fit.pull):
        moved = moved.as_run(pull).solved(6, 1e-2)
    return moved.replace(record=draws.record)


def along_record(fit: Candidate, weighting: Weighting, stiffness: float | None) -> Candidate:
    """From a pulled run to the best fit with process noise.

    Where that noise outweighs the sensors', a trajectory is biased: it gains by shrinking the hidden states, and
    their defects with them. The prediction error of a pulled run does not, so that is minimised instead.
    """
    # The weights come from the pulled run, since a soft trajectory follows the noise.
    fit = fit.solved(6, 1e-2)
    fit = fit.replace(loss=math.inf, weighting=weighting.updated(fit.record, fit.run[1], 0.0))
    if stiffness is not None or _held(fit, RUNGS[1]).loss < _held(fit, RUNGS[0]).loss + CLEAR_EVIDENCE:
        return _annealed(fit, stiffness)
    lighter = fit.as_run(PULLS[1])
    return settled(lighter if lighter.cost < 4 * fit.cost else fit, iterations=20)


def _held(fit: Candidate, stiffness: float) -> Candidate:
    """The likeliest trajectory of these fixed equations."""
    fit = fit.as_trajectory(stiffness) if fit.nodes is None else fit.replace(stiffness=stiffness)
    fixed = dataclasses.replace(fit.limits, free=fit.field.pack(False))
    return _with_evidence(fit.replace(limits=fixed).solved(3, 1e-2, damping=1e-9))


def _annealed(fit: Candidate, stiffness: float | None) -> Candidate:
    """A pulled run as a trajectory, at the `stiffness` given or else at the likeliest."""
    rungs = RUNGS if stiffness is None else [*(rung for rung in RUNGS if rung < stiffness), stiffness]
    limits = dataclasses.replace(fit.limits, free=fit.limits.free & ~_redundant(fit))
    fits = [fit.replace(limits=limits).as_trajectory(rungs[0])]
    for rung in rungs:
        fits.append(settled(fits[-1].replace(stiffness=rung), iterations=20))
        if stiffness is None and not fits[-1].loss < fits[-2].loss - 2:
            break
    # Of those that are as likely as any, the softest is the best conditioned.
    likeliest = min(fit.loss for fit in fits)
    return fits[-1] if stiffness else next(fit for fit in fits if fit.loss <= likeliest + 2)


def _redundant(fit: Candidate) -> Booleans:
    """One entry of `theta` for each way in which it can change with no effect on the outputs of a run.

    Such a change can shrink a hidden state and its defects with it, so a trajectory would follow it without end.
    """
    # The tanh units are held by their penalties.
    layer = fit.field.pack(False, **{name: True for name in fit.field.layout if name.startswith(("inner", "outer"))})
    gram = eliminate_states(fit.problem.linearise(fit.point)) + np.diag(1.0 * layer)
    _, values, vectors = spectrum(gram)
    null = vectors[:, values <= SINGULAR]
    redundant = np.zeros(len(gram), bool)
    if null.size:
        redundant[linalg.qr(null.T, pivoting=True, mode="r")[1][: null.shape[1]]] = True
    return redundant


def process_noise(fit: Candidate) -> tuple[float, float]:
    """For the filter: the likeliest stiffness of these fixed equations, and the share of the error that is noise."""
    if fit.nodes is not None:
        return fit.stiffness, math.sqrt(fit.variance) / fit.weighting.unit
    if fit.free and fit.correlation_time == 1:
        return RUNGS[-1], 1.0
    best = softer = _held(fit, RUNGS[-1] if fit.free else RUNGS[0])
    for rung in (*(RUNGS[-3::-1] if fit.free else ()), _SOFTEST):
        softer = _held(softer, rung)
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
