import json
import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from plants import changed, driven, relative

import dynid
from dynid._cli.main import run
from dynid._dynamics.activations import ACTIVATIONS
from dynid._dynamics.deep import DeepField, glorot, perceptron
from dynid._families.physics_loss import Known, PhysicsLoss, Points

SMALL = {"width": 16, "points": 200, "learning_rate": 1e-2}
DATA, TRUTH = dynid.system("nonlinear").sample("x1")


def fitted(data=DATA, start=None, seed=0, **options):
    return dynid.fit(
        data, dynid.HiddenPhysics(**{"states": 2, "epochs": 200} | SMALL | options), start=start, seed=seed
    )


@pytest.fixture(scope="module")
def trained():
    return fitted(epochs=(2500, 500), learning_rate=(1e-2, 1e-3))


@pytest.mark.parametrize(("activation", "states"), [("sin", 2), ("tanh", 4)])
def test_the_loss_and_its_gradient_are_those_of_the_definition(float64, activation, states):
    random, alpha = np.random.default_rng(0), np.array([2.0, 0.5])
    field = DeepField(states=states, inputs=0, outputs=2, width=5, depth=2, activation=activation)
    networks = jax.tree.map(
        lambda part: random.normal(size=part.shape), (glorot([1, 6, 6, states], random), glorot(field.sizes, random))
    )
    times, points, measured = random.normal(size=7), random.normal(size=9), random.normal(size=(7, 2))

    def definition(networks):
        def x(t):
            return perceptron(networks[0], activation, t[None])

        residuals = jax.vmap(lambda t: jax.jacrev(x)(t) - perceptron(networks[1], activation, x(t)))(points)
        return alpha @ ((jax.vmap(x)(times)[:, :2] - measured) ** 2).mean(0) + (residuals**2).mean(0).sum()

    def ours(networks):
        known = Known(field, times[None], measured.T, np.outer(alpha, np.ones(7)) / 7, None, None, None)
        return PhysicsLoss(())(networks, known, Points(points, points[None], np.zeros((0, 9))))["total"]

    results = (jax.tree.leaves(jax.jit(jax.value_and_grad(loss))(networks)) for loss in (ours, definition))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11)


def test_the_single_precision_sine_and_its_derivatives():
    z, sine = np.linspace(-20, 20, 2001, dtype=np.float32), ACTIVATIONS["sin"]
    for function, exact in [(sine, np.sin(z)), (jax.grad(sine), np.cos(z)), (jax.grad(jax.grad(sine)), -np.sin(z))]:
        np.testing.assert_allclose(jax.jit(jax.vmap(function))(z), exact, atol=5e-6)


def test_the_measured_state_and_its_derivative_are_learned(trained):
    states, history = trained.model.estimate_states(DATA), trained.model.history
    assert relative(states["x1"], TRUTH["x1"]) < 5e-3
    assert relative(states["d_x1"], TRUTH["d_x1"]) < 5e-2
    assert (trained.states, trained.iterations) == ({"x1": "measured", "hidden1": "arbitrary"}, 3000)
    assert (trained.scored_on, trained.verdict) == ("training", "weak")
    np.testing.assert_allclose(history["total"], history["data"] + history["equation"], rtol=1e-5)


def test_the_state_network_serves_its_own_record_and_the_smoother_any_other(trained, tmp_path):
    trained.model.save(tmp_path / "a")
    model = dynid.load(tmp_path / "a")
    model.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    DATA.to_frame().to_csv(tmp_path / "data.csv", index=False)
    own = model.estimate_states(tmp_path / "data.csv")
    assert "state network" in own.start
    np.testing.assert_allclose(own.values, trained.model.estimate_states(DATA).values, atol=1e-12)
    values = np.full(401, np.nan)
    values[::2] = DATA["x1"]
    finer = model.estimate_states(dynid.Data({"x1": values}, dt=0.05))
    np.testing.assert_allclose(finer.values[::2], own.values, atol=1e-9)
    for other in (DATA.between(5, 20), changed(DATA, x1=DATA["x1"] * 1.001)):
        states = model.estimate_states(other)
        assert "smoothed" in states.start
        assert relative(states["x1"], other["x1"]) < 1e-2


def test_polishing_gives_a_field_that_integrates(trained):
    model = fitted(start=trained, epochs=0, polish=True).model
    errors = [relative(one.simulate(DATA, initial="fitted")["x1"], DATA["x1"]) for one in (model, trained.model)]
    assert errors[0] < min(1e-3, errors[1] / 10)
    assert "smoothed" in model.estimate_states(DATA).start
    assert len(model.history["total"]) == 3000
    assert "polish" not in fitted(start=model, epochs=100).model.settings


