"""Chooses what a snapshot keeps of a folder that is past its limits, and describes the rest."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Literal

import msgspec

from scoreledger.ledger.events import Folder
from scoreledger.ledger.trees.manifest import MAX_ENTRIES

_MAX_PATH_BYTES = 1024
# Folders that a package manager or a build can make again, by name or by a file in them.
_GENERATED = ("node_modules", "site-packages", "__pycache__", ".cache", ".tox")
_SIGNS_OF_GENERATED = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")

type Why = Literal[
    "too large", "too many files", "path too long", "unreadable", "not copied", "a secret in it"
]
# By path, each folder before what it holds: a file's bytes, 0 for a link, and None for a folder.
type Sizes = Mapping[str, int | None]


class LeftOut(msgspec.Struct, frozen=True, kw_only=True):
    """A file, or a folder with all that it holds."""

    folder: Folder = "work"
    path: str
    why: Why
    files: int = 0
    size: int = 0

    def __str__(self) -> str:
        return f"{posixpath.join(self.folder, self.path)} ({self.why})"


def is_too_long(path: str) -> bool:
    return len(path) > _MAX_PATH_BYTES // 4 and len(os.fsencode(path)) > _MAX_PATH_BYTES


def select(
    sizes: Sizes, max_bytes: int, refused: Mapping[str, Why]
) -> tuple[set[str], list[LeftOut]]:
    """The paths to keep. `refused` are those that cannot be, whatever the room."""
    reasons: dict[str, Why] = dict(refused)
    reasons |= dict.fromkeys(filter(is_too_long, sizes), "path too long")
    if not reasons and _fits(sizes, sizes, max_bytes, MAX_ENTRIES):
        return set(sizes), []
    candidates: dict[str, int | None] = {}
    for path, size in sizes.items():
        if (size or 0) > max_bytes:
            reasons.setdefault(path, "too large")
        if path not in reasons and (not (parent := _parent(path)) or parent in candidates):
            candidates[path] = size

    kept, bytes_left = set[str](), max_bytes
    for paths in _by_priority(candidates, max_bytes):
        if (parent := _parent(paths[0])) and parent not in kept:
            continue
        if _fits(paths, sizes, bytes_left, MAX_ENTRIES - len(kept)):
            kept.update(paths)
            bytes_left -= _bytes_of(paths, sizes)
        else:
            is_crowded = len(kept) + len(paths) > MAX_ENTRIES
            reasons[paths[0]] = "too many files" if is_crowded else "too large"
    return kept, describe_left_out(sizes, kept, reasons)


def _by_priority(sizes: Sizes, max_bytes: int) -> Iterator[list[str]]:
    """Generated folders come last, and whole, since their tools take half of one for all of it."""
    roots = {path for path in sizes if posixpath.basename(path) in _GENERATED}
    roots |= {_parent(path) for path in sizes if posixpath.basename(path) in _SIGNS_OF_GENERATED}
    generated: dict[str, list[str]] = {}  # by each of its paths
    own: dict[str, int | None] = {}
    for path, size in sizes.items():
        if _parent(path) in generated or path in roots:
            generated[path] = generated.get(_parent(path), [])
            generated[path].append(path)
        else:
            own[path] = size

    def cost(path: str) -> float:
        return (sizes[path] or 0) / max(max_bytes, 1) + 1 / MAX_ENTRIES

    yield from ([path] for path in _fairly(own, cost))
    wholes = (paths for path, paths in generated.items() if path == paths[0])
    yield from sorted(wholes, key=lambda paths: (sum(map(cost, paths)), paths[0]))


def _fairly(sizes: Sizes, cost: Callable[[str], float]) -> list[str]:
    """An order in which the parts of each folder use up room at the same rate, so that small parts
    are whole before a large one has had much. A part is a subfolder, or the files of one suffix."""
    parts = defaultdict[str, dict[str, list[str]]](dict)
    for path in sorted((p for p in sizes if sizes[p] is not None), key=lambda p: (cost(p), p)):
        parts[_parent(path)].setdefault(posixpath.splitext(path)[1], []).append(path)

    def merged(folder: str) -> list[str]:
        ranked = []
        for paths in parts.pop(folder, {}).values():
            used = 0.0
            ranked += [(used := used + cost(path), path) for path in paths]
        return [path for _, path in sorted(ranked)]

    for folder in reversed([path for path in sizes if sizes[path] is None]):
        parts[_parent(folder)][f"{folder}/"] = [folder, *merged(folder)]
    return merged("")


def describe_left_out(
    sizes: Sizes, kept: Container[str], reasons: Mapping[str, Why]
) -> list[LeftOut]:
    tops: dict[str, str] = {}
    held = defaultdict[str, list[int]](list)
    for path, size in sizes.items():
        if path not in kept:
            tops[path] = top = tops.get(_parent(path), path)
            held[top] += [] if size is None else [size]
    # A folder that could not be listed to its end is among the reasons alone.
    return [
        LeftOut(path=path, why=why, files=len(held[path]), size=sum(held[path]))
        for path, why in reasons.items()
        if tops.get(path, path) == path
    ]


def _fits(paths: list[str] | Sizes, sizes: Sizes, most_bytes: int, most_entries: int) -> bool:
    return len(paths) <= most_entries and _bytes_of(paths, sizes) <= most_bytes


def _bytes_of(paths: Iterable[str], sizes: Sizes) -> int:
    return sum(sizes[path] or 0 for path in paths)


def _parent(path: str) -> str:
    return path.rpartition("/")[0]
