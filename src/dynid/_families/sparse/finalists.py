"""Ranking the leaders of a search on the record itself, integrated finely and with the likeliest process noise."""

import math
from collections.abc import Sequence

import numpy as np

from dynid._families.field_fit import CLEAR_EVIDENCE, RIGID
from dynid._families.field_record import FieldRecord, integration_error
from dynid._families.sparse.descent import MAX_RIVALS, Descent
from dynid._families.sparse.fit import RESOLUTION, TermFit
from dynid._families.sparse.thinning import Explorer

FINALISTS = 16
_ALIKE = 0.3
"""A sum of squared differences, in noise variances, that is far below what the data could show."""
_STIFFNESSES = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, RIGID)
_MAX_HALVINGS = 3
_GAUGES = 6


def ranked(leaders: Sequence[TermFit], record: FieldRecord, random: np.random.Generator) -> list[TermFit]:
    """The best equations on `record`, followed by their rivals. `leaders` are in order of their loss so far."""
    best = leaders[0] if leaders[0].record is record else leaders[0].moved(record)
    best = likeliest(_resolved(best))
    descent = Descent[TermFit]()
    best = descent.descend(best)
    if best.gauge.loose and best.stiffness >= RIGID and best.record.steps <= 4 * leaders[0].record.steps:
        # Equivalent forms in other gauges are rivals that no single swap leads to.
        Explorer(random, descent).explore(best, _GAUGES)
    for leader in leaders[1:]:
        descent.note(_stiffened(leader if leader.record is best.record else leader.moved(best.record), best.stiffness))
    if descent.best:
        descent.descend(descent.best)
    return _by_model(descent.leaders(2 * CLEAR_EVIDENCE, 2 * FINALISTS))


def _by_model(fits: list[TermFit]) -> list[TermFit]:
    """The likeliest model's best form first, and then the fits that come close to it.

    Forms that trace the same outputs are one model in different coordinates, and each adds to its probability.
    """

    def model_loss(fit: TermFit) -> float:
        forms = [other for other in fits if np.nansum((other.errors - fit.errors) ** 2) < _ALIKE * fit.variance]
        return float(-2 * np.logaddexp.reduce([-other.loss / 2 for other in forms]))

    if not fits:
        return []
    best = min(fits, key=lambda fit: (round(model_loss(fit), 6), fit.loss))
    return [best, *(fit for fit in fits if fit is not best and fit.loss < best.loss + CLEAR_EVIDENCE)][: 1 + MAX_RIVALS]


def _stiffened(fit: TermFit, stiffness: float) -> TermFit:
    while fit.stiffness != stiffness:
        fit = fit.advanced(10, float(np.clip(stiffness, fit.stiffness / 10, fit.stiffness * 10))).rescaled()
    return fit


def likeliest(fit: TermFit) -> TermFit:
    """The fit at the highest stiffness that is about as likely as any."""
    fits = [fit]
    for side in ([w for w in _STIFFNESSES if w > fit.stiffness], [w for w in _STIFFNESSES[::-1] if w < fit.stiffness]):
        latest = fit
        for stiffness in side:
            fits.append(latest := _stiffened(latest, stiffness))
            if not latest.deviance < min(fit.deviance for fit in fits) + CLEAR_EVIDENCE:
                break
    least = min(fit.deviance for fit in fits)
    return max((fit for fit in fits if fit.deviance <= least + CLEAR_EVIDENCE), key=lambda fit: fit.stiffness)


def _resolved(fit: TermFit) -> TermFit:
    """Halve the integration step until no term could earn its place by mending the integrator's error."""
    for _ in range(_MAX_HALVINGS):
        if not integration_error(fit.problem, fit.point) > 0.1 * max(math.sqrt(fit.variance), RESOLUTION):
            break
        fit = fit.moved(fit.record.halved())
    return fit
