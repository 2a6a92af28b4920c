"""The time and memory of reading large files, against pandas.read_csv."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import Row, timed

import dynid

ROWS = 1_000_000
REPEATS = 7
FORMS = {
    # The separator, the decimal mark, the line ending, whether times are stamps, and the target.
    "clean": (",", ".", "\n", False, 2),
    "semicolons, decimal commas": (";", ",", "\n", False, 2),
    "the same with CRLF, a title, units and a footer": (";", ",", "\r\n", False, None),
    "ISO stamps": (",", ".", "\n", True, None),
}


def write(path, rows, separator, decimal, ending, stamped):
    """A time and two signals of six decimals. The signals repeat, which keeps writing ten million rows quick."""
    signals = [f"{u:.6f},{y:.6f}\n" for u, y in np.random.default_rng(0).normal(size=(100_000, 2)).tolist()]
    marks, dressed = str.maketrans({",": separator, ".": decimal, "\n": ending}), ending != "\n"
    with open(path, "w", newline="") as stream:
        stream.write(("Rig 2\nt,u,y\ns,V,m\n" if dressed else "t,u,y\n").translate(marks))
        for first in range(0, rows, len(signals)):
            ticks = np.arange(first, first + len(signals))
            times = (np.datetime64("2024-01-01") + ticks.astype("m8[s]")).astype(str) if stamped else ticks / 100
            stream.write("".join(map("{},{}".format, times.tolist(), signals)).translate(marks))
        stream.write(f"End of data{ending}" * dressed)


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def ours(path):
    return dynid.read(path, inputs="u", outputs="y")


def compared(path, separator, decimal, ending, stamped):
    """The least time of each, taken in turns."""
    options = {"sep": separator, "decimal": decimal, "parse_dates": ["t"] if stamped else None}
    if ending != "\n":
        options |= {"skiprows": [0, 2], "nrows": ROWS}
    pairs = [(seconds(lambda: ours(path)), seconds(lambda: pd.read_csv(path, **options))) for _ in range(REPEATS)]
    return np.min(pairs, axis=0)


def reading(_data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "record.csv"
        for case, (*form, target) in FORMS.items():
            write(path, ROWS, *form)
            own, peer = compared(path, *form)
            yield Row(case, "time over pandas.read_csv", own / peer, target, f"{own:.3f} s against {peer:.3f} s")
            if target and sys.platform == "linux":
                small = timed(__file__, path)[0]
                write(path, 10 * ROWS, *form)
                large = timed(__file__, path)[0]
                for measure, unit in (("time", "s"), ("memory", "MB")):
                    remark = f"{small[measure]:.3g} {unit} to {large[measure]:.3g} {unit}"
                    yield Row(case, f"{measure} at ten times the rows", large[measure] / small[measure], 12, remark)


def _megabytes(key):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1000


if __name__ == "__main__":
    # One file in a process of its own: the peak memory that the first reading adds, and the least time of three.
    before, first = _megabytes("VmRSS"), seconds(lambda: ours(sys.argv[1]))
    memory = _megabytes("VmHWM") - before
    later = [seconds(lambda: ours(sys.argv[1])) for _ in range(2)]
    print(json.dumps({"time": min(first, *later), "memory": memory}))
