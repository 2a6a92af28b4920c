"""The value of an expression tree, in NumPy or in JAX."""

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from dynid._language.syntax import Call, Name, Node, Number

_LARGEST_WHOLE_POWER = 100


def evaluate(
    node: Node,
    values: Mapping[str, Any],
    library: ModuleType = np,
    *,
    unknown: Callable[[Call, list[Any]], Any] | None = None,
    guarded: bool = False,
) -> Any:
    """The value of `node`, given one for each of its names.

    Parameters
    ----------
    unknown
        Gives the value of an ``unknown(...)`` from the values of its arguments.
    guarded
        Take roots and fractional powers of negative numbers to be zero. An integrator steps a little past the
        moment when a tank or a species runs out, and must be able to go on from there.
    """

    def power(base: Any, exponent: Any) -> Any:
        if isinstance(exponent, float) and exponent.is_integer() and abs(exponent) < _LARGEST_WHOLE_POWER:
            # A whole power has a derivative at negative values, where a general one is NaN.
            return base ** int(exponent)
        root = isinstance(exponent, float) and exponent == 0.5
        xp = _library_for([base, exponent], library)
        # The inner `where` keeps the derivative finite too.
        safe = xp.where(base <= 0, 1.0, base) if guarded else base
        result = xp.sqrt(safe) if root else xp.power(safe, exponent)
        return xp.where(base <= 0, 0.0, result)[()] if guarded else result

    def walk(node: Node) -> Any:
        match node:
            case Number(value):
                return np.float64(value)
            case Name():
                return values[node.key]
            case Call("product", (first, *others)):
                result = walk(first)
                for factor in others:
                    match factor:
                        case Call("inverse", (divisor,)):
                            result = result / walk(divisor)
                        case _:
                            result = result * walk(factor)
                return result
        arguments = [walk(argument) for argument in node.arguments]
        xp = _library_for(arguments, library)
        match node.function:
            case "sum":
                return sum(arguments[1:], arguments[0])
            case "negative":
                return -arguments[0]
            case "power":
                return power(*arguments)
            case "sqrt":
                return power(arguments[0], 0.5)
            case "min" | "max":
                return functools.reduce(getattr(xp, f"{node.function}imum"), arguments)
            case "unknown":
                assert unknown is not None
                return unknown(node, arguments)
        return getattr(xp, node.function)(*arguments)

    with np.errstate(all="ignore"):
        return walk(node)


def _library_for(arguments: list[Any], library: ModuleType) -> ModuleType:
    """Constants stay plain numbers, so that an exponent such as ``n - 1`` is still known to be whole."""
    return np if all(isinstance(argument, float) for argument in arguments) else library
