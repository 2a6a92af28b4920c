"""Writing values back into an equations text, with its comments and layout kept."""

import math
from collections.abc import Mapping

from dynid._language.document import Guess, parse
from dynid._language.syntax import Reader, start_of, written


def with_guesses(text: str, values: Mapping[str, float]) -> str:
    """`text` with these guesses for its parameters and starts. Their bounds stay."""
    document = parse(text)
    lines, places = list(document.lines), dict[int, list[str]]()
    for name, guess in document.guesses.items():
        places.setdefault(guess.line, []).append(name)
    # A guess and bounds on two lines become one statement.
    for number in document.declarations:
        statements = [_declared(name, document.guesses[name], values.get(name)) for name in places.get(number, [])]
        separate = [name for name, line in document.per_experiment.items() if line == number]
        statements += [f"{_spelled(name)} per experiment" for name in separate]
        lines[number - 1] = _replaced(lines[number - 1], statements)
    added = [_declared(name, Guess(), value) for name, value in values.items() if name not in document.guesses]
    return "\n".join(["\n".join(lines).rstrip(), *added]) + "\n"


def with_constants(text: str, values: Mapping[str, float]) -> str:
    """`text` with these helpers defined as numbers."""
    document = parse(text)
    lines = list(document.lines)
    for name, value in values.items():
        index = document.helpers[name].line - 1
        lines[index] = _replaced(lines[index], [f"{written(name)} = {float(value)!r}"])
    return "\n".join(lines) + "\n"


def _spelled(name: str) -> str:
    return start_of(written(name.removesuffix("(0)"))) if name.endswith("(0)") else written(name)


def _declared(name: str, guess: Guess, value: float | None) -> str:
    value, parts = guess.value if value is None else value, [_spelled(name), "~"]
    if value is not None:
        parts.append(_number(min(max(float(f"{value:.10g}"), guess.lower), guess.upper)))
    if math.isfinite(guess.lower) or math.isfinite(guess.upper):
        parts.append(f"in [{_number(guess.lower)}, {_number(guess.upper)}]")
    return " ".join(parts)


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _replaced(line: str, statements: list[str]) -> str:
    indent = line[: len(line) - len(line.lstrip())]
    return f"{indent}{f'{chr(10)}{indent}'.join(statements)}   {Reader(line).comment}".rstrip()
