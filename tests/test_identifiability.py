"""The verdict on systems whose identifiability is known in closed form."""

import json

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import dynid


def sampled(field, start, until, shown, noise=0.01):
    """`shown` maps output names to states."""
    time, random = np.linspace(0, until, 80), np.random.default_rng(0)
    x = solve_ivp(lambda _, x: field(*x), (0, until), start, t_eval=time, rtol=1e-11, atol=1e-12).y
    return dynid.Data(
        {name: x[i] + noise * x[i].std() * random.normal(size=80) for name, i in shown.items()}, time=time
    )


def fitted(data, text, **options):
    return dynid.fit(data, dynid.Equations(text, **options))


@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_a_product_and_a_scale(noise):
    result = fitted(dynid.system("type-a").sample("x1", noise=noise)[0], "x1' = a*x2\nx2' = -b*x1")
    assert result.states == {"x1": "measured", "x2": "up-to-scale"}
    assert (result.combinations, result.sensor) == (("a*b",), "x2")
    assert [result.identifiability[name] for name in ("a", "b", "a*b")] == ["in-combination"] * 2 + ["identifiable"]
    assert result.parameters["a*b"].value == pytest.approx(0.21, abs=max(3 * result.parameters["a*b"].std, 1e-7))
    assert "only up to scale" in str(result) and "only a*b" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["sensor"] == "x2"


def test_the_named_sensor_settles_it_even_with_a_few_values():
    data = dynid.system("type-a").sample(noise=0.02)[0]
    sparse = dynid.Data(
        {"x1": data["x1"], "x2": np.where(np.arange(501) % 100 == 30, data["x2"], np.nan)}, time=data.time
    )
    result = fitted(sparse, "x1' = a*x2\nx2' = -b*x1")
    assert ({*result.identifiability.values()}, result.findings) == ({"identifiable"}, ())


@pytest.mark.parametrize(
    ("rate", "combination"),
    [
        # Equal guesses, at which a sum has the gradient of a product.
        ("(a + b)*x\na ~ 0.4\nb ~ 0.4", "a + b"),
        ("a^2/b*x", "a^2/b"),
        ("(a + 1.2345678*b)*x", "a + 1.235*b"),
        ("(a + b*c)*x", "a combination of a, b, c"),
        ("(a + b)/c*x", "a combination of a, b, c"),
    ],
)
def test_other_combinations(rate, combination):
    result = fitted(sampled(lambda x: [-0.8 * x], [2], 5, {"x": 0}), f"x' = -{rate}")
    assert (result.combinations, result.sensor) == ((combination,), None)
    assert "unidentifiable" not in result.identifiability.values()


def test_a_ratio_that_is_all_but_constant_far_along_a_valley_is_not_determined():
    time = np.arange(0, 0.6, 0.01)
    speed = solve_ivp(
        lambda _, x: [240 - 40 * x[0] - 2 * x[1], 50 * x[0] - 0.5 * x[1]], (0, 0.6), [0, 0], t_eval=time, rtol=1e-10
    ).y[1]
    motor = "i' = (12 - R*i - K*w)/L\nw' = (K*i - b*w)/J\ni(0) = 0\nw(0) = 0"
    guesses = "\nR ~ 0.08\nK ~ 9.75e-4\nL ~ 2.12e-3\nb ~ 1.45e-3\nJ ~ 4.55e-4"
    data = dynid.Data({"w": speed + 0.01 * np.random.default_rng(0).normal(size=60)}, time=time)
    result = fitted(data, motor + guesses, attempts=1)
    assert [text for text in result.combinations if text in result.parameters] == ["K/L/J"]
    assert result.parameters["K/L/J"].value == pytest.approx(1000, rel=0.01)


def test_an_epidemic_determines_some_hidden_states_and_not_others():
    data = sampled(lambda s, i: [-0.002 * s * i, (0.002 * s - 0.45) * i], [760, 3], 14, {"I": 1})
    result = fitted(data, "S' = -beta*S*I/N\nI' = beta*S*I/N - gamma*I\nR' = gamma*I")
    assert result.states == {"S": "determined", "I": "measured", "R": "up-to-scale"}
    assert (result.combinations, result.identifiability["gamma"], result.sensor) == (("beta/N",), "identifiable", "R")


