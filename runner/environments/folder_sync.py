"""Keeps copies of a sandbox's folders on the host, and copies only what has changed.

It needs `find`, `stat`, `tar`, `gzip` and `base64` in the image, from GNU or BusyBox. Without them,
a snapshot copies the folders whole while the agent is paused.
"""

import asyncio
import base64
import os
import shlex
import stat
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scoreledger.files import remove_folder
from scoreledger.ledger.trees.trim_to_limits import (
    LeftOut,
    Why,
    describe_left_out,
    is_too_long,
    select,
)
from scoreledger.runner.environments.transfer import Owners, Transfer, UnpackedFolder

# No name has two slashes in a row, so they end a record.
_STAT = "stat -c '%f|%s|%i|%Z|%z|%n//'"
_LIST = rf"""
if test -d {{folder}}; then (
    cd {{folder}} || exit
    find . \( -type f ! -perm -400 -o -type d ! -perm -500 \) -exec sh -c '
        for f; do test -r "$f" -a \( -f "$f" -o -x "$f" \) || printf "!%s//\n" "$f"; done
    ' _ {{{{}}}} +
    find . -maxdepth 513 -exec {_STAT} {{{{}}}} +
); fi; echo "=$?//"
"""
# A file that is mapped for writing can change and keep its times.
_LIST_MAPPED = r"grep -hs '^[^ ]* rw-s [^/]*/' /proc/[0-9]*/maps | sed 's,^[^/]*,~,; s,$,//,'"
_MAX_LISTING_BYTES = 2**29
_TIMESTAMP_GRAIN_SEC = 2  # where timestamps are whole seconds
# Up to this much, it is quicker to copy unchanged files again than to send a list of the others.
_FEW_BYTES, _FEW_PATHS = 2**20, 200


@dataclass
class _Listing:
    sizes: dict[str, int | None] = field(default_factory=dict)  # None for a folder
    stamps: dict[str, bytes] = field(default_factory=dict)  # mode, size, inode and ctime
    refused: dict[str, Why] = field(default_factory=dict)
    unsettled: set[str] = field(default_factory=set)  # they may change and keep their stamps
    is_complete: bool = True


class FolderCopy:
    """The copy on the host, in `folder`, of the folder `inside` the sandbox."""

    def __init__(self, inside: str, folder: Path, *, links: bool) -> None:
        self.inside = inside
        self.folder = folder
        self.links = links
        self.left_out: list[LeftOut] = []
        self.owners: Owners | None = None
        self._copy: UnpackedFolder | None = None
        self._stamps: dict[str, bytes] = {}  # of what the copy has

    async def fetch_whole(self, transfer: Transfer) -> None:
        self._copy, self._stamps = None, {}
        self.owners = await transfer.fetch(self.inside, self.folder, links=self.links)
        self.left_out = []

    async def update(self, transfer: Transfer, listing: _Listing, *, is_paused: bool) -> bool:
        """Returns whether it had to copy anything."""
        kept, left_out = await asyncio.to_thread(
            select, listing.sizes, transfer.max_bytes, listing.refused
        )
        same = {path for path in kept if self._stamps.get(path) == listing.stamps[path]}
        same -= listing.unsettled
        wanted = [path for path in listing.sizes if path in kept and path not in same]
        is_little = (
            len(same) < _FEW_PATHS and sum(listing.sizes[path] or 0 for path in same) < _FEW_BYTES
        )
        with tempfile.TemporaryDirectory(dir=transfer.scratch) as scratch:
            archive = Path(scratch, "tar")
            if wanted and (is_little or not same) and not left_out:
                is_sound = await transfer.fetch_archive(self.inside, archive)
            else:
                # While the agent runs, files may go. They are then seen to be missing.
                is_sound = not wanted or await transfer.fetch_some(self.inside, wanted, archive)
                is_sound |= not is_paused
            if not is_sound:
                raise RuntimeError(f"{self.inside} could not be copied")
            # A folder stays where it is, though what it holds has changed.
            same |= {path for path in wanted if listing.sizes[path] is None}
            copy = await asyncio.to_thread(self._apply, archive, listing, same, set(wanted))
        missing = {path for path in wanted if path not in copy}
        self._stamps = {path: listing.stamps[path] for path in kept - missing - listing.unsettled}
        self.owners = copy.owners
        self.left_out = left_out + _left_out(listing, missing, copy)
        return bool(wanted)

    def _apply(
        self, archive: Path, listing: _Listing, staying: set[str], wanted: set[str]
    ) -> UnpackedFolder:
        copy, self._copy, self._stamps = self._copy, None, {}  # in case this is cut short
        copy = copy or UnpackedFolder(archive.with_name("files"), links=self.links)
        copy.keep_only(
            path for path in staying if copy.is_folder(path) == (listing.sizes[path] is None)
        )
        if wanted:
            copy.add(archive, only=wanted)
        if copy.folder != self.folder:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            remove_folder(self.folder)
            copy.folder = copy.folder.rename(self.folder)
        self._copy = copy
        return copy


