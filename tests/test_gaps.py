"""Gaps and mixed rates, from a file to each family's fit."""

import numpy as np
import pytest
from plants import driven, rows

import dynid

FAMILIES = {
    "arx": dynid.ARX(lags=4, input_lags=4, delays=1),
    "statespace": dynid.StateSpace(states=2, delays=1),
    "narx": dynid.NARX(lags=2, input_lags=2, delays=1, degree=2),
    "neural-ode": dynid.NeuralODE(states=2, width=0),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_historians_dump_with_gaps_gives_the_plant(file, family):
    data, lines = driven(500, noise=0.002), ["time,tag,value"]
    for row, (t, u, y) in enumerate(zip(data.time, data["u"], data["y"], strict=True)):
        if not 200 <= row < 260:
            lines += [f"{t},u,{u}"] * (row % 60 != 30) + [f"{t + 0.01},y,{y}"] * (row % 5 != 4)
    result = dynid.fit(dynid.read(file("\n".join(lines)), inputs="u", outputs="y"), FAMILIES[family])
    assert "joined on their times" in str(result) and "into 2 experiments" in str(result)
    assert result.model.simulate(driven(seed=1)).score.relative < 0.1


def test_a_long_pause_splits_a_record_without_inputs():
    t = np.arange(200) / 10
    data = dynid.Data(np.tile(np.exp(-0.02 * t) * np.cos(t), 2), time=np.r_[t, t + 1e7])
    result = dynid.fit(data, dynid.ARX(lags=2))
    assert "into 2 experiments" in str(result) and result.score.relative < 1e-3


def test_equations_start_afresh_after_a_gap_or_say_why_they_cannot():
    data = rows(driven(300), np.r_[:120, 180:300])
    text = "y' = v\nv' = b*u - a*(y - 10) - 0.6*v"
    found = dynid.fit(data, dynid.Equations(text)).parameters
    assert (found["a"].value, found["b"].value) == pytest.approx((0.5, 1.0), rel=1e-4)
    with pytest.raises(dynid.InputError, match=r"unknown from time 59\.5 to 90"):
        dynid.fit(data, dynid.Equations(f"{text}\nv(0) = 0"))
