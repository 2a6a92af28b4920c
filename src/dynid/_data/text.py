"""From bytes to text, and from text to lines."""

import codecs
import re
from mmap import mmap
from typing import Any

from dynid._errors import InputError

Utf8 = bytes | mmap
"""Text that is decoded slice by slice, since two copies of a large file take as long to make as parsing it does."""

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_SAMPLE = 2**16
_HEAD = 2**20


def decode(raw: bytes, source: str, kind: str = "CSV") -> str:
    return str(_best_match(raw, source, kind))


def as_utf8(raw: Utf8, source: str) -> tuple[Utf8, int, int]:
    """A file in UTF-8, which its first megabyte may show it to be already, and where its text starts and stops."""
    head = raw[: raw.rfind(b"\n", 0, _HEAD) + 1 if len(raw) > _HEAD else None] or raw[:]
    wide = raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or _unmarked_utf16(head)
    if wide or _best_match(head, source, "CSV").encoding != "utf_8":
        raw = decode(raw[:], source).encode(errors="replace")
    # Loggers fill the rest of a block with NUL, and DOS ends a file with Ctrl-Z.
    tail = raw[-_HEAD:] if raw[-1:] in b"\0\x1a" else b""
    return raw, 3 * (raw[:3] == codecs.BOM_UTF8), len(raw) - len(tail) + len(tail.rstrip(b"\0\x1a"))


def lines_of(raw: bytes) -> list[str]:
    text = raw.decode(errors="replace")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.split("\n")


def _unmarked_utf16(raw: bytes) -> list[str]:
    """The encoding, if every other byte is NUL as in UTF-16 without its byte-order mark."""
    if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return []
    even, odd = (raw[start:_SAMPLE:2].count(0) > 0.3 * min(len(raw), _SAMPLE) for start in (0, 1))
    return [] if even == odd else ["utf_16_be" if even else "utf_16_le"]


def _best_match(raw: bytes, source: str, kind: str) -> Any:
    from charset_normalizer import from_bytes

    if not raw or raw.isspace():
        raise InputError(f"{source} is empty. Give a {kind} file{' with one row for each time' * (kind == 'CSV')}.")
    # The library's ranking is made for prose: it takes a lone θ among numbers for two Latin letters.
    # Latin-1 takes any byte, so a title in another code page does not cost the numbers below it.
    matches = from_bytes(raw, cp_isolation=_unmarked_utf16(raw) or ["utf_8", "utf_16", "cp1252"], threshold=10.0)
    matches = matches or from_bytes(raw, cp_isolation=["latin_1"], threshold=10.0)
    best = min(matches, key=lambda match: match.encoding != "utf_8", default="")
    text = str(best)[:_SAMPLE].rstrip("\0")
    if not text or len(_CONTROL.findall(text)) > 0.05 * len(text):
        raise InputError(f"{source} is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as {kind}.")
    return best
