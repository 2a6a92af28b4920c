"""Tables from the named arrays of MATLAB and NumPy files."""

import os
import struct
import warnings
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from dynid._data.cells import fold
from dynid._data.column import Column
from dynid._data.limits import check_bytes, check_table
from dynid._data.names import is_time_name, spellings
from dynid._data.stated import Stated, stated_step
from dynid._data.table import Table
from dynid._errors import InputError

_COMPRESSED = 15
_PIECE = 2**16


def read_numpy(stream: BinaryIO, source: str, wanted: Collection[str]) -> Table:
    content = np.load(stream, allow_pickle=False)
    if isinstance(content, np.ndarray):
        return _table({"": content}, [], source, wanted)
    variables, skipped = {}, []
    for name in content.files:
        try:
            variables[name] = content[name]
        except ValueError as error:
            # Objects are pickled, and loading them would run code from the file.
            if "pickle" not in str(error):
                raise
            skipped.append(name)
    return _table(variables, skipped, source, wanted)


def read_matlab(path: Path, stream: BinaryIO, source: str, wanted: Collection[str]) -> Table:
    from pymatreader import read_mat

    header = stream.read(128)
    if header.startswith(b"MATLAB 7.3"):
        check_bytes(_hdf5_size(path), source, unpacked=True)
    else:
        for size in _unpacked_sizes(stream, "<" if header[126:] == b"IM" else ">"):
            check_bytes(size, source, unpacked=True)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        content = read_mat(path)
    # Tables, strings and other objects come back as the numbers of their inner bookkeeping.
    skipped = [name for name, value in _leaves(content) if raised and _is_object(value)]
    variables = {name: value for name, value in _leaves(content) if name not in skipped}
    return _table(dict(sorted(variables.items())), skipped, source, wanted)


def _hdf5_size(path: Path) -> int:
    import h5py

    sizes = []
    with h5py.File(path, "r") as file:
        file.visititems(lambda _, node: sizes.append(getattr(node, "nbytes", 0)))
    return sum(sizes)


def _unpacked_sizes(stream: BinaryIO, byte_order: str) -> Iterator[int]:
    """The running total of a version 5 file's variables, each of which begins by saying how long it is."""
    total = 0
    while len(tag := stream.read(8)) == 8:
        kind, length = struct.unpack(f"{byte_order}II", tag)
        opening = stream.read(min(length, _PIECE))
        stream.seek(length - len(opening), os.SEEK_CUR)
        if kind == _COMPRESSED:
            _, length = struct.unpack(f"{byte_order}II", zlib.decompressobj().decompress(opening, 8))
        yield (total := total + length)


def _is_object(value: Any) -> bool:
    return value is None or (getattr(value, "dtype", None) == np.uint32 and value.flat[:1].tolist() == [0xDD000000])


