"""Single terms in named signals, such as the features of a learned field."""

import functools
import unicodedata
from collections.abc import Collection, Mapping

import jax.numpy as jnp

from dynid._dynamics.interface import Array
from dynid._errors import InputError
from dynid._language import evaluation
from dynid._language.syntax import Call, Mistake, names_in, nodes, parse_expression

MAX_LENGTH = 300
# The micro sign and the letter mu, for one, are the same name.
_normalised = functools.partial(unicodedata.normalize, "NFKC")


def evaluate(text: str, signals: Mapping[str, Array]) -> Array:
    """The value of an expression in named signals."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A feature has {len(text)} characters, and the limit is {MAX_LENGTH}. Split it up.")
    try:
        tree = parse_expression(text)
    except Mistake as mistake:
        raise InputError(f"The feature '{text}' is not an expression like 'x*y' or 'sin(x)': {mistake}") from None
    if any(isinstance(node, Call) and node.place for node in nodes(tree)):
        raise InputError(f"The feature '{text}' contains unknown(...), which only equations can. Leave it out.")
    known = {_normalised(name): value for name, value in signals.items()}
    for name in names_in(tree):
        if _normalised(name) not in known:
            raise InputError(f"The feature '{text}' uses '{name}', which is not one of: {', '.join(signals)}.")
    return jnp.asarray(evaluation.evaluate(tree, {name: known[_normalised(name)] for name in names_in(tree)}, jnp))


def check(text: str, names: Collection[str]) -> None:
    """Raise `InputError` unless `text` is an expression in `names`."""
    evaluate(text, dict.fromkeys(names, jnp.ones(())))
