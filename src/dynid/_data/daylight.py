"""Taking the changes of daylight-saving time out of local time stamps."""

from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from dynid._data.clock import typical_step
from dynid._types import Floats

_HOUR = 3600
# One zone for each of the widely used calendars of clock changes.
_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki", "America/New_York", "Australia/Sydney"),
    *("Pacific/Auckland", "America/Santiago", "America/Mexico_City", "America/Sao_Paulo", "Asia/Jerusalem"),
)
_MOST_SUSPECTS = 200


def in_zone(times: Floats, origin: np.datetime64, zone: str) -> Floats:
    """Local times, in seconds from `origin`, as time that passed. NaN where the zone's clocks skipped that time."""
    import pandas as pd

    local = pd.DatetimeIndex(origin + np.round(1e6 * times).astype("timedelta64[us]"))

    def offsets(summer: bool) -> Floats:
        placed = local.tz_localize(ZoneInfo(zone), ambiguous=np.full(len(local), summer), nonexistent="NaT")
        return np.asarray((local - placed.tz_convert(None)).total_seconds())

    both = offsets(True), offsets(False)
    offset, after = np.maximum(*both), np.minimum(*both)
    twice = np.flatnonzero(offset > after)
    steps = np.diff(times, prepend=-np.inf, append=np.inf)
    for rows in np.split(twice, np.flatnonzero(np.diff(times[twice]) > 2 * _HOUR) + 1) if twice.size else ():
        # The hour that the clocks show twice begins again where they go back, or else where they gain least.
        inside, entering, leaving = steps[rows[1:]], steps[rows[0]], steps[rows[-1] + 1]
        if inside.size and inside.min() <= 0:
            rows = rows[inside.argmin() + 1 :]
        elif not (rows[0] == 0 or entering < leaving - _HOUR / 2 < np.inf):
            continue
        offset[rows] = after[rows]
    return times - (offset - offset[np.isnan(offset).argmin()])


def evident_zone(times: Floats, origin: np.datetime64) -> str | None:
    """A zone whose clock changes explain where these times jump by an hour, and break no other step."""
    if (step := typical_step([times])) is None or step > 6 * _HOUR:
        return None
    steps, tolerance = np.diff(times), min(step, _HOUR / 2) / 2 + 1

    def faults(steps: Floats) -> int:
        return int((np.abs(steps - step) > tolerance).sum() + (steps < 0).sum())

    jumps = np.flatnonzero((np.abs(np.abs(steps - step) - _HOUR) < tolerance) | ((steps < 0) & (steps > -_HOUR)))
    moments = origin + np.round(1e6 * times[np.stack([jumps, jumps + 1], 1)]).astype("timedelta64[us]")
    weekdays = moments[:, 1].astype("datetime64[D]").astype(int) % 7
    # Clocks change from Friday to Sunday, and 1970 began on a Thursday.
    suspects = moments[(weekdays >= 1) & (weekdays <= 3)][:_MOST_SUSPECTS].tolist()
    for zone in _ZONES:
        if any(_changes(zone, *pair) for pair in suspects):
            passed = in_zone(times, origin, zone)
            if not np.isnan(passed).any() and faults(np.diff(passed)) < faults(steps):
                return zone
    return None


def _changes(zone: str, before: datetime, after: datetime) -> bool:
    # NumPy gives a number for a date that Python cannot hold, and some systems have no zones.
    with suppress(AttributeError, KeyError):
        return (
            before.replace(tzinfo=ZoneInfo(zone)).utcoffset()
            != after.replace(tzinfo=ZoneInfo(zone), fold=1).utcoffset()
        )
    return False
