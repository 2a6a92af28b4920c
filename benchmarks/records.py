"""Accuracy on measured records, by the scoring rules of their sources."""

import time
from pathlib import Path

import numpy as np
from common import Row

import dynid

DRIVEN = [
    # record, test file, unit, its size in volts, family, target
    ("cascaded_tanks", "test.csv", "V", 1.0, dynid.StateSpace, 0.62),
    ("silverbox", "test_multisine.csv", "mV", 1e-3, dynid.StateSpace, 7.0),
    ("wiener_hammerstein", "test.csv", "mV", 1e-3, dynid.StateSpace, 43.5),
    ("cascaded_tanks", "test.csv", "V", 1.0, dynid.NARX, 0.41),
    ("silverbox", "test_multisine.csv", "mV", 1e-3, dynid.NARX, 0.5),
]
SEEDS = range(3)


def scored(train, family, test, warmup, size):
    """The test error over several seeds: the median, then a remark with the worst and the median time."""
    errors, seconds = [], []
    for seed in SEEDS:
        started = time.perf_counter()
        model = dynid.fit(train, family(), seed=seed).model
        seconds.append(time.perf_counter() - started)
        errors.append(next(iter(model.simulate(test, warmup=warmup).score.rmse.values())) / size)
    return np.median(errors), f"worst seed {max(errors):.4g}; fit in {np.median(seconds):.1f} s"


def driven(data: Path):
    for record, test, unit, size, family, target in DRIVEN:
        train = dynid.read(data / record / "train.csv", inputs="u", outputs="y")
        error, remark = scored(train, family, data / record / test, 50, size)
        yield Row(f"{record}, {family.__name__}", f"test free-run RMSE ({unit})", error, target, remark)


def pendulum(data: Path):
    train = dynid.read(data / "single_pendulum" / "train.csv", outputs="theta")
    error, remark = scored(train, dynid.NeuralODE, data / "single_pendulum" / "test.csv", round(1 / train.dt), 1.0)
    yield Row("single_pendulum, theta alone, NeuralODE", "test free-run RMSE (rad)", error, 0.05, remark)
