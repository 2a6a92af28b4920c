"""The layouts of instruments, loggers and people. Each holds the same three signals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dynid._data.describe import describe
from dynid._data.read import read
from dynid._errors import InputError

NAN = np.nan
T = np.arange(12) / 4
U = np.array([1.5, 1.5, 2.25, 2.25, -3.5, -3.5, 0.125, 0.5, 0.5, 7.5, 7.5, 1.25])
Y = np.array([10.5, 11.25, 12.5, 9.75, 8.5, 108.25, 7.5, 6.25, 9.5, 13.75, 14.5, 12.25])


def rows(pattern, start=0, stop=None):
    return "".join(pattern.format(t=T[k], u=U[k], y=Y[k], k=k) + "\n" for k in range(len(T))[start:stop])


def comma(text):
    return text.replace(".", ",")


PLAIN = rows("{t},{u},{y}")
SIDE = ["Record Length,12", "Sample Interval,2.5e-01", "Trigger Point,3", ",", "Source,CH1", "Vertical Units,V"]
BESIDE = "".join(f"{[*SIDE, *[','] * 6][k]},,{line},\n" for k, line in enumerate(PLAIN.split()))
# The text, and the names of the input and the output.
EXPORTS = {
    "settings for each channel": (
        "Model,X1\n\nChannel,CH1,CH2\nVertical Units,V,A\nVertical Scale,1,2\nOffset,0,0\nTIME,CH1,CH2\n" + PLAIN,
        "CH1 CH2",
    ),
    "settings beside the data": (BESIDE, "5 6"),
    "settings below the header": ("Time,a,b\nGain,1,10\nOffset,0,0.5\nUnit,V,V\n" + PLAIN, "a b"),
    "keys in an empty first column": (
        '"Model","X"\n"TraceName","a","b"\n"BlockSize",12,12\n"VUnit","V","V"\n"SampleRate",4,4\n'
        '"HResolution",2.5e-01,2.5e-01\n"HOffset",0,0\n' + rows(",{u},{y}"),
        "a b",
    ),
    "step beside the header": (
        "X,a,b,Start,Increment,\nSequence,Volt,Volt,0.0,2.5e-01\n" + rows("{k},{u},{y},"),
        "a b",
    ),
    "rate in a comment": ("#Sample rate: 4Hz\n#Samples: 12\n\na (V),b (V)\n" + rows("{u},{y}"), "a b"),
    "interval in milliseconds": ("Log interval [ms];250\na;b\n" + comma(rows("{u};{y}")), "a b"),
    "four header rows": (
        '"TOA5","rig","CR1","1","x","y"\n"time","RECORD","a","b"\n"s","RN","V","Deg C"\n"","","Avg","Smp"\n'
        + rows("{t},{k},{u},{y}"),
        "a b",
    ),
    "groups above the names": (",Inputs,Outputs\nt,a,b\n" + PLAIN, "a b"),
    "descriptions below the names": ("t,a,b\nClock,Valve opening,Tank level\ns,%,m\n" + PLAIN, "a b"),
    "channels named by numbers": ("Time,101,102\n" + PLAIN, "101 102"),
    "numbers above the header": ("1,2,3\n10,20,30\nt,a,b\n" + PLAIN, "a b"),
    "a long preamble": ("".join(f"Setting {k},{k}\n" for k in range(450)) + "t,a,b\n" + PLAIN, "a b"),
    "a padded preamble": ("".join(f"Setting {k},{k},\n" for k in range(40)) + "t,a,b\n" + PLAIN, "a b"),
    "a quote in the title": ('"5 inch pipe\nt,a,b\n' + PLAIN, "a b"),
    "separator hint": ("sep=;\nt;a;b\n" + comma(rows("{t};{u};{y}")), "a b"),
    "commas in the names": ("Время, с;a, V;b, mA\n" + comma(rows("{t};{u};{y}")), "a b"),
    "symbols and units": ('Zeit t / s\tSpannung U_1 / V\t"Weg" s / m\n' + comma(rows("{t}\t{u}\t{y}")), "U_1 weg"),
    "blank columns": (",,\n,t,,a,b\n" + rows(",{t},,{u},{y}"), "a b"),
    "an event on the first row": ("event,t,a,b\nstart" + rows(",{t},{u},{y}"), "a b"),
    "totals": ("t,a,b\n" + PLAIN + "Total,18,223\nMean,1.5,18.6\n", "a b"),
    "totals beside labels": ("id,t,a,b\n" + rows("s{k},{t},{u},{y}") + "Total,16.5,18,223\n", "a b"),
    "a footer": ("t,a,b\n" + PLAIN + "\nExported by,Ann\nRows,12\n*** end of file ***\n", "a b"),
    "statistics below": ("t,a,b\n" + PLAIN + "\nStatistics\n,a,b\nMin,-3.5,6.25\nMax,7.5,108.25\n", "a b"),
    "a count below": ("t a b\n" + rows("{t} {u} {y}") + "12 rows were selected.\n", "a b"),
    "page headers": (
        "t,a,b\ns,V,V\n" + rows("{t},{u},{y}", 0, 5) + "Page 2\nt,a,b\ns,V,V\n" + rows("{t},{u},{y}", 5),
        "a b",
    ),
    "markdown": ("```\n| t | a | b |\n|---|---|---|\n" + rows("| {t} | {u} | {y} |") + "```\n", "a b"),
    "aligned, names with spaces": (
        "  Time (s)   Valve a   Level b\n  --------   -------   -------\n" + rows("{t:10.3f}{u:10.3f}{y:10.3f}"),
        ("Valve a", "Level b"),
    ),
    "spaces, units in brackets": ("t [s] a [V] b [m]\n" + rows("{t} {u} {y}"), "a b"),
    "a printed frame": ("       t      a       b\n" + rows("{k:<2}{t:6.2f}{u:7.3f}{y:8.2f}"), "a b"),
    "tabs for alignment": ("time\ta\tb\n" + rows("{t}\t\t{u}\t\t{y}"), "a b"),
    "a stamp among spaces": ("stamp a b\n" + rows("2024-01-31 10:00:{t:05.2f} {u} {y}"), "a b"),
    "fortran exponents": ("t a b\n" + rows("{t:.5E} {u:.5E} {y:.5E}").replace("E", "D"), "a b"),
    "padded with nul": ("t,a,b\n" + PLAIN + "\0" * 300, "a b"),
    "a clock for each channel": ("Time,a,Time,b\n" + rows("{t},{u},{t},{y}"), "a b"),
    "tags": ("Timestamp,Tag,Value,Quality\n" + rows("{t},a,{u},192\n{t},c,off,192\n{t},b,{y},192"), "a b"),
    "tags with a status in words": ("Tag,Time,Value,Status\n" + rows("a,{t},{u},Good\nb,{t},{y},Good"), "a b"),
    "tags beside an empty result": ("result,time,_value,_field\n" + rows(",{t},{u},a\n,{t},{y},b"), "a b"),
    "merged cells": ("Time,Tank,\n,a,b\n,V,m\n" + PLAIN, "a b"),
    "merged cells over equal names": (
        "Time,Tank 1,,Tank 2,\n,in,out,in,out\n" + rows("{t},{u},0,0,{y}"),
        ("Tank 1 in", "Tank 2 out"),
    ),
    "signs set apart": ("t,a,b\n" + rows("{t},{u:=+9.3f},{y:=+9.3f}"), "a b"),
    "tables side by side": ("Run 1,,Run 2,\nt,a,t,b\n" + rows("{t},{u},{t},{y}"), "a b"),
    "stamps beside elapsed time": (
        "Timestamp,Elapsed time (s),a,b\n" + rows("2024-01-31 10:00:{t:02.0f},{t},{u},{y}"),
        "a b",
    ),
    "events on the first rows": (
        "event,t,a,b\n" + "".join(f"{f'step {k}' * (k < 4)},{line}\n" for k, line in enumerate(PLAIN.split())),
        "a b",
    ),
    "step in the header": ("a,b,t0 = 0s, tInc = 0.25,\n" + rows("{u},{y},,"), "a b"),
    "a capital second": ("Time interval:,250mS\na,b\n" + rows("{u},{y}"), "a b"),
    "an event on the last row": ("event,t,a,b\n" + rows("run,{t},{u},{y}", 0, 11) + rows("max,{t},{u},{y}", 11), "a b"),
    "tags one after another": ("name;time;reading\n" + rows("b;{t};{y}") + rows("a;{t};{u}"), "a b"),
}


@pytest.mark.parametrize("form", EXPORTS)
def test_each_export_reads_as_the_clean_file(file, form, either_parser):
    text, names = EXPORTS[form]
    u, y = names.split() if isinstance(names, str) else names
    data = read(file(text), inputs=u, outputs=y)
    assert_array_equal([data.time, data[u], data[y]], [T, U, Y])
    facts = describe(file(text))
    assert (facts["rows"], facts["dt"]) == (12, 0.25)
    assert any(u.lower() in name.lower() for name in facts["columns"])


@pytest.mark.parametrize(
    "text",
    [
        "t [ms],a (%),b / °C\n" + PLAIN,
        "t,a,b\n[ms],[%],[°C]\n" + PLAIN,
        "# t,a,b\n# ms,%,°C\n" + PLAIN,
        '[ms],"a, % (serial: 1)","b, °C (serial: 1)"\n' + PLAIN,
        "in ms,a [%],b in °C\n" + PLAIN,
        "t_ms,a [%],b in °C\n" + PLAIN,
    ],
)
def test_units_are_kept(file, text):
    data = read(file(text), inputs="a", outputs="b")
    assert (data.units, data.time_unit, data.dt) == ({"a": "%", "b": "°C"}, "ms", 0.25)


def test_records_in_other_units_are_not_mixed(file):
    metres, spelled = file("t,y [m]\n0,1\n1,2\n", "a.csv"), file("t,y (metre)\n0,1\n1,2\n", "b.csv")
    assert read([metres, spelled], outputs="y").units == {"y": "m"}
    with pytest.raises(InputError, match="'y' is in mm here, but in m in an earlier record"):
        read([metres, file("t,y [mm]\n0,1\n1,2\n")], outputs="y")


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("t;y\n0;1.234\n1;2.345\n", {"decimal": ","}, [1234, 2345]),
        ("t;y\n0;1.234\n1;2.345\n", {"decimal": "."}, [1.234, 2.345]),
        ("t\ty\n0\t1.234\n1\t2.345\n", {"decimal": ","}, [1234, 2345]),
        ("t,y\n0,1.234\n1,2.345\n", {"decimal": ","}, [1.234, 2.345]),
        ('t,y\n0.5,"1,234"\n1,987\n', {}, [1234, 987]),
        ("t;y\n0,5;1.234\n1;987\n", {}, [1234, 987]),
        ("t;y\n0;1'234.5\n1;1 234.5\n", {}, [1234.5, 1234.5]),
        ("t,y\n0,True\n1,FALSE\n", {}, [1, 0]),
        ("t,y\n0,-\n1,?\n2,1\n3,---\n", {}, [NAN, NAN, 1, NAN]),
        ("t,y\n0,Bad\n1,2\n2,I/O Timeout\n3,-200.0\n", {"missing": ["bad", "I/O Timeout", -200]}, [NAN, 2, NAN, NAN]),
        ("t,y\n0,inf\n1,2\n", {"missing": "inf"}, [NAN, 2]),
        ("t    u     y\n0    1   1.5\n1        2.5\n2    3      \n3    4  10.5\n", {}, [1.5, 2.5, NAN, 10.5]),
        ("t,y\n0,1\n1,2\n,\n,NaN\n", {}, [1, 2]),
    ],
)
def test_values(file, text, options, expected, either_parser):
    assert_array_equal(read(file(text), outputs="y", **options)["y"], expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,u,y\n" + PLAIN + "3,1,ERR\n", "no number on line 14 .*--missing"),
        ("t,u,y\n" + PLAIN + "ERR,1,2\n", "no number on line 14"),
        ("u,y\n" + rows("{u},{y}") + "ERR,ERR\n", "no number on line 14"),
        ("t,u,y\n" + rows("{t},{u},{y}", 0, 6) + "Paused\n" + rows("{t},{u},{y}", 6), "no number on line 8"),
        ("t,y\n" + comma(rows("{k},{y}")), "2 columns, but line 2 .* has 3"),
        ("t,y [m],y [cm]\n" + PLAIN, r"ambiguous.* Give 'y \[m\]' or 'y \[cm\]' in full"),
        ("Delta_X\t0.1\t0.2\nX\tu\ty\n" + rows("\t{u}\t{y}"), "says 'Delta_X 0.1 0.2'.*--dt"),
        ("dt = 5\nx,u,y\n" + PLAIN, "'x' .* only increases"),
        ("t,u,time,y\n" + rows("{t},{u},{k}00,{y}"), "could each be the time"),
        ("t,tag,low,high\n" + rows("{t},y,{u},{y}"), "a label in 'tag'.*'value'"),
        ("Time since start u y\n" + rows("{t} {u} {y}"), "3 columns|has 3"),
        ("t,y\n" + rows("{t},{y} V"), "no number on line 2"),
    ],
)
def test_faults_are_named(file, text, message, either_parser):
    with pytest.raises(InputError, match=message):
        read(file(text), outputs="y")


def test_a_first_column_that_fails_to_the_end_loses_no_rows(file, either_parser):
    text = "u,y\n" + rows("{u},{y}", 0, 8) + rows("Bad Input,{y}", 8)
    assert_array_equal(read(file(text), outputs="y")["y"], Y)


def test_settings_are_no_header_for_numbered_columns(file):
    text = "Operator,Ann\nPlace,Lab\n" + rows("{u},{y}")
    assert_array_equal(read(file(text), outputs=2)["2"], Y)
    assert_array_equal(read(file("0,1\n" + rows("{u},{y}")), outputs=1)["1"], Y)


def test_a_repeated_header_begins_a_run_where_the_time_starts_again(file, either_parser):
    data = read(file(2 * ("Rig 2\nt,u,y\n" + PLAIN)), outputs="y")
    assert [len(run) for run in data.experiments] == [12, 12]
    assert data.experiment_name is None and "2 experiments" in data.notes[-1]


def test_signals_at_their_own_rates_share_one_clock(file):
    slow = [f"{t + 0.01},{y}" for t, y in zip(T[::3], Y[::3], strict=True)] + [","] * 8
    text = "t_u,u,t_y,y\n" + "".join(f"{t},{u},{rest}\n" for t, u, rest in zip(T, U, slow, strict=True))
    data = read(file(text), inputs="u", outputs="y")
    assert_array_equal([data.time, data["u"], data["y"]], [T, U, np.where(np.arange(12) % 3, NAN, Y)])
    assert "joined on their times" in data.notes[0]


def test_the_measured_exports(shared):
    def messy(name, **columns):
        return read(shared / "messy" / name, **columns)

    scope = messy("keysight_scope.csv", outputs=["1", "2"])
    assert (len(scope), scope.dt, scope.units) == (2000, 1e-9, {"1": "Volt", "2": "Volt"})
    rigol = messy("rigol_in_out.csv", inputs="CH1", outputs="CH2")
    assert (len(rigol), rigol.dt, rigol.time[0], rigol["CH2"][0]) == (1200, 2e-5, -3.92e-3, -3.68)
    tektronix = messy("tektronix_F0000CH1.CSV", outputs="y")
    assert (len(tektronix), tektronix.time_name, tektronix.dt, tektronix["y"][0]) == (2500, "x", 1e-9, -1)
    cassy = messy("cassy_export.txt", inputs="U_B1", outputs=["Weg", "w", "U_k"])
    assert (len(cassy), round(cassy.dt, 3), cassy["Weg"][0], cassy.units["w"]) == (6609, 0.1, -0.131, "rad")
    labview = messy("labview_vibration.lvm", inputs="F", outputs=["m_1", "m_2"])
    assert (len(labview), labview.dt, labview["F"][0], labview.units["F"]) == (16384, 0.000977, 0.05253, "g")
    air = messy("air_quality_semicolon.csv", outputs=range(3, 16), missing=-200)
    assert_array_equal(air.time, 3600 * np.arange(9357))
    assert (air["3"][0], np.isnan(air["5"]).sum()) == (2.6, 8443)
    air.check_sentinels()
    dryer, clean = (
        messy("dryer.dat", inputs=1, outputs=2),
        read(shared / "daisy_hair_dryer/data.csv", outputs=["u", "y"]),
    )
    assert_array_equal([dryer["1"], dryer["2"]], [clean["u"], clean["y"]])
    emps, clean = messy("emps_v5.mat", inputs="vir", outputs="qm"), read(shared / "emps/train.csv", outputs=["u", "y"])
    assert_array_equal([emps["vir"], emps["qm"]], [clean["u"], clean["y"]])
    assert_allclose(emps.dt, 1e-3)
    assert len(messy("soft_robot_v73.mat", inputs="in", outputs=["xn", "yn", "zn", "rolln", "pitchn", "yawn"])) == 16782


def test_no_clean_record_seems_to_have_a_sentinel(shared):
    for path in shared.glob("*/*.csv"):
        if path.parent.name != "messy" and path.stat().st_size < 2_000_000:
            found = [signal["sentinel"] for signal in describe(path)["signals"].values()]
            assert not any(sentinel and sentinel["evident"] for sentinel in found), path


def test_statistics_below_the_header_are_no_samples(file):
    assert_array_equal(read(file("n,y\nMin,6.25\nMax,108.25\n" + rows("{k},{y}")), outputs="y", dt=1)["y"], Y)


def test_a_sentence_is_no_header_for_numbered_columns(file):
    assert_array_equal(read(file("table of twelve rows\n" + rows("{t} {u} {y}")), outputs=3, time=1)["3"], Y)


def test_the_clock_of_an_unused_signal_adds_no_rows(file):
    data = read(file("Time,a,Time,b\n" + rows("{t},{u},{k},{y}")), outputs="b")
    assert_array_equal([data.time, data["b"]], [np.arange(12), Y])


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "shift_jis"])
def test_encodings_without_a_mark(file, encoding):
    assert_array_equal(read(file(("測定データ、\nt,u,y\n" + PLAIN).encode(encoding)), outputs="y")["y"], Y)


def test_a_peak_that_ends_on_999_is_no_sentinel(file):
    read(file("y\n" + "".join(f"{y}\n" for y in [*range(400, 700, 10), 999, 655])), outputs="y").check_sentinels()


def test_values_behind_a_comment_mark_are_not_skipped_silently(file, either_parser):
    data = read(file("id,y\n" + rows("s{k},{y}", 0, 5) + "#A5,1.5\n" + rows("s{k},{y}", 5)), outputs="y")
    assert len(data) == 12 and any("1 line of values as comments, first line 7" in note for note in data.notes)


FIXED = rows("{t:.2f},{u:.3f},{y:.2f}")
LATE = "".join(f"{t + 100:.2f},{u:.3f},{y:.2f}\n" for t, u, y in zip(T, U, Y, strict=True))


@pytest.mark.parametrize("options", [{"time": 1}, {"dt": 0.25}])
@pytest.mark.parametrize(
    "text",
    [
        "12,3,1\n" + PLAIN,
        "1,10,10\n" + PLAIN,
        "1.0,2.5,0.5\n" + FIXED,
        "1,1,1\n" + LATE,
        "12,3,1\n1,10,10\n" + FIXED,
    ],
)
def test_a_first_line_of_dimensions_or_gains_is_skipped(file, text, options, either_parser):
    data = read(file(text), outputs=3, **options)
    assert_array_equal(data["3"], Y)
    assert data.dt == 0.25 and "dimensions or gains" in data.notes[0] and describe(file(text))["rows"] == 12


def test_dimensions_and_gains_in_other_tables(file):
    assert_array_equal(read(file("12 2\n" + rows("{u} {y}")), outputs=2)["2"], Y)
    assert_array_equal(read(file("t,u,y\n1,10,10\n" + LATE), outputs="y")["y"], Y)
    assert_array_equal(read(file("t,y\n1,10\n" + rows("10:00:{k:02},{y}")), outputs="y")["y"], Y)
    with pytest.raises(InputError, match=r"only after line 1 .*begin it with #.*--dt"):
        read(file("1.0,2.5,10.5\n" + PLAIN), outputs=3)


@pytest.mark.parametrize(
    "text",
    [
        "0,0,0\n" + LATE,
        "50.00,1.000,12.00\n" + LATE,
        "-0.25,3,12\n" + PLAIN,
        "1,12\n" + rows("1{k:02}.5,{y}"),
        "".join(f"{12 * 0.8**k:g}\n" for k in range(13)),
        "".join(f"{12 - k},{k % 3}\n" for k in range(13)),
    ],
)
def test_an_odd_first_sample_is_kept(file, text):
    assert describe(file(text))["rows"] == 13


@pytest.mark.parametrize("separator", ",; ")
@pytest.mark.parametrize(
    "text",
    [
        "t,u,y\n" + PLAIN + "16.5,17.9,220.25,Total\n",
        "t,u,y,note\n" + rows("{t},{u},{y},ok") + "1.375,1.49,18.35,mean\n2.75,7.5,108.25,max\n",
        "u,y,note\n" + rows("{u},{y},ok") + "17.9,220.25,Sum\n",
        "u,y\n" + rows("{u},{y}") + "-3.5,6.25,Min\n",
    ],
)
def test_totals_labelled_on_their_right(file, text, separator, either_parser):
    data = read(file(text.replace(",", separator)), outputs="y")
    assert_array_equal(data["y"], Y)
    assert "totals" in data.notes[0]


@pytest.mark.parametrize(
    ("pattern", "last"),
    [("{t}", "3,1,total"), ("{t}", "9,1,max"), ("{u}", "1,1,max"), ("10:00:{k:02}", "10:01:00,1,sum")],
)
def test_a_remark_on_the_last_sample_is_no_total(file, pattern, last):
    assert len(read(file("x,y,note\n" + rows(pattern + ",{y},") + last + "\n"), outputs="y", dt=1)) == 13


@pytest.mark.parametrize(
    "text",
    [
        *("t,u,y\n" + FIXED + last for last in ("3.00,1.000,1", "3.00,1.000,12.", "3.00,1.000,12.2", "3.00,1.0")),
        "t;y\r\n" + comma(rows("{t};{y:.2f}\r")) + "3;12,2",
        "t y\n" + rows("{t} {y:.4e}") + "3 1.2250e+0",
    ],
)
def test_a_last_line_cut_in_a_number_is_left_out(file, text, either_parser):
    data = read(file(text), outputs="y")
    assert_array_equal(data["y"], Y)
    assert "cut off" in data.notes[-1]


@pytest.mark.parametrize(
    "text",
    [FIXED + "3.00,1.000,12.20", FIXED + "3.00,1.000,12.2\n", PLAIN + "3,1,12.2", rows("{k},0,{k}.25") + "12,0,12.2"],
)
def test_a_whole_last_line_is_kept(file, text, either_parser):
    assert read(file("t,u,y\n" + text), outputs="y")["y"][-1] == 12.2


def test_an_argument_is_no_unit(file):
    plain = ["V(in)", "V(d)", "I(R1)", "V(a)/V(b)", "der(x)", "der(h)", "y(t)"]
    units = {"I(mA)": "mA", "V(L)": "L", "d(mm)": "mm", "Stroke(in)": "in", "Q(gpm)": "gpm", "V (in)": "in"}
    names = [*plain, *units]
    assert read(file(f"t,{','.join(names)}\n" + rows("{t}" + ",{y}" * len(names))), outputs=names).units == units


@pytest.mark.parametrize("separator", " \t,;")
@pytest.mark.parametrize(
    ("header", "pattern"),
    [
        ('"t" "u" "y"', '"{n}" {t} {u} {y}'),
        ('"t" "u" "y"', '"s{n}" {t} {u} {y}'),
        ('"u" "y"', '"{n}" {u} {y}'),
        ('"y"', '"{n}" {y}'),
        ("t u y", "{n} {t} {u} {y}"),
        ("u t y", "s{n} {u} {t} {y}"),
    ],
)
def test_the_row_names_of_r(file, header, pattern, separator, either_parser):
    lines = [header, *(pattern.format(n=k + 1, t=T[k], u=U[k], y=Y[k]) for k in range(12))]
    data = read(file("\n".join(lines).replace(" ", separator) + "\n"), outputs="y")
    assert_array_equal([data.time, data["y"]], [T if "t" in header else np.arange(12), Y])


@pytest.mark.parametrize("header", ["t y", "u y"])
def test_a_header_that_may_lack_its_last_name_is_refused(file, header):
    with pytest.raises(InputError, match=r"has 3.*row names"):
        read(file(header + "\n" + "".join(f"{k + 1} {U[k]} {Y[k]}\n" for k in range(12))), outputs="y")


def test_time_columns_of_one_name_may_be_named(file):
    assert_array_equal(read(file("Time,a,Time,b\n" + rows("{t},{u},{t},{y}")), outputs="b", time="Time")["b"], Y)
