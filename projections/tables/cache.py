"""A lab's tables as Parquet files, up to a checkpoint. Deleting them changes no answer.

The manifest lists the files, with fingerprints of them and of the log that they were made from.
The cache grows by one segment at a time. One process writes it, and no other waits for that one.
"""

import functools
import os
import secrets
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import duckdb
import msgspec
from msgspec.structs import replace

from scoreledger import ledger, projections
from scoreledger.errors import ScoreledgerError
from scoreledger.files import replace_file
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import SweepGroup, sweep_groups
from scoreledger.ledger.replay_state import ReplayState
from scoreledger.ledger.sql import connect, literal
from scoreledger.projections.query_result import Rows
from scoreledger.projections.tables.lazy_tables import Catalog, Queries
from scoreledger.projections.tables.segments import (
    EPISODE_TABLES,
    LOG_TABLES,
    LogSegment,
    concatenated,
    episode_tables,
    latest_rows,
)
from scoreledger.system import locks

_MANIFEST = "manifest.json"
_TABLES = (*LOG_TABLES, *EPISODE_TABLES)
_OPEN_ATTEMPTS = 3  # a writer may replace the files between two of our steps
# A new segment takes in those before it that are not this many times larger, so there are few.
_GROWTH = 4
_SMALLEST_SEGMENT = 10_000
_CHUNK_BYTES = 2**20
_DIGEST_BYTES = 32


class FileFingerprint(msgspec.Struct, frozen=True, array_like=True):
    """Tells whether a file still holds the bytes that it once did, mostly without reading it."""

    size: int
    digest: str
    identity: tuple[int, int, int]  # any write changes it, and so does a copy


class LogFingerprint(msgspec.Struct, frozen=True):
    """Of the lab's files, from before its log was read."""

    blocks: dict[str, FileFingerprint]
    trust: str  # a digest of the checkpoint and the public key

    def has_same_content(self, other: "LogFingerprint") -> bool:
        return (self.trust, self._digests()) == (other.trust, other._digests())

    def _digests(self) -> dict[str, str]:
        return {name: block.digest for name, block in self.blocks.items()}


class CachedSegment(msgspec.Struct, frozen=True):
    name: str
    end: int
    size: int  # in events and trace entries

    def file_name(self, table: str) -> str:
        return f"{self.name}.{table}.parquet"


class Manifest(msgspec.Struct, frozen=True):
    code: str
    log: LogFingerprint
    segments: list[CachedSegment]
    files: dict[str, FileFingerprint]
    replay_state: str  # the file from which a replay goes on
    sweep_groups: Sequence[SweepGroup]  # they hold for as long as the log ends where the cache does
    redactions: int
    is_withheld: bool
    is_whole: bool  # whether the log ended at its checkpoint


class SegmentEnd(NamedTuple):
    """What a replay had come to at a segment's end. It may have gone on since."""

    replay_state: bytes
    fold: Queries  # the rows of the episodes that the segment touches


