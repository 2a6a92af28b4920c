"""Standardised signals. Users never see them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dynid._types import Floats


@dataclass(frozen=True, eq=False)
class Scaling:
    """``value = offset + scale * standardised``, for each column."""

    offset: Floats
    scale: Floats

    @classmethod
    def of(cls, columns: Floats) -> Self:
        """Zero mean and unit variance over the measured values. A constant column is only shifted."""
        spread = np.nanstd(columns, axis=0)
        return cls(np.nanmean(columns, axis=0), np.where(spread > 0, spread, 1.0))

    @classmethod
    def none(cls, columns: int) -> Self:
        return cls(np.zeros(columns), np.ones(columns))

    def standardise(self, values: Floats) -> Floats:
        return (values - self.offset) / self.scale

    def restore(self, values: Floats) -> Floats:
        return self.offset + self.scale * values


def quantised(values: Floats) -> Floats:
    """Round standardised values to about 1e-8.

    A nonlinear fit amplifies the last bits of its data into another local optimum. Rounding removes the bits
    that a change of units leaves behind, so the same record in other units gives the same model.
    """
    return np.round(values * 2.0**26) / 2.0**26
