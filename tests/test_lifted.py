"""ARX through an MLP: the derivation, the regressor table and the linear network."""

import numpy as np
import pytest
from plants import changed, driven, rows
from scipy import signal

import dynid
from dynid._report import blog

LINEAR = {"kind": "linear", "lags": 2, "input_lags": 2, "delays": 1}


def plant(states, inputs, outputs, seed=0):
    random = np.random.default_rng(seed)
    A, B, C, D = (random.normal(size=(a, b)) for a in (states, outputs) for b in (states, inputs))
    return 0.9 * A / np.abs(np.linalg.eigvals(A)).max(), B, C, D


def simulated(system, seed=1, rest=False):
    random = np.random.default_rng(seed)
    u, start = random.normal(size=(40, system[1].shape[1])), random.normal(size=len(system[0]))
    return u, *signal.dlsim((*system, 1), u, x0=0 * start if rest else start)[1:]


@pytest.mark.parametrize("past", [1, 4])
def test_the_lifted_matrices_describe_a_simulation(past):
    A, B, C, _ = system = plant(3, 2, 2)
    u, y, x = simulated(system)
    observed = (
        dynid.observability_matrix(A, C, past=past) @ x[0] + dynid.markov_matrix(*system, past=past) @ u[:past].ravel()
    )
    np.testing.assert_allclose(observed, y[:past].ravel())
    reached = np.linalg.matrix_power(A, past) @ x[0] + dynid.controllability_matrix(A, B, past=past) @ u[:past].ravel()
    np.testing.assert_allclose(reached, x[past])


@pytest.mark.parametrize(("sizes", "past"), [((2, 1, 1), 2), ((4, 3, 2), 2), ((5, 2, 3), 2), ((3, 2, 1), 7)])
def test_the_exact_arx_and_the_way_back(sizes, past):
    system = plant(*sizes)
    arx, (u, y, _) = dynid.arx_from_state_space(*system, past=past), simulated(system)
    table = dynid.regressor_table(dynid.Data(y, u), past=past, feedthrough=True)
    predicted = table.regressors @ np.hstack([*arx.inputs, arx.feedthrough, *arx.outputs]).T
    np.testing.assert_allclose(predicted, y[past:], atol=1e-9)
    back = dynid.state_space_from_arx(*arx)
    np.testing.assert_allclose(simulated(back, rest=True)[1], simulated(system, rest=True)[1], atol=1e-8)


def test_one_signal_agrees_with_scipy_in_any_units():
    A, B, C, D = plant(3, 1, 1)
    numerator, denominator = signal.ss2tf(A, B, C, D)
    units = np.array([1e-9, 1.0, 1e9])
    arx = dynid.arx_from_state_space(A * units[:, None] / units, B[:, 0] * units, C[0] / units, D, past=3)
    np.testing.assert_allclose(arx.outputs.ravel()[::-1], -denominator[1:])
    np.testing.assert_allclose(arx.inputs.ravel()[::-1], numerator[0, 1:])
    poles = np.linalg.eigvals(dynid.state_space_from_arx([-0.06, 0.5], [0.0, 1.0])[0])
    np.testing.assert_allclose(sorted(poles), [0.2, 0.3])


@pytest.mark.parametrize(
    ("arguments", "past", "message"),
    [
        (plant(5, 1, 2), 2, "past=2 is too short.*at least 3"),
        ((np.diag([0.5, 0.2]), [1, 1], [1, 0]), 5, "unobservable.*only 1 of its 2"),
        ((0.5 * np.eye(2), [1, 1], [1, 1]), 1, "unobservable"),
        ((np.eye(2), [1, 1, 1], [1, 0]), 2, "B needs 2 rows"),
        ((np.ones((2, 3)), [1, 1], [1, 0]), 2, "square"),
        ((*plant(2, 2, 1)[:3], 1.0), 2, "D has the shape"),
        (([[np.nan]], [1], [1]), 1, "not finite"),
        (plant(2, 1, 1), 0, "at least 1"),
        (plant(2, 1, 1), 10**7, "limit"),
    ],
)
def test_refusals(arguments, past, message):
    with pytest.raises(dynid.InputError, match=message):
        dynid.arx_from_state_space(*arguments, past=past)


def test_the_regressor_table_stays_within_experiments_and_clear_of_gaps():
    whole = dynid.Data({"y": 10.0 + np.arange(8)}, {"u": np.arange(8.0)}, dt=1)
    table = dynid.regressor_table(whole, past=2)
    assert table.names == ("u[-2]", "u[-1]", "y[-2]", "y[-1]")
    assert (table.regressors[0].tolist(), table.targets[0], len(table.time)) == ([0, 1, 10, 11], 12, 6)
    blank = np.where(np.arange(8) == 3, np.nan, 1)
    for record, times in [
        (dynid.Data.combine([whole, whole]), [2, 3, 4, 5, 6, 7] * 2),
        (rows(whole, np.arange(8) != 3), [2, 6, 7]),
        (changed(whole, y=blank), [2, 6, 7]),
        (changed(whole, u=blank), [2, 3, 6, 7]),
    ]:
        assert dynid.regressor_table(record, past=2).time.tolist() == times
    with pytest.raises(dynid.InputError, match="No row has 8"):
        dynid.regressor_table(whole, past=8)


def test_the_linear_network_reaches_the_published_error(tmp_path):
    train, validation, test = blog.runs(7)
    dynid.fit(train, dynid.NARX(**LINEAR), validation=validation).model.save(tmp_path / "model")
    model = dynid.load(tmp_path / "model")
    errors = blog.percentages(blog.errors(model, test), test)
    assert errors["one_step"] < 0.0006 and errors["free_run"] < 0.05
    assert len(model.history["training"]) == len(model.history["validation"]) == 1000


def test_the_out_of_step_run_is_the_published_loop():
    train, _, test = blog.runs(0)
    model = dynid.fit(train, dynid.ARX(lags=2, input_lags=2, delays=1)).model
    table = dynid.regressor_table(test, past=2)
    weights, y = np.array([model.coefficients["x1"][name] for name in table.names]), table.targets[:, 0]
    fed = list(table.regressors[:2] @ weights)
    for row in table.regressors[4:]:
        fed.append(np.r_[row[:2], fed[-2:]] @ weights)
    np.testing.assert_allclose(blog.errors(model, test)["out_of_step"], fed[2:] - y[2:-2], atol=1e-8)


def test_the_linear_network_goes_on_from_a_start_and_reports_losses_in_the_users_units():
    data, other = (driven(seed=seed, noise=0.1) for seed in (0, 1))
    first = dynid.fit(data, dynid.NARX(**LINEAR, epochs=30), validation=other).model
    model = dynid.fit(data, dynid.NARX(epochs=400), start=first, validation=other).model
    losses = model.history["validation"]
    assert len(losses) == 430 and losses[30] < 1.1 * losses[29]
    assert losses[-1] == pytest.approx(np.mean((model.predict(other, warmup=2)["y"] - other["y"])[2:] ** 2), rel=0.02)
    exact = dynid.fit(data, dynid.ARX(lags=2, input_lags=2, delays=1)).model
    np.testing.assert_allclose(model.C, exact.C, atol=0.01)


def test_descent_options_need_the_linear_kind():
    for options in ({"epochs": 5}, {"kind": "mlp", "batch": 5}):
        with pytest.raises(dynid.InputError, match="kind 'linear'"):
            dynid.fit(driven(), dynid.NARX(**options))
