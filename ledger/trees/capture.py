"""Stores a folder in which an agent is at work as a tree, reading only the files that changed.

Files that have not changed lately are stored at once. Those that are being worked on are first
copied aside, which is quick, so that they can be read during a pause and stored after it. No link
is ever followed.
"""

import ctypes
import errno
import os
import stat
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from scoreledger.ledger.salted_payloads import Put
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.trees.file_names import encode_name, real_name
from scoreledger.ledger.trees.manifest import MAX_ENTRIES, PIECE_BYTES, Entry, write_manifest
from scoreledger.ledger.trees.trim_to_limits import LeftOut, Why, is_too_long, select

_MOST_LISTED = 5 * MAX_ENTRIES
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
# A file changed this shortly before it was read may change again with the same timestamps.
_TIMESTAMP_GRAIN_NS = 2 * 10**9
# Enough for one snapshot, where timestamps have fractions and no write to the file takes long.
_FINE_GRAIN_NS = 10**8
_MANY_FILES, _MANY_BYTES = 2000, 2**26
_WAIT_BEFORE_AND_WRITE = 1 | 2
_MOVED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO, errno.EISDIR)
_UNREADABLE = (errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE, errno.EAGAIN)


class Item(NamedTuple):
    """A listed file. It differs after any change, but for one within a tick of the clock."""

    place: str  # its path on the disk, which may have aliases
    mode: int
    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, place: str, s: os.stat_result) -> "Item":
        return cls(place, s.st_mode, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)

    @property
    def settles_at_ns(self) -> int:
        """From then on it can be stored without a copy, since any change would show."""
        is_fine = self.ctime_ns % 10**9 and self.size <= PIECE_BYTES
        grain = min(_FINE_GRAIN_NS, _TIMESTAMP_GRAIN_NS) if is_fine else _TIMESTAMP_GRAIN_NS
        return self.ctime_ns + grain


@dataclass(frozen=True)
class Listing:
    folder: Path
    items: dict[str, Item]  # those that a snapshot has room for, by path
    left_out: list[LeftOut]


@dataclass(frozen=True)
class Capture:
    tree: str | None = None
    files: int = 0
    size: int = 0
    left_out: list[LeftOut] = field(default_factory=list)
    masked: list[str] = field(default_factory=list)  # the files that have asterisks for a secret


class FolderReader:
    """For one snapshot after another: `begin`, `read` as often as needed, `store` and `confirm`."""

    def __init__(self, folder: Path, spool: Path, max_bytes: int, mask: Mask) -> None:
        """`spool` is a folder for the copies, which the caller empties."""
        self._folder = folder
        self._spool = spool
        self._max_bytes = max_bytes
        self._mask = mask
        self._stored: dict[str, tuple[Item, Entry]] = {}
        self._settled = self._stored  # with those whose pieces may still be on their way
        self._recent: set[str] = set()  # those of them that the next snapshot reads again
        self._listing = Listing(folder, {}, [])
        self._entries: dict[str, Entry] = {}
        self._copies: dict[str, Path] = {}
        self._unreadable: list[LeftOut] = []
        self._masked: set[str] = set()

    def begin(self) -> None:
        self._settled, self._recent = self._stored, set()

    def confirm(self) -> None:
        """All that was put is on disk."""
        self._stored = {
            path: one for path, one in self._settled.items() if path not in self._recent
        }

    def listing(self) -> Listing:
        return list_folder(self._folder, self._max_bytes)

    def read(self, listing: Listing, put: Put | None) -> None:
        """Without `put` it stores nothing, and so never waits for the lab's server."""
        self._listing, self._entries, self._copies, self._unreadable = listing, {}, {}, []
        earlier, self._settled = self._settled, {}
        if put:
            _let_settle(listing)
        # In about the order of a restore, which then reads each pack once.
        for path, item in sorted(listing.items.items()):
            if (known := earlier.get(path)) and known[0] == item:
                self._settled[path], self._entries[path] = known, known[1]
                continue
            is_settled = (now := time.time_ns()) > item.settles_at_ns
            if now - item.ctime_ns <= _TIMESTAMP_GRAIN_NS:
                self._recent.add(path)
            try:
                if stat.S_ISREG(item.mode) and not (is_settled and put):
                    self._copy(path, item)
                    continue
                self._entries[path] = self._entry(path, item, put)
                if is_settled:
                    self._settled[path] = (item, self._entries[path])
            except OSError as error:
                if error.errno in _UNREADABLE:
                    gap = LeftOut(path=path, why="unreadable", files=1, size=item.size)
                    self._unreadable.append(gap)
                elif error.errno not in _MOVED:
                    raise

    def is_unchanged(self) -> bool:
        """Whether the folder has been as it was read ever since it was listed."""
        items = self._listing.items
        return (
            len(self._entries) + len(self._copies) + len(self._unreadable) == len(items)
            and self.listing().items == items
            and all(self._equals(copy, items[path]) for path, copy in self._copies.items())
        )

    def store(self, put: Put) -> Capture:
        entries = list(self._entries.values())
        for path, copy in self._copies.items():
            with copy.open("rb", buffering=0) as file:
                entries.append(self._file(path, self._listing.items[path], file.fileno(), put))
        files = [entry.size for entry in entries if entry.kind == "file"]
        left_out = [*self._listing.left_out, *self._unreadable]
        masked = sorted(self._masked & self._listing.items.keys())
        return Capture(write_manifest(entries, put), len(files), sum(files), left_out, masked)

    def _entry(self, path: str, item: Item, put: Put | None) -> Entry:
        if stat.S_ISDIR(item.mode):
            return Entry(self._name(path), "folder", stat.S_IMODE(item.mode))
        if stat.S_ISLNK(item.mode):
            place, _, name = item.place.rpartition("/")
            with _opened_folder(self._folder, place) as parent:
                target = os.readlink(name, dir_fd=parent)
            return Entry(self._name(path), "link", target=self._name(target))
        assert put is not None
        with self._opened(item) as descriptor:
            _start_writeback(descriptor)
            if Item.of(item.place, os.fstat(descriptor)) != item:  # it is read in the pause
                raise FileNotFoundError(errno.ENOENT, "it has changed")
            return self._file(path, item, descriptor, put)

    def _file(self, path: str, item: Item, descriptor: int, put: Put) -> Entry:
        pieces, size, mask = [], 0, self._mask.for_file(path)
        self._masked.discard(path)
        while wanted := min(PIECE_BYTES, item.size - size):
            piece, is_masked = mask.read_and_tell(descriptor, size, wanted)
            if not piece:
                break
            if is_masked:
                self._masked.add(path)
            pieces.append(put(piece))
            size += len(piece)
        mode = stat.S_IMODE(item.mode)
        return Entry(self._name(path), "file", mode, item.mtime_ns, size, tuple(pieces))

    def _copy(self, path: str, item: Item) -> None:
        self._spool.mkdir(parents=True, exist_ok=True)
        copy = self._spool / str(len(self._copies))
        copy.unlink(missing_ok=True)  # ext4 would sync a file that is emptied and written again
        with self._opened(item) as descriptor, copy.open("xb") as file:
            file.writelines(_pieces(descriptor, item.size))
        self._copies[path] = copy

    def _equals(self, copy: Path, item: Item) -> bool:
        try:
            with self._opened(item) as descriptor, copy.open("rb") as file:
                return all(file.read(len(one)) == one for one in _pieces(descriptor, item.size))
        except OSError:
            return False

    @contextmanager
    def _opened(self, item: Item) -> Iterator[int]:
        place, _, name = item.place.rpartition("/")
        with _opened_folder(self._folder, place) as parent:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise FileNotFoundError(errno.ENOENT, "it was replaced")
            yield descriptor
        finally:
            os.close(descriptor)

    def _name(self, name: str) -> str:
        return encode_name(self._mask.over_name(name))


