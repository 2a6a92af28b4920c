"""Refitting the winner on all rows, and making sure that it does not misbehave off the record.

Nonlinear models that fit a short record equally well can differ wildly on other inputs. Those that stay near
their rivals' median there are the safer ones.
"""

from collections.abc import Sequence

import numpy as np

from dynid._data.data import Experiment
from dynid._dynamics.scaling import Scaling
from dynid._families.family import Family, Task
from dynid._families.judge import LOST, Fit, Judge
from dynid._families.lags import filled

_REPEATS = 6
_RIVALS = 8
_DISSENT_WEIGHT = 3.0


def _rehearsal(experiments: Sequence[Experiment], units: Scaling, random: np.random.Generator) -> Judge:
    """Experiments that warm up on real rows and go on with inputs of the same values and spectrum, in a new order."""
    runs = []
    real = max(experiments, key=len)
    u, warmup = filled(real.inputs), min(len(real) // 4 + 1, 32)
    for _ in range(_REPEATS):
        spectrum = np.fft.rfft(u - u.mean(axis=0), axis=0)
        # One phase for all inputs keeps their correlations.
        mixed = np.fft.irfft(spectrum * np.exp(2j * np.pi * random.uniform(size=(len(spectrum), 1))), len(u), axis=0)
        made_up = np.take_along_axis(np.sort(u, axis=0), mixed.argsort(axis=0).argsort(axis=0), axis=0)
        made_up = np.roll(made_up, warmup - ((made_up - u[warmup - 1]) ** 2).sum(axis=1).argmin(), axis=0)
        outputs = np.vstack([real.outputs[:warmup], np.tile(units.offset, (len(u) - warmup, 1))])
        runs.append(Experiment(real.name, real.time, np.vstack([u[:warmup], made_up[warmup:]]), outputs))
    return Judge(runs, [warmup] * _REPEATS, units)


def refit(family: Family, winner: Fit, task: Task) -> tuple[Fit, Fit]:
    """The candidate that is finally chosen, and its refit on `task`."""
    if winner.model.dynamics.linear or len(winner.rivals) < 3 or not task.columns.inputs:
        return winner, family.refine(winner, task)
    rivals, errors = zip(*winner.rivals[:_RIVALS], strict=True)
    refits = [family.refine(rival, task) for rival in rivals]
    stage = _rehearsal(task.experiments, task.outputs, task.random())
    runs = np.clip([stage.residuals(fit.model, None) for fit in refits], -1e6, 1e6)
    dissent = np.minimum((runs - np.median(runs, axis=0)) ** 2, LOST**2).mean(axis=(1, 2))
    best = int(np.argmin(np.array(errors) + _DISSENT_WEIGHT * dissent))
    return rivals[best], refits[best]
