"""Paths as users give them, and writing files so that a failure never damages what was there."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dynid._errors import InputError


def split_sheet(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file and the sheet in ``book.xlsx#Sheet``, unless a file has that whole name."""
    file, mark, sheet = os.path.expanduser(path).rpartition("#")
    if mark and os.path.isfile(file) and not os.path.exists(os.path.expanduser(path)):
        return Path(file), sheet
    return Path(os.path.expanduser(path)), None


@contextmanager
def atomic_writer(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` only once all of them are on disk."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            # A pipe or a device must be written to, not replaced.
            with open(path, "wb") as stream:
                yield stream
            return
        target = Path(path).resolve()
        partial = target.with_name(f".dynid-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, partial)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write '{path}': {error.strerror}. Choose another path.") from None
