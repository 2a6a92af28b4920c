"""Texts that parse, but probably do not say what was meant. Any name that is never defined is a parameter."""

import difflib
from collections.abc import Collection, Iterable

from dynid._language.syntax import Name, names_in, suggestion
from dynid._language.system import TIME, System


def refuse_columns(system: System, unused: Collection[str], time: str | None) -> None:
    """Raise `InputError` if a parameter is named like a column of the record."""
    idle = [name for name in system.inputs if name not in _used(system)]
    for name in system.parameters:
        if name == time:
            fault = f"'{name}' is the time column, and would be fitted as a parameter. Write the time as {TIME}."
        elif name in unused:
            fault = (
                f"'{name}' would be fitted as a parameter, but the record has a column of that name. Pass it as an "
                f"input (-u {name}, inputs=), or rename the parameter."
            )
        elif name not in system.document.guesses and (meant := _lookalike(name, idle, 1)):
            fault = f"'{name}' would be fitted as a parameter, and no line uses the input '{meant}'. Did you mean that?"
        else:
            continue
        raise system.document.error(system.first_use[name], fault)


def doubts(system: System) -> list[str]:
    """Likely slips that could also be meant, one sentence each."""
    document, used = system.document, _used(system)
    mentions = [name for entry in document.definitions for name in names_in(entry.expression)]
    notes = [f"No line of the equations uses the input '{name}'." for name in system.inputs if name not in used]
    doubted = list[str]()
    for name in reversed(system.parameters):
        if mentions.count(name) > 1 or name in document.guesses or name in document.per_experiment:
            continue
        others = [*system.parameters, *system.states, *document.helpers, *system.inputs]
        if meant := _lookalike(name, [other for other in others if other != name and other not in doubted], 3):
            doubted.append(name)
            notes.append(
                f"'{name}' on line {system.first_use[name]} was fitted as a parameter of its own."
                f"{suggestion(name, [meant])}"
            )
    return notes


def _used(system: System) -> set[str]:
    noises = (kind for _, kind in system.document.noises.values())
    return {*system.first_use, *(kind.name for kind in noises if isinstance(kind, Name))}


def _lookalike(name: str, others: Iterable[str], shortest: int) -> str | None:
    """One that differs from `name` by its case, or by one slip of a key that does not look like an index."""
    for other in others:
        if len(name) >= shortest and name.casefold() == other.casefold():
            return other
        if not 4 <= max(len(name), len(other)) <= 40:
            continue
        edits = [e for e in difflib.SequenceMatcher(None, name, other).get_opcodes() if e[0] != "equal"]
        changed = "".join(name[i:j] + other[k:m] for _, i, j, k, m in edits)
        swapped = sorted(name) == sorted(other) and len(changed) == 2
        single = len(edits) == 1 and max(edits[0][2] - edits[0][1], edits[0][4] - edits[0][3]) == 1
        # k_on beside k_in, betaA beside betaB, or kcat beside tcat are two parameters.
        indexed = not edits[0][1] or "_" in name[: edits[0][1] + 1] or not (changed.isalpha() and changed.islower())
        if (swapped or single) and not indexed:
            return other
    return None
