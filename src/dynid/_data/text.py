"""From bytes to text, and from text to lines."""

import re

from dynid._errors import InputError

LINE_END = re.compile(r"\r\r\n|\r\n|\r|\n")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_SAMPLE = 65536


def decode(raw: bytes, source: str, kind: str = "CSV") -> str:
    from charset_normalizer import from_bytes

    if not raw or raw.isspace():
        raise InputError(f"{source} is empty. Give a {kind} file{' with one row for each time' * (kind == 'CSV')}.")
    # The library's ranking is made for prose: it takes a lone θ among numbers for two Latin letters.
    matches = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10.0)
    # Loggers fill the rest of a block with NUL, and DOS ends a file with Ctrl-Z.
    text = str(min(matches, key=lambda match: match.encoding != "utf_8", default="")).rstrip("\0\x1a")
    if not text or len(_CONTROL.findall(text[:_SAMPLE])) > 0.05 * min(len(text), _SAMPLE):
        raise InputError(f"{source} is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as {kind}.")
    return text


def lines_of(text: str) -> list[str]:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.split("\n")
