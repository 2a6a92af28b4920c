"""PySINDy on the textbook records. Run it with a Python that has PySINDy; it prints JSON.

    python benchmarks/pysindy_peer.py [SYSTEM ...]

It is told the number of states, and for a full record the degree. Each record is fitted in the weak form, as an
ensemble, and as both, with several windows and thresholds. The figure kept is that of the setting which forecasts
the test run best, which no user could know. A partial record is completed with derivative or delay coordinates.
"""

import itertools
import json
import sys
import warnings

import numpy as np
import pysindy as ps
import sklearn
from scipy.interpolate import make_interp_spline
from scipy.signal import savgol_filter
from textbook import SYSTEMS, WARMUP, forecast_error

THRESHOLDS = (0.005, 0.02, 0.05, 0.12, 0.4)
SMOOTHING = (11, 31)
HALF_WIDTHS = (1 / 60, 1 / 20)
"""Of the weak form's test functions, as shares of the record."""
DELAY = 10


def coordinates(system, y, test):
    """Pairs of training states and the exact state from which the forecast starts."""
    missing, step, last = len(system.states) - y.shape[1], system.step, WARMUP - 1
    if not missing:
        yield y, test[last]
        return
    orders = range(1, missing + 1)
    for column in range(y.shape[1]):
        spline = make_interp_spline(step * np.arange(len(test)), test[:, column], 5)
        for window in SMOOTHING:
            slopes = [savgol_filter(y[:, column], window, 4, deriv=k, delta=step) for k in orders]
            yield np.column_stack([y, *slopes]), np.append(test[last], [spline(step * last, k) for k in orders])
        delayed = np.column_stack([y, *(np.roll(y[:, column], k * DELAY) for k in orders)])[missing * DELAY :]
        yield delayed, np.append(test[last], [test[last - k * DELAY, column] for k in orders])


def regressions(x, step, degree):
    """PySINDy's terms and targets, and whether they are in the weak form."""
    time = step * np.arange(len(x))
    for share in HALF_WIDTHS:
        library = ps.WeakPDELibrary(
            function_library=ps.PolynomialLibrary(degree), spatiotemporal_grid=time, K=200, H_xt=share * time[-1]
        )
        states = ps.AxesArray(x, {"ax_time": 0, "ax_coord": 1})
        yield np.asarray(library.fit_transform(states)), np.asarray(library.convert_u_dot_integral(states)), True
    for window in SMOOTHING:
        method = ps.SmoothedFiniteDifference(smoother_kws={"window_length": window, "polyorder": 4})
        slopes = method(x, time)
        yield np.asarray(ps.PolynomialLibrary(degree).fit_transform(method.smoothed_x_)), np.asarray(slopes), False


def coefficients(x, step, degree):
    """[setting, state, term]. An ensemble's is the median over bagged fits."""
    found = []
    for (terms, slopes, weak), threshold in itertools.product(list(regressions(x, step, degree)), THRESHOLDS):
        plain = ps.STLSQ(threshold=threshold, alpha=1e-6)
        found += [plain.fit(terms, slopes).coef_.copy()] if weak else []
        found.append(ps.EnsembleOptimizer(plain, bagging=True, n_models=10).fit(terms, slopes).coef_)
    return np.array(found)


def forecasts(weights, powers, start, step, rows, substeps=4):
    """Every setting's run [setting, row, state], side by side."""

    def field(x):
        return (weights * np.prod(x[:, None] ** powers, axis=2)[:, None]).sum(axis=2)

    x, h, run = np.tile(start, (len(weights), 1)), step / substeps, []
    for _ in range(rows * substeps):
        k1 = field(x)
        k2 = field(x + h / 2 * k1)
        k3 = field(x + h / 2 * k2)
        run.append(x := x + h / 6 * (k1 + 2 * k2 + 2 * k3 + field(x + h * k3)))
    return np.stack(run[substeps - 1 :: substeps], axis=1)


def best_of_settings(system, measured, noise, seed):
    """The least forecast error, and whether any setting found exactly the true terms."""
    np.random.seed(seed)  # noqa: NPY002  PySINDy draws from the global generator.
    y, test, full = system.record(measured, noise, seed)[1], system.test(measured)[1], measured == system.states
    degree = max(len(term) for _, term in system.terms) if full else 3
    error, exact = 1.0, False
    for x, start in coordinates(system, y, test):
        # Made-up coordinates have no natural size, so they are scaled for the thresholds.
        units = np.ones(x.shape[1]) if full else x.std(axis=0)
        weights, powers = coefficients(x / units, system.step, degree), ps.PolynomialLibrary(degree).fit(x).powers_
        runs = units * forecasts(weights, powers, start / units, system.step, len(test) - WARMUP)
        error = min(error, forecast_error(runs[..., : len(measured)], test).min())
        names = ["".join(name * power for name, power in zip(system.states, row, strict=True)) for row in powers]
        true = np.array([[(state, term) in system.terms for term in names] for state in system.states])
        exact |= full and bool(((weights != 0) == true).all(axis=(1, 2)).any())
    return {"error": float(error), "exact": exact}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    chosen = [system for system in SYSTEMS if system.name in sys.argv[1:] or not sys.argv[1:]]
    results = {
        key: [best_of_settings(system, measured, noise, seed) for seed in seeds]
        for system in chosen
        for key, measured, noise, seeds in system.cases
    }
    print(json.dumps(results))
