"""Resampling and detrending of one signal, in which NaN is "not measured"."""

import numpy as np

from dynid._data.clock import typical_step
from dynid._types import Floats

# A signal is bridged across at most this many of its own steps.
LONG_GAP = 5


def slack(time: Floats, step: float) -> float:
    """How far apart two times may be through round-off alone."""
    return float(1e-9 * step + 4 * np.spacing(np.abs(time).max()))


def resample_output(time: Floats, values: Floats, grid: Floats, step: float) -> Floats:
    """Interpolate, or average over a centred window of one step when the grid is coarser."""
    time, values = _measured(time, values)
    if not time.size:
        return np.full(len(grid), np.nan)
    own, first, last = _stretches(time, grid, step)
    result = np.interp(grid, time, values)
    if step > 1.5 * own:
        # Near an end the window shrinks on both sides, since a lopsided one would shift the signal.
        half = np.minimum(step / 2, np.minimum(grid - first, last - grid))
        wide = half > own / 4
        low, high = grid[wide] - half[wide], grid[wide] + half[wide]
        area = _area(time, values - values[0], np.stack([low, high]), held=False)
        result[wide] = values[0] + (area[1] - area[0]) / (high - low)
    tolerance = slack(time, step)
    return np.where((grid >= first - tolerance) & (grid <= last + tolerance), result, np.nan)


def resample_input(time: Floats, values: Floats, grid: Floats, step: float) -> Floats:
    """Average the held signal over the step that follows each time, which keeps its integral."""
    time, values = _measured(time, values)
    if not time.size:
        return np.full(len(grid), np.nan)
    own, first, last = _stretches(time, grid, step)
    tolerance = slack(time, step)
    end = np.minimum(grid + step, last + own)
    known = (grid >= first - tolerance) & (end > grid + tolerance)
    changes = np.r_[True, np.diff(values) != 0]
    time, values = time[changes], values[changes]
    level = np.searchsorted(time, grid + tolerance, side="right") - 1
    result = np.where(known, values[level], np.nan)
    # A step that lies on one level keeps that level exactly.
    mixed = known & (np.searchsorted(time, end - tolerance) - 1 > level)
    area = _area(time, values - values[0], np.stack([grid[mixed], end[mixed]]), held=True)
    result[mixed] = values[0] + (area[1] - area[0]) / (end - grid)[mixed]
    return result


def remove_trend(time: Floats, values: Floats, *, linear: bool) -> Floats:
    """Subtract the least-squares line, or the mean, of the measured samples."""
    known = ~np.isnan(values)
    if not known.any():
        return values
    # Taking one sample off first turns a constant into exact zeros rather than round-off.
    values = values - values[known][0]
    values = values - values[known].mean()
    if not linear or known.sum() < 2:
        return values
    time = time - time[known].mean()
    return values - time * (time[known] @ values[known]) / (time[known] @ time[known])


def _measured(time: Floats, values: Floats) -> tuple[Floats, Floats]:
    known = ~np.isnan(values)
    return time[known], values[known]


def _stretches(time: Floats, grid: Floats, step: float) -> tuple[float, Floats, Floats]:
    """The signal's own step and, for each grid time, the ends of the gapless stretch at or before it."""
    own = typical_step([time]) or step
    gaps = np.flatnonzero(np.diff(time) > max(LONG_GAP * own, step) + slack(time, step))
    first, last = time[np.r_[0, gaps + 1]], time[np.r_[gaps, -1]]
    index = np.maximum(np.searchsorted(first, grid + slack(time, step), side="right") - 1, 0)
    return own, first[index], last[index]


def _area(time: Floats, values: Floats, until: Floats, *, held: bool) -> Floats:
    """The integral from the first sample to `until` of the held or linearly interpolated signal."""
    heights = values[:-1] if held else (values[:-1] + values[1:]) / 2
    total = np.r_[0.0, np.cumsum(heights * np.diff(time))]
    index = np.maximum(np.searchsorted(time, until, side="right") - 1, 0)
    height = values[index] if held else (values[index] + np.interp(until, time, values)) / 2
    return total[index] + height * (until - time[index])
