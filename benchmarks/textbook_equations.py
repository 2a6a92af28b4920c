"""Textbook systems, fitted with no guesses. Each is one Python function, which SciPy integrates to make the data."""

import inspect
import time
from dataclasses import dataclass

import numpy as np
from common import Row
from scipy.integrate import solve_ivp

import dynid


@dataclass
class Case:
    """`function` takes the time, the states and then the parameters. `known` are the states whose start is given."""

    function: object
    start: list
    parameters: list
    times: np.ndarray
    measured: str
    known: str = ""
    noise: float = 0.02

    @property
    def names(self):
        names = list(inspect.signature(self.function).parameters)[1:]
        return names[: len(self.start)], names[len(self.start) :]

    def sample(self, seed):
        """A record, with noise in proportion to the spread of each signal."""
        states = solve_ivp(
            lambda t, x: self.function(t, *x, *self.parameters),
            self.times[[0, -1]],
            self.start,
            "LSODA",
            self.times,
            rtol=1e-10,
            atol=1e-14,
        ).y
        noise = self.noise * np.random.default_rng(seed).normal(size=states.shape)
        noisy = dict(zip(self.names[0], states + states.std(axis=1)[:, None] * noise, strict=True))
        return dynid.Data({name: noisy[name] for name in self.measured.split()}, time=self.times)

    @property
    def equations(self):
        starts = dict(zip(self.names[0], self.start, strict=True))
        return dynid.Equations([self.function, *(f"{name}(0) = {starts[name]}" for name in self.known.split())])


def van_der_pol(t, x, v, mu, k):
    return v, mu * (1 - x**2) * v - k * x


def fitzhugh_nagumo(t, v, w, a, b, c):
    return c * (v - v**3 / 3 + w), -(v - a + b * w) / c


def rossler(t, x, y, z, a, b, c):
    return -y - z, x + a * y, b + z * (x - c)


def forced_duffing(t, x, v, damping, k, cubic, force, omega):
    return v, -damping * v - k * x - cubic * x**3 + force * np.cos(omega * t)


def pendulum(t, angle, speed, gravity, damping):
    return speed, -gravity * np.sin(angle) - damping * speed


def dry_friction(t, x, v, k, friction):
    return v, -k * x - friction * np.sign(v)


def brusselator(t, x, y, a, b):
    return a + x**2 * y - (b + 1) * x, b * x - x**2 * y


def goodwin(t, x, y, z, a, n, k1, k2, k3):
    return a / (1 + z**n) - k1 * x, x - k2 * y, y - k3 * z


def seir(t, s, e, i, beta, sigma, gamma):
    return -beta * s * i / 1e6, beta * s * i / 1e6 - sigma * e, sigma * e - gamma * i


def monod(t, biomass, substrate, growth, half, demand):
    rate = growth * substrate / (half + substrate) * biomass
    return rate, -demand * rate


def two_compartments(t, gut, plasma, tissue, ka, ke, k12, k21):
    return -ka * gut, ka * gut - (ke + k12) * plasma + k21 * tissue, k12 * plasma - k21 * tissue


def enzyme(t, s, c, p, bind, release, turnover):
    bound = bind * (1e-8 - c) * s - release * c
    return -bound, bound - turnover * c, turnover * c


def robertson(t, a, b, c, k1, k2, k3):
    return -k1 * a + k3 * b * c, k1 * a - k3 * b * c - k2 * b**2, k2 * b**2


def oregonator(t, x, y, z, s, q, w):
    return s * (y + x * (1 - q * x - y)), (z - (1 + x) * y) / s, w * (x - z)


def cooling_reactor(t, c, temperature, k0, activation, heat, cooling):
    rate = k0 * np.exp(-activation / temperature) * c
    return -rate, heat * rate - cooling * (temperature - 300)


def _decades(first, last, rows):
    return np.append(0, np.logspace(first, last, rows))


CASES = [
    Case(van_der_pol, [2, 0], [3, 1.2], np.linspace(0, 40, 200), "x"),
    Case(fitzhugh_nagumo, [-1, 1], [0.2, 0.2, 3], np.linspace(0, 20, 100), "v"),
    Case(rossler, [1, 5, 0.1], [0.2, 0.2, 5.7], np.linspace(0, 200, 2000), "y"),
    Case(forced_duffing, [1, 0], [0.3, -1, 1, 0.5, 1.2], np.linspace(0, 60, 400), "x"),
    Case(pendulum, [3, 0], [64, 0.07], np.linspace(0, 30, 1500), "angle"),
    Case(dry_friction, [1, 0], [40, 1.3], np.linspace(0, 6, 300), "x"),
    Case(brusselator, [1, 1], [1, 3], np.linspace(0, 30, 60), "x"),
    Case(goodwin, [0.1, 0.2, 2.5], [1, 12, 0.4, 0.3, 0.5], np.linspace(0, 60, 80), "x z"),
    Case(seir, [999_990, 0, 10], [0.6, 0.2, 0.14], np.linspace(0, 150, 50), "i", "s e i"),
    Case(monod, [0.05, 10], [0.4, 0.8, 2.1], np.linspace(0, 16, 17), "biomass substrate"),
    Case(two_compartments, [100, 0, 0], [2, 0.15, 0.5, 0.2], _decades(-1, 1.7, 14), "plasma", "gut plasma tissue"),
    Case(enzyme, [1e-5, 0, 0], [1e7, 50, 10], _decades(-4, 3, 40), "c p", "s c p"),
    Case(robertson, [1, 0, 0], [0.04, 3e7, 1e4], _decades(-5, 5, 40), "a b c", "a b c"),
    Case(oregonator, [1, 2, 3], [77.27, 8.375e-6, 0.161], np.linspace(0, 120, 240), "y z", "x y z"),
    Case(cooling_reactor, [1, 320], [2e9, 8000, 60, 0.05], np.linspace(0, 60, 40), "c temperature"),
]


def textbook(_, cases=CASES, seeds=range(3)):
    """A fit has found the optimum if it leaves no more than the noise."""
    for case in cases:
        found, seconds, worst = 0, [], 0.0
        for seed in seeds:
            data, started = case.sample(seed), time.process_time()
            result = dynid.fit(data, case.equations, seed=seed)
            seconds.append(time.process_time() - started)
            states = result.model.estimate_states(data)
            error = max(np.std(states[name] - data[name]) / data[name].std() for name in data.output_names)
            fitted = [result.parameters[name].value for name in case.names[1]]
            worst = max(worst, np.abs(np.divide(fitted, case.parameters) - 1).max())
            covered = (
                abs(result.parameters[name].value - true) <= 4 * result.parameters[name].std + 1e-3 * abs(true)
                for name, true in zip(case.names[1], case.parameters, strict=True)
            )
            found += error < 1.5 * case.noise and all(covered)
        name = f"{case.function.__name__.replace('_', ' ')} from {', '.join(case.measured.split())}"
        remark = f"worst parameter off by {worst:.1%}; first fit {seconds[0]:.1f} s, slowest {max(seconds):.1f} s"
        yield Row(name, f"found, of {len(seeds)} seeds", found, None, remark)
