import numpy as np
import pytest
from plants import changed, driven, rows

import dynid


def test_auto_takes_a_linear_model_for_a_linear_plant():
    result = dynid.fit(driven(noise=0.05))
    assert result.model.family in ("arx", "statespace")
    assert {model.family for model, _ in result.ranking} == {"arx", "statespace", "narx"}
    assert (result.verdict, result.scored_on, result.score.kind) == ("good", "held-out", "free-run")
    assert result.score.rmse["y"] == pytest.approx(0.05, rel=0.25)


def test_auto_takes_a_nonlinear_model_for_a_nonlinear_plant():
    result = dynid.fit(driven(noise=0.01, shape=lambda y: y + 0.15 * y**2))
    assert result.model.family in ("narx", "neural-statespace")
    assert result.score.rmse["y"] < 0.03


def test_auto_takes_an_ode_for_a_system_without_inputs():
    assert dynid.fit(dynid.system("type-b").sample("x1")[0]).states == {"x1": "measured", "hidden1": "arbitrary"}


def test_an_unrelated_input_is_unsupported():
    noise = np.random.default_rng(0).normal(size=(2, 400))
    assert dynid.fit(dynid.Data(*noise, dt=1), ["arx", "statespace"]).verdict == "unsupported"


def test_the_validation_record_is_scored_and_never_fitted():
    family, validation = dynid.ARX(lags=2, input_lags=2, delays=1), driven(seed=1)
    good, bad = (
        dynid.fit(driven(), family, validation=data)
        for data in (validation, changed(validation, y=2 * validation["y"]))
    )
    assert (good.scored_on, good.verdict, bad.verdict) == ("validation", "good", "unsupported")
    np.testing.assert_allclose(good.model.A, bad.model.A, atol=1e-9)


def test_a_start_keeps_its_sizes_and_adapts(model):
    def stronger(seed):
        return driven(seed=seed, shape=lambda y: 1.3 * y)

    later = dynid.fit(stronger(2), start=model).model
    assert (later.family, later.state_names) == (model.family, model.state_names)
    assert later.simulate(stronger(3)).score.rmse["y"] < 0.05 < model.simulate(stronger(3)).score.rmse["y"]


def test_the_same_seed_gives_the_same_model():
    data, family = driven(150, noise=0.05, shape=np.tanh), dynid.NARX(lags=2, delays=1, width=4)
    first, again, other = (dynid.fit(data, family, seed=seed).model.dynamics.theta for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_long_gap_in_an_input_splits_the_record():
    data = driven(600)
    result = dynid.fit(
        changed(data, u=np.where(abs(np.arange(600) - 200) < 40, np.nan, data["u"])), dynid.StateSpace(states=2)
    )
    assert "split the record into 2 experiments" in str(result)
    assert result.model.simulate(driven(seed=1)).score.relative < 1e-5


def test_a_record_too_short_to_hold_rows_out_says_so():
    result = dynid.fit(driven(30, noise=0.01), dynid.ARX())
    assert (result.scored_on, result.verdict) == ("training", "weak")


def test_a_model_that_memorises_a_few_measurements_does_not_win():
    data = driven(300, noise=0.02)
    result = dynid.fit(changed(data, y=np.where(np.arange(300) % 10, np.nan, data["y"])))
    assert result.model.simulate(driven(seed=1)).score.relative < 0.1


def test_the_progress_bar_goes_to_standard_error(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    dynid.fit(driven(), "arx", progress=True)
    captured = capsys.readouterr()
    assert (captured.out, "━" in captured.err) == ("", True)


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        (changed(driven(), u=np.ones(400)), None, "'u' is constant"),
        (changed(driven(), y=np.full(400, 0.1)), None, "'y' is constant"),
        (changed(driven(), y=np.full(400, np.nan)), None, "'y' has no values"),
        (driven(5), None, "Too few rows: 'y' has 5 values"),
        (driven(30), dynid.ARX(lags=20), "Too few rows"),
        (driven(30), dynid.StateSpace(states=20), "Too few rows"),
        (
            dynid.Data.combine([driven(), rows(driven(), slice(None, None, 3))]),
            "arx",
            "sample time of experiment '2' is 1.5",
        ),
        (driven(), dynid.ARX(delays=[1, 2]), "2 numbers for 1 inputs"),
        (driven(), dynid.ARX(delays={"v": 1}), "names 'v'"),
        (driven(), "lstm", "no model 'lstm'"),
        (np.ones(5), None, "needs a dynid.Data"),
    ],
)
def test_bad_fits(data, model, message):
    with pytest.raises(dynid.InputError, match=message):
        dynid.fit(data, model)


@pytest.mark.parametrize(("family", "target"), [(dynid.StateSpace, 0.62), (dynid.NARX, 0.41)])
def test_the_measured_tanks(shared, family, target):
    model = dynid.fit(dynid.read(shared / "cascaded_tanks" / "train.csv", inputs="u", outputs="y"), family()).model
    assert model.simulate(shared / "cascaded_tanks" / "test.csv", warmup=50).score.rmse["y"] < target
