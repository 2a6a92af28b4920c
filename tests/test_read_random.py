"""Random tables read back exactly, and random damage raises only dynid's own errors."""

import json
import random
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import saved
from test_read_exports import EXPORTS
from test_read_formats import FORMATS

import dynid
from dynid._data.describe import describe

PIECES = [
    *",;\t |\"'#%\n\r\0.-:/e[]()=",
    "",
    "1e999",
    "nan",
    "ERR",
    "2024-02-30",
    "25:61",
    "9" * 30,
    "²",
    "٣",
    "\u2028",
]
PIECES += [
    "time",
    "Date",
    "dt = 0",
    "Total",
    "0000-00-00 00:00",
    "9999-12-31T23:59:59Z",
    "\n\n",
    "y",
    "1e308",
    "-1e308",
]
ODD_VALUES = [None, -1, 0, 1.5, 10**7, 10**30, True, "", "x", [], [[]], {}, {"a": 1}, [1, "a"]]


def check_table(file, seed):
    """True if the table reads back, and False if it is refused with the option that settles it."""
    table = saved(seed)
    try:
        data = dynid.read(file(table.content), outputs=table.names, **table.options)
    except dynid.InputError as error:
        assert re.search("ambiguous.*--(decimal|time-format)", str(error)), seed
        return False
    assert_array_equal(data.time, table.time, f"seed {seed}")
    assert_array_equal(np.column_stack([data[name] for name in table.names]), table.values, f"seed {seed}")
    assert data.units == table.units, seed
    return True


def test_random_tables_read_back_exactly_or_are_refused_by_name(file, either_parser, request):
    first = 150 * ("large" in request.node.name)
    assert sum(check_table(file, seed) for seed in range(first, first + 150)) > 140


def damaged_text(seed):
    chance = random.Random(seed)
    text, names = EXPORTS[chance.choice([form for form in EXPORTS if "preamble" not in form])]
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(PIECES) * chance.choice([1, 1, 3]) + text[at + chance.choice([0, 1, 3, 40]) :]
    return text, names.split() if isinstance(names, str) else names


def survives(path, names):
    try:
        json.dumps(describe(path), allow_nan=False)
        dynid.read(path, outputs=names).check_sentinels()
    except dynid.InputError:
        return False
    return True


def test_damaged_text_raises_only_dynid_errors(file, either_parser, request):
    first = 250 * ("large" in request.node.name)
    read = sum(survives(file(text), names) for text, names in map(damaged_text, range(first, first + 250)))
    assert 20 < read < 230


@pytest.mark.parametrize("kind", ["gzip", "xlsx", "parquet", "matlab", "npz"])
def test_damaged_bytes_raise_only_dynid_errors(file, kind):
    chance, outcomes = random.Random(0), []
    for _ in range(25):
        content = bytearray(FORMATS[kind])
        content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
        outcomes.append(survives(file(bytes(content)), ["u", "y"]))
    assert not all(outcomes)


def damaged_model(source, path, seed):
    """A saved model with one value of its header replaced, or one array lost or swapped for another."""
    chance = random.Random(seed)
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    parent = header = json.loads(members.pop("model.json"))
    if chance.random() < 0.25:
        members[chance.choice(list(members))] = chance.choice([b"", *members.values()])
    else:
        while True:
            key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (parent[key] and isinstance(parent[key], dict | list)) or chance.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = chance.choice(ODD_VALUES)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in ({"model.json": json.dumps(header)} | members).items():
            archive.writestr(name, content)


def test_damaged_models_raise_only_dynid_errors(tmp_path):
    sources, refused = sorted((Path(__file__).parent / "saved").glob("*/*.dynid")), 0
    for seed in range(240):
        damaged_model(sources[seed % len(sources)], tmp_path / "m.dynid", seed)
        try:
            model = dynid.load(tmp_path / "m.dynid")
            model.columns.schedule(sources[seed % len(sources)].with_name("record.csv"), None, 1e3, None)
        except dynid.InputError:
            refused += 1
    assert 120 < refused < 240
