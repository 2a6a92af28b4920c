import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dynid._data.data import Data
from dynid._errors import InputError

NAN = np.nan


@pytest.mark.parametrize(
    ("outputs", "names"),
    [
        ([1, 2, 3], ("y",)),
        (np.array([[1], [2], [3]]), ("y",)),
        ([[1, 0], [2, 0], [3, 0]], ("y1", "y2")),
        ({"a": (1, 2, 3)}, ("a",)),
        (pd.Series([1, 2, 3], name="a"), ("a",)),
        (pl.Series("a", [1, 2, 3]), ("a",)),
        (pd.DataFrame({"a": [1, 2, 3], "b": 0}), ("a", "b")),
        (pl.DataFrame({"a": [1, 2, 3]}), ("a",)),
    ],
)
def test_containers_give_named_float_columns(outputs, names):
    data = Data(outputs, dt=0.5)
    assert data.output_names == names
    assert data[names[0]].dtype == np.float64
    assert_array_equal(data[names[0]], [1, 2, 3])
    assert_array_equal(data.time, [0, 0.5, 1])
    assert data.experiments[0].inputs.shape == (3, 0)


@pytest.mark.parametrize(
    "values",
    [
        [0.1, None, 3],
        [0.1, NAN, 3],
        np.ma.array([0.1, 9, 3], mask=[0, 1, 0]),
        pd.Series([0.1, pd.NA, 3], dtype="Float64"),
        pd.Series([0.1, pd.NA, 3], dtype=object),
        pl.Series([0.1, None, 3]),
    ],
)
def test_every_kind_of_missing_value_becomes_nan(values):
    assert_array_equal(Data(inputs=values)["u"], [0.1, NAN, 3])


def test_arguments_are_copied_and_arrays_are_read_only():
    y, t = np.array([1.0, 2.0]), np.array([0.0, 1.0])
    data = Data(y, time=t)
    y[0] = t[0] = -1
    assert (data["y"][0], data.time[0]) == (1, 0)
    with pytest.raises(ValueError, match="read-only"):
        data.experiments[0].outputs[0] = 0


def test_only_an_assumed_step_is_noted():
    assumed, stepped, timed = Data([1, 2]), Data([1, 2], dt=0.1), Data(time=[0, 2])
    assert [(d.has_clock, d.time_name, d.dt) for d in (assumed, stepped, timed)] == [
        (False, None, 1),
        (True, None, 0.1),
        (True, "t", 2),
    ]
    assert "step is 1" in assumed.notes[0]
    assert stepped.notes == ()
    assert repr(assumed) == "Data(2 rows, inputs=[], outputs=['y'], dt=1 (assumed))"
    assert Data([1]).dt is None


def test_stamps_count_real_seconds_across_a_clock_change():
    index = pd.date_range("2024-03-31 01:00", periods=3, freq="h", tz="Europe/Paris")
    for data in (Data([1, 2, 3], time=index), Data(pd.Series([1, 2, 3], index))):
        assert_array_equal(data.time, [0, 3600, 7200])
        assert data.stamps[0].startswith("2024-03-31T00:00:00")


