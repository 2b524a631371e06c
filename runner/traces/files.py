"""Reads the files of a trial's folder, which an agent or a stranger may have filled."""

import io
import os
from pathlib import Path
from typing import Any

from scoreledger import foreign_json
from scoreledger.files import encoding_of
from scoreledger.ledger.secret_masking import Mask

# In an episode's session folder: the file that the agent left for grading, and Harbor's trials.
ARTIFACT = "artifact"
TRIALS = "trials"
MAX_JSON_BYTES = 128 * 2**20
_TAIL_BYTES = 2**14


class TrialFiles:
    """Only regular files count, and no link that leads out of the folder."""

    def __init__(self, folder: Path, mask: Mask | None = None) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.mask = mask or Mask()

    def has(self, name: str) -> bool:
        path = self.folder / name
        return os.path.isfile(path) and Path(os.path.realpath(path)).is_relative_to(self.folder)

    def matching(self, folder: str, pattern: str) -> list[str]:
        """Lists them in natural order, so that command-2 comes before command-10."""
        found = (str(p.relative_to(self.folder)) for p in (self.folder / folder).glob(pattern))
        return sorted(filter(self.has, found), key=lambda name: (len(name), name))

    def label(self, name: str) -> str:
        """A file's name as it may be logged."""
        return foreign_json.valid_text(self.mask.over_name(name))

    def open_text(self, name: str) -> io.TextIOWrapper:
        file = (self.folder / name).open("rb")
        return io.TextIOWrapper(file, encoding_of(file.peek(2)), errors="replace")

    def json(self, name: str) -> Any:
        """Raises ValueError, with the reason."""
        if not self.has(name):
            is_there = os.path.lexists(self.folder / name)
            what = "is not a file inside its folder" if is_there else "is missing"
            raise ValueError(f"{name} {what}")
        try:
            if (self.folder / name).stat().st_size > MAX_JSON_BYTES:
                raise ValueError(f"it is over {MAX_JSON_BYTES >> 20} MiB")
            with self.open_text(name) as file:
                if not (text := file.read()).strip():
                    raise ValueError("it is empty")
            return foreign_json.parse(self.mask.over_text(text))
        except OSError as error:
            raise ValueError(f"{name} cannot be read: {error.strerror}") from error
        except ValueError as error:
            raise ValueError(f"{name} cannot be read as JSON: {error}") from error

    def object_or_empty(self, name: str) -> dict[str, Any]:
        try:
            return foreign_json.part(self.json(name))
        except ValueError:
            return {}


def is_record_file(path: str) -> bool:
    """Whether a file in a session folder is only a record, unlike an artifact, which is graded."""
    top, *inner = path.split("/")
    return top != ARTIFACT and "artifacts" not in inner[:4]


def tail_of(path: Path, start: int = 0) -> str:
    """Reads nothing before `start`. It follows no link, since an agent may have made one."""
    if path.is_symlink() or not path.is_file():
        return ""
    with path.open("rb") as file:
        file.seek(max(start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return file.read().decode(errors="replace").strip()
