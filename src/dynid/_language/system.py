"""An equations text together with a record's columns: what each name stands for."""

import functools
import graphlib
import math
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from dynid._errors import InputError
from dynid._language.document import NOISE_KINDS, Definition, Guess, parse
from dynid._language.evaluation import evaluate
from dynid._language.syntax import Call, Name, Node, names_in, nodes, start_of, suggestion, written

TIME = "t"
MAX_PARAMETERS = 500
MAX_UNKNOWNS = 12
_LEARNED = "unknown(...)"


class System:
    """Equations whose names have been resolved and checked. Get one from `bind`.

    Attributes
    ----------
    states
        In the order of their equations.
    parameters
        The names that are never defined, in order of appearance: first the `shared`, then the `separate` ones,
        which have a value for each experiment.
    free_starts
        The states whose start is not given by an expression.
    fitted
        The parameters, then the free starts as ``x(0)``.
    formulas
        The helpers and the known starts, each after all that it uses.
    unknowns
        The ``unknown(...)`` terms, in the order of the text.
    """

    def __init__(self, text: str, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> None:
        self.document, self.inputs, self.outputs = parse(text), inputs, outputs
        document = self.document
        self.states = tuple(document.derivatives)
        self.free_starts = tuple(state for state in self.states if start_of(state) not in document.starts)
        self.first_use: dict[str, int] = {}
        for line, expression in reversed(document.definitions):
            self.first_use |= dict.fromkeys(names_in(expression), line)
        used = dict.fromkeys(name for entry in document.definitions for name in names_in(entry.expression))
        self.constants = {} if "pi" in document.guesses else {"pi": np.float64(math.pi)}
        defined = {*self.states, *map(start_of, self.states), *document.helpers, *inputs, TIME, *self.constants}
        self.shared = tuple(name for name in used if name not in defined and name not in document.per_experiment)
        self.separate = tuple(name for name in used if name not in defined and name in document.per_experiment)
        self.parameters = self.shared + self.separate
        self.fitted = (*self.parameters, *map(start_of, self.free_starts))
        every = (node for entry in document.definitions for node in nodes(entry.expression))
        self.unknowns = tuple(node for node in every if isinstance(node, Call) and node.place)
        self._check_columns()
        self._check_starts()
        self._check_declarations()
        self.formulas = self._ordered(document.helpers | document.starts)
        self._sources: dict[str, frozenset[str]] = {}
        for name, expression in self.formulas.items():
            self._sources[name] = self.sources(expression)
        self._check_dependencies()

    def guess(self, name: str) -> Guess:
        return self.document.guesses.get(name, Guess())

    def sources(self, expression: Node) -> frozenset[str]:
        """What an expression depends on, through any helpers."""
        found = {_LEARNED for node in nodes(expression) if isinstance(node, Call) and node.place}
        for name in set(names_in(expression)):
            found |= self._sources.get(name, set() if name in self.constants else {name})
            found |= {name} & self.document.starts.keys()
        return frozenset(found)

    @property
    def derived(self) -> tuple[str, ...]:
        """The helpers of parameters and starts alone, which are reported beside the parameters."""
        fitted = set(self.fitted)
        return tuple(
            name
            for name in self.document.helpers
            if self._sources[name] & fitted and self._sources[name] <= fitted | self.document.starts.keys()
        )

    @property
    def shown(self) -> list[int | None]:
        """For each state, the output that is that state under its own name or another."""
        meant = [self.formulas.get(output, Name(output)) for output in self.outputs]
        return [meant.index(Name(state)) if Name(state) in meant else None for state in self.states]

    @functools.cached_property
    def jumps(self) -> bool:
        """Whether the field can be discontinuous."""
        every = (node for entry in self.document.definitions for node in nodes(entry.expression))
        return any(isinstance(node, Call) and node.function == "sign" for node in every)

    @functools.cached_property
    def forced(self) -> bool:
        """Whether it holds a wave in time whose frequency or phase is to be fitted."""
        every = (node for entry in self.document.definitions for node in nodes(entry.expression))
        waves = (self.sources(node) for node in every if isinstance(node, Call) and node.function in ("sin", "cos"))
        return any(TIME in sources and sources & set(self.parameters) for sources in waves)

    def compute(
        self,
        expressions: Iterable[Node],
        given: Mapping[str, Any],
        library: ModuleType = np,
        unknown: Callable[[Call, list[Any]], Any] | None = None,
    ) -> list[Any]:
        """The values of some expressions, with the helpers that they need computed once."""
        expressions, values = list(expressions), {**self.constants, **given}
        needed = {name for expression in expressions for name in names_in(expression)}
        for name, formula in reversed(self.formulas.items()):
            needed.update(names_in(formula) if name in needed and name not in given else ())
        for name, formula in self.formulas.items():
            if name in needed and name not in given:
                values[name] = evaluate(formula, values, library, unknown=unknown, guarded=True)
        return [evaluate(expression, values, library, unknown=unknown, guarded=True) for expression in expressions]

    def _ordered(self, formulas: dict[str, Definition]) -> dict[str, Node]:
        uses = {name: [n for n in names_in(entry.expression) if n in formulas] for name, entry in formulas.items()}
        try:
            return {name: formulas[name].expression for name in graphlib.TopologicalSorter(uses).static_order()}
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            raise self.document.error(
                formulas[cycle[0]].line,
                f"'{cycle[0]}' is defined by itself ({' uses '.join(cycle[:8])}). If it is a state, write "
                f"{cycle[0]}' = ...",
            ) from None

    def _check_columns(self) -> None:
        document = self.document
        defined = document.derivatives | document.helpers
        for name, entry in defined.items():
            if name in self.inputs or name == TIME:
                what = "an input column" if name in self.inputs else "the time"
                raise document.error(entry.line, f"'{name}' is {what}, and cannot be defined. Choose another name.")
        for name in self.outputs:
            if name not in defined:
                advice = suggestion(name, defined.keys() - set(self.outputs))
                if name in self.first_use:
                    advice = f" Line {self.first_use[name]} uses it; if it drives the system, make it an input (-u)."
                raise InputError(
                    f"The equations do not define the output '{name}'.{advice} Name a state after it, or add a line "
                    f"such as {written(name)} = {written(self.states[0])}."
                )
        for name, (line, kind) in document.noises.items():
            if name not in self.outputs and name not in defined:
                raise document.error(line, f"'{name}' is not an output.{suggestion(name, self.outputs)}")
            if name in self.outputs and isinstance(kind, Name) and kind.key not in (*NOISE_KINDS, *self.inputs):
                raise document.error(
                    line,
                    f"the noise '{kind.key}' is not poisson, lognormal or an input."
                    f"{suggestion(kind.key, NOISE_KINDS + self.inputs)} Pass a column of deviations with -u (inputs=).",
                )

    def _check_starts(self) -> None:
        document = self.document
        mentions = [(name, entry.line) for name, entry in document.starts.items()] + [
            (node.key, line)
            for line, expression in document.definitions
            for node in nodes(expression)
            if isinstance(node, Name) and node.at_start
        ]
        for name, line in mentions:
            if (state := name.removesuffix("(0)")) not in self.states:
                advice = suggestion(state, self.states) or f" The states are {', '.join(self.states)}."
                raise document.error(line, f"'{state}' is not a state, so it has no start.{advice}")

    def _check_declarations(self) -> None:
        document, fitted = self.document, self.fitted
        declared = {name: guess.line for name, guess in document.guesses.items()} | document.per_experiment
        for name, line in declared.items():
            if name in fitted:
                continue
            if name in self.states:
                fault = f"'{name}' is a state. Its start is {start_of(name)}."
            elif entry := (document.helpers | document.starts).get(name):
                fault = f"'{name}' is fixed by line {entry.line}, so it is not fitted. Keep one of the two lines."
            elif name in self.inputs or name == TIME:
                fault = f"'{name}' comes from the record, so it is not fitted. Remove this line."
            else:
                fault = f"no equation uses '{name}'.{suggestion(name, fitted) or ' Remove this line.'}"
            raise document.error(line, fault)
        for count, limit, what in [
            (len(self.parameters), MAX_PARAMETERS, "parameters"),
            (len(self.unknowns), MAX_UNKNOWNS, "unknown(...) terms"),
        ]:
            if count > limit:
                raise InputError(f"The equations have {count} {what}, and the limit is {limit}. Use fewer.")

    def _check_dependencies(self) -> None:
        document, starts = self.document, set(map(start_of, self.states))
        for line, expression in document.starts.values():
            if moving := sorted(self.sources(expression) & {*self.states, _LEARNED}):
                advice = "" if moving[0] == _LEARNED else f" Did you mean {start_of(moving[0])}?"
                raise document.error(line, f"a start cannot depend on {moving[0]}.{advice}")
        measured = [document.helpers[name] for name in self.outputs if name in document.helpers]
        for line, expression in [*document.derivatives.values(), *measured]:
            if found := sorted(self.sources(expression) & starts):
                raise document.error(
                    line,
                    f"it depends on {found[0]}, which only other starts may. Make that a parameter, as in "
                    f"{found[0]} = start, and use the parameter here.",
                )
        for term in self.unknowns:
            if term.place and any(_LEARNED in self.sources(argument) for argument in term.arguments):
                raise document.error(term.place[0], "one unknown(...) cannot depend on another. Merge the two.")


@functools.lru_cache(maxsize=64)
def bind(text: str, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> System:
    """The system that `text` describes for these columns. Raises `InputError` with the line of a mistake."""
    return System(text, inputs, outputs)
