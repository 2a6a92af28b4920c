"""Limits on the sizes that users give. They are far above real use, and keep a typing slip from exhausting memory."""

from numbers import Integral
from typing import Any

from dynid._errors import InputError

MAX_FIELD_STATES = 30
MAX_STATES = 60
MAX_LAGS = 200
MAX_DELAY = 10_000
MAX_WIDTH = 256
MAX_PARAMETERS = 10_000

SEARCH_ROWS = 16_000
"""Sizes are chosen on this many rows of a longer record."""


def check_size(name: str, value: Any, least: int, most: int) -> None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


def check_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise InputError(
            f"These sizes make {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. Choose smaller ones."
        )
