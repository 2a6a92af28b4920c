"""How much each measured value counts."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynid._data.data import Experiment
from dynid._families.annealing import NOISE_FLOOR
from dynid._families.equations.record import EquationRecord
from dynid._language.document import NOISE_KINDS
from dynid._language.syntax import Name, Number
from dynid._language.system import System
from dynid._solvers.likelihood import Likelihood
from dynid._types import Booleans, Floats

_PRIOR_VALUES = 2.0


@dataclass(frozen=True, eq=False)
class Weighting:
    """The noise of each output.

    Attributes
    ----------
    kinds
        ``estimated``, ``equal`` (one deviation for all, in the user's units), ``lognormal``, ``poisson`` or ``given``.
    deviations
        Of each output's residuals, or of the factor between them and the deviations that were given.
    given
        Standardised deviations, [row, output] or one for each output, and 1 where there are none.
    """

    kinds: tuple[str, ...]
    deviations: Floats
    given: Floats
    floors: Floats

    @classmethod
    def rough(cls, system: System, record: EquationRecord) -> Self:
        """For the search: the spread of each output stands for its noise, so that a constant guess costs about 1."""
        values = record.stage.outputs.restore(record.measured)
        kinds = tuple("lognormal" if _kind(system, name) == "lognormal" else "estimated" for name in system.outputs)
        spreads = [
            np.nanstd(np.log(y)) or 1.0 if k == "lognormal" else 1.0 for k, y in zip(kinds, values.T, strict=True)
        ]
        floors = 0.01 * np.where(values > 0, values, np.inf).min(axis=0)
        return cls(kinds, np.array(spreads), np.ones(len(kinds)), np.where(np.isfinite(floors), floors, 0.01))

    @classmethod
    def stated(cls, system: System, record: EquationRecord, equal: bool) -> Self:
        """The noise that the text describes, before any of it has been estimated."""
        rough, units = cls.rough(system, record), record.stage.outputs
        if equal:
            return cls(("equal",) * len(units.scale), units.scale.mean() / units.scale, rough.given, rough.floors)
        kinds, given = tuple(_kind(system, name) for name in system.outputs), np.ones(record.measured.shape)
        columns = dict(zip(system.inputs, record.stage.inputs.restore(record.inputs[:, :-2]).T, strict=True))
        for column, (name, kind) in enumerate(zip(system.outputs, kinds, strict=True)):
            if kind == "given":
                stated = system.document.noises[name].expression
                given[:, column] = system.compute([stated], columns)[0] / units.scale[column]
        floors = np.where([kind == "poisson" for kind in kinds], 1e-4 * rough.floors, rough.floors)
        return cls(kinds, rough.deviations, np.where(np.isnan(record.measured), 1.0, given), floors)

    @property
    def estimated(self) -> Booleans:
        return np.array([kind not in ("poisson", "given") for kind in self.kinds])

    @property
    def unit(self) -> float:
        """The deviation of the weighted residuals. Solvers are damped for residuals of standardised size."""
        typical = np.log(self.deviations) + np.log(self.given).reshape(-1, len(self.kinds)).mean(axis=0)
        return math.exp(typical.mean())

    def misfit(self, record: EquationRecord) -> Likelihood:
        weights = self.unit / (self.deviations * self.given)
        return Likelihood(weights, kinds=self.kinds, units=record.stage.outputs, floors=self.floors)

    def squares(self, record: EquationRecord, predicted: Floats) -> Floats:
        """For each output, the sum of its squared residuals over the given deviations."""
        errors = self.misfit(record).errors(predicted, record.measured)[0] / self.given
        return (np.where(np.isnan(record.measured), 0.0, errors) ** 2).sum(axis=0)

    def updated(self, record: EquationRecord, predicted: Floats, fitted: float) -> Self:
        """With the deviations that these predictions leave, after `fitted` numbers were chosen to suit them."""
        squares, counts = self.squares(record, predicted), record.counts
        spare = counts * max(1 - fitted / counts.sum(), 0.5 / counts.sum())
        if "equal" in self.kinds:
            common = max(math.sqrt((squares / self.deviations**2).sum() / spare.sum()), NOISE_FLOOR / self.unit)
            return dataclasses.replace(self, deviations=common * self.deviations)
        # A curve can pass through all of an output with few values, which would then take all the weight.
        plain = np.array([kind == "estimated" for kind in self.kinds])
        borrowed = _PRIOR_VALUES * (plain & (counts < fitted + 3))
        pooled = squares[plain].sum() / max(spare[plain].sum(), 1e-9)
        deviations = np.maximum(np.sqrt((squares + borrowed * pooled) / (spare + borrowed)), NOISE_FLOOR)
        return dataclasses.replace(self, deviations=np.where(self.estimated, deviations, 1.0))

    def loss(self, record: EquationRecord, predicted: Floats) -> float:
        """Minus twice the log likelihood, but for a constant."""
        return float(
            (self.squares(record, predicted) / self.deviations**2).sum() + 2 * record.counts @ np.log(self.deviations)
        )


def check_noises(system: System, experiments: Sequence[Experiment]) -> None:
    """Refuse values that the stated noise cannot have given."""
    for column, name in enumerate(system.outputs):
        kind = _kind(system, name)
        for run in experiments if kind != "estimated" else ():
            line, stated = system.document.noises[name]
            values, what = run.outputs[:, column], name
            if kind == "given":
                if not isinstance(stated, Name):
                    continue
                values, what = (
                    np.where(np.isnan(values), np.nan, run.inputs[:, system.inputs.index(stated.name)]),
                    stated.name,
                )
            if len(rows := np.flatnonzero(values < 0 if kind == "poisson" else values <= 0)):
                needs = {"poisson": "a count cannot be negative", "lognormal": "lognormal noise needs positive values"}
                raise system.document.error(
                    line,
                    f"{needs.get(kind, 'a deviation must be positive')}, but '{what}' is {values[rows[0]]:g} at time "
                    f"{run.time[rows[0]]:g} of {run.name}. Leave that cell empty, or choose another noise.",
                )


def _kind(system: System, output: str) -> str:
    match system.document.noises.get(output):
        case (_, Name(name)) if name in NOISE_KINDS:
            return name
        case (_, Name() | Number()):
            return "given"
    return "estimated"
