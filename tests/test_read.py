import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from dynid._data.data import Data
from dynid._data.describe import describe
from dynid._data.read import read
from dynid._errors import InputError
from dynid._model.records import Columns

NAN = np.nan
CLEAN = "t,u,y\n0,1.5,-2\n0.5,2.25,1250.5\n1,3,4\n"


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces": CLEAN.replace(",", "   "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "padding": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,\n"),
    "comments": CLEAN.replace("\n", '\n# 5" pipe, 1, 2\n'),
    "commented header": "# rig 2\n# " + CLEAN.replace(",", " "),
    "title": "Step test,,\nSamples,3\n2024-01-05\n\n" + CLEAN,
    "units": CLEAN.replace("y\n", "y\ns,V,°C\n").encode("cp1252"),
    "unfamiliar units": CLEAN.replace("y\n", "y\nticks,counts,pelts\n"),
    "time with its unit": CLEAN.replace("t,", "Time (s),"),
    "quotes": '"t","u","y"\n"0","1,5","-2"\n"0,5","2,25","1.250,5"\n"1","3","4"\n',
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "remarks": 't,note,u,y\n0,"a, b; c",1.5,-2\n0.5,"two\nlines",2.25,1250.5\n1,run 1,3,4\n',
    "saved index": ",t,u,y\n0,0,1.5,-2\n1,0.5,2.25,1250.5\n2,1,3,4\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(file, form, either_parser):
    data = read(file(FORMS[form]), inputs="u", outputs="y")
    assert_array_equal([data.time, data["u"], data["y"]], [[0, 0.5, 1], [1.5, 2.25, 3], [-2, 1250.5, 4]])
    assert describe(file(FORMS[form]))["rows"] == 3 or form == "unfamiliar units"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t,y\n0,NA\n1,#N/A\n2,nan\n3,\n4,1\n", [NAN, NAN, NAN, NAN, 1]),
        ("t,u,y\n0,1,5\n1,1,\n2,1\n", [5, NAN, NAN]),
        ("t,y\n0,\n1,\n", [NAN, NAN]),
        ("y,u\nn/a,n/a\n#N/A,1\n2,1\n", [NAN, NAN, 2]),
        ("y\nn/a\n1\n2\n\n", [NAN, 1, 2]),
        ("y\n1,5\n2,25\n", [1.5, 2.25]),
        ("t;y\n0,5;1,234\n1;2,345\n", [1.234, 2.345]),
        ("t,y\n0,7", [7]),
    ],
)
def test_values(file, text, expected, either_parser):
    assert_array_equal(read(file(text), outputs="y")["y"], expected)


@pytest.mark.parametrize(
    ("stamps", "seconds"),
    [
        (["2024-01-31T23:59:59.75", "2024-02-01T00:00:00.5"], 0.75),
        (["2024-03-31 01:30:00+01:00", "2024-03-31 03:30:00+02:00"], 3600),
        (["31/01/2024 23:00", "01/02/2024 01:00"], 7200),
        (["1/31/2024 11:00:00 PM", "2/1/2024 12:30:00 AM"], 5400),
        (["01/02/2024 10:00", "01/02/2024 10:01"], 60),
        (["01.02.2024", "02.02.2024"], 86400),
        (["31-Jan-2024", "1-Feb-2024"], 86400),
        (["9:59:59", "10:00:01"], 2),
    ],
)
def test_time_stamps(file, stamps, seconds):
    data = read(file("when,y\n" + "".join(f"{stamp},1\n" for stamp in stamps)), outputs="y")
    assert_array_equal(data.time, [0, seconds])
    assert (data.time_name, data.stamps.tolist()) == ("when", stamps)