class FolderSync:
    """Lists all the folders with one command, and updates each copy from its listing."""

    def __init__(
        self, transfer: Transfer, copies: Sequence[FolderCopy], watched: str | None
    ) -> None:
        """`watched` is a file that the caller copies, and that must also stay unchanged."""
        self.copies = copies
        self._transfer = transfer
        self._watched = watched
        self._listed: tuple[bytes, list[_Listing]] = (b"", [])
        self._has_copied = False

    async def update(self, *, is_paused: bool) -> None:
        self._listed, self._has_copied = await self._list(), bool(self._watched)
        for copy, listing in zip(self.copies, self._listed[1], strict=True):
            # While the agent runs, `find` also fails for a file that has just gone.
            if not (listing.is_complete or (listing.sizes and not is_paused)):
                raise RuntimeError(f"{copy.inside} could not be listed")
            self._has_copied |= await copy.update(self._transfer, listing, is_paused=is_paused)

    async def are_consistent(self, *, is_paused: bool) -> bool:
        """Whether nothing that was copied has changed since it was listed."""
        watched, before = self._listed
        if any(one.why == "not copied" for copy in self.copies for one in copy.left_out):
            return False
        if not is_paused and any(one.unsettled or not one.is_complete for one in before):
            return False
        if not self._has_copied:
            return True

        def stamps_of(listing: _Listing) -> dict[str, bytes]:
            kept, _ = select(listing.sizes, self._transfer.max_bytes, listing.refused)
            return {path: listing.stamps[path] for path in kept}

        now, after = await self._list()
        return now == watched and await asyncio.to_thread(
            lambda: all(stamps_of(a) == stamps_of(b) for a, b in zip(before, after, strict=True))
        )

    async def _list(self) -> tuple[bytes, list[_Listing]]:
        watched = f"{_STAT} -L {shlex.quote(self._watched)}" if self._watched else ":"
        script = f'echo "$(date +%s) $({watched} | cksum)//"; {_LIST_MAPPED}'
        script += "".join(_LIST.format(folder=shlex.quote(one.inside)) for one in self.copies)
        result = await self._transfer.run(f"{{ {script} }} 2>/dev/null | gzip -1 | base64")
        return await asyncio.to_thread(self._parse, result.stdout or "")

    def _parse(self, printed: str) -> tuple[bytes, list[_Listing]]:
        text = zlib.decompressobj(wbits=31).decompress(
            base64.b64decode(printed), _MAX_LISTING_BYTES
        )
        header, *records, _ = text.split(b"//\n")
        now, _, watched = header.partition(b" ")
        listings, listing, mapped = list[_Listing](), _Listing(), set[str]()
        for record in records:
            if record.startswith(b"~"):
                mapped.add(os.fsdecode(record[1:]))
            elif record.startswith(b"!"):
                listing.refused[os.fsdecode(record[3:])] = "unreadable"
            elif record.startswith(b"="):
                is_explained = listing.refused or any(map(is_too_long, listing.sizes))
                listing.is_complete = record == b"=0" or bool(is_explained)
                prefix = f"{self.copies[len(listings)].inside}/"
                inside = {path.removeprefix(prefix) for path in mapped}
                listing.unsettled |= inside & listing.sizes.keys()
                listings.append(listing)
                listing = _Listing()
            else:
                _add_record(listing, record, int(now), links=self.copies[len(listings)].links)
        if len(listings) != len(self.copies):
            raise RuntimeError("the list of the sandbox's files was cut short")
        return watched, listings


def _add_record(listing: _Listing, record: bytes, now: int, *, links: bool) -> None:
    mode, size, _, changed_sec, changed, name = record.split(b"|", 5)
    kind, path = stat.S_IFMT(int(mode, 16)), os.fsdecode(name[2:])
    if path and (kind in (stat.S_IFREG, stat.S_IFDIR) or (kind == stat.S_IFLNK and links)):
        listing.sizes[path] = {stat.S_IFREG: int(size), stat.S_IFLNK: 0, stat.S_IFDIR: None}[kind]
        listing.stamps[path] = record[: -len(name)]
        if b".000000000" in changed and now - int(changed_sec) <= _TIMESTAMP_GRAIN_SEC:
            listing.unsettled.add(path)


def _left_out(listing: _Listing, missing: set[str], copy: UnpackedFolder) -> list[LeftOut]:
    if not missing:
        return []
    reasons: dict[str, Why] = {
        path: "path too long" if path in copy.too_long else "not copied" for path in missing
    }
    return describe_left_out(listing.sizes, listing.sizes.keys() - missing, reasons)
