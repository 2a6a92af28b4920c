"""Output values that the sensor gave and the plant did not.

The tests are strict: a value that is wrongly kept costs some accuracy, and one that is wrongly dropped hides
something real.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy import special

from dynid._data.data import Data
from dynid._families.lags import filled
from dynid._solvers.regression import least_squares
from dynid._types import Booleans, Floats, Integers

_MIN_VALUES = 30
_BURST = 5
"""Longer excursions count only if the value stands still, as in a dropout."""
_NEIGHBOURS = 3
_SAMPLE = 20_000
_MOST = 0.3
_LONGEST_DELAY = 400
_BEYOND_CHANCE = 1e-4
_RARE = 0.1
"""The share of the rows on which a signal counts as high, low or fast."""


def without_spikes(data: Data, whose: str = "") -> Data:
    """The record with spikes and dropouts in its outputs as missing values, and a note for each output."""
    experiments, notes = list(data.experiments), []
    for column, name in enumerate(data.output_names):
        y = np.concatenate([run.outputs[:, column] for run in experiments])
        seen = np.flatnonzero(~np.isnan(y))
        edges = np.cumsum([len(run) for run in experiments])[:-1]
        if len(seen) < _MIN_VALUES:
            continue
        bad = np.zeros(len(y), bool)
        bad[seen] = _faults(y[seen], np.searchsorted(seen, edges))
        if not 0 < bad.sum() < _MOST * len(seen):
            continue
        inputs = filled(np.concatenate([run.inputs for run in experiments]))
        bad[seen] = _not_the_plants(y[seen], bad[seen], seen, inputs)
        if not bad.any() or _only_noise(np.where(bad, np.nan, y), inputs):
            continue
        y[bad] = np.nan
        for index, values in enumerate(np.split(y, edges)):
            outputs = experiments[index].outputs.copy()
            outputs[:, column] = values
            experiments[index] = dataclasses.replace(experiments[index], outputs=outputs)
        notes.append(
            f"{bad.sum()} of {whose or 'the '}values of '{name}' are spikes or dropouts, the first at time "
            f"{data.time[bad.argmax()]:.10g}, and were left out. --keep-spikes (keep_spikes=True) keeps them."
        )
    if not notes:
        return data
    cleaned = data.with_experiments(experiments)
    cleaned.notes = (*data.notes, *notes)
    return cleaned


def _bridged(y: Floats, bad: Booleans) -> Floats:
    return filled(np.where(bad, np.nan, y)[:, None])[:, 0]


def _faults(y: Floats, joints: np.ndarray) -> Booleans:
    """`joints` are the first values of the later experiments, where anything may jump."""
    levels, steps = np.unique(y), np.diff(y)
    if len(levels) < 5:
        return np.zeros(len(y), bool)
    # A smaller error does little harm, or is the last digit of a coarse sensor.
    least = max(0.1 * float(np.ptp(np.quantile(y, [0.25, 0.75]))), 4 * float(np.median(np.diff(levels))))
    steps[joints[(joints > 0) & (joints < len(y))] - 1] = 0
    bad = _excursions(y, steps, max(12 * float(np.median(np.abs(steps))), 3 * least))
    near_a_joint = np.isin(np.arange(len(y)), joints[:, None] + np.arange(-2 * _NEIGHBOURS, 2 * _NEIGHBOURS))
    return bad | (_lone(y, bad, least) & ~near_a_joint)


def _excursions(y: Floats, steps: Floats, threshold: float) -> Booleans:
    """Values that a jump leads to, and that another brings back to about where the signal was."""
    bad, jumps, moves = np.zeros(len(y), bool), np.flatnonzero(np.abs(steps) > threshold), np.flatnonzero(steps)
    for place, out in enumerate(jumps):
        if bad[out]:
            continue
        following = moves[np.searchsorted(moves, out + 1) :][:1]
        for back in jumps[place + 1 : place + 1 + _BURST]:
            away = (y[out + 1 : back + 1] - y[out]) * np.sign(steps[out])
            frozen = back > out + 1 and back in following and steps[out] * steps[back] < 0
            brief = back - out <= _BURST and away.min() > 0.4 * away.max()
            # A plant's own pulse builds up, dies away or rings. Around a fault all is quiet, but for the same fault.
            around = np.concatenate([y[max(out - 2, 0) : out + 1], y[back + 1 : back + 4]])
            if frozen or (brief and np.ptp(around[around != y[out + 1]]) < 0.3 * away.min()):
                bad[out + 1 : back + 1] = True
                break
    # A held, switched or saturated signal jumps and stands still as a matter of course.
    landings = jumps[(np.append(steps, 1)[jumps + 1] == 0) & ~bad[jumps]] + 1
    if (~bad[landings]).sum() > max(bad[landings].sum() / 4, 2):
        bad &= ~_within(y, y[~bad])
    return bad


def _within(values: Floats, usual: Floats, ranges: float = 0.5) -> Booleans:
    margin = ranges * np.ptp(usual)
    return (values >= usual.min() - margin) & (values <= usual.max() + margin)


def _lone(y: Floats, known: Booleans, least: float) -> Booleans:
    """Single values that their neighbours contradict, where mending that one value satisfies all of them."""
    reach, mended, found = _NEIGHBOURS, _bridged(y, known), np.zeros(len(y), bool)
    suspect = known.copy()
    for _ in range(4):
        windows = np.lib.stride_tricks.sliding_window_view(mended - np.median(y), 2 * reach + 1)
        sums = windows[:, :reach] + windows[:, :reach:-1]
        clear = np.convolve(suspect, np.ones(2 * reach + 1), "valid") == 0
        rows = np.flatnonzero(clear)[:: 1 + len(y) // _SAMPLE]
        if len(rows) < _MIN_VALUES:
            break
        weights = least_squares(sums[rows], windows[rows, reach])
        pattern = np.concatenate([-weights, [1], -weights[::-1]])
        errors = np.pad(windows @ pattern, reach)
        sizes = np.convolve(errors, pattern, "same") / (pattern @ pattern)
        before = np.convolve(errors**2, np.ones(2 * reach + 1), "same")
        peaks = np.abs(sizes) >= np.lib.stride_tricks.sliding_window_view(
            np.pad(np.abs(sizes), reach), 2 * reach + 1
        ).max(axis=1)
        usual = np.quantile(np.abs(errors[reach:-reach][clear]), 0.8)
        suspect = known | (peaks & (np.abs(sizes) > max(4 * usual, least)))
        explained = sizes**2 * (pattern @ pattern) > 0.95 * before
        found = (
            peaks
            & explained
            & (np.abs(sizes) > max(12 * usual, least))
            & ~np.convolve(known, np.ones(3), "same").astype(bool)
        )
    found[: 2 * reach] = found[-2 * reach :] = False
    return found


def _not_the_plants(y: Floats, bad: Booleans, rows: Integers, inputs: Floats) -> Booleans:
    """`bad`, less the stretches that are tied to the inputs or to the signal itself. A fault strikes at any time.

    `rows` are where the values lie among the `inputs`.
    """
    begins = np.diff(bad, prepend=False) & bad
    firsts, stretch, mended = np.flatnonzero(begins), np.cumsum(begins) - 1, _bridged(y, bad)
    own, upward = np.zeros(len(firsts), bool), y[firsts] > mended[firsts]
    for u in inputs.T:
        steps = np.abs(np.diff(u, prepend=u[0]))
        chance, hits = _after(jumps := steps > 0.2 * steps.max(), rows[firsts])
        # Little evidence will do where it is the usual sequel of a jump, as after a single pulse.
        own |= hits & (chance < 0.05 and hits.sum() >= jumps.sum() / 4)
    for alike in filter(np.any, (upward, ~upward)):
        ties = [_after(marks, rows[firsts[alike]]) for u in inputs.T for marks in _extremes(u)]
        for chance, hits in [*ties, *_in_one_state(mended, firsts[alike])]:
            if chance < _BEYOND_CHANCE and hits.mean() > 0.5:
                # The plant has such excursions, so the others of that size are its own too.
                values = y[firsts[alike]]
                reached = np.append(y[~bad], np.median(values[hits]))
                own[alike] |= _within(values, reached) | (hits & _within(values, reached, 5))
    return bad & ~own[stretch]


def _extremes(values: Floats) -> list[Booleans]:
    """Where a signal is high, where it is low, and where it is fast."""
    return [of > np.quantile(of, 1 - _RARE) for of in (values, -values, np.abs(np.diff(values, prepend=values[0])))]


def _after(marks: Booleans, firsts: Integers) -> tuple[float, Booleans]:
    """The chance that so many `firsts` follow `marks` at one delay, and those that do."""
    lags, padded = np.arange(_LONGEST_DELAY), np.pad(marks, (_LONGEST_DELAY, 0))
    counts = np.array([padded[firsts + _LONGEST_DELAY - lag].sum() for lag in lags])
    # Faults in one bad spell meet the same conditions, which says nothing of a cause.
    spell = marks[firsts[0] : firsts[-1] + 1]
    share = max(marks.mean(), spell.mean() * (len(firsts) > 1))
    chance = special.bdtrc(counts - 1, len(firsts), share) * (lags + 2) ** 2
    return float(chance.min()), padded[firsts + _LONGEST_DELAY - chance.argmin()]


def _in_one_state(y: Floats, firsts: Integers) -> Iterator[tuple[float, Booleans]]:
    """The same for `firsts` that follow one level or one slope of the signal, as in an impact or a reset."""
    span = slice(firsts[0] - 1, firsts[-1])
    for values in (y, np.diff(y, prepend=y[0])):
        # Among the rows from the first to the last, since faults may come in one bad spell.
        ranks = (values[span].argsort(kind="stable").argsort() / len(values[span]))[firsts - firsts[0]]
        ordered = np.sort(ranks)
        for width in (_RARE / 5, _RARE):
            counts = np.searchsorted(ordered, ordered + width, "right") - np.arange(len(ranks))
            lowest, share = ordered[counts.argmax()], width + 1 / len(values[span])
            chance = len(ranks) * special.bdtrc(counts.max() - 2, len(ranks) - 1, min(share, 1))
            yield float(chance), (ranks >= lowest) & (ranks <= lowest + width)


def _only_noise(y: Floats, inputs: Floats) -> bool:
    """Whether `y` follows neither its own past nor an input. What was taken from it is then all that it had to say."""
    signals = np.nan_to_num(np.column_stack([y - np.nanmean(y), inputs - inputs.mean(axis=0)]))
    spectra = np.fft.rfft(signals / (np.linalg.norm(signals, axis=0) + 1e-300), 2 * len(y), axis=0)
    correlations = np.fft.irfft(spectra[:, :1] * spectra.conj(), axis=0)[: min(_LONGEST_DELAY, len(y))]
    correlations[0, 0] = 0
    return bool(np.abs(correlations).max() < min(5 / np.sqrt((~np.isnan(y)).sum()), 0.5))
