"""The options that settle what a file leaves open."""

import math
import zoneinfo
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from dynid._data.cells import number
from dynid._errors import InputError

DATE_ORDERS = ("day-first", "month-first", "year-first")
REPEATS = ("first", "last", "mean")


@dataclass(frozen=True)
class Conventions:
    """See `dynid.read`. A model remembers these for the files that it reads later."""

    missing: Any = ()
    """One number or word, or several, which are kept as a tuple of text."""
    decimal: str | None = None
    time_format: str | None = None
    timezone: str | None = None
    repeats: str | None = None

    def __post_init__(self) -> None:
        given: Any = () if self.missing is None else self.missing
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        object.__setattr__(self, "missing", tuple(str(value).strip() for value in listed))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark (--decimal, decimal=) must be '.' or ',', not {self.decimal!r}.")
        if self.repeats not in (None, *REPEATS):
            raise InputError(f"--repeats (repeats=) must be first, last or mean, not {self.repeats!r}.")
        pattern = isinstance(self.time_format, str) and "%" in self.time_format
        if self.time_format not in (None, *DATE_ORDERS, "spreadsheet") and not pattern:
            raise InputError(
                f"--time-format (time_format=) must be {', '.join(DATE_ORDERS)}, spreadsheet or a pattern such as "
                f"'%d.%m.%Y %H:%M', not {self.time_format!r}."
            )
        if self.timezone is not None:
            try:
                zoneinfo.ZoneInfo(self.timezone)
            except (KeyError, ValueError, TypeError, OSError):
                raise InputError(
                    f"There is no time zone {self.timezone!r} (--timezone, timezone=). Name one like Europe/Paris."
                ) from None

    @property
    def sentinels(self) -> list[float]:
        """The numbers among `missing`."""
        values = (number(cell, "," if "," in cell else ".") for cell in self.missing)
        return [value for value in values if value is not None and not math.isnan(value)]

    @property
    def trusts_numbers(self) -> bool:
        """Whether the user said that no other number stands for a missing value."""
        return "none" in map(str.lower, self.missing)

    def overridden(self, other: "Conventions") -> Self:
        return replace(self, **{name: value for name, value in vars(other).items() if value})
