"""Models that are given by equations: making one, and its parameters, text and unknown terms."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from dynid._data.data import Experiment
from dynid._dynamics.equations import STIFF, EquationField
from dynid._dynamics.noise import Noise
from dynid._dynamics.scaling import Scaling
from dynid._dynamics.stage import InputStage
from dynid._errors import InputError
from dynid._language.rewriting import with_constants, with_guesses
from dynid._language.syntax import Reader, start_of, suggestion
from dynid._model.parts import Parts
from dynid._model.records import Columns, label_of
from dynid._types import Floats

PartsT = TypeVar("PartsT", bound=Parts)


def field_from_text(
    text: str, parameters: Mapping[str, float], states: Floats, columns: Columns, stage: InputStage
) -> EquationField:
    """The field of `text` with these values, scaled for rows of `states` in the user's units.

    `stage` must have `runs`: the names of the training experiments.
    """
    field = EquationField.of(text, columns.inputs, columns.outputs, stage)
    system, units = field.system, Scaling.of(states)
    shared, separate = (np.array([parameters[name] for name in names]) for names in (system.shared, system.separate))
    return field.replace(state_units=np.array([units.offset, units.scale])).with_blocks(
        shared=shared, separate=separate
    )


def parts_of(
    field: EquationField, stage: InputStage, runs: Sequence[Floats], deviations: Floats, process: float
) -> dict[str, Any]:
    """The arguments of a `Model` beside its family, settings and columns.

    `runs` are each training experiment's states in the user's units, from its first row. `deviations` are the
    outputs' standardised noises, and `process` is that of each state.
    """
    starts = field.units.standardise(np.array([run[0] for run in runs]))
    visited = field.units.standardise(np.concatenate(runs))
    noise = Noise.independent(np.full(field.states, process), deviations, visited)
    return {
        "dynamics": field,
        "stage": stage,
        "noise": noise._replace(anchors=np.concatenate([starts, noise.anchors])),
        "starts": starts,
        "hidden_names": tuple(name for name in field.system.states if name not in field.output_names),
    }


def field_of(model: Parts, what: str) -> EquationField:
    if not isinstance(model.dynamics, EquationField):
        raise AttributeError(f"A {model.family} model has no {what}. Fit dynid.Equations for one that has.")
    return model.dynamics


def names_by_run(name: str, stage: InputStage) -> list[str]:
    """``gamma``, or if there are several experiments, ``gamma[LABEL]`` for each."""
    runs = stage.runs or ()
    return [name] if len(runs) == 1 else [f"{name}[{label_of(run)}]" for run in runs]


def _by_run(model: Parts, field: EquationField) -> dict[str, Floats]:
    """The separate parameters and the free starts, each with a value for every experiment."""
    system, starts = field.system, field.units.restore(model.starts)
    free = {start_of(state): starts[:, system.states.index(state)] for state in system.free_starts}
    return dict(zip(system.separate, field.blocks["separate"].T, strict=True)) | free


def parameter_values(model: Parts) -> dict[str, float]:
    if not isinstance(field := model.dynamics, EquationField):
        return {}
    values = dict(zip(field.system.shared, field.blocks["shared"], strict=True))
    for name, each in _by_run(model, field).items():
        values |= zip(names_by_run(name, model.stage), each, strict=True)
    return {name: float(value) for name, value in values.items()}


def stranger_notes(model: Parts, experiments: Sequence[Experiment]) -> tuple[str, ...]:
    """A note if parameters differ between the fitted experiments, and one of these is not among them."""
    strangers = [run.name for run in experiments if run.name not in (model.stage.runs or ())]
    if not (strangers and isinstance(field := model.dynamics, EquationField)):
        return ()
    separate = ", ".join(name for name in field.system.separate if np.ptp(_by_run(model, field)[name]))
    return (f"For {strangers[0]}, which was not fitted, the mean of {separate} was used.",) if separate else ()


def fitted_text(model: Parts) -> str:
    field = field_of(model, "equations")
    values = dict(zip(field.system.shared, field.blocks["shared"], strict=True))
    return with_guesses(field.text, values | {name: each.mean() for name, each in _by_run(model, field).items()})


def with_parameters(model: PartsT, changes: Mapping[str, float]) -> PartsT:
    if not isinstance(changes, Mapping):
        raise InputError(f"The parameters must be values by name, such as {{'k': 2}}, not {changes!r}.")
    if not changes:
        return model
    if not isinstance(field := model.dynamics, EquationField):
        raise InputError(f"A {model.family} model has no named parameters, so '{next(iter(changes))}' cannot be set.")
    system, values, by_run = field.system, parameter_values(model), _by_run(model, field)
    constants = [name for name, entry in system.document.helpers.items() if not system.sources(entry.expression)]
    known = list(dict.fromkeys([*system.shared, *by_run, *constants]))
    for name, value in changes.items():
        if name not in known and name not in values:
            computed = (
                f" It is computed from others on line {entry.line}."
                if (entry := system.document.helpers.get(name))
                else ""
            )
            raise InputError(
                f"The model has no parameter '{name}'.{computed or suggestion(str(name), known)} "
                f"Choose from: {', '.join(known)}."
            )
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"The parameter '{name}' must be a finite number, not {value!r}.")
        values |= dict.fromkeys(names_by_run(name, model.stage) if name in by_run else [name], float(value))
    if changed := {name: values[name] for name in constants if name in changes}:
        field = field.replace(text=with_constants(field.text, changed))
    each = {name: [values[own] for own in names_by_run(name, model.stage)] for name in by_run}
    field = field.with_blocks(
        shared=np.array([values[name] for name in system.shared]),
        separate=np.array([each[name] for name in system.separate]).T.reshape(field.runs, -1),
    )
    starts = field.units.restore(model.starts)
    for state in system.free_starts:
        starts[:, system.states.index(state)] = each[start_of(state)]
    return model.replace(dynamics=_with_integrator(field, model), starts=field.units.standardise(starts))


def _with_integrator(field: EquationField, model: Parts) -> EquationField:
    """Implicit, if new values have made it much too stiff for the explicit method."""
    anchors, stage = model.noise.anchors, model.stage
    assert stage.time_scale is not None
    u = np.tile([*np.zeros(len(field.input_names)), model.columns.span[0], -1], (len(anchors), 1))
    steps = field.stable_steps(anchors, u, stage.step / stage.time_scale).max()
    return field.replace(implicit=True) if steps > 100 * STIFF else field


@dataclass(frozen=True, eq=False, repr=False)
class UnknownTerm:
    """A fitted ``unknown(...)``. Call it with a number or an array for each argument, in the user's units.

    It is learned from the values that its arguments took in the training record, and means little elsewhere.

    Attributes
    ----------
    text, line
        As it stands in the equations.
    arguments
        The text of each argument.
    """

    text: str
    line: int
    arguments: tuple[str, ...]
    _field: EquationField
    _index: int

    def __call__(self, *arguments: Any) -> Floats:
        if len(arguments) != len(self.arguments):
            raise InputError(f"{self.text} takes a value for each of: {', '.join(self.arguments)}.")
        return self._field.term(self._index, np.broadcast_arrays(*(np.asarray(value, float) for value in arguments)))

    def __repr__(self) -> str:
        return f"{self.text} on line {self.line}"


def unknown_terms(model: Parts) -> tuple[UnknownTerm, ...]:
    field, terms = field_of(model, "unknown terms"), []
    for index, term in enumerate(field.system.unknowns):
        assert term.place is not None
        line, first, last = term.place
        text = field.system.document.lines[line - 1][first:last]
        terms.append(UnknownTerm(text, line, tuple(Reader(text).argument_texts()), field, index))
    return tuple(terms)
