"""A tree's manifest, and how two differ. A root lists pages of entries, which list file pieces."""

from collections.abc import Awaitable, Callable, Container, Iterable, Iterator
from pathlib import PurePosixPath
from typing import Literal, NamedTuple
from zlib import crc32

import msgspec
from msgspec.structs import replace

from scoreledger.errors import VerificationError
from scoreledger.ledger.episode_spec import Fields
from scoreledger.ledger.salted_payloads import Put
from scoreledger.ledger.trees.file_names import as_text, decode_name

MAX_ENTRIES = 200_000
PIECE_BYTES = 500_000  # with its salt, a piece fits one message
_ENTRIES_PER_PAGE = 64  # on average

type Get = Callable[[str], Awaitable[bytes]]
type ChangeKind = Literal["added", "removed", "changed", "left out"]


class Entry(Fields, frozen=True, omit_defaults=True):
    path: str
    kind: Literal["file", "folder", "link"]
    mode: int = 0
    mtime_ns: int = 0
    size: int = 0
    pieces: tuple[str, ...] = ()
    target: str = ""


def write_manifest(entries: Iterable[Entry], put: Put) -> str | None:
    """Stores the manifest and returns its ref. An empty tree has none."""
    pages = [put(msgspec.json.encode(page)) for page in _pages(entries)]
    return put(msgspec.json.encode(pages)) if pages else None


def _pages(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    # Breaks depend on paths alone, so a changed, added or removed file rewrites one page.
    page: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: entry.path):
        page.append(entry)
        if crc32(entry.path.encode()) % _ENTRIES_PER_PAGE == 0:
            yield page
            page = []
    if page:
        yield page


async def read_manifest(tree: str | None, get: Get) -> list[Entry]:
    entries: list[Entry] = []
    for page in dict.fromkeys(await read_root(tree, get) if tree else ()):
        entries += await read_page(page, get)
        if len(entries) > 2 * MAX_ENTRIES:  # a folder may grow while it is being read
            raise VerificationError(f"the tree {tree} has more entries than any snapshot")
    return entries


async def read_root(tree: str, get: Get) -> list[str]:
    return _decode(tree, await get(tree), list[str])


async def read_page(page: str, get: Get) -> list[Entry]:
    return _decode(page, await get(page), list[Entry])


def _decode[T](ref: str, content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except ValueError as error:
        raise VerificationError(f"blob {ref} is not part of a tree: {error}") from error


class Change(NamedTuple):
    path: str
    change: ChangeKind
    kind: str
    size_before: int | None
    size_after: int | None


def changes(before: list[Entry], after: list[Entry], left_out: Container[str]) -> Iterator[Change]:
    """A file that was only touched has not changed. `left_out` has the paths that either lacks."""
    old, new = ({e.path: replace(e, mtime_ns=0) for e in tree} for tree in (before, after))
    for path in sorted(old.keys() | new.keys()):
        was, now = old.get(path), new.get(path)
        if was != now:
            name = PurePosixPath(decode_name(path))
            is_unknown = any(as_text(str(one)) in left_out for one in (name, *name.parents))
            change: ChangeKind = "added" if was is None else "removed" if now is None else "changed"
            yield Change(
                str(name),
                "left out" if is_unknown and change != "changed" else change,
                (now or old[path]).kind,
                _size(was),
                _size(now),
            )


def _size(entry: Entry | None) -> int | None:
    return entry.size if entry and entry.kind == "file" else None
