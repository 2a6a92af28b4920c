"""From the answers for all outputs to a model, and to the covariance of its named parameters."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import scipy.linalg

from dynid._dynamics.noise import Noise
from dynid._dynamics.paths import Paths
from dynid._families.family import Task
from dynid._families.fitted import Estimated
from dynid._families.judge import Fit
from dynid._families.transfer.misfit import NUDGE, Answer
from dynid._families.transfer.path import Path
from dynid._model.model import Model
from dynid._model.transfer import PROCESS, in_user_units, path_name
from dynid._solvers.evidence import correlation_time
from dynid._solvers.loop import Status
from dynid._types import Floats

_PARTED = 0.1
_BRIEF = 5.0
"""The most that is in doubt of the logarithm of a time constant below one step."""


def packed(task: Task, family: str, answers: Sequence[Answer], before: tuple[float, ...] | None) -> Fit:
    record, paths = answers[0].record, [path for answer in answers for path in answer.paths]
    each = [_parts(answer) for answer in answers]
    parts = {name: np.concatenate([one[name] for one in each], axis=-1) for name in each[0]}
    orders, targets = tuple(p.shape.order for p in paths), tuple(a.output for a in answers for _ in a.paths)
    form = Paths(states=sum(orders), inputs=len(paths), outputs=len(answers), orders=orders, targets=targets)
    stage = dataclasses.replace(
        record.stage,
        taps=tuple((path.column, 0) for path in paths),
        dead_times=tuple(path.dead_time * record.dt for path in paths),
        before=before,
    )
    integrators = [path.shape.integrators for path in paths]
    sizes = {"poles": list(orders), "zeros": [path.shape.zeros + len(path.shape.known_zeros) for path in paths]}
    settings = {"lags": np.subtract(orders, integrators).tolist()} if family == PROCESS else sizes
    settings["integrator"] = [count > 0 for count in integrators]
    noise = Noise.independent(parts["process"], parts["measurement"], parts["visited"])
    model = Model(family, settings, task.columns, form.with_blocks(**parts), stage, noise, parts["starts"])
    status = next((answer.status for answer in answers if answer.status is not Status.CONVERGED), Status.CONVERGED)
    found = [_estimated(task, family, answer) for answer in answers]
    estimated = Estimated(
        {name: value for one in found for name, value in one.values.items()},
        scipy.linalg.block_diag(*(one.covariance for one in found)),
        min(one.freedom for one in found),
    )
    notes = tuple(
        f"The runs differ in the offset of '{task.columns.outputs[answer.output]}', by up to "
        f"{np.ptp(_offsets(answer)) * stage.outputs.scale[answer.output]:.3g}. The model has their mean."
        for answer in answers
        if answer.offsets > answer.integrators
    )
    size, iterations = sum(answer.size for answer in answers), sum(answer.iterations for answer in answers)
    return Fit(model, size, status, iterations, notes=notes, estimated=estimated)


def _numerators(paths: Sequence[Path], weights: Floats) -> list[Floats]:
    parts = np.split(weights[:-1], np.cumsum([path.shape.zeros + 1 for path in paths])[:-1])
    return [path.numerators @ part for path, part in zip(paths, parts, strict=True)]


def _offsets(answer: Answer) -> Floats:
    """On each measured row, where there is no integrator."""
    weights, own, _ = answer.solved
    return own[answer.record.owners[answer.seen], 0] if answer.apart else weights[-1:]


def _parts(answer: Answer) -> dict[str, Floats]:
    """The blocks of `Paths`, the starts and the noise, as far as they concern this output."""
    record, paths, (weights, own, errors), chain = answer.record, answer.paths, answer.solved, answer.integrators
    numerators = _numerators(paths, weights)
    shown = [(top - top[-1] * path.denominator)[:-1] for path, top in zip(paths, numerators, strict=True)]
    gains = weights[np.cumsum([0, *(path.shape.zeros + 1 for path in paths[:-1])])]
    # The strongest integrator carries the drift, as an input level at which it stands still.
    carrier = int(np.argmax([abs(gain) * (p.shape.integrators == chain) for p, gain in zip(paths, gains, strict=True)]))
    balance, starts, used = np.zeros(len(paths)), [], answer.offsets
    slope = weights[-1] - record.duration * gains @ [answer.balance(path) for path in paths]
    if chain and gains[carrier]:
        balance[carrier] = -slope / record.duration**chain / gains[carrier]
    for at, path in enumerate(paths):
        n, matrix = path.shape.order, path.companion / path.rate
        powers = np.array([np.linalg.matrix_power(matrix, k) for k in range(n)])
        # Match the derivatives at the first row, in the path's time, of all that it adds to its response from rest.
        wanted = np.zeros((len(own), n))
        if not answer.at_rest:
            wanted, used = own[:, used : used + n] @ powers[:, :, -1].T, used + n
        if chain and at == carrier:
            drift = np.column_stack([own[:, :chain], np.full(len(own), slope)])
            wanted[:, : chain + 1] += (drift / (record.duration * path.rate) ** np.arange(chain + 1))[:, :n]
            wanted += balance[at] * np.append(numerators[at][-1], (shown[at] @ powers)[:-1, -1])
        rest = np.array([path.at_rest(level[path.column]) for level in record.levels])
        starts.append(rest + np.linalg.lstsq(shown[at] @ powers, wanted.T, rcond=1e-8)[0].T)
    white = min(np.mean(np.diff(errors) ** 2) / 2, answer.variance) + 1e-4 * answer.variance
    visited = [
        record.forced(p)[:, :-1] + start[record.owners] * (np.arange(p.shape.order) < p.shape.integrators)
        for p, start in zip(paths, starts, strict=True)
    ]
    return {
        "denominator": np.concatenate([path.denominator[:-1] for path in paths]),
        "numerator": np.concatenate(shown),
        "rate": np.array([path.rate for path in paths]),
        "direct": np.array([top[-1] for top in numerators]),
        "balance": balance,
        "offset": np.array([0.0 if chain else _offsets(answer).mean()]),
        "starts": np.hstack(starts),
        "visited": np.hstack(visited),
        "measurement": np.sqrt([white]),
        "process": _disturbances(answer, shown, max(answer.variance - white, 0.0)),
    }


def _disturbances(answer: Answer, shown: Sequence[Floats], variance: float) -> Floats:
    """White noise at the inputs that would explain this much of the error, so that a filter follows the data."""
    total = 0.0
    for path, row in zip(answer.paths, shown, strict=True):
        n = path.shape.order
        leaky = path.companion - np.eye(n) * max(
            1 / answer.record.duration, 2 * np.linalg.eigvals(path.companion).real.max()
        )
        total += row @ scipy.linalg.solve_continuous_lyapunov(leaky, -np.diag(np.eye(n)[-1]) * path.rate) @ row
    level = math.sqrt(variance / max(total, 1e-4))
    return np.concatenate([level * math.sqrt(p.rate) * np.eye(p.shape.order)[-1] for p in answer.paths])


def _estimated(task: Task, family: str, answer: Answer) -> Estimated:
    record, (weights, _, errors), unknown = answer.record, answer.solved, np.isnan(answer.known)
    spare, repeats, count = max(len(errors) - answer.size, 1), correlation_time(errors[:, None]), len(answer.variables)
    noise = math.sqrt(repeats * (errors @ errors) / spare)

    def named(values: Floats) -> dict[str, float]:
        paths, moved, found = answer.with_variables(values[:count]).paths, weights.copy(), dict[str, float]()
        moved[unknown] = values[count:]
        for path, top in zip(paths, _numerators(paths, moved), strict=True):
            unit = record.stage.outputs.scale[answer.output] / record.stage.inputs.scale[path.column]
            transfer = in_user_units(top, path.denominator, path.rate / record.dt, unit, path.dead_time * record.dt)
            pair = task.columns.inputs[path.column], task.columns.outputs[answer.output]
            found |= {path_name(name, pair, task.columns): v for name, v in transfer.named(family).items()}
        return found

    values, typical = named(np.concatenate([answer.variables, weights[unknown]])), _typical(answer, noise)
    at = np.concatenate([typical.variables, weights[unknown]])
    nudges = NUDGE * np.diag(np.append(np.ones(count), np.abs(at[count:]) + 1e-9))
    table = np.array([[one.get(name, math.nan) for name in values] for one in map(named, [at, *(at + nudges)])])
    changes = table[1:] - table[0]
    # What is given moves only by the rounding of its root.
    changes[:, np.abs(changes).max(axis=0) <= 1e-11 * np.abs(table[0])] = 0
    root = (changes / np.diag(nudges)[:, None]).T @ _root(answer, typical, noise)
    return Estimated(values, root @ root.T, max(spare / repeats, 2.0))


def _root(answer: Answer, near: Answer, noise: float) -> Floats:
    """A square root of the covariance of the variables and unknown weights, by the slopes `near`."""
    (weights, own, _), at = answer.solved, near.variables

    def run(values: Floats) -> Floats:
        moved = answer.with_variables(values)
        return moved.shared @ weights + (moved.own * own[answer.record.owners]).sum(axis=1)

    nudges = NUDGE * np.diag(np.where(near.sides < 0, -1, 1))
    slopes = [(run(at + nudge) - run(at)) / nudge.sum() for nudge in nudges]
    jacobian = near.beside_starts(np.column_stack([*slopes, near.shared[:, np.isnan(near.known)]]))[0]
    # A time constant below a step trades against the dead time, but only for as long as it stays that short.
    lags = [2 * p.shape.pairs <= place < len(p.logs) for p in near.paths for place in range(len(p.variables))]
    brief = np.array(lags, bool) & (at < 0)
    jacobian = np.vstack([jacobian, noise / _BRIEF * np.eye(len(at), jacobian.shape[1])[brief]])
    sizes = np.linalg.norm(jacobian, axis=0) + 1e-12
    _, singular, axes = np.linalg.svd(jacobian / sizes, full_matrices=False)
    return noise * axes.T / sizes[:, None] / np.maximum(singular, 1e-9)


def _typical(answer: Answer, noise: float) -> Answer:
    """The answer, moved within its errors to where its slopes tell how large those are.

    Equal time constants have no slope for their difference. And a dead time just short of a row has a steep slope
    on that row, which a slightly longer one lacks.
    """
    trial = answer.replace(paths=tuple(_parted(path, _PARTED) for path in answer.paths))
    roots = np.split(_root(answer, trial, noise), np.cumsum([len(path.variables) for path in answer.paths]))
    paths = []
    for path, tried, root in zip(answer.paths, trial.paths, roots[:-1], strict=True):
        # The error of the gap falls as the gap grows. The gap that is as large as its error is the telling one.
        gap = math.sqrt(_PARTED * np.linalg.norm(root[0] - root[1])) if tried is not path else 0.0
        late, row = path.dead_time, math.ceil(path.dead_time)
        if path.shape.dead_time is None and not path.shape.direct and row - late < 2 * np.linalg.norm(root[-1]):
            late = row + NUDGE
        paths.append(dataclasses.replace(_parted(path, min(gap, 1.0)), dead_time=late))
    return answer.replace(paths=tuple(paths))


def _parted(path: Path, gap: float) -> Path:
    """With the logarithms of two fitted time constants at least this far apart."""
    if not path.shape.real or len(path.logs) != 2 or np.ptp(path.logs) >= gap:
        return path
    return dataclasses.replace(path, logs=tuple(np.mean(path.logs) + np.array([gap, -gap]) / 2))
