"""Writes a tree into a folder, and never outside it."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from itertools import islice
from pathlib import Path

from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.trees.manifest import Entry, Get, decode_name, read_manifest

_PERMISSION_BITS = 0o777  # set-user-ID and the like are not restored
_READS_IN_FLIGHT = 8


async def restore_tree(tree: str | None, get: Get, folder: Path) -> None:
    """`folder` must hold no links: it is new, or holds only a task's other trees."""
    entries = await read_manifest(tree, get)
    located = list(zip(entries, _checked_paths(entries, folder), strict=True))
    folder.mkdir(parents=True, exist_ok=True)
    pieces = (piece for entry in entries if entry.kind == "file" for piece in entry.pieces)
    async with aclosing(_read_ahead(pieces, get)) as contents:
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


async def _read_ahead(refs: Iterator[str], get: Get) -> AsyncGenerator[bytes]:
    reads = (asyncio.ensure_future(get(ref)) for ref in refs)
    in_flight = deque(islice(reads, _READS_IN_FLIGHT))
    try:
        while in_flight:
            content = await in_flight.popleft()
            in_flight.extend(islice(reads, 1))
            yield content
    finally:
        for read in in_flight:
            read.cancel()
        await asyncio.gather(*in_flight, return_exceptions=True)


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
