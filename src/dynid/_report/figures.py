"""What the figures have in common."""

import os
from pathlib import Path

from matplotlib.figure import Figure

from dynid._files import atomic_writer

MEASURED, TRUTH, MODEL, RIVAL = "0.6", "0.15", "tab:orange", "tab:blue"


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    with atomic_writer(path) as stream:
        figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=130)
