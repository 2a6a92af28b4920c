"""The two founding methods as published: their errors, and their time beside TensorFlow and Keras."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from common import Row, command, peer_python, relative, timed

import dynid
from dynid._report import blog
from dynid._report.published import CASES

LINEAR = {"kind": "linear", "lags": 2, "input_lags": 2, "delays": 1}


def tensorflow(*arguments):
    script, quiet = Path(__file__).with_name("tensorflow_recipes.py"), os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
    return timed(script, *arguments, python=peer_python("tensorflow-cpu"), environment=quiet)


def tables(_):
    with tempfile.TemporaryDirectory() as folder:
        outcomes = {outcome["case"]: outcome for outcome in command("reproduce", "--out", folder)[0]["cases"]}
    for case in CASES:
        errors = outcomes[case.name]["recipe"]["errors"]
        worst = max(errors[name] / case.published[name] for name in errors if name.removeprefix("d_") in case.measured)
        yield Row(case.name, "worst measured error over the published one", worst, 3)


def activations(_):
    """On a system of the paper's kind that is not one of its cases."""
    times = np.linspace(0, 30, 301)
    data, truth = dynid.system("nonlinear").sample("x1", times=times, initial={"x1": 0.8, "x2": 0.5})
    for activation in ("sin", "tanh", "swish", "gelu"):
        errors = []
        for seed in range(3):
            model = dynid.fit(data, dynid.HiddenPhysics(states=2, activation=activation), seed=seed).model
            errors.append([relative(model.estimate_states(data)[name], truth[name]) for name in ("x1", "d_x1")])
        state, derivative = np.median(errors, axis=0)
        yield Row(activation, "state error, median of 3 seeds", state, None, f"derivative {derivative:.1e}")


def epochs(_):
    """In three alternating rounds, against the quicker of TensorFlow's two ways to take the time derivative."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        for case in (CASES[0], CASES[9]):
            data, settings = case.system.sample()[0], case.settings | {"learning_rate": 1e-3}
            data.to_frame().to_csv(path, index=False)

            def seconds(count, data=data, settings=settings):
                started = time.perf_counter()
                dynid.fit(data, dynid.HiddenPhysics(**settings | {"epochs": count}))
                return time.perf_counter() - started

            seconds(100)
            rounds = []
            for _ in range(3):
                peer = tensorflow("hidden-physics", path, settings.get("width", 64), settings.get("depth", 2), 500)[0]
                rounds.append([(seconds(2100) - seconds(100)) / 2000, peer["forward_slopes"], peer["backward_slopes"]])
            ours, forward, backward = 1e3 * np.median(rounds, axis=0)
            remark = f"{ours:.2f} ms; TensorFlow {forward:.2f} ms forward, {backward:.2f} ms backward"
            yield Row(case.system_name, "times faster for each epoch", min(forward, backward) / ours, 2, remark, True)


def linear_network(_):
    for label, options in {"decaying rate": {}, "constant rate": {"learning_rate": 1e-3}}.items():
        found = []
        for seed in range(5):
            train, validation, test = blog.runs(seed)
            model = dynid.fit(train, dynid.NARX(**LINEAR, **options), validation=validation, seed=seed).model
            found.append(blog.percentages(blog.errors(model, test), test))
        for kind, target in {"one_step": 0.0006, "free_run": 0.05}.items():
            errors = [one[kind] for one in found]
            measure, remark = f"{kind} error (%), median of 5 seeds", f"worst {max(errors):.2g}"
            yield Row(label, measure, np.median(errors), None if options else target, remark)
    exact = []
    for train, _, test in map(blog.runs, range(50)):
        model = dynid.fit(train, dynid.ARX(lags=2, input_lags=2, delays=1)).model
        exact.append(blog.percentages(blog.errors(model, test), test))
    for kind in ("free_run", "out_of_step"):
        errors = [one[kind] for one in exact]
        remark = f"{min(errors):.2g} to {max(errors):.2g}"
        yield Row("exact model", f"{kind} error (%), median of 50 seeds", np.median(errors), None, remark)
    yield from _beside_keras()


def _beside_keras():
    """Both in a fresh process, compiling included. Importing JAX or TensorFlow is left out."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{name}.csv" for name in ("train", "validation", "test")]
        for path, run in zip(paths, blog.runs(0), strict=True):
            np.savetxt(path, np.hstack(dynid.regressor_table(run, past=2)[:2]), delimiter=",")
        keras = tensorflow("arx", *paths)[0]
        for cache in ("cold", "warm"):
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder) / "cache")}
            ours = command("reproduce", "oscillator", "--out", folder, environment=environment)[0]["cases"][0]["recipe"]
            remark = f"{ours['seconds']:.2f} s; Keras {keras['seconds']:.1f} s, one step {keras['percent']:.2g}%"
            yield Row(f"linear network, {cache}", "times faster", keras["seconds"] / ours["seconds"], 20, remark, True)
