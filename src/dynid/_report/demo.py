"""The built-in demonstration: fit a simulated system from one noisy signal, and plot the result."""

import os
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dynid._data.data import Data
from dynid._data.systems import System
from dynid._errors import DivergenceError
from dynid._families.neural_ode import NeuralODE
from dynid._families.statespace import StateSpace
from dynid._model.model import Model
from dynid._report.figures import MEASURED, MODEL, TRUTH, save
from dynid._search.fit import fit
from dynid._search.result import Result

_NOISE = 0.02


def demonstrate(system: System, path: str | os.PathLike[str], *, seed: int, progress: bool) -> Result:
    data, _ = system.sample(system.states[:1], noise=_NOISE, seed=seed)
    family = (StateSpace if system.inputs else NeuralODE)(states=len(system.states))
    result = fit(data, family, seed=seed, progress=progress)
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    axes = figure.subplot_mosaic([["run", "phase"], ["hidden", "phase"]], width_ratios=[2, 1])
    _plot_run(axes["run"], system, result.model, data, seed)
    states, measured = result.model.estimate_states(data), system.states[0]
    hidden = [name for name, verdict in result.states.items() if verdict != "measured"]
    for name in hidden:
        axes["hidden"].plot(states.time, states[name], label=name)
    axes["hidden"].set(xlabel="time", title="Hidden states, in the model's own coordinates")
    axes["hidden"].legend(loc="upper right")
    axes["hidden"].sharex(axes["run"])
    axes["phase"].plot(result.model.simulate(data, initial="fitted")[measured], states[hidden[0]], color=MODEL)
    axes["phase"].set(xlabel=measured, ylabel=hidden[0], title="Phase portrait")
    figure.suptitle(f"{system.name}: learned from {measured} alone, with {_NOISE:.0%} noise")
    save(figure, path)
    return result


def _plot_run(axes: Any, system: System, model: Model, data: Data, seed: int) -> None:
    """One free run through the record and on past its end."""
    name, times = system.states[0], np.arange(3 * system.rows // 2) * (data.dt or 1.0)
    future, truth = system.sample([name], times=times, seed=seed)
    try:
        run = model.simulate(future, initial="fitted")
    except DivergenceError as error:
        run = error.run
    axes.plot(data.time, data[name], ".", color=MEASURED, markersize=4, label="measured")
    axes.plot(truth.time, truth[name], color=TRUTH, linewidth=0.8, label="truth")
    axes.set_ylim(axes.get_ylim())
    axes.plot(run.time, run[name], "--", color=MODEL, label="free run")
    axes.axvspan(data.time[-1], times[-1], color="0.93", zorder=0, label="forecast")
    axes.set(ylabel=name, xlim=times[[0, -1]])
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
