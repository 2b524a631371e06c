"""A tree's manifest: a root that lists pages, which list entries, which list pieces of files."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Literal
from urllib.parse import quote_from_bytes, unquote_to_bytes
from zlib import crc32

import msgspec

from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.spec import Fields

MAX_ENTRIES = 200_000
PIECE_BYTES = 500_000  # with its salt, a piece fits one message
_ENTRIES_PER_PAGE = 64  # on average

type Get = Callable[[str], Awaitable[bytes]]


class Entry(Fields, frozen=True, omit_defaults=True):
    path: str
    kind: Literal["file", "folder", "link"]
    mode: int = 0
    mtime_ns: int = 0
    size: int = 0
    pieces: tuple[str, ...] = ()
    target: str = ""


def encode_name(name: str) -> str:
    """File names are bytes and need not be UTF-8, so manifests hold them percent-encoded."""
    return quote_from_bytes(os.fsencode(name))


def decode_name(text: str) -> str:
    return os.fsdecode(unquote_to_bytes(text))


def write_manifest(entries: Iterable[Entry], put: Callable[[bytes], str]) -> str | None:
    """Stores the manifest and gives its ref. An empty tree has none."""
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
