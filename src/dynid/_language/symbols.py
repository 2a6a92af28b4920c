"""A Python function as an equations text: it is called once, on symbols that write down what is done to them."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NoReturn

from dynid._errors import InputError
from dynid._language.syntax import FUNCTIONS, MAX_LINE, SYNONYMS, written
from dynid._language.system import TIME

_SUM, _PRODUCT, _POWER, _ATOM = range(4)
_OPERATORS = {
    "add": ("{} + {}", _SUM, (_SUM, _SUM + 1)),
    "subtract": ("{} - {}", _SUM, (_SUM, _SUM + 1)),
    "multiply": ("{}*{}", _PRODUCT, (_PRODUCT, _PRODUCT + 1)),
    "divide": ("{}/{}", _PRODUCT, (_PRODUCT, _PRODUCT + 1)),
    "power": ("{}^{}", _POWER, (_ATOM, _ATOM)),
    "square": ("{}^2", _POWER, (_ATOM,)),
    "negative": ("-{}", _PRODUCT, (_POWER,)),
    "positive": ("{}", _POWER, (_POWER,)),
}
"""By NumPy's name: the pattern, how tightly it binds, and how tightly each operand must to go without brackets."""
_NUMPY_NAMES = SYNONYMS | {"absolute": "abs", "fabs": "abs", "maximum": "max", "minimum": "min"}


def _operator(name: str, reflected: bool = False) -> Callable[..., "Symbol"]:
    return lambda *operands: _apply(name, operands[::-1] if reflected else operands)


class Symbol:
    """An expression that is being written."""

    def __init__(self, text: str, binding: int = _ATOM) -> None:
        if len(text) > MAX_LINE:
            raise InputError(
                f"An expression of the function has grown past {MAX_LINE:,} characters. Write the equations as text, "
                "where their parts can have names."
            )
        self.text, self.binding = text, binding

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("abs")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return _apply(ufunc.__name__, operands) if method == "__call__" and not options else NotImplemented

    def _has_no_value(self, *_: Any) -> NoReturn:
        raise InputError(
            f"The function asks for the value of '{self.text[:60]}', but it is called on symbols. Use NumPy's "
            "functions (np.exp, np.maximum, np.sign) in place of math's, and of if, max and min."
        )

    __bool__ = __float__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _has_no_value

    def __getitem__(self, _: Any) -> NoReturn:
        raise InputError(
            f"The function takes '{self.text[:60]}' for a vector. Give each state and parameter an argument of its own."
        )

    def __repr__(self) -> str:
        return self.text


def _symbol(value: Any) -> Symbol:
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, Symbol):
        return value
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"The function uses {repr(value)[:60]} where a finite number or an expression should be.")
    return Symbol(repr(float(value)).removesuffix(".0"), _ATOM if float(value) >= 0 else _PRODUCT)


def _apply(name: str, operands: Sequence[Any]) -> Symbol:
    symbols, name = [_symbol(operand) for operand in operands], _NUMPY_NAMES.get(name, name)
    if name in FUNCTIONS:
        return Symbol(f"{name}({', '.join(symbol.text for symbol in symbols)})")
    if name not in _OPERATORS:
        raise InputError(f"The function uses '{name}', which equations lack. They have: {', '.join(FUNCTIONS)}.")
    pattern, binding, needed = _OPERATORS[name]
    texts = (s.text if s.binding >= least else f"({s.text})" for s, least in zip(symbols, needed, strict=True))
    return Symbol(pattern.format(*texts), binding)


def unknown(*arguments: Any) -> Symbol:
    """A term to learn from the data, in a function that is given to `Equations`."""
    return _apply("unknown", arguments)


def text_of(function: Callable[..., Any]) -> str:
    """The equations that `function` computes. Its arguments are names, and their defaults are guesses."""
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError(f"Cannot read the arguments of {function!r}. Give a plain function, or text.") from None
    for argument in arguments:
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            raise InputError(f"The function takes *{argument.name}. Give each name an argument of its own.")
    ordered = [Symbol(argument.name) for argument in arguments if argument.kind != argument.KEYWORD_ONLY]
    named = {argument.name: Symbol(argument.name) for argument in arguments if argument.kind == argument.KEYWORD_ONLY}
    try:
        returned = function(*ordered, **named)
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"The function cannot be called on symbols ({error}). Use arithmetic and NumPy's functions only."
        ) from error
    if not isinstance(returned, Mapping):
        rates = list(returned) if isinstance(returned, Sequence) or getattr(returned, "shape", None) else [returned]
        states = [argument.name for argument in arguments if argument.name != TIME]
        if len(rates) > len(states):
            raise InputError(f"The function returns {len(rates)} derivatives, but has only {len(states)} arguments.")
        returned = {f"{state}'": rate for state, rate in zip(states, rates, strict=False)}
    lines = [f"{_left(str(name))} = {_symbol(value).text}" for name, value in returned.items()]
    guessed = (
        argument for argument in arguments if argument.default is not argument.empty and argument.default is not None
    )
    for argument in guessed:
        start = "(0)" * (f"{argument.name}'" in returned)
        lines.append(f"{argument.name}{start} ~ {_symbol(argument.default).text}")
    return "\n".join(lines) + "\n"


def _left(side: str) -> str:
    suffix = next((suffix for suffix in ("'", "(0)") if side.endswith(suffix)), "")
    return written(side.removesuffix(suffix)) + suffix
