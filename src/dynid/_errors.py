"""The errors that dynid raises."""

from typing import Any


class DynidError(Exception):
    """Base of every error that dynid raises on purpose."""


class InputError(DynidError, ValueError):
    """The data, an option or a file cannot be used. The message names the cause and the remedy."""


class ComputationError(DynidError, RuntimeError):
    """The input was acceptable, but the computation failed."""


class DivergenceError(ComputationError):
    """A run left every plausible range.

    Attributes
    ----------
    row, time
        Where it happened. Rows count from 0.
    run
        The rows before that one.
    """

    def __init__(self, message: str, row: int = 0, time: float = 0.0, run: Any = None) -> None:
        super().__init__(message)
        self.row, self.time, self.run = row, time, run