def test_the_step_survives_rounding_jitter_and_gaps():
    rounded = np.round(np.arange(3000) / 300, 3)
    jittered = np.arange(3000) + np.random.default_rng(0).uniform(-0.1, 0.1, 3000)
    assert Data(time=np.delete(rounded, slice(500, 900))).dt == pytest.approx(1 / 300, rel=1e-4)
    assert Data(time=np.delete(jittered, slice(None, None, 50))).dt == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outputs": [1, np.inf]}, "'y' is infinite on row 1"),
        ({"outputs": np.array([1, 2j])}, "'y' holds complex numbers"),
        ({"outputs": [1, "ERR"]}, r"'y' has no number on row 1 .*found 'ERR'"),
        ({"outputs": [1, 2], "inputs": [1]}, "'u' has 1 rows but 'y' has 2"),
        ({"outputs": {"a": [1]}, "inputs": {"a": [1]}}, "'a' is both an input and an output"),
        ({"outputs": np.zeros((2, 100))}, "transpose"),
        ({"outputs": {"y": 1.0}}, r"'y' has shape \(\)"),
        ({"time": [0, NAN]}, "'t' has no value on row 1"),
        ({"time": [0, 2, 1]}, "runs backwards .* row 2 .*1 after 2.*--experiment"),
        ({"time": [0, 0, 0], "experiment": list("abb")}, "repeats .* row 2 .*experiment 'b'"),
        ({"time": [0, 1], "experiment": ["a", None]}, "no label on row 1"),
        ({"time": [0, 1], "dt": 1}, "not both"),
        ({"outputs": [1], "dt": 0}, "must be a positive number, not 0"),
        ({"outputs": [1], "time": "t"}, "use dynid.read"),
        ({"dt": 1}, "no rows"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Data(**arguments)


def test_interleaved_runs_are_grouped_and_can_be_put_back():
    data = Data([1, 2, 3, 4, 5], time=[0, 0, 1, 1, 2], experiment=list("babab"))
    assert [(run.name, len(run)) for run in data.experiments] == [("b", 3), ("a", 2)]
    assert_array_equal(data["y"], [1, 3, 5, 2, 4])
    assert data.to_frame()["experiment"].tolist() == list("bbbaa")
    for part, original in [
        (data, [1, 2, 3, 4, 5]),
        (data.between(1, None), [3, 4, 5]),
        (Data.combine([Data([9], dt=1), data]), [9, 1, 2, 3, 4, 5]),
    ]:
        assert_array_equal(part["y"][part.source_order], original)


def test_between_includes_its_ends_despite_round_off():
    data = Data(np.arange(10), dt=0.1)
    assert_array_equal(data.between(0.1, 0.3)["y"], [1, 2, 3])
    with pytest.raises(InputError, match=r"Choose times from 0 to 0\.9"):
        data.between(5, 6)


def test_combine_matches_columns_by_name():
    both = Data.combine([Data({"a": [1], "b": [2]}), Data({"b": [4], "a": [3]})])
    assert_array_equal(both["a"], [1, 3])
    assert [run.name for run in both.experiments] == ["1", "2"]
    with pytest.raises(InputError, match="same inputs and outputs"):
        Data.combine([both, Data([1])])


def test_with_experiments_forgets_what_it_derived():
    data = Data([1, 2, 3], time=np.array(["2024-01-01", "2024-01-02", "2024-01-04"], "datetime64[D]"))
    assert (data.dt, data.stamps[2]) == (86400, "2024-01-04")
    tail = data.with_experiments([data.experiments[0].rows(1, 3)])
    assert (tail.dt, tail.stamps, len(tail.time)) == (172800, None, 2)


def test_coarser_outputs_lose_aliases_and_do_not_shift():
    t = np.arange(1001) / 100
    coarse = Data({"ramp": 3 * t, "hum": np.cos(2 * np.pi * 10 * t)}, time=t).resample(0.1)
    assert_allclose(coarse["ramp"], 3 * np.arange(101) / 10, atol=1e-10)
    assert_allclose(coarse["hum"][1:-1], 0, atol=1e-10)


def test_resampled_inputs_keep_their_levels_and_their_integral():
    data = Data(inputs=[0.1, 0.1, 0.7, 0.3, 0.3, 0.3], dt=0.1)
    assert_array_equal(data.resample(0.05)["u"], np.repeat(data["u"], 2)[:-1])
    assert_allclose(data.resample(0.2)["u"], [0.1, 0.5, 0.3])


def test_resampling_bridges_only_short_gaps():
    values = np.arange(40.0)
    values[[3, *range(10, 30)]] = NAN
    fine = Data(values, values, dt=1).resample(0.5)
    assert (fine["y"][6], fine["u"][6]) == (3, 2)
    assert_array_equal(np.isnan(fine["y"]), (fine.time > 9) & (fine.time < 30))
    assert_array_equal(np.isnan(fine["u"]), (fine.time >= 10) & (fine.time < 30))
    with pytest.raises(InputError, match="Choose a longer one"):
        fine.resample(1e-12)


def test_detrend_treats_each_run_alone():
    data = Data([1, NAN, 5, 10, 9, 8], [0.1] * 6, experiment=[1, 1, 1, 2, 2, 2])
    assert_allclose(data.detrend()["y"], [0, NAN, 0, 0, 0, 0], atol=1e-14)
    assert_allclose(data.detrend(kind="mean")["y"], [-2, NAN, 2, 1, 0, -1])
    assert not data.detrend()["u"].any()
