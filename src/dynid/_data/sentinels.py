"""Numbers such as -999 that loggers write where they measured nothing."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynid._data.column import Column
from dynid._data.conventions import Conventions
from dynid._errors import InputError
from dynid._types import Floats

_CUSTOMARY = re.compile(r"-?(?:9{3,}(?:\.9+|\.25)?|99\.9+|8{4,}|7{4,}|3276[78]|6553[56]|214748364[78]|4294967295)|-99")
# Instruments write 9.9e37 for an overflow. Far beyond that, a model refuses any value as too large.
_HUGE, _BEYOND = 1e20, 1e100


class Sentinel(NamedTuple):
    """An `evident` one stops a fit. The others may well be measurements."""

    value: float
    rows: int
    evident: bool

    @property
    def text(self) -> str:
        return f"{self.value:.10g}"


def measured(columns: Iterable[Column], conventions: Conventions) -> tuple[list[Column], list[str]]:
    """The columns as numbers, with NaN for what the user calls missing, and a note if that was anywhere."""
    result, counts = [], []
    for column in columns:
        values, count = column.floats(conventions.missing), 0
        for sentinel in conventions.sentinels:
            # The file may have kept it in single precision.
            exact = sentinel.is_integer() and abs(sentinel) < 2**53
            hits = np.isclose(values, sentinel, rtol=0 if exact else 1e-7, atol=0)
            values, count = np.where(hits, np.nan, values), count + int(hits.sum())
        result.append(replace(column, values=values))
        counts += [f"{count:,} of '{column.name}'"] if count else []
    named = " or ".join(f"{sentinel:.10g}" for sentinel in conventions.sentinels)
    return result, [f"Took the values of {named} as not measured: {', '.join(counts)}."] if counts else []


def find_sentinel(values: Floats) -> Sentinel | None:
    """The lowest or highest value, if it stands apart from all others and looks chosen rather than measured."""
    values = values[~np.isnan(values)]
    if not values.size:
        return None
    found = [sentinel for value in {values.min(), values.max()} if (sentinel := _judged(float(value), values))]
    return max(found, key=lambda sentinel: (sentinel.evident, -sentinel.value), default=None)


def refuse_sentinel(name: str, values: Floats) -> None:
    if (found := find_sentinel(values)) and found.evident:
        raise InputError(
            f"Column '{name}' is {found.text} on {found.rows:,} of its {len(values):,} rows, far from all others, "
            f'so that seems to mean "not measured". Give --missing {found.text} (missing={found.text}) or, if it was '
            "measured, --missing none (missing='none')."
        )


def _judged(value: float, values: Floats) -> Sentinel | None:
    customary = _HUGE <= abs(value) <= _BEYOND or any(_CUSTOMARY.fullmatch(f"{value:.{digits}g}") for digits in (7, 10))
    if not customary and not (value.is_integer() and abs(value) < _HUGE):
        return None
    others = values[values != value]
    if not others.size or not (spread := float(others.max()) - float(others.min())):
        return None
    rows, gap = len(values) - len(others), float(np.abs(others - value).min())
    # A signal with few levels, such as a switched input, may have any of them far from the rest.
    varied = len(np.unique(others[:: len(others) // 1000 + 1])) >= 10
    round_negative = value < 0 and value % 100 == 0
    impossible = value < 0 <= others.min() and rows > 1
    if customary:
        # One row of 999 may be the top of a peak.
        near = 0.5 if rows > 1 else 2
        evident = gap > (near if varied else 10) * spread or (impossible and varied and gap > 0.05 * spread)
    elif round_negative:
        evident = gap > (2 if varied and rows > 1 else 10) * spread or (impossible and varied and gap > 0.05 * spread)
    else:
        evident = impossible and varied and gap > 2 * spread
    # Where every value is that large, the unit is merely a small one.
    if abs(value) >= _HUGE and gap < 1e6 * spread:
        return None
    likely = varied and rows > 1 and gap > spread
    return Sentinel(value, rows, bool(evident)) if evident or likely else None
