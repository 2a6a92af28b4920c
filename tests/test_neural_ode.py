import numpy as np
import pytest
from plants import GAIN, changed, driven, relative, rows
from scipy import signal
from scipy.integrate import solve_ivp

import dynid

NONLINEAR = dynid.system("nonlinear")
LONG = np.linspace(0, 40, 401)


@pytest.fixture(scope="module")
def from_x2():
    return dynid.fit(NONLINEAR.sample("x2")[0], dynid.NeuralODE())


def test_the_number_of_states_is_chosen(from_x2):
    assert from_x2.states == {"x2": "measured", "hidden1": "arbitrary"}
    assert (from_x2.verdict, from_x2.status, from_x2.score.kind) == ("good", "converged", "free-run")


def test_states_and_derivatives_are_accurate(from_x2):
    data, truth = NONLINEAR.sample("x2")
    states = from_x2.model.estimate_states(data)
    assert states.names == ("x2", "hidden1", "d_x2", "d_hidden1")
    assert relative(states["x2"], truth["x2"]) < 2e-5
    assert relative(states["d_x2"], truth["d_x2"]) < 2e-4


def test_it_is_an_ode_that_scipy_integrates_past_the_record(from_x2):
    model, truth = from_x2.model, NONLINEAR.sample(times=LONG)[1]
    start = model.estimate_states(NONLINEAR.sample("x2")[0]).values[0, :2]
    solved = solve_ivp(lambda _, x: model.derivative(x), (0, 40), start, t_eval=LONG, rtol=1e-9, atol=1e-9)
    assert relative(solved.y[0], truth["x2"]) < 1e-3
    assert relative(model.simulate(times=LONG, initial="fitted")["x2"], truth["x2"]) < 1e-3
    assert relative(model.simulate(times=LONG[::40])["x2"], truth["x2"][::40]) < 1e-3


def test_a_forecast_starts_where_the_outputs_end(from_x2):
    data, truth = NONLINEAR.sample("x2", times=LONG)
    run = from_x2.model.simulate(changed(data, x2=np.where(LONG <= 13, data["x2"], np.nan)))
    assert run.start.startswith("estimated from the first 131 rows, where the outputs end") and run.score is None
    assert relative(run["x2"], truth["x2"]) < 1e-3
    np.testing.assert_allclose(from_x2.model.simulate(data.between(0, 13), until=40)["x2"], run["x2"], atol=1e-6)


def test_lorenz_from_x_alone():
    data, truth = dynid.system("lorenz").sample("x")
    model = dynid.fit(data, dynid.NeuralODE(states=3)).model
    assert relative(model.estimate_states(data)["d_x"], truth["d_x"]) < 7e-4
    assert relative(model.simulate(data, initial="fitted")["x"], truth["x"]) < 1e-3


def test_noise_uneven_times_and_a_gap():
    times = np.r_[0, np.sort(np.random.default_rng(0).uniform(0, 20, 250))]
    data, _ = NONLINEAR.sample("x1", noise=0.02, times=times[(times < 8) | (times > 11)])
    result = dynid.fit(data)
    assert result.model.family == "neural-ode"
    assert relative(result.model.simulate(times=LONG[:201])["x1"], NONLINEAR.sample()[1]["x1"]) < 0.01


def test_several_experiments_teach_it_new_initial_conditions():
    runs = [NONLINEAR.sample(initial={"x1": x1, "x2": x1}, times=LONG[:90])[0] for x1 in (0.4, 0.6, 0.8)]
    model = dynid.fit(dynid.Data.combine(runs), dynid.NeuralODE(states=2)).model
    truth = NONLINEAR.sample(initial={"x1": 1.3, "x2": 1.1})[1]
    run = model.simulate(times=truth.time, initial={"x1": 1.3, "x2": 1.1})
    assert max(relative(run[name], truth[name]) for name in run.names) < 1e-2
    np.testing.assert_allclose(model.simulate(until=1, initial="steady").values, 1, atol=0.02)


def test_features_give_the_exact_field_far_from_the_data():
    family = dynid.NeuralODE(states=["x", "y", "z"], features=["x*y", "x*z"], width=0)
    model = dynid.fit(dynid.system("lorenz").sample()[0], family).model
    np.testing.assert_allclose(model.derivative([30, -20, 5]), [-500, 710, -600 - 40 / 3], rtol=1e-3)


def test_signals_measured_at_different_times():
    data, truth = dynid.system("type-b").sample()
    even = np.arange(len(data)) % 2 == 0
    model = dynid.fit(
        changed(data, x1=np.where(even, data["x1"], np.nan), x2=np.where(even, np.nan, data["x2"])), dynid.NeuralODE()
    ).model
    np.testing.assert_allclose(model.A, [[-0.4, 1], [-0.8, 0.5]], atol=1e-4)
    assert relative(model.simulate(truth)["x2"], truth["x2"]) < 1e-4


def test_inputs_and_runs_with_different_steps():
    runs = dynid.Data.combine([driven(200, noise=0.01), rows(driven(302, seed=1, noise=0.01), slice(2, None, 3))])
    model = dynid.fit(runs, dynid.NeuralODE(states=2, width=0)).model
    np.testing.assert_allclose(np.poly(model.A), [1, 0.6, 0.5], atol=0.01)
    assert -(model.C @ np.linalg.solve(model.A, model.B)).item() == pytest.approx(GAIN, rel=0.01)


def test_the_right_hold_gives_the_right_time_constant():
    t = np.arange(200) * 0.5
    u = np.random.default_rng(0).normal(size=200)
    data = dynid.Data(signal.lsim(([1], [2, 1]), u, t, interp=True)[1], u, time=t)
    linear, zero = (dynid.fit(data, dynid.NeuralODE(states=1, width=0), hold=hold).model for hold in ("linear", "zero"))
    assert linear.A.item() == pytest.approx(-0.5, rel=1e-4)
    assert zero.A.item() != pytest.approx(-0.5, rel=0.02)


def test_a_finely_sampled_record():
    data, truth = NONLINEAR.sample("x1", noise=0.05, times=np.linspace(0, 30, 6001))
    assert (
        relative(dynid.fit(data, dynid.NeuralODE(states=2)).model.simulate(times=data.time)["x1"], truth["x1"]) < 3e-3
    )


def test_a_noisy_limit_cycle_runs_freely():
    def van_der_pol(_, x):
        return x[1], 2 * (1 - x[0] ** 2) * x[1] - x[0]

    t = np.linspace(0, 30, 601)
    x = solve_ivp(van_der_pol, (0, 30), [0.5, 0], "DOP853", t, rtol=1e-11, atol=1e-11).y[0]
    data = dynid.Data(x + 0.03 * x.std() * np.random.default_rng(0).normal(size=601), time=t)
    assert relative(dynid.fit(data, dynid.NeuralODE(states=2)).model.simulate(times=t)["y"], x) < 0.02


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "x1*q"}, "uses 'q', which is not one of: x1, x2"),
        ({"features": "__import__('os').getcwd()"}, "no function '__import__'"),
        ({"features": "x1*"}, "is not an expression"),
        ({"features": "log(x1)"}, "is not finite"),
        ({"features": "+x1" * 200}, "the limit is 300"),
        ({"states": 1}, "states=1 is too few"),
        ({"states": ["x1", "z"]}, "include every output"),
        ({"states": 2.5}, "states must be a whole number"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(dynid.InputError, match=message):
        dynid.fit(dynid.system("type-a").sample()[0], dynid.NeuralODE(**settings))
