"""The user's own equations."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

from dynid._data.data import Data
from dynid._dynamics.equations import EquationField
from dynid._dynamics.guided import GuidedField
from dynid._errors import InputError
from dynid._families.equations.candidate import Candidate
from dynid._families.equations.choosing import Final
from dynid._families.equations.draws import Draws
from dynid._families.equations.finishing import process_noise
from dynid._families.equations.packing import fitted_problem, model_parts
from dynid._families.equations.record import EquationRecord
from dynid._families.equations.search import Search
from dynid._families.equations.weighting import Weighting, check_noises
from dynid._families.family import Family, Task
from dynid._families.field_fit import RUNGS
from dynid._families.judge import Fit
from dynid._families.sizes import MAX_WIDTH, check_size
from dynid._language.document import parse
from dynid._language.slips import doubts, refuse_columns
from dynid._language.sources import text_from
from dynid._language.system import bind
from dynid._model.model import Model

MAX_ATTEMPTS = 10_000
_ONE_START = (
    "Only the earlier optimum was followed, so the verdict knows no rival. Give attempts (--attempts) for more."
)


@dataclass(frozen=True, kw_only=True)
class Equations(Family):
    """Differential equations that you write down, with parameters, starts and unknown terms to fit.

    The fit minimises the error of a free run over all rows, from many starts, so guesses are optional. It is the
    wrong choice where the structure is not known: intervals hold only as far as the equations do.

    Parameters
    ----------
    source
        The text (see docs/equations.md), the path of a file that holds it, or a function. The function's
        arguments are names and their defaults are guesses. It returns the derivatives of its first arguments, or a
        mapping such as ``{"x'": -k * x, "x(0)": 1, "y": 2 * x}``. A list of these is joined.
    weights
        ``"noise"`` weighs each output by its estimated or stated noise. ``"equal"`` is plain least squares in the
        user's units.
    attempts
        How many starts to try. By default, until the best optimum has come up several times.
    implicit
        Whether to integrate with the method for stiff equations. By default, if they turn out to be stiff.
    stiffness
        The measurement noise over the process noise, for a fit along the record in place of one free run. By
        default that is done only where no free run can follow the record, as in chaos.
    width
        The tanh units of each ``unknown(...)`` beside its quadratic part. By default there are some if they help.
    """

    name: ClassVar[str] = "equations"
    structured: ClassVar[bool] = True

    source: str | os.PathLike[str] | Callable[..., Any] | list[Any] | None = dataclasses.field(
        default=None, kw_only=False
    )
    weights: Literal["noise", "equal"] = "noise"
    attempts: int | None = None
    implicit: bool | None = None
    stiffness: float | None = None
    width: int | None = None

    def __post_init__(self) -> None:
        if self.weights not in ("noise", "equal"):
            raise InputError(f"The weights must be 'noise' or 'equal', not {self.weights!r}.")
        check_size("attempts", self.attempts, 1, MAX_ATTEMPTS)
        check_size("width", self.width, 0, MAX_WIDTH)
        if self.implicit not in (None, True, False):
            raise InputError(f"implicit must be True, False or None, not {self.implicit!r}.")
        if self.stiffness is not None and not (
            isinstance(self.stiffness, int | float) and 0 < self.stiffness <= RUNGS[-1]
        ):
            raise InputError(f"stiffness must be above 0 and at most {RUNGS[-1]:g}, not {self.stiffness!r}.")
        if self.source is None:
            return
        object.__setattr__(self, "source", text_from(self.source))
        document = parse(self.text)
        if self.weights == "equal" and document.noises:
            line = min(entry.line for entry in document.noises.values())
            raise document.error(line, "a stated noise cannot go with equal weights. Leave out one of the two.")

    @property
    def text(self) -> str:
        """The equations, however they were given."""
        if not isinstance(self.source, str):
            raise InputError("There are no equations to fit. Give them with --equations FILE, or as Equations(text).")
        return self.source

    @property
    def holds_out(self) -> bool:
        return False

    def prepared(self, data: Data) -> tuple[Self, Data]:
        if self.source is not None:
            refuse_columns(bind(self.text, data.input_names, data.output_names), data.unused_names, data.time_name)
        return self, data

    def given_equations(self, start: Model | None) -> str:
        return start.equations if start and self.source is None else self.text

    def allows(self, model: Model) -> bool:
        return model.family == self.name or (self.source is not None and isinstance(model.dynamics, EquationField))

    def search(self, task: Task) -> Fit:
        return self._fitted(task, {}, None)

    def refine(self, fit: Fit, task: Task) -> Fit:
        """The earlier values are the guesses. The other starts still run, since the verdict needs their optima."""
        model, earlier = fit.model, fit.model.dynamics
        assert isinstance(earlier, EquationField)
        if self.source is None:
            weights = model.settings.get("weights", "noise") if self.weights == "noise" else self.weights
            return dataclasses.replace(self, source=earlier.text, weights=weights).refine(fit, task)
        system = bind(self.text, task.columns.inputs, task.columns.outputs)
        known = parse(model.equations).guesses
        values = {
            name: guess.value for name, guess in known.items() if name in system.fitted and guess.value is not None
        }
        if self.text != earlier.text:
            return self._fitted(task, values, None)
        if self.attempts or not system.unknowns:
            return self._fitted(task, values, earlier)
        # Fresh starts would have to learn the unknown terms anew.
        refit = dataclasses.replace(self, attempts=1)._fitted(task, values, earlier)
        return dataclasses.replace(refit, notes=(*refit.notes, _ONE_START))

    def _fitted(self, task: Task, values: Mapping[str, float], earlier: EquationField | None) -> Fit:
        columns, record = task.columns, EquationRecord.of(task)
        field = GuidedField.of(self.text, columns.inputs, columns.outputs, record.stage)
        system = field.system
        unknowns = len(system.shared) + field.runs * (len(system.separate) + len(system.free_starts))
        task.require(unknowns + sum(len(term.arguments) + 1 for term in system.unknowns), "this system")
        check_noises(system, task.experiments)
        whole = Draws(record, field, values)
        draws = whole if (short := record.shortened()) is record else Draws(short, field, values)
        search = Search(
            task, draws, self.attempts, earlier.implicit or None if earlier and self.implicit is None else self.implicit
        )
        search.run(draws.resumed(earlier) if earlier else None)
        weighting = Weighting.stated(system, record, self.weights == "equal")
        best, *rivals = Final(search, whole, weighting, self.width, self.stiffness).optima()
        problem, notes = fitted_problem(best, rivals)
        stiffness, share = process_noise(best)
        model = Model(self.name, self._settings(best, stiffness), columns, **model_parts(best, stiffness, share))
        size = round(best.fitted)
        return Fit(
            model,
            size,
            best.status,
            best.iterations,
            misfit=best.error,
            notes=(*doubts(system), *notes),
            problem=problem,
        )

    def _settings(self, fit: Candidate, stiffness: float) -> dict[str, Any]:
        settings: dict[str, Any] = {"weights": self.weights, "implicit": fit.field.implicit}
        if fit.field.system.unknowns:
            settings["width"] = fit.field.width
        return settings | ({} if fit.free else {"stiffness": stiffness})
