"""`dynid inspect`, sentinels, and the reading options on the command line."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from plants import driven
from tables import workbook

import dynid
from dynid._cli.main import run
from dynid._data.sentinels import find_sentinel

NOISE = np.random.default_rng(0).normal(size=300)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            run(shlex.split(line))
        out, err = capsys.readouterr()
        assert stopped.value.code == status, err
        return out + err

    return call


def test_inspect_shows_what_was_understood(cli):
    rows = np.arange(300)
    signals = {
        "Time [s]": rows / 2 + 20 * (rows > 99),
        "level [m]": np.clip(np.sin(rows / 9) + 0.01 * NOISE, -2, 0.8),
        "set": 5.0,
        "probe": np.where(rows % 50 == 7, -999, 20 + NOISE),
        "lab": np.where(rows % 10, np.nan, NOISE),
        "state": np.where(rows < 9, "idle", "run"),
    }
    pd.DataFrame(signals).to_csv("log.csv", index=False)
    facts = json.loads(cli("inspect log.csv --json"))
    assert (facts["rows"], facts["columns"], facts["dt"], facts["time_unit"]) == (300, list(signals), 0.5, "s")
    assert facts["gaps"] == {"count": 1, "longest": [{"after": 49.5, "length": 20.5}]}
    assert facts["signals"]["probe"]["sentinel"] == {"value": -999, "rows": 6, "evident": True}
    shown = [" ".join(line.split()) for line in cli("inspect log.csv").splitlines()]
    assert "gaps: 1; longest 20.5 s after 49.5" in shown and "set 5 5 0 constant" in shown
    for start, end in [
        ("level [m] m", "clipped at 0.8"),
        ("probe", "--missing -999"),
        ("lab", "measured every 10 rows"),
        ("Text in 'state'", "idle, run"),
    ]:
        assert any(line.startswith(start) and line.endswith(end) for line in shown), start
    probe = json.loads(cli("inspect log.csv --missing -999 --json"))["signals"]["probe"]
    assert (probe["missing"], probe["sentinel"]) == (6, None)


def test_inspect_reports_what_would_stop_a_fit(cli, file):
    file("run,t,y\na,0,1\na,2,ERR\nb,0,5\nb,2,3\n")
    shown = cli("inspect data.csv")
    assert "runs backwards" in shown and "no number on line 3" in shown and "dt: 2" in shown
    assert "experiments: 2" in cli("inspect data.csv --experiment run")


@pytest.mark.parametrize(
    ("others", "value", "rows", "evident"),
    [
        (20 + NOISE, -200, 5, True),
        (20 + NOISE, -999, 1, True),
        (NOISE, 9.9e37, 1, True),
        (NOISE, np.float32(-999.9), 2, True),
        (500 + 150 * NOISE, -200, 2000, True),
        (400 + NOISE, -1, 4, True),
        (NOISE > 0, -9999, 3, True),
        (400 + NOISE, 0, 9, False),
        (NOISE, 100, 40, False),
        (100 * NOISE, -400, 9, False),
        (np.round(100 * np.sign(NOISE)), -200, 90, False),
        (np.minimum(np.round(30000 + 2000 * NOISE), 32767), 32767, 9, False),
        (1e22 * (5 + NOISE), 1e23, 1, False),
    ],
)
def test_sentinels_are_told_from_measurements(others, value, rows, evident):
    found = find_sentinel(np.r_[others, [value] * rows].astype(float))
    assert bool(found and found.evident) == evident
    if evident:
        data = dynid.Data(np.r_[others, [value] * rows].astype(float), missing=found.text)
        assert np.isnan(data["y"]).sum() == rows


def test_a_sentinel_stops_a_fit_until_it_is_named_and_the_model_remembers_it(cli):
    frame = driven(noise=0.01).to_frame().rename(columns={"y": "y [m]"})
    frame.iloc[50::40, 2] = -200
    frame.to_csv("log.csv", index=False)
    fit = "fit log.csv -u u -y y --model arx --lags 4 --input-lags 4 --delays 1"
    assert "'y' is -200 on 9 of its 400 rows" in cli(fit, status=2)
    assert "good" not in cli(f"{fit} --missing none --keep-spikes")
    assert "9 of 'y'" in cli(f"{fit} --missing -200 --validation log.csv --save m.dynid")
    assert dynid.load("m.dynid").columns.units == {"y": "m"}
    assert json.loads(cli("simulate m.dynid log.csv --json"))["score"]["rmse"]["y"] < 0.1

    frame.iloc[60, 2] = -9999
    with open("book.xlsx", "wb") as stream:
        stream.write(workbook({name: [list(frame), *frame.to_numpy()[::-1].tolist()] for name in "ab"}))
    assert "--sheet" in cli("predict m.dynid book.xlsx", status=2)
    assert "--missing -9999" in cli("predict m.dynid book.xlsx --sheet b", status=2)
    cli("predict m.dynid book.xlsx#b --missing -200 --missing -9999 --out ahead.csv")
    assert pd.read_csv("ahead.csv")["t"].tolist() == frame["t"].tolist()[::-1]
    assert "overwrite" in cli("predict m.dynid book.xlsx#b --out book.xlsx", status=2)

    frame.rename(columns={"y [m]": "y [mm]"})[:50].to_csv("other.csv", index=False)
    assert "'y' is in mm here, but in m in the model" in cli("simulate m.dynid other.csv", status=2)


@pytest.mark.parametrize("header", ["time,tag,value,quality\n", "time,what,value,quality\n", ""])
def test_inspect_lists_a_historians_tags(cli, file, header):
    steps = {"FIC1.PV": 1, "TI2.PV": 2}
    lines = (f"10:00:{k:02},{tag},{NOISE[k]},Good\n" for tag, step in steps.items() for k in range(0, 40, step))
    file(header + "".join(lines))
    facts = json.loads(cli("inspect data.csv --json"))
    assert {tag: signal["every"] for tag, signal in facts["signals"].items()} == steps
    assert (facts["rows"], facts["dt"]) == (40, 1) and "backwards" not in str(facts["notes"])


@pytest.mark.parametrize(("label", "period"), [("run", 20), ("quality", 40)])
def test_runs_and_qualities_are_no_tags(cli, file, label, period):
    file(f"time,{label},value\n" + "".join(f"{k % period},{'ab'[k // 20]},{NOISE[k]}\n" for k in range(40)))
    assert list(json.loads(cli("inspect data.csv --json"))["signals"]) == ["value"]
