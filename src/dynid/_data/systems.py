"""Built-in simulated systems, for demonstrations and tests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dynid._data.data import Data
from dynid._errors import InputError
from dynid._types import Floats


@dataclass(frozen=True, eq=False)
class System:
    """A known system that can be sampled.

    Attributes
    ----------
    states, inputs
        Names. Inputs are drawn uniformly from [0, 1] and held between rows.
    field
        ``field(x, u)``, the time derivative of the states.
    start, duration, rows
        The default record.
    advance
        ``advance(x, u, step)`` for a system defined by its own stepping rule. The others are integrated.
    """

    name: str
    states: tuple[str, ...]
    field: Callable[[Floats, Floats], Sequence[float] | Floats]
    start: tuple[float, ...]
    duration: float
    rows: int
    inputs: tuple[str, ...] = ()
    advance: Callable[[Floats, Floats, float], Floats] | None = None

    def sample(
        self,
        measured: Sequence[str] | str | None = None,
        *,
        noise: float = 0.0,
        seed: int = 0,
        times: Floats | None = None,
        initial: Mapping[str, float] | None = None,
    ) -> tuple[Data, Data]:
        """Simulate one record.

        Parameters
        ----------
        measured
            The states that the record shows. All of them by default.
        noise
            The standard deviation of the added noise, as a fraction of each signal's own.
        times, initial
            Replace the default times, and the default start of the named states.

        Returns
        -------
        The record, and the truth: every state without noise, and its time derivative as ``d_NAME``.
        """
        shown = self.states if measured is None else [measured] if isinstance(measured, str) else measured
        for name in [*shown, *(initial or {})]:
            if name not in self.states:
                raise InputError(f"'{self.name}' has no state '{name}'. Its states are {', '.join(self.states)}.")
        random = np.random.default_rng(seed)
        time = np.linspace(0, self.duration, self.rows) if times is None else np.asarray(times, float)
        u = random.uniform(size=(len(time), len(self.inputs)))
        start = dict(zip(self.states, self.start, strict=True)) | dict(initial or {})
        x = self._solve(np.array(list(start.values()), float), time, u)
        slopes = np.array([self.field(*row) for row in zip(x, u, strict=True)])
        noisy = dict(zip(self.states, (x + noise * x.std(axis=0) * random.normal(size=x.shape)).T, strict=True))
        names = [*self.states, *(f"d_{name}" for name in self.states)]
        inputs = dict(zip(self.inputs, u.T, strict=True))
        truth = Data(outputs=dict(zip(names, np.hstack([x, slopes]).T, strict=True)), inputs=inputs, time=time)
        return Data(outputs={name: noisy[name] for name in shown}, inputs=inputs, time=time), truth

    def _solve(self, start: Floats, time: Floats, u: Floats) -> Floats:
        if self.advance is not None:
            x = [start]
            for held, step in zip(u, np.diff(time), strict=False):
                x.append(self.advance(x[-1], held, step))
            return np.array(x)
        from scipy.integrate import solve_ivp

        span = time[[0, -1]]
        return solve_ivp(lambda _, x: self.field(x, u[0]), span, start, "DOP853", time, rtol=1e-13, atol=1e-13).y.T


_SPRING, _PUSH = np.array([[0.0, 1.0], [-0.1, -1e-6]]), np.array([[0.0], [1.0]])
_PAIR = ("x1", "x2")
SYSTEMS = {
    entry.name: entry
    for entry in [
        System("type-a", _PAIR, lambda x, _: (0.3 * x[1], -0.7 * x[0]), (1, 0), 50, 501),
        System("type-b", _PAIR, lambda x, _: (x[1] - 0.4 * x[0], 0.5 * x[1] - 0.8 * x[0]), (1, 0), 20, 201),
        System("nonlinear", _PAIR, lambda x, _: (x[0] - x[1], x[0] ** 2 - x[1]), (0.5, 0.25), 20, 201),
        System(
            "lorenz",
            ("x", "y", "z"),
            lambda x, _: (10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]),
            (-10, -10, 15),
            2.5,
            251,
        ),
        System(
            "oscillator",
            _PAIR,
            lambda x, u: _SPRING @ x + _PUSH @ u,
            (0.5, 0.5),
            199.5,
            400,
            inputs=("u",),
            advance=lambda x, u, step: np.linalg.solve(np.eye(2) - step * _SPRING, x + step * _PUSH @ u),
        ),
    ]
}


def system(name: str) -> System:
    """A built-in system: ``type-a``, ``type-b``, ``nonlinear``, ``lorenz`` or ``oscillator``."""
    key = name.lower().replace("_", "-")
    if key not in SYSTEMS:
        raise InputError(f"There is no built-in system '{name}'. Choose one of: {', '.join(SYSTEMS)}.")
    return SYSTEMS[key]
