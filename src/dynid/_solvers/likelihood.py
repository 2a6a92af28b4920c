"""Misfits for counts and for multiplicative noise."""

from dataclasses import dataclass

import numpy as np

from dynid._dynamics.scaling import Scaling
from dynid._solvers.misfit import Misfit
from dynid._types import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Likelihood(Misfit):
    """Residuals whose squares add up to minus twice a log likelihood, but for the `weights` and a constant.

    Attributes
    ----------
    kinds
        For each output ``poisson`` (deviance residuals), ``lognormal`` (the error in the logarithm), or anything
        else for the plain standardised error.
    units
        Of the outputs. Both kinds need values in the user's units.
    floors
        Below this prediction a residual goes on as a straight line, so that a trial step can go negative.
    """

    kinds: tuple[str, ...]
    units: Scaling
    floors: Floats

    def errors(self, predicted: Floats, measured: Floats) -> tuple[Floats, Floats]:
        """The unweighted residuals, NaN where unmeasured, and their slopes."""
        errors, slopes = predicted - measured, np.ones(measured.shape)
        for column, kind in enumerate(self.kinds):
            if kind in _RESIDUALS:
                offset, scale = self.units.offset[column], self.units.scale[column]
                mean, seen = offset + scale * predicted[..., column], offset + scale * measured[..., column]
                held = np.maximum(mean, self.floors[column])
                error, slope = _RESIDUALS[kind](held, np.maximum(seen, 0.0))
                errors[..., column], slopes[..., column] = error + slope * (mean - held), slope * scale
        return errors, slopes

    def weigh(self, predicted: Floats, measured: Floats) -> tuple[Floats, Floats, float]:
        errors, slopes = self.errors(predicted, measured)
        missing = np.isnan(measured)
        residuals = np.where(missing, 0.0, self.weights * errors)
        return residuals, np.where(missing, 0.0, self.weights * slopes), float(np.vdot(residuals, residuals))


def _deviance(mean: Floats, count: Floats) -> tuple[Floats, Floats]:
    excess = (count - mean) / mean
    # Half the deviance over mean * excess², by its series where the closed form would cancel.
    closed = ((1 + excess) * np.log(np.maximum(1 + excess, 1e-300)) - excess) / excess**2
    ratio = np.sqrt(2 * np.where(np.abs(excess) < 1e-4, 0.5 - excess / 6, closed))
    return -excess * np.sqrt(mean) * ratio, 1 / (np.sqrt(mean) * ratio)


def _logarithmic(mean: Floats, value: Floats) -> tuple[Floats, Floats]:
    return np.log(mean / value), 1 / mean


_RESIDUALS = {"poisson": _deviance, "lognormal": _logarithmic}
