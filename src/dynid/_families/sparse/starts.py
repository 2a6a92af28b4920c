"""First guesses of the hidden states, and the field with every term that fits them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from dynid._dynamics.interface import over_rows
from dynid._dynamics.terms import Library, TermField
from dynid._errors import InputError
from dynid._families.field_record import FieldRecord
from dynid._families.hidden_starts import Curves, low_pass, unexplained
from dynid._families.sparse.fit import TermFit, evening_weights
from dynid._families.sparse.gauge import Gauge
from dynid._solvers.misfit import Misfit
from dynid._solvers.unknowns import Point
from dynid._types import Floats

_LAGS = (0.4, 1.5, 5.0)
"""In standardised time."""
_SPREAD = 4.0


def _regress(terms: Floats, slopes: Floats) -> Floats:
    """A little ridge keeps the coefficients sane where the guessed states are nearly dependent."""
    return np.linalg.solve(terms.T @ terms + 1e-3 * len(terms) * np.eye(terms.shape[1]), terms.T @ slopes)


def _slopes(record: FieldRecord, x: Floats) -> Floats:
    return np.concatenate([curve.slopes().values for curve in _curves(record, x)])


def _curves(record: FieldRecord, x: Floats) -> list[Curves]:
    edges = np.cumsum([len(curve.knots) for curve in record.curves])[:-1]
    return [Curves(curve.knots, part) for curve, part in zip(record.curves, np.split(x, edges), strict=True)]


def _extensions(record: FieldRecord, x: Floats, degree: int) -> Iterator[tuple[Floats, bool]]:
    """`x` with one more state, and whether that is a slope (or its root), and not a lagged signal or product."""
    signals, slopes = np.hstack([x, record.knot_inputs]), _slopes(record, x)
    sources = Library(signals.shape[1], 2 if signals.shape[1] <= 6 else 1).multiply(signals)[:, 1:]
    lagged = [
        np.concatenate([low_pass(c.values, (c.knots[1] - c.knots[0]) / lag) for c in _curves(record, sources)])
        for lag in _LAGS
    ]
    roots = np.hstack([np.sign(slopes) * np.abs(slopes) ** (1 / power) for power in range(1, degree + 1, 2)])
    candidates = np.hstack([roots, *lagged])
    for column, new in enumerate(unexplained(candidates, x).T):
        if new.std() > 0.02 * candidates[:, column].std() > 0:
            yield np.column_stack([x, new / new.std()]), column < roots.shape[1]


def state_guesses(record: FieldRecord, states: int, degree: int, count: int) -> list[Floats]:
    """Up to `count` different guesses [knot, state], first those whose slopes a polynomial field explains best.

    A lagged signal always explains its own slope, so guesses with a slope in them are ranked apart, and take turns
    with the others.
    """

    def unexplained_slope(x: Floats) -> float:
        signals, slopes = np.hstack([x, record.knot_inputs]), _slopes(record, x)
        terms = Library(signals.shape[1], degree).multiply(signals)
        return float((((slopes - terms @ _regress(terms, slopes)) ** 2).sum(0) / ((slopes**2).sum(0) + 1e-12)).sum())

    def distinct(ranked: list[Floats]) -> list[Floats]:
        kept = list[Floats]()
        for x in ranked:
            if len(kept) < count and all(unexplained(x, other).var(axis=0).sum() > 0.1 for other in kept):
                kept.append(x)
        return kept

    measured = np.concatenate([curve.values for curve in record.curves])
    guesses = [(measured, False)]
    for _ in range(states - measured.shape[1]):
        longer = [(new, had or slope) for x, had in guesses for new, slope in _extensions(record, x, degree)]
        longer = sorted(longer, key=lambda guess: unexplained_slope(guess[0]))
        kinds = [[(x, kind) for x in distinct([x for x, own in longer if own == kind])] for kind in (True, False)]
        turns = [guess for pair in itertools.zip_longest(*kinds) for guess in pair if guess]
        guesses = turns[:count] or [(np.pad(guesses[0][0], [(0, 0), (0, 1)]), False)]
    return [x for x, _ in guesses]


def noise_weights(record: FieldRecord) -> Floats:
    """Weights that even out the outputs' noise, as the smoother sees it."""
    parts = zip(record.curves, record.times, record.tracks, strict=True)
    return evening_weights(np.concatenate([track.outputs - curve.at(time) for curve, time, track in parts]))


def dense_start(record: FieldRecord, field: TermField, gauge: Gauge, x: Floats) -> TermFit:
    """Every term, regressed on the slopes of the guess `x`."""
    library, count = field.library, len(field.library.products)
    field = dataclasses.replace(field, feature_sizes=np.ones(len(library.features)))
    terms = library.multiply(np.hstack([x, record.knot_inputs]))
    if library.features:
        terms = np.array(over_rows(lambda _, x, u: field.terms(x, u), field, x, record.knot_inputs))
        sizes = feature_sizes(library.features, terms[:, count:])
        terms[:, count:] /= sizes
        field = dataclasses.replace(field, feature_sizes=sizes)
    field = field.with_theta(_regress(terms, _slopes(record, x)).T.ravel())
    problem, size = record.problem(field), len(field.theta)
    problem.misfit = Misfit(noise_weights(record))
    point = Point(field.theta, record.nodes(_curves(record, x), problem.stride))
    return TermFit(record, problem, gauge, point, np.ones(size, bool), np.full(size, _SPREAD))


def feature_sizes(features: Sequence[str], values: Floats) -> Floats:
    """The root mean square of each feature's column of `values`."""
    for feature, column in zip(features, values.T, strict=True):
        if not np.isfinite(column).all():
            raise InputError(f"The feature '{feature}' is not finite along the record. Change it or leave it out.")
    sizes = np.sqrt(np.mean(values**2, axis=0))
    return np.where(sizes > 0, sizes, 1.0)
