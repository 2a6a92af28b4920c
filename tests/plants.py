"""Simulated plants with known answers."""

from pathlib import Path

import numpy as np
from scipy import signal

import dynid

SHARED = Path(__file__).parents[2] / "shared" / "data"
STEP, GAIN, OFFSET = 0.5, 2.0, 10.0
NUMERATOR, DENOMINATOR, _ = signal.cont2discrete(([GAIN * 0.5], [1, 0.6, 0.5]), STEP)


def respond(u, delay=0):
    return signal.lfilter(np.r_[np.zeros(delay), NUMERATOR[0]], DENOMINATOR, u)


def driven(rows=400, *, seed=0, noise=0.0, delay=0, shape=lambda y: y):
    """A damped oscillator, already in motion at the first row."""
    random = np.random.default_rng(seed)
    u = np.repeat(random.normal(size=rows + 100), 3)[: rows + 100]
    y = OFFSET + shape(respond(u, delay)) + noise * random.normal(size=len(u))
    return dynid.Data({"y": y[100:]}, {"u": u[100:]}, dt=STEP)


def changed(data, **columns):
    """The record with some columns, or `time`, replaced."""

    def take(names):
        return {name: columns.get(name, data[name]) for name in names}

    return dynid.Data(take(data.output_names), take(data.input_names), time=columns.get("time", data.time))


def rows(data, kept):
    return changed(
        data, time=data.time[kept], **{name: data[name][kept] for name in data.input_names + data.output_names}
    )


def relative(estimate, truth):
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)
