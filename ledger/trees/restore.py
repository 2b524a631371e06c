"""Writes a tree into a folder, and never outside it."""

import os
from collections.abc import Container
from contextlib import aclosing
from pathlib import Path

from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.trees.manifest import Entry, Get, decode_name, read_manifest
from scoreledger.ledger.trees.read_ahead import read_ahead

_PERMISSION_BITS = 0o777  # set-user-ID and the like are not restored


async def restore_tree(
    tree: str | None, get: Get, folder: Path, without: Container[str] = ()
) -> list[str]:
    """Gives the paths of the files that it left out, for having a piece in `without`."""
    entries = await read_manifest(tree, get)
    gone = {entry.path for entry in entries if any(piece in without for piece in entry.pieces)}
    await restore_entries([entry for entry in entries if entry.path not in gone], get, folder)
    return sorted(map(decode_name, gone))


async def restore_entries(entries: list[Entry], get: Get, folder: Path) -> None:
    """`folder` is new or empty."""
    located = list(zip(entries, _checked_paths(entries, folder), strict=True))
    folder.mkdir(parents=True, exist_ok=True)
    pieces = (piece for entry in entries if entry.kind == "file" for piece in entry.pieces)
    async with aclosing(read_ahead(pieces, get)) as contents:
        for entry, path in located:
            if entry.kind == "folder":
                path.mkdir(exist_ok=True)
            elif entry.kind == "file":
                with path.open("xb") as file:
                    for _ in entry.pieces:
                        file.write(await anext(contents))
    # Links come after all writes, so nothing can be written through one.
    for entry, path in located:
        if entry.kind == "link":
            path.symlink_to(decode_name(entry.target))
    # Children come before their folder, which may turn read-only.
    for entry, path in reversed(located):
        if entry.kind != "link":
            if entry.mtime_ns:
                os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))
            path.chmod(entry.mode & _PERMISSION_BITS)


def _checked_paths(entries: list[Entry], folder: Path) -> list[Path]:
    kinds = {"": "folder"}
    paths = []
    for entry in entries:
        path = decode_name(entry.path)
        parent, _, name = path.rpartition("/")
        plain = name not in ("", ".", "..") and "\0" not in name and not path.startswith("/")
        if not plain or kinds.get(parent) != "folder" or path in kinds:
            raise VerificationError(f"a tree holds the path {path!r}, which is not safe to write")
        kinds[path] = entry.kind
        paths.append(folder / path)
    return paths
