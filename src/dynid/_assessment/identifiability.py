"""What the data say of each state and parameter, and which sensor would say more."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import special

from dynid._assessment.combinations import combinations
from dynid._assessment.doubts import Doubts, close_rivals
from dynid._assessment.intervals import LEVEL, Covariance, Parameter, estimate
from dynid._families.fitted import Estimated, FittedProblem, Optimum
from dynid._families.judge import Fit
from dynid._language.syntax import Call, Name, Node, names_in
from dynid._language.system import System
from dynid._model.model import Model
from dynid._types import Floats

StateVerdict = Literal["measured", "determined", "up-to-scale", "arbitrary"]
ParameterVerdict = Literal["identifiable", "weak", "ambiguous", "in-combination", "unidentifiable"]

_DOUBT = 0.2
"""A state counts as known while its standard error is below this share of its spread."""
_SENSOR_NOISE = 0.02


@dataclass(frozen=True, eq=False, kw_only=True)
class Knowledge:
    """The members of a `Result` that say what can be known. They are described there."""

    states: dict[str, StateVerdict]
    parameters: dict[str, Parameter] = field(default_factory=dict)
    correlations: dict[str, dict[str, float]] = field(default_factory=dict)
    identifiability: dict[str, ParameterVerdict] = field(default_factory=dict)
    combinations: tuple[str, ...] = ()
    sensor: str | None = None
    findings: tuple[str, ...] = ()


def knowledge(fit: Fit) -> Knowledge:
    if fit.estimated:
        return _from_covariance(fit.model, fit.estimated)
    if (fitted := fit.problem) is None:
        return Knowledge(states=_free_form_states(fit.model))
    covariance, system, theta = Covariance.of(fitted), fitted.field.system, fitted.point.theta
    loose = [
        name for name, at in fitted.positions.items() if not covariance.determines(1.0 * (np.arange(len(theta)) == at))
    ]
    found = combinations(fitted, covariance, loose)
    fitted = _deriving(fitted, {one.text: one.value for one in found if one.value})
    estimates = estimate(fitted)
    parameters = estimates.parameters
    rivals, combined = close_rivals(fitted), {name for one in found for name in one.names}
    verdicts = {name: _parameter_verdict(name, value, name in combined, rivals) for name, value in parameters.items()}
    seen = (~np.isnan(fitted.run.measured)).any(axis=0)
    hidden = [state for state, output in enumerate(system.shown) if output is None or not seen[output]]
    states: dict[str, StateVerdict] = dict.fromkeys(system.states, "measured")
    sensor = None
    if hidden:
        doubts = Doubts.of(fitted, covariance)
        states |= {system.states[state]: _state_verdict(doubts, system, state) for state in hidden}
        sensor = _best_sensor(doubts, hidden, states, [verdicts[name] for name in fitted.positions])
    if chosen := [name for name in fit.coordinates if states[name] != "arbitrary"]:
        states |= {name: fit.coordinates[name] for name in chosen}
        sensor = sensor or min(chosen, key=lambda name: states[name] != "arbitrary")
    known = Knowledge(
        states=states,
        parameters=parameters,
        correlations=estimates.correlations,
        identifiability=verdicts,
        combinations=tuple(one.text for one in found),
        sensor=sensor,
    )
    return dataclasses.replace(known, findings=_findings(known, rivals))


def _from_covariance(model: Model, found: Estimated) -> Knowledge:
    """Times and frequencies are positive, so their intervals are taken on a logarithmic scale."""
    stds = np.nan_to_num(np.sqrt(np.diag(found.covariance)), nan=math.inf, posinf=math.inf)
    reach, parameters = special.stdtrit(found.freedom, (1 + LEVEL) / 2), {}
    for (name, value), std in zip(found.values.items(), stds.tolist(), strict=True):
        sides, kind = np.array([-reach, reach]) * std, name.partition("[")[0]
        limits = (
            value * np.exp(sides / value) if kind.startswith("tau") or kind.endswith("frequency") else value + sides
        )
        parameters[name] = Parameter(value, std, *np.maximum(limits, 0 if kind == "dead_time" else -math.inf).tolist())
    fitted = [(at, name) for at, name in enumerate(parameters) if 0 < stds[at] < math.inf]
    correlations = {a: {b: float(found.covariance[i, j] / stds[i] / stds[j]) for j, b in fitted} for i, a in fitted}
    verdicts = {name: _parameter_verdict(name, value, False, ()) for name, value in parameters.items()}
    states = _free_form_states(model)
    return Knowledge(states=states, parameters=parameters, correlations=correlations, identifiability=verdicts)


def _deriving(fitted: FittedProblem, functions: dict[str, Callable[[Floats], float]]) -> FittedProblem:
    """With more derived quantities, at the rivals too."""
    rivals = []
    for rival in fitted.rivals:
        theta = fitted.point.theta.copy()
        theta[list(fitted.positions.values())] = [rival.parameters[name] for name in fitted.positions]
        values = {name: function(theta) for name, function in functions.items()}
        rivals.append(dataclasses.replace(rival, parameters=rival.parameters | values))
    return dataclasses.replace(fitted, derived=fitted.derived | functions, rivals=tuple(rivals))


def _free_form_states(model: Model) -> dict[str, StateVerdict]:
    """A form that constrains no state absorbs any mixing of a hidden one with the others, if there are others."""
    dynamics = model.dynamics
    hidden: StateVerdict = "up-to-scale" if dynamics.states == 1 and dynamics.linear else "arbitrary"
    return {
        name: "measured" if at else hidden for name, at in zip(model.state_names, dynamics.state_outputs, strict=True)
    }


def _state_verdict(doubts: Doubts, system: System, state: int) -> StateVerdict:
    if doubts.of_state(state) < _DOUBT:
        return "determined"
    if doubts.of_state(state, rescaled=True) < _DOUBT and not _only_in_unknowns(system, system.states[state]):
        return "up-to-scale"
    return "arbitrary"


def _only_in_unknowns(system: System, state: str) -> bool:
    """Whether unknown terms would absorb any function of this state. The fitted ones are too small to show that."""

    def outside(node: Node) -> set[str]:
        if isinstance(node, Call):
            return set() if node.place else set().union(*map(outside, node.arguments))
        names = set(names_in(node))
        return names.union(*(outside(system.formulas[name]) for name in names & system.formulas.keys()))

    rates = {name: entry.expression for name, entry in system.document.derivatives.items()}
    own = rates.pop(state)
    if any(state in outside(node) for node in [*rates.values(), *map(Name, system.outputs)]):
        return False
    signals = system.sources(own) & {*system.states, *system.inputs} | {state}
    terms = own.arguments if isinstance(own, Call) and own.function == "sum" else (own,)
    return any(isinstance(term, Call) and term.place and {*map(Name, signals)} <= {*term.arguments} for term in terms)


def _parameter_verdict(
    name: str, parameter: Parameter, combined: bool, rivals: tuple[Optimum, ...]
) -> ParameterVerdict:
    if parameter.method == "unidentifiable":
        return "in-combination" if combined else "unidentifiable"
    if _elsewhere(name, parameter, rivals):
        return "ambiguous"
    return "identifiable" if math.isfinite(parameter.upper - parameter.lower) else "weak"


def _elsewhere(name: str, parameter: Parameter, rivals: tuple[Optimum, ...]) -> list[float]:
    """The rivals' values that lie well beyond its standard error."""
    margin = max(4 * parameter.std, 0.01 * abs(parameter.value))
    values = (rival.parameters[name] for rival in rivals if name in rival.parameters)
    return [value for value in values if abs(value - parameter.value) > margin]


