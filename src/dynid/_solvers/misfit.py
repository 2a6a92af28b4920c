"""The distance between a model's outputs and the measured ones."""

from dataclasses import dataclass

import numpy as np

from dynid._types import Floats


@dataclass(frozen=True, eq=False)
class Misfit:
    """Weighted squares, with no weight where nothing was measured.

    Past the `robust` threshold a weighted error costs in proportion to its size, not to its square (Huber).
    """

    weights: Floats | float = 1.0
    robust: float | None = None

    def weigh(self, predicted: Floats, measured: Floats) -> tuple[Floats, Floats, float]:
        """The residuals, the factor that the Jacobian's rows take with them, and the cost."""
        missing = np.isnan(measured)
        factors = np.where(missing, 0.0, self.weights)
        residuals = factors * np.where(missing, 0.0, predicted - measured)
        if self.robust is None:
            return residuals, factors, float(np.vdot(residuals, residuals))
        size = np.abs(residuals)
        inner = np.minimum(size, self.robust)
        shrink = np.sqrt(self.robust / np.maximum(size, self.robust))
        return residuals * shrink, factors * shrink, float((inner * (2 * size - inner)).sum())
