"""Arithmetic expressions from users and from saved files. They are parsed and walked, never executed."""

import ast
import operator
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax.numpy as jnp

from dynid._dynamics.interface import Array
from dynid._errors import InputError

MAX_LENGTH = 300

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = {name: getattr(jnp, name) for name in ("abs", "cos", "exp", "log", "sign", "sin", "sqrt", "tan", "tanh")}


def evaluate(text: str, signals: Mapping[str, Array]) -> Array:
    """The value of an expression in named signals."""
    # Python's parser normalises identifiers, turning the micro sign into mu, for one.
    known = {unicodedata.normalize("NFKC", name): value for name, value in signals.items()}

    def walk(node: ast.expr) -> Array:
        match node:
            case ast.Name(id=name) if name in known:
                return known[name]
            case ast.Name(id=name):
                raise InputError(f"The feature '{text}' uses '{name}', which is not one of: {', '.join(signals)}.")
            case ast.Constant(value=int(number) | float(number)):
                return jnp.asarray(float(number))
            case ast.BinOp(left=base, op=ast.Pow(), right=ast.Constant(value=int(power))) if power < 100:
                # A whole power has a derivative at negative values, where a general one is NaN.
                return walk(base) ** power
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](walk(left), walk(right))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](walk(operand))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
                return _FUNCTIONS[name](walk(argument))
        raise InputError(
            f"The feature '{text}' contains '{ast.unparse(node)}'. "
            f"Use signal names, numbers, + - * / ^ and the functions {', '.join(_FUNCTIONS)}."
        )

    return walk(_parse(text))


def check(text: str, names: Collection[str]) -> None:
    """Raise `InputError` unless `text` is an expression in `names`."""
    evaluate(text, dict.fromkeys(names, jnp.ones(())))


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"A feature has {len(text)} characters, and the limit is {MAX_LENGTH}. Split it up.")
    try:
        return ast.parse(text.strip().replace("^", "**"), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(f"The feature '{text}' is not an expression. Write it like 'x*y' or 'sin(x)'.") from None
