"""What a caller asks of a source."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from dynid._data.conventions import Conventions
from dynid._errors import InputError

Names = str | int | Iterable[str | int]


@dataclass(frozen=True)
class Request:
    """The columns to read, and how.

    Those that a model `remembered` may be absent, except for its inputs. Its time is the remembered column, else a
    plain one, else steps of `dt`. If that step was given in place of a column (`overrides_time`), it is so here too.
    """

    inputs: list[str]
    outputs: list[str]
    time: str | None = None
    dt: float | None = None
    experiment: str | None = None
    replicates: bool = False
    sheet: str | None = None
    conventions: Conventions = field(default_factory=Conventions)
    remembered: bool = False
    overrides_time: bool = False

    @property
    def names(self) -> list[str]:
        return [*self.inputs, *self.outputs, *filter(None, [self.time, self.experiment])]


def one_name(name: str | int | None) -> str | None:
    if name is not None and not isinstance(name, str | int | np.integer):
        raise InputError(f"Columns are given by name, not as {type(name).__name__}. For values, use dynid.Data.")
    return None if name is None else str(name)


def several_names(names: Names | None) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    result = [name for name in map(one_name, listed) if name is not None]
    if repeated := [name for name in result if result.count(name) > 1]:
        raise InputError(f"Column '{repeated[0]}' is given twice. Give it once.")
    return result