def test_the_training_record_is_recognised_under_another_clock():
    padded = dynid.Data({"x1": np.r_[np.full(30, np.nan), DATA["x1"]]}, dt=0.1)
    model = fitted(padded).model
    np.testing.assert_allclose(model.estimate_states(DATA).values, model.estimate_states(padded).values[30:], atol=1e-9)


def test_going_on_with_another_record_keeps_what_was_learned(trained):
    model = fitted(DATA.between(2, 20), start=trained, epochs=100, learning_rate=1e-4).model
    assert model.history["total"][3000] < model.history["total"][0] / 100


def test_an_output_of_weight_zero_is_never_looked_at():
    both = dynid.system("nonlinear").sample()[0]
    results = [fitted(changed(both, x2=x2), alpha=[1, 0]) for x2 in (both["x2"], 50 - both["x2"] ** 2)]
    assert results[0].states == {"x1": "measured", "x2": "arbitrary"}
    np.testing.assert_array_equal(results[0].model.dynamics.body, results[1].model.dynamics.body)
    first = [fitted(both, alpha=alpha, epochs=1).model.history["data"][0] for alpha in ([1, 1], {"x2": 3}, [3, 1])]
    assert first[1] + first[2] == pytest.approx(4 * first[0], rel=1e-5)


def test_seeds_and_units():
    losses = fitted().model.history["total"]
    np.testing.assert_array_equal(fitted().model.history["total"], losses)
    assert fitted(seed=1).model.history["total"][0] != losses[0]
    other = changed(DATA, x1=1e4 * DATA["x1"] + 300, time=1.7e9 + 60 * DATA.time)
    np.testing.assert_allclose(fitted(other).model.history["total"][:20], losses[:20], rtol=1e-3)


def test_unscaled_signals_give_a_loss_in_their_own_units():
    model = fitted(changed(DATA, x1=10 * DATA["x1"]), scaled=False, epochs=1).model
    misfit = np.mean((model.estimate_states(changed(DATA, x1=10 * DATA["x1"]))["x1"] - 10 * DATA["x1"]) ** 2)
    assert model.history["data"][0] == pytest.approx(misfit, rel=1e-4)


