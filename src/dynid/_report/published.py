"""The cases, settings and errors of *Recovering the state and dynamics of autonomous system with partial states
solution using neural networks*."""

from dataclasses import dataclass
from typing import Any

from dynid._data.systems import System, system
from dynid._errors import InputError

BLOG = "oscillator"
_LORENZ = {"width": 128, "depth": 3, "features": ("x*y", "y*z", "z*x"), "learning_rate": (1e-3, 1e-4)}


@dataclass(frozen=True)
class Case:
    """`errors` are relative L2: each state's and then its derivative's, in the order of the system's states."""

    system_name: str
    measured: tuple[str, ...]
    errors: tuple[float, ...]
    epochs: tuple[int, ...] = (25_000,)

    @property
    def system(self) -> System:
        return system(self.system_name)

    @property
    def name(self) -> str:
        return f"{self.system_name}:{','.join(self.measured)}"

    @property
    def published(self) -> dict[str, float]:
        signals = (prefix + state for state in self.system.states for prefix in ("", "d_"))
        return dict(zip(signals, self.errors, strict=True))

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of `HiddenPhysics`."""
        return {"states": self.system.states, "epochs": self.epochs} | (_LORENZ if self.system_name == "lorenz" else {})


CASES = (
    Case("type-a", ("x1", "x2"), (3.90e-3, 9.58e-3, 2.60e-3, 8.03e-3)),
    Case("type-a", ("x1",), (9.10e-3, 3.88e-2, 1.10, 1.09)),
    Case("type-a", ("x2",), (1.16, 1.15, 1.04e-2, 7.27e-2)),
    Case("type-b", ("x1", "x2"), (1.78e-3, 1.52e-2, 1.55e-3, 1.07e-2)),
    Case("type-b", ("x1",), (2.43e-3, 2.33e-2, 1.16, 1.17)),
    Case("type-b", ("x2",), (1.21, 1.00, 2.27e-3, 2.30e-2)),
    Case("nonlinear", ("x1", "x2"), (4.44e-3, 3.28e-2, 2.25e-3, 1.36e-2)),
    Case("nonlinear", ("x1",), (2.51e-3, 2.34e-2, 8.35e-1, 8.96e-1)),
    Case("nonlinear", ("x2",), (9.64e-1, 8.29e-1, 5.20e-3, 4.21e-2)),
    Case("lorenz", ("x", "y", "z"), (1.62e-2, 8.53e-2, 2.07e-2, 1.25e-1, 1.62e-2, 1.61e-1), (100_000, 100_000)),
    Case("lorenz", ("x", "y"), (1.48e-2, 1.14e-1, 1.39e-2, 9.90e-2, 1.54, 1.47), (100_000, 50_000)),
    Case("lorenz", ("x",), (1.46e-2, 7.67e-2, 2.30, 1.07, 1.33, 1.23), (100_000, 50_000)),
)
TABLES = {name: number for number, name in enumerate(dict.fromkeys(case.system_name for case in CASES), 1)}


def chosen(names: list[str]) -> tuple[list[Case], bool]:
    """The paper's cases that `names` select, by system or by their own name, and whether the blog's is among them."""
    known = ["all", *TABLES, BLOG, *(case.name for case in CASES)]
    wanted = {name.lower().replace("_", "-").replace(" ", "") for name in names or ["all"]}
    if unknown := wanted - set(known):
        raise InputError(f"There is no case '{unknown.pop()}'. Choose from: {' '.join(known)}.")
    return [case for case in CASES if wanted & {"all", case.system_name, case.name}], bool(wanted & {"all", BLOG})
