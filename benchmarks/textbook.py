"""Textbook systems with polynomial fields, and the records drawn from them. It needs only NumPy and SciPy."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp

ROWS = 500
WARMUP = 50
NOISES = (0.01, 0.05)
GOOD_FORECAST = 0.1


@dataclass(frozen=True, eq=False)
class Textbook:
    """`equations` maps each state to its terms, which are spelled as their factors: ``"xxy"`` is x²y.

    A partial record shows the states in `partly`. Forecasts start from `other` and run for `horizon`, which for a
    chaotic system is a few Lyapunov times at most.
    """

    name: str
    equations: dict[str, dict[str, float]]
    start: tuple[float, ...]
    other: tuple[float, ...]
    duration: float
    horizon: float
    partly: str

    @property
    def states(self):
        return "".join(self.equations)

    @property
    def terms(self):
        return {(state, term) for state, terms in self.equations.items() for term in terms}

    @property
    def step(self):
        return self.duration / ROWS

    @property
    def cases(self):
        """(key, measured, noise, seeds). A partial record is far slower to fit, and gets one seed."""
        return [
            (f"{self.name}/{measured}/{noise}", measured, noise, range(seeds))
            for measured, seeds in ((self.states, 2), (self.partly, 1))
            for noise in NOISES
        ]

    def field(self, x):
        value = dict(zip(self.states, x, strict=True))
        return [
            sum(weight * math.prod(value[name] for name in term) for term, weight in terms.items())
            for terms in self.equations.values()
        ]

    @functools.cache  # noqa: B019  The systems live as long as the program.
    def run(self, start, rows):
        time = self.step * np.arange(rows)
        return time, solve_ivp(
            lambda _, x: self.field(x), time[[0, -1]], start, "DOP853", time, rtol=1e-10, atol=1e-12
        ).y.T

    def record(self, measured, noise, seed):
        """Times and measurements. `noise` is a share of each signal's standard deviation."""
        time, x = self.run(self.start, ROWS)
        x = x + noise * x.std(axis=0) * np.random.default_rng([seed, round(100 * noise)]).normal(size=x.shape)
        return time, x[:, [self.states.index(name) for name in measured]]

    def test(self, measured):
        """A run without noise from another start: `WARMUP` rows to find the state from, and then those to forecast."""
        time, x = self.run(self.other, WARMUP + round(self.horizon / self.step))
        return time, x[:, [self.states.index(name) for name in measured]]


def forecast_error(forecast, truth):
    """The RMS error after the warm-up, as a share of each signal's spread. A run that is lost counts as 1."""
    with np.errstate(all="ignore"):
        error = np.sqrt((((forecast - truth[WARMUP:]) / truth.std(axis=0)) ** 2).mean(axis=(-2, -1)))
    return np.fmin(error, 1.0)


# fmt: off
SYSTEMS = [
    Textbook("damped oscillator", {"x": {"x": -0.1, "y": 2}, "y": {"x": -2, "y": -0.1}},
             (2, 0), (-1, 1), 25, 15, "x"),
    Textbook("cubic oscillator", {"x": {"xxx": -0.1, "yyy": 2}, "y": {"xxx": -2, "yyy": -0.1}},
             (1.5, 0), (0, 1.2), 20, 10, "x"),
    Textbook("Van der Pol", {"x": {"y": 1}, "y": {"x": -1, "y": 1.5, "xxy": -1.5}},
             (0.2, 0), (-1, 2), 25, 15, "x"),
    Textbook("Duffing", {"x": {"y": 1}, "y": {"x": -0.2, "y": -0.2, "xxx": -1}},
             (2, 0), (-1, 1.5), 25, 15, "x"),
    Textbook("Lotka-Volterra", {"x": {"x": 1, "xy": -0.5}, "y": {"y": -0.75, "xy": 0.25}},
             (8, 1.5), (4, 4), 30, 15, "x"),
    Textbook("Brusselator", {"x": {"": 1, "x": -4, "xxy": 1}, "y": {"x": 3, "xxy": -1}},
             (1, 1), (2, 2), 20, 12, "x"),
    Textbook("FitzHugh-Nagumo", {"x": {"": 0.5, "x": 1, "y": -1, "xxx": -1 / 3},
                                 "y": {"": 0.056, "x": 0.08, "y": -0.064}},
             (-1, 1), (1, 0), 120, 60, "x"),
    Textbook("SIR", {"x": {"xy": -0.4}, "y": {"y": -0.1, "xy": 0.4}},
             (0.99, 0.01), (0.8, 0.02), 70, 50, "y"),
    Textbook("Rössler", {"x": {"y": -1, "z": -1}, "y": {"x": 1, "y": 0.2}, "z": {"": 0.2, "z": -5.7, "xz": 1}},
             (5, -5, 0.1), (-6, 2, 0.02), 30, 15, "xy"),
    Textbook("Chen", {"x": {"x": -35, "y": 35}, "y": {"x": -7, "y": 28, "xz": -1}, "z": {"z": -3, "xy": 1}},
             (-10, 0, 37), (5, 7, 20), 4, 1, "xy"),
    Textbook("Hopf normal form", {"x": {"x": 0.25, "y": -1, "xxx": -1, "xyy": -1},
                                  "y": {"x": 1, "y": 0.25, "xxy": -1, "yyy": -1}},
             (0.05, 0), (0, 0.3), 30, 15, "x"),
    Textbook("Selkov", {"x": {"x": -1, "y": 0.08, "xxy": 1}, "y": {"": 0.6, "y": -0.08, "xxy": -1}},
             (0.2, 0.5), (1, 1.5), 40, 20, "x"),
    Textbook("Rayleigh", {"x": {"y": 1}, "y": {"x": -1, "y": 1, "yyy": -1 / 3}},
             (0.2, 0), (-1, 1), 25, 15, "x"),
    Textbook("Sprott B", {"x": {"yz": 1}, "y": {"x": 1, "y": -1}, "z": {"": 1, "xy": -1}},
             (1, 0.5, 0.5), (-1, -0.5, 1), 40, 8, "xy"),
    Textbook("Shimizu-Morioka", {"x": {"y": 1}, "y": {"x": 1, "y": -0.75, "xz": -1}, "z": {"z": -0.45, "xx": 1}},
             (0.5, 0.5, 0.5), (-1, 0, 1), 50, 15, "x"),
]
# fmt: on
