"""The end of a program's output, which is where it says why it failed."""

import os
from pathlib import Path

_TAIL_BYTES = 2**14


def tail_of(path: Path, start: int = 0) -> str:
    """From `start` at the earliest. A link is not followed, since an agent may have made it."""
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return file.read().decode(errors="replace").strip()
