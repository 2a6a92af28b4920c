"""Packed text, workbooks, Parquet, MATLAB and NumPy files, and the limits on all of them."""

import bz2
import gzip
import io
import json
import lzma
import struct
import subprocess
import sys
import zipfile
import zlib
from datetime import date, datetime, time, timedelta

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat
from tables import workbook

from dynid._data import limits
from dynid._data.describe import describe
from dynid._data.read import read
from dynid._errors import InputError

NAN = np.nan
SIGNALS = {"t": np.arange(5) / 2, "u": np.array([1.5, 2, 3, 0, 5]), "y": np.array([0.1, NAN, 1 / 3, 2, -1e-9])}
TEXT = pd.DataFrame(SIGNALS).to_csv(index=False).encode()
ROWS = [
    list(SIGNALS),
    *([value if value == value else "" for value in row] for row in zip(*SIGNALS.values(), strict=True)),
]


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def written(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def matlab(variables, **options):
    return written(lambda stream: savemat(stream, variables, **options))


def matlab_73(fill):
    with h5py.File(stream := io.BytesIO(), "w", userblock_size=512) as file:
        fill(file)
    return b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + stream.getvalue()[128:]


def _vectors(file):
    for name, values in SIGNALS.items():
        file.create_dataset(f"run/{name}", data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")


FORMATS = {
    "gzip": gzip.compress(TEXT),
    "bzip2": bz2.compress(TEXT, 1),
    "xz": lzma.compress(TEXT),
    "zip": zipped(data=TEXT),
    "xlsx": workbook({"About": [["Rig", 2]], "Log": [["Step test"], [], *([None, *row] for row in ROWS)]}),
    "parquet": written(pd.DataFrame(SIGNALS).set_index("t").to_parquet),
    "parquet from polars": written(pl.DataFrame(SIGNALS).write_parquet),
    "matlab": matlab(SIGNALS | {"gain": 2.0, "title": "test", "poles": [1, 2]}, do_compression=True),
    "matlab structure": matlab({"run": SIGNALS}, oned_as="column"),
    "matlab with a step": matlab({"u": SIGNALS["u"], "y": SIGNALS["y"], "Ts": 0.5}),
    "matlab 7.3": matlab_73(_vectors),
    "npz": written(lambda stream: np.savez_compressed(stream, u=SIGNALS["u"][:, None], y=SIGNALS["y"], fs=2)),
    "npy record": written(lambda stream: np.save(stream, pd.DataFrame(SIGNALS).to_records(index=False))),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_record_whatever_its_name(file, kind):
    data = read(file(FORMATS[kind], "data.bin"), inputs="u", outputs="y")
    assert_array_equal([data.time, data["u"], data["y"]], list(SIGNALS.values()))
    facts = json.loads(json.dumps(describe(file(FORMATS[kind])), allow_nan=False))
    assert (facts["rows"], facts["dt"]) == (5, 0.5)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_truncated_file_is_refused(file, kind):
    with pytest.raises(InputError, match="truncated or damaged"):
        read(file(FORMATS[kind][:-25]), inputs="u", outputs="y")


def test_sheets(file):
    book = file(workbook({"train": ROWS, "test": ROWS[:4], "other": [["t", "z"], [0, 1], [1, 2]]}), "book.xlsx")
    with pytest.raises(InputError, match=r"sheets 'train', 'test' .* --sheet"):
        read(book, outputs="y")
    assert [len(read(book, outputs="y", sheet=sheet)) for sheet in ("Test", 1)] == [3, 5]
    assert [run.name for run in read([f"{book}#train", f"{book}#test"], outputs="y").experiments] == ["train", "test"]
    assert "Read sheet 'other'" in read(book, outputs="z").notes[0]
    with pytest.raises(InputError, match=r"no sheet 'x' .* 'train', 'test', 'other'"):
        read(book, outputs="y", sheet="x")
    with pytest.raises(InputError, match="is no workbook"):
        read(file(TEXT), outputs="y", sheet="x")


@pytest.mark.parametrize(
    "times",
    [
        [[datetime(2024, 1, 31, 23, 59, 58, 500_000)], [datetime(2024, 2, 1)]],
        [[date(2024, 1, 31), time(23, 59, 58, 500_000)], [date(2024, 2, 1), time(0)]],
        [[timedelta(hours=25)], [timedelta(hours=25, seconds=1.5)]],
    ],
)
def test_a_workbooks_own_dates(file, times):
    header = ["date", "time"][-len(times[0]) :]
    assert read(file(workbook({"a": [[*header, "y"], [*times[0], 1], [*times[1], 2]]})), outputs="y").dt == 1.5


def test_a_workbooks_errors_and_typed_numbers(file):
    book = file(workbook({"a": [["t", "u", "y", "z"], [0, "1,5", "#N/A", 1], [1, "2,25", 1.234, "#DIV/0!"]]}))
    data = read(book, inputs="u", outputs="y")
    assert_array_equal([data["u"], data["y"]], [[1.5, 2.25], [NAN, 1.234]])
    with pytest.raises(InputError, match=r"'z' has no number on row 3 of sheet 'a' .*#DIV/0!"):
        read(book, outputs="z")


def test_matrices(file):
    block = np.column_stack(list(SIGNALS.values()))
    for content in (matlab({"data": block}), matlab({"data": block.T}), written(lambda stream: np.save(stream, block))):
        assert_array_equal(read(file(content), time=1, outputs=3)["3"], SIGNALS["y"])
    assert describe(file(matlab({"t": SIGNALS["t"], "y": block[:, 1:]})))["columns"] == ["t", "y1", "y2"]


def test_vectors_of_several_lengths(file):
    both = file(matlab({"uEst": np.ones(9), "yEst": np.ones(9), "uVal": np.ones(4), "yVal": np.ones(4)}))
    assert len(read(both, inputs="uVal", outputs="yVal")) == 4
    assert "'uVal' (4)" in describe(both)["notes"][0]
    with pytest.raises(InputError, match="'yVal' has 4 values but 'uEst' has 9"):
        read(both, inputs="uEst", outputs="yVal")


class _Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickled_array_is_never_loaded(file, tmp_path):
    path = file(written(lambda stream: np.savez(stream, **SIGNALS, z=np.array([_Touch(tmp_path / "ran")] * 5))))
    assert len(read(path, outputs="y")) == 5
    with pytest.raises(InputError, match=r"Cannot use 'z' .* objects"):
        read(path, outputs="z")
    assert not (tmp_path / "ran").exists()


def test_zoned_and_two_level_frames():
    when = pd.date_range("2024-10-27 02:30+02:00", periods=3, freq="30min").tz_convert("Europe/Paris")
    assert read(pl.from_pandas(pd.DataFrame({"when": when, "y": 1.0})), outputs="y").dt == 1800
    data = read(pd.DataFrame({("t", "s"): [0, 2], ("y", "V"): [1, 2]}), outputs="y")
    assert (data.dt, data.units) == (2, {"y": "V"})


def test_parquet_names_its_extra(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(InputError, match=r"pip install 'dynid\[parquet\]'"):
        read(file(FORMATS["parquet"]), outputs="y")


@pytest.mark.parametrize("kind", ["gzip", "parquet", "npz"])
def test_too_many_cells(file, monkeypatch, kind):
    monkeypatch.setattr(limits, "MAX_CELLS", 9)
    with pytest.raises(InputError, match="the limit is 9 cells"):
        read(file(FORMATS[kind]), outputs="y")


_CAPPED = """
import json, resource, sys, time
from dynid._data import limits
from dynid._data.read import read
from dynid._errors import InputError
import h5py, pymatreader, python_calamine
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
limits.MAX_BYTES = 2**29  # Unpacking to the real limit takes seconds.
for path in sys.argv[1:]:
    started = time.process_time()
    try:
        read(path, outputs="y")
    except InputError as error:
        print(json.dumps([str(error), time.process_time() - started]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_files_past_the_limits_are_refused_quickly_in_little_memory(file):
    with file(b"", "large.csv").open("wb") as stream:
        stream.truncate(limits.MAX_BYTES + 1)
    claimed = bytearray(zipped(**{"y.npy": b"0" * 1000}))
    struct.pack_into("<I", claimed, claimed.index(b"PK\x01\x02") + 24, 3 * 2**30)
    variable = zlib.compress(struct.pack("<II", 14, 3 * 2**30) + bytes(1000))
    far = [[1, 2]] + [[]] * 9_999 + [[""] * 6_000 + [1]]
    cases = {
        stream.name: "holds more than the limit of 0.5 GiB",
        file(gzip.compress(b"0" * 2**24) * 33, "a.gz"): "unpacks to more than",
        file(bytes(claimed), "a.npz"): "unpacks to more than",
        file(matlab({})[:128] + struct.pack("<II", 15, len(variable)) + variable, "a.mat"): "unpacks to more than",
        file(matlab_73(lambda f: f.create_dataset("y", (2**30,), float, chunks=True)), "b.mat"): "unpacks to more than",
        file(workbook({"a": far}), "a.xlsx"): "the limit is 50,000,000 cells",
        file(("1," * 30_000 + "1\n") * 20, "wide.csv"): "the limit is 20,000",
        file(("1 " * 30_000 + "1\n") * 20, "wide.txt"): "the limit is 20,000",
        file("1," * 10_000_000, "line.csv"): "longer than the limit of 1,000,000 characters",
        file("words\n" * 1_000_000, "prose.txt"): "no rows of numbers",
    }
    done = subprocess.run([sys.executable, "-c", _CAPPED, *cases], capture_output=True, text=True, check=True)
    for line, expected in zip(done.stdout.splitlines(), cases.values(), strict=True):
        message, seconds = json.loads(line)
        assert expected in message and seconds < 5


def test_a_number_typed_as_text_does_not_rescale_the_others(file):
    rows = [["t", "y"], [0, "1,5"], [1, 1.375], [2, 2.125]]
    for source in (file(workbook({"Data": rows})), pd.DataFrame(rows[1:], columns=rows[0])):
        assert_array_equal(read(source, outputs="y")["y"], [1.5, 1.375, 2.125])


@pytest.mark.parametrize("clock", ["t", "Ts"])
def test_a_structure_keeps_its_own_clock(file, clock):
    runs = {
        name: {clock: step * np.arange(5) if clock == "t" else step, "y": SIGNALS["u"]}
        for name, step in [("a", 0.5), ("b", 2.0)]
    }
    assert_array_equal(read(file(matlab(runs)), outputs="b.y").time, [0, 2, 4, 6, 8])


def test_an_index_of_dates_as_objects_is_the_time():
    assert read(pd.DataFrame({"y": [1.0, 2.0]}, [date(2024, 1, 1), date(2024, 1, 2)]), outputs="y").dt == 86400


def test_an_unused_column_of_a_frame_may_be_nested():
    assert read(pl.DataFrame(SIGNALS).with_columns(both=pl.struct("u", "y")), outputs="y").dt == 0.5


def test_the_step_of_another_structure_is_not_taken(file):
    run, controller = {"y": np.array([1.0, 3, 2, 5, 4])}, {"Ts": 0.5}
    path = file(matlab({"run": run, "controller": controller}))
    with pytest.raises(InputError, match=r"controller\.Ts = 0\.5, outside.*--dt"):
        read(path, outputs="y")
    assert read(path, outputs="y", dt=2).dt == 2
    assert read(file(matlab({"run": run, "controller": controller, "Ts": 3.0})), outputs="y").dt == 3
    assert read(file(matlab({"run": run | {"info": {"Ts": 4.0}}, "controller": controller})), outputs="y").dt == 4
