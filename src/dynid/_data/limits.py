"""Limits on what is read. They are far above real use, and keep a wrong or damaged file from exhausting memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from dynid._errors import InputError

MAX_BYTES = 2 * 2**30
MAX_COLUMNS = 20_000
MAX_CELLS = 250_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_LINE = 1_000_000
MAX_PREAMBLE_LINES = 10_000


def check_bytes(count: int, source: str, *, unpacked: bool = False) -> None:
    if count > MAX_BYTES:
        raise InputError(
            f"{source} {'unpacks to' if unpacked else 'holds'} more than the limit of {MAX_BYTES / 2**30:g} GiB. "
            "Save only the columns and the period that you need."
        )


def check_table(rows: int, columns: int, source: str, *, sheet: bool = False) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save only the signals that you need, with one row for each time."
        )
    if rows * columns > (most := MAX_SHEET_CELLS if sheet else MAX_CELLS):
        raise InputError(
            f"{source} has {rows:,} rows of {columns:,} columns, and the limit is {most:,} cells. "
            "Save only the columns and the period that you need."
        )


@contextmanager
def within_memory() -> Iterator[None]:
    """A small machine may run out of memory below these limits."""
    try:
        yield
    except MemoryError:
        raise InputError("The data do not fit in memory. Save only the columns and the period that you need.") from None