def list_folder(folder: Path, max_bytes: int) -> Listing:
    """Sockets, pipes and devices are passed over."""
    items: dict[str, Item] = {}
    refused: dict[str, Why] = {}
    # Level by level, so that if there are millions, it is the deepest that go unseen.
    waiting = deque([("", "")])
    while waiting:
        path, place = waiting.popleft()
        room = min(_MOST_LISTED - len(items), _MOST_LISTED // 2)
        prefix, at = (f"{path}/", f"{place}/") if path else ("", "")
        try:
            found, has_more = _children(folder, place, room)
        except FileNotFoundError:
            continue
        except OSError:
            refused[path] = "unreadable"
            continue
        if has_more:
            refused[f"{prefix}*"] = "too many files"
        for name, status in found.items():
            real = real_name(name)
            child = prefix + (name if real in found else real)
            items[child] = Item.of(at + name, status)
            if stat.S_ISDIR(status.st_mode) and not is_too_long(child):
                waiting.append((child, at + name))
    sizes = {
        path: None if stat.S_ISDIR(item.mode) else item.size * stat.S_ISREG(item.mode)
        for path, item in items.items()
    }
    kept, left_out = select(sizes, max_bytes, refused)
    if left_out:
        items = {path: item for path, item in items.items() if path in kept}
    return Listing(folder, items, left_out)


def _children(folder: Path, place: str, most: int) -> tuple[dict[str, os.stat_result], bool]:
    found = {}
    with _opened_folder(folder, place) as descriptor, os.scandir(descriptor) as entries:
        for entry in islice(entries, most):
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            if stat.S_IFMT(status.st_mode) in _KINDS:
                found[entry.name] = status
        return found, next(entries, None) is not None


@contextmanager
def _opened_folder(folder: Path, place: str) -> Iterator[int]:
    """Going by descriptors means that a folder swapped for a link cannot lead outside."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY
    descriptor = os.open(folder, flags)
    try:
        for name in filter(None, place.split("/")):
            descriptor, parent = os.open(name, flags, dir_fd=descriptor), descriptor
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


def _let_settle(listing: Listing) -> None:
    """Where much is new, as after a download, waiting spares copying it, in a pause too."""
    now = time.time_ns()
    new = [item for item in listing.items.values() if item.settles_at_ns > now]
    if len(new) > _MANY_FILES or sum(item.size for item in new) > _MANY_BYTES:
        time.sleep(min(max(item.settles_at_ns for item in new) - now, _TIMESTAMP_GRAIN_NS) / 1e9)


def _start_writeback(descriptor: int) -> None:
    """A write through mmap renews a file's times only if its page has been written out since the
    last one. Unlike fsync, this does not wait for the disk."""
    if sys.platform == "linux":
        start = to_end = ctypes.c_int64(0)
        _libc().sync_file_range(descriptor, start, to_end, _WAIT_BEFORE_AND_WRITE)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _pieces(descriptor: int, size: int) -> Iterator[bytes]:
    for offset in range(0, size, PIECE_BYTES):
        yield os.pread(descriptor, min(PIECE_BYTES, size - offset), offset)
