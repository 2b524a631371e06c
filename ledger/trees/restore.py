"""Writes a tree into a folder, and never outside it."""

import os
from collections.abc import Container
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from scoreledger.errors import InputError, VerificationError
from scoreledger.ledger.salted_payloads import read_ahead
from scoreledger.ledger.trees.file_names import create_or_alias, decode_name
from scoreledger.ledger.trees.manifest import Entry, Get, read_manifest

_PERMISSION_BITS = 0o777  # set-user-ID and the like are not restored


class Restored(NamedTuple):
    """The paths that are not as the tree has them."""

    withheld: list[str]
    renamed: dict[str, str]  # with the alias of each
    unwritten: list[str]  # too long for this machine


async def restore_tree(
    tree: str | None, get: Get, folder: Path, without: Container[str] = ()
) -> Restored:
    """Withholds the files that have a piece in `without`."""
    entries = await read_manifest(tree, get)
    gone = {entry.path for entry in entries if any(piece in without for piece in entry.pieces)}
    restored = await _write([entry for entry in entries if entry.path not in gone], get, folder)
    return restored._replace(withheld=sorted(map(decode_name, gone)))


async def restore_entries(entries: list[Entry], get: Get, folder: Path) -> None:
    """For files that are of no use under another name."""
    restored = await _write(entries, get, folder)
    if refused := [*restored.renamed, *restored.unwritten]:
        raise InputError(
            f"this file system cannot hold {refused[0]!r}, which is too long or differs from "
            "another name only in case: use a case-sensitive one"
        )


async def _write(entries: list[Entry], get: Get, folder: Path) -> Restored:
    """`folder` is new or empty."""
    paths = _checked_paths(entries)
    folder.mkdir(parents=True, exist_ok=True)
    restored, places = Restored([], {}, []), {"": folder}
    pieces = (piece for entry in entries if entry.kind == "file" for piece in entry.pieces)
    async with aclosing(read_ahead(pieces, get)) as contents:
        # Each is made anew, in a folder that was, so nothing can be written through a link.
        for path, entry in zip(paths, entries, strict=True):
            parent, _, name = path.rpartition("/")
            make = partial(_make, entry)
            place = create_or_alias(places[parent], name, make) if parent in places else None
            if place is None:
                restored.unwritten.append(path)
            else:
                places[path] = place
                if place.name != name:
                    restored.renamed[path] = place.name
            if entry.kind == "file":
                with open(place or os.devnull, "ab") as file:
                    for _ in entry.pieces:
                        file.write(await anext(contents))
    # Children come before their folder, which may turn read-only.
    for path, entry in zip(reversed(paths), reversed(entries), strict=True):
        if entry.kind != "link" and path in places:
            if entry.mtime_ns:
                os.utime(places[path], ns=(entry.mtime_ns, entry.mtime_ns))
            places[path].chmod(entry.mode & _PERMISSION_BITS)
    return restored


def _make(entry: Entry, path: Path) -> None:
    if entry.kind == "folder":
        path.mkdir()
    elif entry.kind == "link":
        path.symlink_to(decode_name(entry.target))
    else:
        path.touch(exist_ok=False)


def _checked_paths(entries: list[Entry]) -> list[str]:
    kinds = {"": "folder"}
    for entry in entries:
        path = decode_name(entry.path)
        parent, _, name = path.rpartition("/")
        plain = name not in ("", ".", "..") and "\0" not in name and not path.startswith("/")
        if not plain or kinds.get(parent) != "folder" or path in kinds:
            raise VerificationError(f"a tree holds the path {path!r}, which is not safe to write")
        kinds[path] = entry.kind
    return list(kinds)[1:]