def test_collocation_points_are_a_fresh_latin_hypercube_or_the_data_times():
    seen = []

    def record(signals):
        jax.debug.callback(lambda time: seen.append(np.array(time)), signals["t"])
        return 0.0

    fitted(epochs=2, points=40, extra_loss=record)
    fitted(epochs=1, points="data", extra_loss=record)
    first, second, at_data = seen
    np.testing.assert_array_equal([first // 0.5, second // 0.5], np.tile(np.arange(40), (2, 1)))
    assert (first != second).all()
    np.testing.assert_allclose(at_data, DATA.time, atol=1e-5)


def test_an_extra_loss_in_the_users_units_pins_the_hidden_state():
    def known_equation(s):
        return 10 * jnp.mean((s["d_x1"] - (s["x1"] - s["x2"])) ** 2)

    model = fitted(states=["x1", "x2"], epochs=3000, extra_loss=known_equation).model
    assert relative(model.estimate_states(DATA)["x2"], TRUTH["x2"]) < 0.05
    assert "extra" in model.history


def test_an_optax_optimiser_is_used_with_its_own_rate():
    theirs = fitted(optimiser=optax.adam(3e-3, eps=1e-7), learning_rate=None, epochs=20).model.history["total"]
    np.testing.assert_allclose(theirs, fitted(learning_rate=3e-3, epochs=20).model.history["total"], rtol=1e-3)


def test_stopping_at_a_loss():
    result = fitted(epochs=5000, stop_loss=0.05)
    total = result.model.history["total"]
    assert (result.status, result.iterations) == ("reached-loss", len(total))
    assert total[-1] <= 0.05 < total[:-1].min()


@pytest.fixture
def ctrl_c():
    """A process that was started in the background ignores it."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize(
    "stop", [lambda: True, lambda: os.kill(os.getpid(), signal.SIGINT)], ids=["callback", "ctrl-c"]
)
def test_an_interrupted_fit_keeps_its_work_and_can_go_on(stop, ctrl_c):
    result = fitted(epochs=5000, callback=lambda model: len(model.history["total"]) == 300 and stop())
    assert (result.status, result.iterations) == ("interrupted", 300)
    total = fitted(start=result, epochs=100).model.history["total"]
    assert len(total) == 400
    assert total[300] < 2 * total[:300].min()


def test_a_ctrl_c_after_the_last_epoch_loses_nothing(monkeypatch, ctrl_c):
    judged = dynid._search.fit.verdict
    monkeypatch.setattr(
        dynid._search.fit, "verdict", lambda *given: signal.raise_signal(signal.SIGINT) or judged(*given)
    )
    assert fitted().iterations == 200


def test_it_cannot_be_chosen_among_others():
    with pytest.raises(dynid.InputError, match="Fit it alone"):
        dynid.fit(DATA, ["neural-ode", "hidden-physics"])


def test_the_epoch_of_lowest_loss_is_kept():
    model = fitted(epochs=(300, 5), learning_rate=(1e-2, 1.0)).model
    total, misfit = model.history["total"], np.mean((model.estimate_states(DATA)["x1"] - DATA["x1"]) ** 2)
    assert total[-1] > 10 * total.min()
    assert misfit / DATA["x1"].var() == pytest.approx(model.history["data"][total.argmin()], rel=1e-3)


def test_inputs_gaps_and_several_experiments():
    records = [driven(40, seed=seed) for seed in range(2)]
    records[1] = changed(records[1], y=np.where(np.arange(40) % 5 == 2, np.nan, records[1]["y"]))
    data, seen = dynid.Data.combine(records), []

    def record(signals):
        jax.debug.callback(lambda *arrays: seen.append(np.array(arrays)), signals["t"], signals["u"])
        return 0.0

    fitted(data, epochs=1, extra_loss=record)
    for (time, u), one in zip(np.split(seen[0], 2, axis=1), records, strict=True):
        np.testing.assert_allclose(u, one["u"][(time / 0.5).astype(int)], atol=1e-3)
    model = fitted(data, epochs=1500, polish=True).model
    assert model.simulate(data, initial="fitted").score.relative < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": [1, 1]}, "2 weights for the outputs x1"),
        ({"alpha": [0]}, "at least one above"),
        ({"alpha": {"z": 1}}, "'z', which is not an output"),
        ({"epochs": 100, "learning_rate": (1e-3, 1e-4)}, "2 learning rates for 1 stages"),
        ({"epochs": 0}, "start must be a model of this same record"),
        ({"epochs": 2.5}, "whole numbers"),
        ({"points": "all"}, "points"),
        ({"points": 50_000, "width": 512}, "fewer points"),
        ({"activation": "relu"}, "sin, tanh"),
        ({"optimiser": optax.sgd(0.1)}, "Leave out learning_rate"),
        ({"extra_loss": lambda signals: signals["x1"]}, "Return one number"),
        ({"extra_loss": lambda signals: signals["x2"].sum()}, "'x2', which is not one of.*hidden1"),
        ({"extra_loss": lambda signals: 0.0, "polish": True}, "would undo it"),
        ({"features": "x1*q"}, "uses 'q'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(dynid.InputError, match=message):
        fitted(**options)


def test_an_overflow_is_reported():
    with pytest.raises(dynid.ComputationError, match="overflowed in its first epochs"):
        fitted(learning_rate=1e30)


def test_the_command_line_fits_polishes_and_reproduces(tmp_path, monkeypatch, capsys):
    def call(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            run(line.split())
        captured = capsys.readouterr()
        assert stopped.value.code == status, captured.err
        return captured.err if status else json.loads(captured.out)

    monkeypatch.chdir(tmp_path)
    dynid.system("type-b").sample()[0].to_frame().to_csv("b.csv", index=False)
    options = "--width 16 --points 200 --epochs 500,100 --learning-rate 1e-2,1e-3 --alpha 1,0"
    first = call(f"fit b.csv -y x1 -y x2 --model hidden-physics {options} --save m --json")
    assert (first["iterations"], first["states"]["x2"]) == (600, "arbitrary")
    assert call("fit b.csv -y x1 --start m --epochs 0 --polish --json")["score"]["relative"] < 1e-3
    assert "Add --model hidden-physics" in call("fit b.csv -y x1 --points 10", 2)
    assert "no case 'duffing'" in call("reproduce duffing", 2)
    blog, paper = call("reproduce oscillator type-b:x2 --epochs 600 --out found --json")["cases"]
    assert blog["arx"]["free_run"] < 1e-8 < 3 < blog["arx"]["out_of_step"] < 25
    assert paper["neural-ode"]["errors"]["x2"] < 1e-5 < paper["recipe"]["errors"]["x2"] < 0.05
    assert "| x2 | d_x2 | 2.30e-02 |" in (tmp_path / "found" / "tables.md").read_text()
    assert {path.name for path in tmp_path.glob("found/*.png")} == {
        "oscillator.png",
        "type-b.png",
        "type-b-from-x2.png",
    }
