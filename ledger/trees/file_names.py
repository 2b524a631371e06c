"""File names in a tree: as they are stored, as they are shown, and as they are written to a disk.

A file that this machine's file system cannot hold under its own name gets an alias. That of macOS
takes `Makefile` and `makefile` for one name, and refuses one that is not UTF-8.
"""

import errno
import os
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

_SEPARATOR = "~alias-"
_REFUSALS = (errno.EEXIST, errno.EILSEQ, errno.EINVAL)
_MAX_SHOWN_CHARS = 300


def encode_name(name: str) -> str:
    """File names are bytes and need not be UTF-8, so manifests hold them percent-encoded."""
    return quote_from_bytes(os.fsencode(name))


def decode_name(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))


def as_text(path: str) -> str:
    """A path as a snapshot's event gives it."""
    text = os.fsencode(path).decode(errors="backslashreplace")
    return text if len(text) <= _MAX_SHOWN_CHARS else f"{text[:_MAX_SHOWN_CHARS]}..."


def alias_of(name: str) -> str:
    return f"{encode_name(name)}{_SEPARATOR}{sha256(os.fsencode(name)).hexdigest()[:8]}"


def real_name(name: str) -> str:
    """Of an alias. Any other name is its own."""
    if _SEPARATOR not in name:
        return name
    real = decode_name(name.rpartition(_SEPARATOR)[0])
    is_plain = real not in ("", ".", "..") and not {"/", "\0"} & set(real)
    return real if is_plain and alias_of(real) == name else name


def create_or_alias(folder: Path, name: str, make: Callable[[Path], object]) -> Path | None:
    """Gives where it was made, or None if the path is too long. `make` must replace nothing."""
    for spelling in (str, alias_of):
        try:
            make(path := folder / spelling(name))
            return path
        except OSError as error:
            if error.errno not in (*_REFUSALS, errno.ENAMETOOLONG):
                raise
    return None
