"""Where a command's output goes: messages to stderr, and results to a file if one is named."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.files import replace_file
from scoreledger.text import printable

_ZIP_MAGIC = b"PK\x03\x04"


def say(line: str) -> None:
    """Tells the user, on stderr. A terminal that has gone away is no reason to stop a run."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)


def warn(problem: str) -> None:
    say(f"warning: {problem}")


@contextmanager
def printing_to(path: Path | None) -> Iterator[None]:
    """Sends what is printed in the block to `path`, whole or not at all."""
    if path is None or str(path) == "-":
        yield
        return
    _check_writable(path)
    printed = io.BytesIO()
    with io.TextIOWrapper(printed, "utf-8", "backslashreplace", write_through=True) as stream:
        with redirect_stdout(stream):
            yield
        content = printed.getvalue()
    try:
        if path.exists() and not path.is_file():  # such as a pipe
            path.write_bytes(content)
        else:
            replace_file(path.resolve(), content, mode=0o666)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    say(f"wrote {path}")


def _check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder: name a file")
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.isfile(path):
        with path.open("rb") as file:
            if file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC:
                raise InputError(f"{path} is a zip file, perhaps a bundle: name another file")
