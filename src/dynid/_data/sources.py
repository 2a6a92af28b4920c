"""Opening a path or a frame as a table. A file's kind is told by its first bytes, not by its name."""

import bz2
import gzip
import io
import lzma
import mmap
import os
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any, BinaryIO

from dynid._data import arrays, limits
from dynid._data.delimited import read_delimited
from dynid._data.frames import frame_table, is_frame, read_parquet
from dynid._data.table import Table
from dynid._data.text import Utf8
from dynid._data.workbook import read_workbook
from dynid._errors import InputError
from dynid._files import split_sheet

_PACKED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh\d1AY": bz2, rb"\xfd7zXZ": lzma}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_PIECE = 2**17
_KEPT_PIECES = 1000
_MAPPED = 2**22


def open_table(source: Any, wanted: Collection[str], sheet: str | None, decimal: str | None) -> Table:
    """The one place that tells kinds of source apart. `wanted` names the columns in use, which helps to find them."""
    if is_frame(source):
        return frame_table(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"Cannot read a {type(source).__name__}. Give a path or a data frame; for arrays, use dynid.Data."
        )
    path, own_sheet = split_sheet(source)
    name = f"'{path}'"
    try:
        file = path.open("rb")
    except (OSError, ValueError) as error:
        cause = "It is a directory" if os.path.isdir(path) else getattr(error, "strerror", error)
        raise InputError(f"Cannot read {name}: {cause}. Give the path of a file of measurements.") from None
    with file:
        limits.check_bytes(os.fstat(file.fileno()).st_size, name)
        try:
            content = _load(
                path, file if path.is_file() else _buffered(file, name), wanted, own_sheet or sheet, decimal
            )
        except (InputError, MemoryError):
            raise
        # Each library has its own errors for a damaged file, and the remedy is the same for all.
        except Exception as error:
            raise InputError(f"{name} is truncated or damaged ({str(error)[:200]}). Copy or save it again.") from None
    table = content if isinstance(content, Table) else read_delimited(content, name, wanted, decimal)
    if (own_sheet or sheet) and table.source == name:
        raise InputError(f"{name} is no workbook, so it has no sheet '{own_sheet or sheet}'. Leave out the sheet.")
    return table


def _load(
    path: Path, stream: BinaryIO, wanted: Collection[str], sheet: str | None, decimal: str | None
) -> Table | Utf8:
    """The table of a binary format, or the bytes of any other file."""
    name, opening = f"'{path}'", stream.read(16)
    stream.seek(0)
    if opening.startswith((b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT")):
        return arrays.read_matlab(path, stream, name, wanted)
    if opening.startswith(b"PAR1\x15"):
        return read_parquet(stream, name)
    if opening.startswith(b"\x93NUMPY"):
        return arrays.read_numpy(stream, name, wanted)
    if opening.startswith(_OLD_WORKBOOK):
        return read_workbook(stream, name, wanted, sheet, decimal)
    if opening.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(stream)
        limits.check_bytes(sum(member.file_size for member in archive.infolist()), name, unpacked=True)
        members = [member for member in archive.namelist() if not member.endswith("/") and "__MACOSX" not in member]
        stream.seek(0)
        if _WORKBOOK_PARTS & set(members):
            return read_workbook(stream, name, wanted, sheet, decimal)
        if all(member.endswith(".npy") for member in members):
            return arrays.read_numpy(stream, name, wanted)
        if len(members) > 1:
            raise InputError(f"{name} is an archive of {len(members)} files. Unpack it, and give those to read.")
        return archive.read(members[0])
    for signature, library in _PACKED.items():
        if re.match(signature, opening):
            return _unpacked(library.open(stream), name)
    large = path.is_file() and path.stat().st_size > _MAPPED
    return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) if large else stream.read()


def _buffered(pipe: BinaryIO, name: str) -> BinaryIO:
    """A pipe's content, as a stream that can be read twice."""
    content = io.BytesIO()
    while content.write(pipe.read(_PIECE)):
        limits.check_bytes(content.tell(), name)
    content.seek(0)
    return content


def _unpacked(stream: IO[bytes], name: str) -> bytes:
    """All of a stream of unknown length. A long one is measured first, so that refusing it takes no memory."""
    pieces, size = [], 0
    while piece := stream.read(_PIECE):
        limits.check_bytes(size := size + len(piece), name, unpacked=True)
        if size <= _KEPT_PIECES * _PIECE:
            pieces.append(piece)
    if size <= _KEPT_PIECES * _PIECE:
        return b"".join(pieces)
    stream.seek(0)
    return stream.read(size)