class Cache:
    """Its files are held open, so that no writer can take them from a reader."""

    def __init__(self, folder: LabFolder, manifest: Manifest) -> None:
        self.manifest = manifest
        self._folder = folder
        self._descriptors: dict[str, int] = {}
        weakref.finalize(self, _close_all, self._descriptors)
        for name in manifest.files:
            self._descriptors[name] = os.open(folder.cache / os.path.basename(name), os.O_RDONLY)

    @property
    def end(self) -> int:
        return self.manifest.segments[-1].end

    def segments(self) -> list[Queries]:
        return [
            {table: _parquet_query(self._descriptors[one.file_name(table)]) for table in _TABLES}
            for one in self.manifest.segments
        ]

    def replay_state(self) -> ReplayState:
        name = self.manifest.replay_state
        size = self.manifest.files[name].size
        return ReplayState.decode(os.pread(self._descriptors[name], size, 0))

    def cached_report(self, key: object, compute: Callable[[], Rows]) -> Rows:
        """Kept until the cache next grows. `key` holds all else that the rows depend on."""
        asked = sha256(ascii([self.manifest.replay_state, key]).encode()).digest()
        path = self._folder.cache / f"{asked[:16].hex()}.answer"
        with suppress(OSError):
            stored = path.read_bytes()
            if sha256(asked + stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return msgspec.msgpack.decode(stored[_DIGEST_BYTES:], type=Rows)
        rows = compute()
        with suppress(OSError, OverflowError):
            content = msgspec.msgpack.encode(rows)
            replace_file(path, sha256(asked + content).digest() + content, durable=False)
        return rows

    def check_files(self) -> bool:
        """Whether they are as they were written. Copies get new fingerprints."""
        files = {}
        for name, earlier in self.manifest.files.items():
            found = _fingerprint(self._descriptors[name], earlier)
            if found is None or found.size != earlier.size:
                return False
            files[name] = found
        self.manifest = replace(self.manifest, files=files)
        return True

    def mark_current(self, log: LogFingerprint) -> None:
        """For a log with no new events, whose files were copied or touched."""
        with suppress(OSError):
            _save(self._folder, replace(self.manifest, log=log, is_whole=True))


def open_cache(folder: LabFolder) -> tuple[Cache, LogFingerprint] | None:
    """With the log's fingerprint. None unless the cache is intact and the log begins with it."""
    for _ in range(_OPEN_ATTEMPTS):
        with suppress(OSError, msgspec.DecodeError, ScoreledgerError):
            manifest = msgspec.json.decode((folder.cache / _MANIFEST).read_bytes(), type=Manifest)
            if (manifest.code, manifest.is_withheld) != (_code_digest(), folder.withheld.exists()):
                return None
            cache, log = Cache(folder, manifest), fingerprint_log(folder, manifest.log)
            note = folder.read_checkpoint()
            if log and note and note.checkpoint.size >= cache.end and cache.check_files():
                return cache, log
            return None
    return None


def fingerprint_log(folder: LabFolder, earlier: LogFingerprint | None) -> LogFingerprint | None:
    """None where the store has lost or changed any byte of `earlier`."""
    if isinstance(folder, RemoteLab):
        return LogFingerprint({}, "")  # its files are not here, so each reader asks its servers
    trust = sha256()
    for path in (folder.checkpoint, folder.public_key):
        trust.update(path.read_bytes())
    known, blocks = earlier.blocks if earlier else {}, {}
    for path in folder.log_blocks():
        with path.open("rb") as block:
            if (found := _fingerprint(block.fileno(), known.get(path.name))) is None:
                return None
        blocks[path.name] = found
    return None if known.keys() - blocks.keys() else LogFingerprint(blocks, trust.hexdigest())


@contextmanager
def write_lock(folder: LabFolder) -> Iterator[bool]:
    """Gives whether this process got it."""
    try:
        folder.run.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = locks.acquire(folder.run / "cache.lock", wait=False)
    except OSError:
        descriptor = None
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def extend_cache(
    folder: LabFolder,
    cache: Cache | None,
    segment: LogSegment,
    at_end: SegmentEnd,
    *,
    state: LabState,
    log: LogFingerprint,
    is_whole: bool,
) -> Cache:
    """`state` is that of the whole log, which may go on after the segment."""
    folder.cache.mkdir(mode=0o700, exist_ok=True)
    kept, size = list(cache.manifest.segments) if cache else [], segment.size
    while kept and kept[-1].size < max(_GROWTH * size, _SMALLEST_SEGMENT):
        size += kept.pop().size
    new = CachedSegment(f"{segment.end}-{secrets.token_hex(4)}", segment.end, size)
    earlier, added = cache.segments() if cache else [], segment.log_tables(state.redacted)
    _write_segment(folder, new, earlier[: len(kept)], earlier[len(kept) :], added, at_end.fold)
    (folder.cache / (replay_state := f"{new.name}.state")).write_bytes(at_end.replay_state)

    segments, known = [*kept, new], cache.manifest.files if cache else {}
    names = [*(one.file_name(table) for one in segments for table in _TABLES), replay_state]
    manifest = Manifest(
        code=_code_digest(),
        log=log,
        segments=segments,
        files={name: known.get(name) or _fingerprint_new(folder.cache / name) for name in names},
        replay_state=replay_state,
        sweep_groups=sweep_groups(state),
        redactions=len(state.redactions),
        is_withheld=folder.withheld.exists(),
        is_whole=is_whole,
    )
    extended = Cache(folder, manifest)
    _save(folder, manifest)
    clear_cache(folder, keep={_MANIFEST, *manifest.files})
    return extended


def clear_cache(folder: LabFolder, keep: Container[str] = ()) -> None:
    with suppress(OSError):
        for path in folder.cache.iterdir():
            if path.name not in keep:
                path.unlink()


def _write_segment(
    folder: LabFolder,
    new: CachedSegment,
    kept: list[Queries],
    merged: list[Queries],
    added: Queries,
    fold: Queries,
) -> None:
    """The new segment holds the `merged` ones and the `added` events, and follows the `kept`."""
    with connect() as connection, ExitStack() as files:
        catalog = Catalog(connection)

        def write(table: str, query: str) -> str:
            """Gives a query for what it wrote."""
            path = folder.cache / new.file_name(table)
            connection.execute(
                f"COPY ({catalog.prepare(query)}) TO {literal(path)} (FORMAT parquet)"
            )
            return _parquet_query(files.enter_context(path.open("rb")).fileno())

        written = {table: write(table, concatenated([*merged, added], table)) for table in added}
        log = {table: concatenated([*kept, written], table) for table in written}
        fresh = episode_tables(catalog, log, fold, has_all_episodes=not (kept or merged))
        for table in fresh:
            write(table, latest_rows([*merged, fresh], table))


def _save(folder: LabFolder, manifest: Manifest) -> None:
    # After a power cut, the fingerprints show whatever did not reach the disk.
    replace_file(folder.cache / _MANIFEST, msgspec.json.encode(manifest), durable=False)


def _parquet_query(descriptor: int) -> str:
    """By descriptor, also because DuckDB takes * and [ in a path for a pattern."""
    return f"FROM read_parquet('/dev/fd/{descriptor}')"


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)


@functools.cache
def _code_digest() -> str:
    """Any other release may derive other rows, so it builds a cache of its own."""
    digest = sha256(duckdb.__version__.encode())
    for package in (ledger, projections):
        for path in sorted(Path(package.__path__[0]).rglob("*")):
            if path.suffix in (".py", ".sql", ".toml"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


def _fingerprint(descriptor: int, earlier: FileFingerprint | None = None) -> FileFingerprint | None:
    """None unless the file begins with the bytes of `earlier`."""
    status = os.fstat(descriptor)
    identity = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    if earlier and (earlier.size, earlier.identity) == (status.st_size, identity):
        return earlier
    digest, offset = sha256(), 0
    for end in (earlier.size if earlier else 0, status.st_size):
        while offset < end:
            if not (chunk := os.pread(descriptor, min(_CHUNK_BYTES, end - offset), offset)):
                return None
            digest.update(chunk)
            offset += len(chunk)
        if earlier and end == earlier.size and digest.hexdigest() != earlier.digest:
            return None
    return FileFingerprint(offset, digest.hexdigest(), identity)


def _fingerprint_new(path: Path) -> FileFingerprint:
    with path.open("rb") as file:
        if found := _fingerprint(file.fileno()):
            return found
    raise OSError(f"{path.name} shrank while it was read")