def test_a_time_of_day_takes_the_date_beside_it(file):
    data = read(file("date,time,y\n2024-01-01,10:00:00,1\n2024-01-02,11:00:00,2\n"), outputs="y")
    assert data.dt == 25 * 3600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,y\n0,1\n\n1,ERR\n", r"'y' has no number on line 4 of '.*data.csv' \(found 'ERR'\)\. Correct"),
        ("t,y\n0,ERR\n1,2\n", "no number on line 2"),
        ("u,y\nERR,ERR\n1,2\n1,3\n", "no number on line 2"),
        ("y\n#DIV/0!\n1\n2\n", "no number on line 2"),
        ("t,y\n0,1\n1,1_0\n", "no number on line 3"),
        ("t,y\n0,1\n1,inf\n", "infinite on line 3"),
        ("t,y\n0,1\n,2\n", "no value on line 3"),
        ("t,y\n0,1\n1,2\n0,3\n", "runs backwards .* line 4 .*--experiment"),
        ("t,y1\n0,1\n", "no column 'y' .* 't', 'y1'. Did you mean 'y1'"),
        ("0,1\n1,2\n", "no header. Give columns by number, from 1 to 2"),
        ("t,y,y\n0,1,2\n", "'y' is ambiguous: columns 2 and 3"),
        ("t;y\n0;1.234\n1;2.345\n", "ambiguous on line 2 .* thousands separator"),
        ('t,y\n0,"1,234"\n1,987\n', "ambiguous on line 2 .* thousands separator"),
        ("t,y\n01/02/2024,1\n02/02/2024,2\n", "line 3 .* the day or the month"),
        ("t,y\n10:00,1\n10:01,2\n", "hours and minutes, or minutes and seconds"),
        ("t,y\n2024-02-28,1\n2024-02-30,2\n", "line 3 .* not a date"),
        ("y\n1\n\n2\n", "empty line 3 .* ambiguous"),
        ("u,y\n1,1\n,\n1,2\n", "empty line 3 .* ambiguous"),
        ("t,y\n0,1\n1,2,5\n2,3\n", "2 columns, but line 3 .* has 3"),
        ("t u y\n0 1 2\n1 2\n2 3 4\n", "3 columns, but line 3 .* has 2"),
        ('t,y,note\n0,1,"open\n1,2,a\n2,3,b\n', "quote on line 2 .* not closed"),
        ("year,y\n1900,1\n1901,0\n", "'year' .* only increases.*--time .*--dt"),
        ("T,y\n20,1\n25,0\n27,1\n28,0\n", "'T' .* only increases"),
        ("t,time,y\n0,0,1\n1,60,0\n", "'t' and 'time' .* could each be the time"),
        ("Sample rate,10\n\nu,y\n1,1\n0,1\n", "says 'Sample rate 10'.*--dt"),
        ("t,y\n", "no rows of numbers"),
        (" \n", "is empty"),
        (b"PK\x03\x04\x00\x00\x81\xff\x00", "truncated or damaged"),
        (b"\x00\x01\x02\x81\xff\x00\x03", "not a text file"),
    ],
)
def test_faults_and_ambiguities_are_named(file, text, message, either_parser):
    with pytest.raises(InputError, match=message):
        read(file(text), outputs="y")


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv': No such file"):
        read(tmp_path / "absent.csv", outputs="y")
    with pytest.raises(InputError, match="is a directory"):
        read(tmp_path, outputs="y")


@pytest.mark.parametrize(("name", "encoding"), [("θ", "utf-8"), ("Δp", "utf-16"), ("T (°C)", "cp1252")])
def test_names_beyond_ascii(file, name, encoding):
    assert describe(file(f"t,{name}\n0,1.5\n1,-2.5\n2,3\n".encode(encoding)))["columns"] == ["t", name]


def test_columns_by_number(file):
    data = read(file("# rig two\n0 5\n2 6\n"), outputs=2, time="1")
    assert (data.output_names, data.time_name, data.dt) == (("2",), "1", 2)
    with pytest.raises(InputError, match="no number on line 1"):
        read(file("0,ERR\n1,2\n2,3\n"), outputs=2, time=1)


def test_the_step_without_a_time_column(file):
    assumed = read(file("u,y\n1,2\n0,3\n"), outputs="y")
    assert not assumed.has_clock
    assert "step is 1" in assumed.notes[0]
    given = read(file(CLEAN), outputs="y", dt=3)
    assert (given.dt, given.notes) == (3, ("Used the given step, not column 't'.",))


def test_runs_from_files_and_from_labels(file):
    data = read([file(CLEAN, "low.csv"), file(CLEAN, "high.csv")], outputs="y")
    assert [run.name for run in data.experiments] == ["low", "high"]
    data = read(file("run,t,y\n1.1,0,1\n1.10,0,2\n1.1,1,3\n"), outputs="y", experiment="run")
    assert [run.name for run in data.experiments] == ["1.1", "1.10"]
    assert_array_equal(data["y"][data.source_order], [1, 2, 3])


def test_frames():
    columns = {
        "when": np.array(["2024-01-01", "2024-01-02"], "datetime64[ms]"),
        "Y": [1, None],
        "x": ["a", "b"],
    }
    frames = [pd.DataFrame(columns), pd.DataFrame(columns).set_index("when"), pl.DataFrame(columns)]
    for frame in frames:
        data = Data.from_frame(frame, outputs="y")
        assert (data.time_name, data.dt) == ("when", 86400)
        assert_array_equal(data["y"], [1, NAN])
    assert len(read(frames, outputs="y").experiments) == 3


def test_a_model_needs_only_its_inputs(file):
    def reread(text):
        return Columns(("u",), ("T",), "day", "run", 7, (0, 1), False).read(file(text))

    assert reread("day,t,u,T\n0,0,1,1\n2,1,1,1\n").dt == 2
    assert reread("u\n1\n2\n").dt == 7
    assert len(reread("run,u\na,1\nb,2\n").experiments) == 2
    what_if = reread("t,u\n0,1\n3,1\n")
    assert what_if.dt == 3
    assert np.isnan(what_if["T"]).all()
    with pytest.raises(InputError, match="no column 'u'"):
        reread("t,T\n0,1\n")


def test_a_clean_file_imports_nothing_heavy(file):
    script = (
        "import sys; from dynid._data.read import read; read(sys.argv[1], outputs='y');"
        "assert not {'pandas', 'scipy', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, file(CLEAN)], check=True)