def _leaves(content: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each variable, and each field of a structure as ``name.field``."""
    if isinstance(content, Mapping):
        if {"s0", "s1", "s2"} <= set(content) or "_TypeSystem" in content:
            yield name, None
            return
        for key, value in content.items():
            if not key.startswith(("__", "#")):
                yield from _leaves(value, f"{name}.{key}" if name else key)
    elif isinstance(content, list) and not all(isinstance(item, str | int | float) for item in content):
        for count, item in enumerate(content, 1):
            yield from _leaves(item, f"{name}_{count}")
    else:
        yield name, content


def _columns(name: str, array: NDArray[Any], lengths: Collection[int], source: str) -> list[Column]:
    """A vector, a record's fields, or a matrix's signals. Time is its longer side, unless vectors say otherwise."""
    if array.dtype.names:
        return [Column(field, array[field]) for field in array.dtype.names if array[field].ndim == 1]
    if array.ndim == 1:
        return [Column(name or "1", array.astype(str) if array.dtype.kind == "S" else array)]
    if array.ndim != 2:
        return []
    rows, columns = array.shape
    if rows < columns and (columns in lengths or rows not in lengths):
        array = array.T
    check_table(len(array), array.shape[1], f"'{name}' in {source}")
    stem = name + "_" * name[-1:].isdigit()
    return [Column(f"{stem}{count}", values) for count, values in enumerate(array.T, 1)]


def _own_structure(variables: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    """Only the structure that has all the wanted signals, if it has a time or a step of its own."""
    owners = {name.rpartition(".")[0] for name in variables if wanted & spellings(name)}
    if len(owners) != 1 or not (owner := owners.pop()):
        return variables
    own = {name: value for name, value in variables.items() if name.startswith(f"{owner}.")}
    complete = wanted <= {spelling for name in own for spelling in spellings(name)}
    timed = any(is_time_name(name) and np.size(value) > 1 for name, value in own.items())
    return own if complete and (timed or _step(own)) else variables


def _step(variables: dict[str, Any]) -> Stated | None:
    scalars = {name: np.squeeze(value) for name, value in variables.items() if np.size(value) == 1}
    return stated_step(f"{name.rpartition('.')[2]} = {value}" for name, value in scalars.items())


def _own_step(variables: dict[str, Any], signals: Collection[str]) -> Stated | None:
    """The step in the signals' structure, or around it. That of another structure may be a controller's or a run's."""
    owners = {name.rpartition(".")[0] for name in signals}

    def related(name: str) -> bool:
        own = name.rpartition(".")[0]
        return not own or any(f"{owner}.".startswith(f"{own}.") or own.startswith(f"{owner}.") for owner in owners)

    if stated := _step({name: value for name, value in variables.items() if related(name)}):
        return stated
    others = (name for name, value in variables.items() if _step({name: value}))
    return next((Stated(f"{name} = {variables[name]}, outside the signals' structure", None) for name in others), None)


def _table(variables: dict[str, Any], skipped: list[str], source: str, wanted: Collection[str]) -> Table:
    """The signals that are as long as the wanted ones, or else those that hold the most values."""
    wanted = {fold(name) for name in wanted}
    arrays = {name: np.squeeze(np.asarray(value)) for name, value in _own_structure(variables, wanted).items()}
    scalars = {name: array for name, array in arrays.items() if not array.ndim}
    arrays = {name: array for name, array in arrays.items() if array.ndim and array.size}
    nameless = [array.ndim for array in arrays.values()] == [2] or list(arrays) == [""]
    lengths = {len(array) for array in arrays.values() if array.ndim == 1}
    by_length: dict[int, list[Column]] = {}
    origins: dict[Column, str] = {}
    for name, array in arrays.items():
        for column in _columns("" if nameless else name, array, lengths, source):
            by_length.setdefault(len(column.values), []).append(column)
            origins[column] = name
    objects = f"{', '.join(map(repr, skipped))} in {source}: objects such as tables are not read. Save plain arrays."
    if any(wanted & spellings(name) for name in skipped) or (skipped and not by_length):
        raise InputError(f"Cannot use {objects}")
    if not by_length:
        raise InputError(f"{source} holds no vectors or matrices. Save each signal as a vector.")
    held = {
        length: {name: column.name for column in columns for name in wanted & spellings(column.name)}
        for length, columns in by_length.items()
    }
    rows = max(by_length, key=lambda length: (len(held[length]), length * len(by_length[length])))
    for length, names in held.items():
        if apart := [own for name, own in names.items() if name not in held[rows]]:
            raise InputError(
                f"In {source}, '{apart[0]}' has {length:,} values but '{min(held[rows].values())}' has {rows:,}. "
                "Choose signals of one length, or save them on a common time with NaN where one was not measured."
            )
    others = [f"'{c.name}' ({length:,})" for length, columns in by_length.items() if length != rows for c in columns]
    notes = (
        [f"Left out of {source}, for their other lengths: {', '.join(others[:20])}."] if others and not wanted else []
    )
    notes += [f"Skipped {objects}"] if skipped else []
    signals = [column for column in by_length[rows] if wanted & spellings(column.name)] or by_length[rows]
    stated = _own_step(scalars, [origins[column] for column in signals])
    numbered = all(column.name.isdigit() for column in by_length[rows])
    return Table.of(source, by_length[rows], has_header=not numbered, notes=tuple(notes), stated=stated)
