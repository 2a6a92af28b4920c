"""Accuracy and time on the simulated systems of the two founding texts."""

import os
import tempfile
from pathlib import Path

import numpy as np
from common import Row, command, relative, timed

import dynid
from dynid._report.published import CASES

# Each case's system, and the published errors of each measured state and of its derivative.
PUBLISHED = [
    (case.system_name, {state: (case.published[state], case.published[f"d_{state}"]) for state in case.measured})
    for case in CASES
]


def fitted(system, measured, noise, seed):
    data, truth = system.sample(list(measured), noise=noise, seed=seed)
    return dynid.fit(data, dynid.NeuralODE(states=len(system.states)), seed=seed).model, data, truth


def clean(_):
    for name, published in PUBLISHED:
        system, case = dynid.system(name), f"{name} from {', '.join(published)}"
        model, data, truth = fitted(system, published, 0.0, 0)
        states, run = model.estimate_states(data), model.simulate(data, initial="fitted")
        for index, (prefix, measure) in enumerate([("", "state"), ("d_", "derivative")]):
            errors = {state: relative(states[prefix + state], truth[prefix + state]) for state in published}
            gain = min(published[state][index] / error for state, error in errors.items())
            yield Row(
                case,
                f"{measure}: times below the paper",
                gain,
                100,
                f"error {max(errors.values()):.1e}",
                True,
            )
        yield Row(case, "free run", max(relative(run[state], truth[state]) for state in published), 1e-3)
        if len(system.states) == 2:
            times = np.linspace(0, 2 * system.duration, 2 * system.rows - 1)
            run, later = model.simulate(times=times, initial="fitted"), slice(system.rows, None)
            truth = system.sample(times=times)[1]
            yield Row(
                case,
                "forecast",
                max(relative(run[state][later], truth[state][later]) for state in published),
                1e-2,
            )


def noisy(_):
    for name, published in PUBLISHED:
        system, case, errors = dynid.system(name), f"{name} from {', '.join(published)}, 2% noise", []
        for seed in range(10):
            model, data, truth = fitted(system, published, 0.02, seed)
            runs = model.estimate_states(data), model.simulate(data, initial="fitted")
            errors.append([max(relative(run[state], truth[state]) for state in published) for run in runs])
        targets = {"state": 0.01, "free run": 0.02 if len(system.states) == 2 else None}
        for (measure, target), column in zip(targets.items(), np.transpose(errors), strict=True):
            yield Row(case, f"{measure}, median of 10 seeds", np.median(column), target, f"worst {column.max():.2g}")


def oscillator(_):
    system = dynid.system("oscillator")
    train, test = (system.sample("x1", seed=seed, initial={"x1": seed, "x2": 0.3})[0] for seed in (0, 1))
    model = dynid.fit(train, dynid.ARX()).model
    for run in (model.predict(test, warmup=2), model.simulate(test, warmup=2)):
        yield Row(
            "oscillator, ARX",
            f"test {run.score.kind} error (%)",
            100 * relative(run["x1"][2:], test["x1"][2:]),
            1e-6,
        )


def speed(_):
    """Whole commands, beside the whole Adam recipe at the paper's sizes and epochs.

    An Adam epoch costs the same whatever is measured, so the recipe runs once for each system, with the smallest
    number of epochs that the paper gives for it.
    """
    recipes = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        for index, (name, published) in enumerate(PUBLISHED):
            system = dynid.system(name)
            system.sample(list(published))[0].to_frame().to_csv(path, index=False)
            states = len(system.states)
            if name not in recipes:
                sizes = (64, 2, 25_000) if states == 2 else (128, 3, 150_000)
                recipes[name] = timed(Path(__file__).with_name("adam_recipe.py"), path, states, *sizes)[1]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder) / f"cache{index}")}
            arguments = [
                "fit",
                path,
                *(f"-y{state}" for state in published),
                "--model",
                "neural-ode",
                "--states",
                states,
            ]
            cold, *warm = (
                command(*arguments, "--save", Path(folder) / "m.dynid", environment=environment)[1] for _ in range(4)
            )
            remark = f"Adam {recipes[name]:.0f} s; warm {np.median(warm):.2f} s; "
            remark += f"cold {cold:.1f} s ({recipes[name] / cold:.0f} times)"
            case = f"{name} from {', '.join(published)}"
            yield Row(
                case,
                "times faster, warm",
                recipes[name] / np.median(warm),
                10 if states == 2 else 100,
                remark,
                True,
            )
