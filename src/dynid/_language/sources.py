"""The ways in which equations can be given."""

import os
from typing import Any

from dynid._data.text import decode
from dynid._errors import InputError
from dynid._language.document import MAX_TEXT
from dynid._language.symbols import text_of


def text_from(source: Any) -> str:
    """The text itself, that of a file or of a function, or several of those one after another."""
    if isinstance(source, list | tuple):
        return "".join(text_from(part).rstrip("\n") + "\n" for part in source)
    if isinstance(source, str) and not _is_path(source):
        return source
    if isinstance(source, str | os.PathLike):
        return _read(source)
    if callable(source):
        return text_of(source)
    raise InputError(f"Equations are text, a path or a function, not a {type(source).__name__}.")


def _is_path(text: str) -> bool:
    """Every statement but a few declarations holds one of these signs, and few paths do."""
    statement = any(sign in text for sign in "\n='[#") or " ~" in text or ": " in text or " per " in text
    return bool(text.strip()) and (not statement or ("\n" not in text and "\0" not in text and os.path.isfile(text)))


def _read(path: str | os.PathLike[str]) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            raw = stream.read(4 * MAX_TEXT + 1)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the equations '{str(path)[:200]}': {getattr(error, 'strerror', error)}. Give the path of a "
            "text file, or lines such as x' = -k*x."
        ) from None
    if len(raw) > 4 * MAX_TEXT:
        raise InputError(f"'{path}' is longer than the limit of {MAX_TEXT:,} characters. Is it the equations file?")
    return decode(raw, f"'{path}'", "plain text")