def _best_sensor(
    doubts: Doubts, hidden: list[int], states: dict[str, StateVerdict], parameters: list[ParameterVerdict]
) -> str | None:
    """The hidden state whose measurement would leave the least doubt of all that is open, if any helps."""
    names = list(states)
    open_states = [state for state in hidden if states[names[state]] != "determined"]
    open_parameters = [verdict != "identifiable" for verdict in parameters]

    def remaining(doubts: Doubts) -> float:
        sizes = np.append(
            [*map(doubts.of_state, open_states)], np.linalg.norm(doubts.parameters[open_parameters], axis=1)
        )
        return float(np.log1p((sizes / _DOUBT) ** 2).sum())

    left = {state: remaining(doubts.after_measuring(state, _SENSOR_NOISE)) for state in hidden}
    best = min(hidden, key=lambda state: (round(left[state], 2), state not in open_states))
    return names[best] if left[best] < remaining(doubts) - 0.5 else None


def _findings(known: Knowledge, rivals: tuple[Optimum, ...]) -> tuple[str, ...]:
    """The same in sentences, where anything is not determined."""

    def named(verdict: str) -> list[str]:
        # What is open about a start shows in its state's verdict.
        every = known.states | {name: v for name, v in known.identifiability.items() if "(0)" not in name}
        return [name for name, given in every.items() if given == verdict]

    sentences = {
        "up-to-scale": "Known only up to scale and offset: {}.",
        "arbitrary": "Other courses of {} would fit as well, so do not read them as physical.",
        "in-combination": "Not identifiable alone: {}. The data determine only {only}.",
        "unidentifiable": "Not identifiable: {}.",
        "weak": "The data set no limit on one side or both of {}.",
    }
    only = "; ".join(known.combinations)
    lines = [text.format(", ".join(named(verdict)), only=only) for verdict, text in sentences.items() if named(verdict)]
    if ambiguous := named("ambiguous"):
        rival = next(r for r in rivals if _elsewhere(ambiguous[0], known.parameters[ambiguous[0]], (r,)))
        values = ", ".join(f"{name} = {rival.parameters[name]:.4g}" for name in ambiguous)
        own = {name: known.parameters[name] for name in ambiguous}
        covered = all(one.lower <= rival.parameters[name] <= one.upper for name, one in own.items())
        intervals = "take it in" if covered else "leave it out"
        lines.append(f"Another optimum fits as well, with {values}. The intervals {intervals}; bounds would choose.")
    if known.sensor:
        lines.append(f"Measuring {known.sensor} too would help most.")
    elif lines:
        lines.append("No sensor on another state would settle this. Fix a value, or vary the experiment.")
    return tuple(lines)
