"""What differs between two trees of one lab."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from scoreledger.ledger.trees.manifest import Entry, decode_name


class Change(NamedTuple):
    path: str
    change: Literal["added", "removed", "changed"]
    kind: str
    size_before: int | None
    size_after: int | None


def changes(before: list[Entry], after: list[Entry]) -> Iterator[Change]:
    """A file that was only touched has not changed."""
    old, new = ({e.path: replace(e, mtime_ns=0) for e in tree} for tree in (before, after))
    for path in sorted(old.keys() | new.keys()):
        was, now = old.get(path), new.get(path)
        if was != now:
            yield Change(
                decode_name(path),
                "added" if was is None else "removed" if now is None else "changed",
                (now or old[path]).kind,
                _size(was),
                _size(now),
            )


def _size(entry: Entry | None) -> int | None:
    return entry.size if entry and entry.kind == "file" else None
