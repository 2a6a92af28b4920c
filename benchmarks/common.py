"""What the benchmarks share."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
from platformdirs import user_cache_path

PEERS = user_cache_path("dynid") / "peers"


@dataclass
class Row:
    case: str
    measure: str
    value: float
    target: float | None
    remark: str = ""
    at_least: bool = False

    @property
    def missed(self):
        return self.target is not None and not (
            self.value >= self.target if self.at_least else self.value <= self.target
        )

    def __str__(self):
        target = "" if self.target is None else f"{'≥' if self.at_least else '≤'} {self.target:.3g}"
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.{4 if self.value >= 0.1 else 2}g}"
        return f"| {self.case} | {self.measure} | {value} | {target}{' MISSED' * self.missed} | {self.remark} |"


def relative(estimate, truth):
    """The relative L2 error."""
    return np.linalg.norm(estimate - truth) / np.linalg.norm(truth)


def timed(*arguments, environment=None, python=sys.executable):
    """The JSON that a Python program prints, and its whole time."""
    started = time.perf_counter()
    done = subprocess.run([python, *map(str, arguments)], stdout=subprocess.PIPE, check=True, env=environment)
    return json.loads(done.stdout), time.perf_counter() - started


def peer_python(*requirements):
    """The interpreter of a peer's own environment, which is made on first use."""
    folder = PEERS / "+".join(requirements)
    if not (folder / ".installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *requirements], check=True)
        (folder / ".installed").touch()
    return folder / "bin" / "python"


def command(*arguments, environment=None):
    return timed("-m", "dynid", *arguments, "--json", environment=environment)
