"""Stores a folder as a tree, reading only the files that changed since the last time."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from scoreledger.ledger.trees.manifest import (
    MAX_ENTRIES,
    PIECE_BYTES,
    Entry,
    encode_name,
    write_manifest,
)
from scoreledger.ledger.trees.masking import Mask

MAX_PATH_BYTES = 1024
# A file changed this shortly before it was read may change again with the same timestamps.
_TIMESTAMP_GRAIN_NS = 2 * 10**9

type _Stamp = tuple[int, int, int, int]


class TooLargeError(Exception):
    """The folder is past one of a snapshot's limits."""


@dataclass(frozen=True)
class Capture:
    tree: str | None = None
    files: int = 0
    size: int = 0
    reusable: dict[str, tuple[_Stamp, Entry]] = field(default_factory=dict)


def capture_folder(
    folder: Path, put: Callable[[bytes], str], earlier: Capture, max_bytes: int, mask: Mask
) -> Capture:
    """Links are recorded and never followed. Sockets, pipes and devices are left out."""
    _check_limits(folder, max_bytes)
    entries: list[Entry] = []
    reusable = {}
    for path, parent, name, status in _walk(folder):
        stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (known := earlier.reusable.get(path)) and known[0] == stamp:
            reusable[path] = known
            entries.append(known[1])
            continue
        is_settled = time.time_ns() - status.st_ctime_ns > _TIMESTAMP_GRAIN_NS
        with suppress(FileNotFoundError):  # the agent is still at work
            if entry := _read_entry(path, parent, name, status, put, mask):
                entries.append(entry)
                if is_settled:
                    reusable[path] = (stamp, entry)
    files = [entry.size for entry in entries if entry.kind == "file"]
    return Capture(write_manifest(entries, put), len(files), sum(files), reusable)


def _check_limits(folder: Path, max_bytes: int) -> None:
    size = 0
    for count, (_, _, _, status) in enumerate(_walk(folder), start=1):
        size += status.st_size if stat.S_ISREG(status.st_mode) else 0
        if size > max_bytes:
            raise TooLargeError(f"it holds more than {max_bytes:,} bytes")
        if count > MAX_ENTRIES:
            raise TooLargeError(f"it holds more than {MAX_ENTRIES:,} files and folders")


def _walk(
    folder: Path | str, parent: int | None = None, prefix: str = ""
) -> Iterator[tuple[str, int, str, os.stat_result]]:
    # Going by descriptors means that a folder swapped for a link cannot lead outside.
    with suppress(FileNotFoundError), _opened(folder, parent, os.O_DIRECTORY) as descriptor:
        for name in os.listdir(descriptor):
            path = prefix + name
            if len(os.fsencode(path)) > MAX_PATH_BYTES:
                raise TooLargeError(f"it holds a path longer than {MAX_PATH_BYTES:,} bytes")
            try:
                status = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
            except FileNotFoundError:
                continue
            yield path, descriptor, name, status
            if stat.S_ISDIR(status.st_mode):
                yield from _walk(name, descriptor, path + "/")


@contextmanager
def _opened(name: Path | str, parent: int | None, flags: int) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read_entry(
    path: str,
    parent: int,
    name: str,
    status: os.stat_result,
    put: Callable[[bytes], str],
    mask: Mask,
) -> Entry | None:
    path = encode_name(mask.over_name(path))
    mode = stat.S_IMODE(status.st_mode)
    if stat.S_ISDIR(status.st_mode):
        return Entry(path, "folder", mode)
    if stat.S_ISLNK(status.st_mode):
        target = mask.over_name(os.readlink(name, dir_fd=parent))
        return Entry(path, "link", target=encode_name(target))
    if not stat.S_ISREG(status.st_mode):
        return None
    pieces, size = [], 0
    with _opened(name, parent, os.O_NONBLOCK) as descriptor:
        # The open file's own size: it may have been replaced, and may grow without end.
        status = os.fstat(descriptor)
        while piece := mask.read(descriptor, size, min(PIECE_BYTES, status.st_size - size)):
            pieces.append(put(piece))
            size += len(piece)
    return Entry(path, "file", mode, status.st_mtime_ns, size, tuple(pieces))
