"""Discovering equations: Lorenz with hidden states, and textbook systems beside PySINDy."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import Row, peer_python, relative, timed
from scipy.optimize import least_squares
from textbook import GOOD_FORECAST, NOISES, SYSTEMS, WARMUP, forecast_error

import dynid
from dynid._report.published import CASES


def recipe_seconds():
    """One two-state run of the paper's recipe, without start-up: as a plain Adam loop, and as `HiddenPhysics`."""
    case = CASES[0]
    data = case.system.sample()[0]
    with tempfile.TemporaryDirectory() as folder:
        data.to_frame().to_csv(path := Path(folder) / "data.csv", index=False)
        plain = timed(Path(__file__).with_name("adam_recipe.py"), path, 2, 64, 2, 25_000)[0]["loop_seconds"]
    started = time.perf_counter()
    dynid.fit(data, dynid.HiddenPhysics(**case.settings))
    return plain, time.perf_counter() - started


def lorenz_distance(model, affine, points):
    """How far the field is from every field with exactly Lorenz's seven terms, in the best affine coordinates.

    `affine` takes the model's states to the true ones, roughly. For an equivalent model the answer is rounding.
    """
    slopes = model.derivative(points)

    def gap(unknowns):
        change, (a, b, c, d, e, f, g) = unknowns[:12].reshape(4, 3), unknowns[12:]
        (x, y, z), moved = (points @ change[:3] + change[3]).T, slopes @ change[:3]
        lorenz = np.column_stack([a * y - b * x, c * x - d * y - e * x * z, f * x * y - g * z])
        return ((moved - lorenz) / moved.std(axis=0)).ravel() / np.sqrt(moved.size)

    start = np.append(affine, [10, 10, 28, 1, 1, 1, 8 / 3])
    return np.linalg.norm(least_squares(gap, start, x_scale=np.abs(start) + 1e-2, max_nfev=100).fun)


def lorenz_trial(measured, seed):
    data, truth = dynid.system("lorenz").sample(list(measured), noise=0.01, seed=seed)
    started = time.perf_counter()
    model = dynid.fit(data, dynid.SparseODE(degree=2), seed=seed).model
    trial = {"seconds": time.perf_counter() - started, "terms": model.settings["terms"]}
    run, true = model.estimate_states(data), np.column_stack([truth[name] for name in "xyz"])
    states = np.column_stack([*(run[name] for name in model.state_names), np.ones(len(true))])
    affine = np.linalg.lstsq(states, true)[0]
    hidden = [column for column, name in enumerate("xyz") if name not in measured]
    trial["error"] = max(relative((states @ affine)[:, column], true[:, column]) for column in hidden)
    points = states[::5, :-1] + np.random.default_rng(0).normal(size=states[::5, :-1].shape) * states[:, :-1].std(0)
    trial["equivalent"] = len(model.state_names) == 3 and bool(lorenz_distance(model, affine, points) < 1e-5)
    return trial


def lorenz_rows(measured, trials, plain, compiled):
    case = f"lorenz from {', '.join(measured)}, 1% noise"
    found = [one for one in trials if one["equivalent"] and one["terms"] <= 8 and one["error"] <= 1e-2]
    errors, seconds = ([one[key] for one in trials] for key in ("error", "seconds"))
    remark = f"aligned hidden states: median {np.median(errors):.1e}, worst {max(errors):.1e}"
    yield Row(case, f"equivalent, of {len(trials)} seeds", len(found), 18, remark, at_least=True)
    remark = (
        f"median {np.median(seconds):.1f}; {sum(one < compiled for one in seconds)} beat HiddenPhysics ({compiled:.1f})"
    )
    yield Row(case, "slowest fit (s)", max(seconds), plain, remark)


def sparse_lorenz(_):
    recipes = recipe_seconds()
    for measured in ("xy", "x"):
        yield from lorenz_rows(measured, [lorenz_trial(measured, seed) for seed in range(20)], *recipes)


def sparse_long(_):
    """The whole command on Lorenz from x and y, at the usual length and at ten times that."""
    system = dynid.system("lorenz")
    for factor in (1, 10):
        times = np.linspace(0, factor * system.duration, factor * (system.rows - 1) + 1)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "data.csv"
            system.sample(["x", "y"], noise=0.01, times=times)[0].to_frame().to_csv(path, index=False)
            arguments = ["-m", "dynid", "fit", path, "-yx", "-yy", "--model=sparse-ode", "--degree=2", "--json"]
            started = time.perf_counter()
            with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
                output, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
        seconds, terms = time.perf_counter() - started, json.loads(output)["settings"]["terms"]
        remark = f"{usage.ru_maxrss / 1024:.0f} MB; {terms} terms"
        yield Row(f"lorenz from x, y, {len(times)} rows", "command (s)", seconds, None, remark)


def _terms(formulas):
    """The (state, factors) of each term, spelled as in textbook.py."""
    for line in formulas.lines:
        state, right = line.split("' = ")
        for term in right.replace(" - ", " + ").split(" + "):
            powers = (factor.partition("^") for factor in term.lstrip("-").split("*") if factor[0].isalpha())
            yield state, "".join(name * int(power or 1) for name, _, power in powers)


def textbook_trial(system, measured, noise, seed):
    """With default settings: neither the number of states nor the degree is given."""
    (times, y), (later, test) = system.record(measured, noise, seed), system.test(measured)
    started = time.perf_counter()
    result = dynid.fit(dynid.Data(outputs=dict(zip(measured, y.T, strict=True)), time=times), dynid.SparseODE())
    trial, model = {"seconds": time.perf_counter() - started}, result.model
    try:
        if model.state_names == tuple(measured):
            run = model.simulate(times=later[WARMUP - 1 :], initial=dict(zip(measured, test[WARMUP - 1], strict=True)))
        else:
            record = dynid.Data(outputs=dict(zip(measured, test.T, strict=True)), time=later)
            run = model.simulate(record, warmup=WARMUP)
        error = forecast_error(np.column_stack([run[name][WARMUP - len(test) :] for name in measured]), test)
    except dynid.DivergenceError:
        error = 1.0
    return trial | {"error": float(error), "exact": set(_terms(result.formulas[0])) == system.terms}


def textbook_rows(ours, peer):
    """Both are trials by "system/measured/noise"."""

    def summary(results, keys, full):
        trials = [trial for key in keys for trial in results[key]]
        found = sum(trial["exact"] if full else trial["error"] < GOOD_FORECAST for trial in trials)
        return np.median([trial["error"] for trial in trials]), f"{found}/{len(trials)}"

    for full, noise in itertools.product((True, False), NOISES):
        keys = [f"{system.name}/{system.states if full else system.partly}/{noise}" for system in SYSTEMS]
        for case, group in [*((key.replace("/", ", "), [key]) for key in keys), (None, keys)]:
            (error, found), (rival, rival_found) = summary(ours, group, full), summary(peer, group, full)
            remark = f"{'true terms' if full else 'good forecasts'} {found}; PySINDy {rival:.2g} and {rival_found}"
            every = f"all, {'fully' if full else 'partly'} measured, {noise:.0%} noise"
            yield Row(case or every, "median forecast error", error, None if case else rival / 2, remark)


def sparse_textbook(_):
    peer = timed(Path(__file__).with_name("pysindy_peer.py"), python=peer_python("pysindy"))[0]
    ours = {
        key: [textbook_trial(system, measured, noise, seed) for seed in seeds]
        for system in SYSTEMS
        for key, measured, noise, seeds in system.cases
    }
    yield from textbook_rows(ours, peer)


SIMULATED = [sparse_lorenz, sparse_long, sparse_textbook]