def test_a_rival_optimum_is_named_until_bounds_rule_it_out():
    data = sampled(lambda g, c: [-1.5 * g, 1.5 * g - 0.3 * c], [1, 0], 12, {"c": 1})
    text = "g' = -ka*g\nc' = ka*g - ke*c\nc(0) = 0"
    result = fitted(data, text)
    assert (result.states["g"], result.identifiability["ka"], result.sensor) == ("arbitrary", "ambiguous", "g")
    assert "Another optimum" in str(result)
    again = dynid.fit(data, start=result)
    assert (again.states, again.identifiability) == (result.states, result.identifiability)
    assert again.model.parameters == pytest.approx(result.model.parameters, rel=1e-3)
    assert fitted(data, f"{text}\nka in [1, 10]").states["g"] == "determined"


def test_points_of_one_valley_do_not_crowd_out_a_rival():
    time = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 24])
    level = 11.6 * (np.exp(-0.12 * time) - np.exp(-1.5 * time)) + 0.1 * np.random.default_rng(0).normal(size=14)
    text = "gut' = -ka*gut\nbody' = F*ka*gut - ke*body\nlevel = body/V\ngut(0) = 320\nbody(0) = 0"
    result = fitted(dynid.Data({"level": level}, time=time), text)
    assert (result.identifiability["ka"], result.states["gut"]) == ("ambiguous", "arbitrary")


def test_a_guess_settles_a_sign():
    data, text = sampled(lambda x, v: [v * v - x, -0.5 * v], [0, 2], 8, {"x": 0}), "x' = v^2 - x\nv' = -k*v"
    plain, guessed = (fitted(data, text + guess) for guess in ("", "\nv(0) ~ 1"))
    assert (plain.states["v"], guessed.states["v"]) == ("up-to-scale", "determined")
    assert dynid.fit(data, start=plain).states["v"] == "up-to-scale"


def test_intervals_are_not_said_to_hold_more_than_they_do():
    data = sampled(lambda x: [-0.8 * x], [2], 5, {"x": 0})
    result = fitted(data, "x' = -k^2*x\nrate = k^2\nexcess = max(0, rate - 0.8)", attempts=30)
    rate, flat = result.parameters["rate"], result.parameters["excess"]
    assert (flat.value, flat.lower, flat.upper) == (0, 0, pytest.approx(rate.upper - 0.8, rel=0.01))
    assert result.identifiability["k"] == "ambiguous" and "The intervals leave it out" in str(result)


@pytest.mark.parametrize(("first", "verdict"), [("0.3*x2", "determined"), ("unknown(x2)", "arbitrary")])
def test_unknown_terms(first, verdict):
    data = dynid.system("type-a").sample("x1", noise=0.01, times=np.linspace(0, 30, 100))[0]
    assert fitted(data, f"x1' = {first}\nx2' = unknown(x1, x2)", width=0).states["x2"] == verdict


def test_the_one_state_of_a_linear_black_box_is_known_up_to_scale():
    u = np.random.default_rng(0).normal(size=100)
    data = dynid.Data({"y": np.convolve(u, [0, *0.5 ** np.arange(40)])[:100]}, {"u": u})
    assert dynid.fit(data, dynid.StateSpace(states=1, delays=1)).states == {"hidden1": "up-to-scale"}


def test_discovered_states_are_known_only_as_far_as_the_rival_equations_agree():
    def found(data):
        return dynid.fit(data, dynid.SparseODE(states=2, degree=1)).states["hidden1"]

    # With damping, x' = v and x' = v - c*x both lead to three terms.
    swinging, damped = (sampled(lambda x, v, c=c: [v, -x - c * v], [1, 0], 12, {"x": 0}) for c in (0, 0.6))
    assert (found(swinging), found(damped)) == ("up-to-scale", "arbitrary")


def test_given_equations_need_rows_to_spare_for_a_good_verdict():
    data = sampled(lambda x: [-0.8 * x], [2], 5, {"x": 0})
    few = dynid.Data({"x": data["x"][::16]}, time=data.time[::16])
    assert [fitted(record, "x' = -k*x").verdict for record in (data, few)] == ["good", "weak"]
