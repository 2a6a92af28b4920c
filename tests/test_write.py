import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from dynid._data import bulk
from dynid._data.read import read
from dynid._data.write import write_csv
from dynid._errors import InputError

NAMES = ["y", "θ", "=cmd()", "+5V", "-x", "@a", "'=b", "a,b", 'a"b', "a;b", "a b", "%CO2", "#n", "2", "V"]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(NAMES), min_size=1, max_size=3, unique=True), st.integers(1, 6), st.data())
def test_what_is_written_reads_back_exactly(tmp_path_factory, names, rows, draw):
    values = arrays(float, rows, elements=st.floats(allow_infinity=False))
    columns = {name: draw.draw(values) for name in names} | {"t": np.arange(rows) / 3}
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_csv(path, columns)
    data = read(path, outputs=names)
    for name, column in columns.items():
        assert_array_equal(data[name], column)


def test_the_parser_of_large_files_is_exact_too(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "LARGE", 0)
    rng = np.random.default_rng(0)
    y = rng.normal(size=5000) * 10.0 ** rng.integers(-300, 300, 5000)
    write_csv(tmp_path / "a.csv", {"t": np.arange(5000), "y": y})
    assert_array_equal(read(tmp_path / "a.csv", outputs="y")["y"], y)


def test_standard_output_has_empty_cells_and_no_formulas(capsys):
    write_csv(None, {"=run": ["@a", "-1", "b,c"], "y": np.array([-0.1, np.nan, 2.0])})
    assert capsys.readouterr().out == "'=run,y\n'@a,-0.1\n-1,\n\"b,c\",2.0\n"


def test_a_lone_missing_value_keeps_its_row(tmp_path):
    write_csv(tmp_path / "a.csv", {"y": np.array([np.nan, 1, np.nan, 2, np.nan])})
    assert_array_equal(read(tmp_path / "a.csv", outputs="y")["y"], [np.nan, 1, np.nan, 2, np.nan])


def test_a_refusal_leaves_the_old_file(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(InputError, match="same length"):
        write_csv(tmp_path / "a.csv", {"t": [0, 1], "y": [1]})
    assert (tmp_path / "a.csv").read_text() == "old"
