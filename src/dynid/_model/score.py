"""How far a run is from the measurements."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dynid._types import Floats


@dataclass(frozen=True)
class Score:
    """The error of a run over the measured rows after its warm-up. It is raw: nothing is aligned or shifted.

    Attributes
    ----------
    horizon
        None for a free run, and k for predictions k rows ahead.
    rmse
        The root mean square error of each output, in its own units.
    relative
        The mean over the outputs, in squares, of the error divided by the output's spread in the training data.
    rows
        How many rows were scored.
    """

    horizon: int | None
    rmse: dict[str, float]
    relative: float
    rows: int

    @classmethod
    def of(cls, errors: Floats, names: tuple[str, ...], spreads: Floats, horizon: int | None) -> Self | None:
        """The score of `errors` [row, output], which are NaN where nothing counts. None if nothing does."""
        seen = ~np.isnan(errors)
        scored = np.flatnonzero(seen.any(axis=0))
        if not len(scored):
            return None
        rmse = np.sqrt(np.nanmean(errors[:, scored] ** 2, axis=0))
        relative = float(np.sqrt(np.mean((rmse / spreads[scored]) ** 2)))
        by_name = {names[column]: float(value) for column, value in zip(scored, rmse, strict=True)}
        return cls(horizon, by_name, relative, int(seen.any(axis=1).sum()))

    @property
    def kind(self) -> str:
        """``free-run`` or, for instance, ``5-step``."""
        return "free-run" if self.horizon is None else f"{self.horizon}-step"

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "rmse": self.rmse, "relative": self.relative, "rows": self.rows}

    def __str__(self) -> str:
        each = ", ".join(f"{name} {value:.4g}" for name, value in self.rmse.items())
        return f"{self.kind} RMSE {each} ({100 * self.relative:.3g}% of the spread, {self.rows} rows)"
