"""Tables kept as Parquet, up to a checkpoint. Deleting them changes no answer."""

import os
import secrets
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import duckdb
import msgspec

from scoreledger import ledger, projections
from scoreledger.errors import ScoreledgerError
from scoreledger.files import replace_file
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_groups import SweepGroup, sweep_groups
from scoreledger.ledger.replay import ReplayState
from scoreledger.ledger.sql import connect, literal
from scoreledger.projections.rows import Rows
from scoreledger.projections.tables import segments
from scoreledger.projections.tables.catalog import Catalog
from scoreledger.projections.tables.segments import STORED_TABLES, LogSegment, SegmentTables
from scoreledger.system import locks

_CHUNK_BYTES = 2**20


class FileFingerprint(msgspec.Struct, frozen=True, array_like=True):
    size: int
    digest: str
    identity: tuple[int, int, int]  # any write changes it, and so does a copy


def fingerprint_file(
    descriptor: int, earlier: FileFingerprint | None = None
) -> FileFingerprint | None:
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


class CachedSegment(msgspec.Struct, frozen=True):
    """A layer on disk, with a file for each table."""

    name: str
    end: int
    size: int  # in events and trace entries


class LogFingerprint(msgspec.Struct, frozen=True):
    """The lab's files, from before its log was read."""

    blocks: dict[str, FileFingerprint]
    trust: str  # a digest of the checkpoint and the public key

    def is_same(self, other: "LogFingerprint") -> bool:
        return (self.trust, self._digests()) == (other.trust, other._digests())

    def _digests(self) -> dict[str, str]:
        return {name: block.digest for name, block in self.blocks.items()}


class Manifest(msgspec.Struct, frozen=True):
    code: str
    basis: LogFingerprint
    parts: list[CachedSegment]
    files: dict[str, FileFingerprint]
    bookmark: str
    sweep_groups: list[SweepGroup]  # they hold for as long as the log ends where the cache does
    redactions: int
    is_withheld: bool
    is_whole: bool  # whether the log ended at its checkpoint


def fingerprint_log(folder: LabFolder, earlier: LogFingerprint | None) -> LogFingerprint | None:
    """None where the store has lost or changed any byte of `earlier`."""
    if isinstance(folder, RemoteLab):
        return LogFingerprint(
            {}, ""
        )  # it is not at hand, so every reading goes on from the cache's end
    trust = sha256()
    for path in (folder.checkpoint, folder.public_key):
        trust.update(path.read_bytes())
    known, blocks = earlier.blocks if earlier else {}, {}
    for path in folder.log_blocks():
        with path.open("rb") as block:
            if (found := fingerprint_file(block.fileno(), known.get(path.name))) is None:
                return None
        blocks[path.name] = found
    return None if known.keys() - blocks.keys() else LogFingerprint(blocks, trust.hexdigest())


@cache
def code_digest() -> str:
    """Any other release may derive other rows, so it builds a cache of its own."""
    digest = sha256(duckdb.__version__.encode())
    for package in (ledger, projections):
        for path in sorted(Path(package.__path__[0]).rglob("*")):
            if path.suffix in (".py", ".sql", ".toml"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


MANIFEST = "manifest.json"
_ATTEMPTS = 3  # a writer may replace the files between two of our steps


class Cache:
    def __init__(self, folder: LabFolder, manifest: Manifest) -> None:
        self.manifest = manifest
        self._descriptors: dict[str, int] = {}
        weakref.finalize(self, _close_all, self._descriptors)
        for name in manifest.files:
            self._descriptors[name] = os.open(folder.cache / os.path.basename(name), os.O_RDONLY)

    @property
    def end(self) -> int:
        return self.manifest.parts[-1].end

    def stamps(self) -> dict[str, FileFingerprint] | None:
        """None where a file was changed."""
        stamps = {}
        for name, earlier in self.manifest.files.items():
            found = fingerprint_file(self._descriptors[name], earlier)
            if found is None or found.size != earlier.size:
                return None
            stamps[name] = found
        return stamps

    def layer(self, part: CachedSegment) -> SegmentTables:
        return {
            table: parquet_query(self._descriptors[file_name(part, table)])
            for table in STORED_TABLES
        }

    def layers(self) -> list[SegmentTables]:
        return list(map(self.layer, self.manifest.parts))

    def bookmark(self) -> ReplayState:
        name = self.manifest.bookmark
        return ReplayState.decode(
            os.pread(self._descriptors[name], self.manifest.files[name].size, 0)
        )


def file_name(part: CachedSegment, table: str) -> str:
    return f"{part.name}.{table}.parquet"


def parquet_query(descriptor: int) -> str:
    """By descriptor, also because DuckDB takes * and [ in a path for a pattern."""
    return f"FROM read_parquet('/dev/fd/{descriptor}')"


def open_cache(folder: LabFolder) -> tuple[Cache, LogFingerprint] | None:
    """With the lab's basis today. None unless the cache is intact, and the log begins with it."""
    for _ in range(_ATTEMPTS):
        with suppress(OSError, msgspec.DecodeError, ScoreledgerError):
            manifest = msgspec.json.decode((folder.cache / MANIFEST).read_bytes(), type=Manifest)
            if (manifest.code, manifest.is_withheld) != (code_digest(), folder.withheld.exists()):
                return None
            cached, basis = Cache(folder, manifest), fingerprint_log(folder, manifest.basis)
            anchor, stamps = folder.read_checkpoint(), cached.stamps()
            if not (basis and stamps and anchor and anchor.checkpoint.size >= cached.end):
                return None
            cached.manifest = msgspec.structs.replace(manifest, files=stamps)
            return cached, basis
    return None


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)


# A new part takes in those before it that are not this many times larger, so there are few.
_GROWTH = 4
_SMALLEST_PART = 10_000


@contextmanager
def write_lock(folder: LabFolder) -> Iterator[bool]:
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


def extend(
    folder: LabFolder,
    cached: Cache | None,
    stretch: LogSegment,
    *,
    bookmark: bytes,
    state: LabState,
    basis: LogFingerprint,
    is_whole: bool,
) -> Cache:
    """`bookmark` is that of the stretch's end. `state` may be of a later place."""
    folder.cache.mkdir(mode=0o700, exist_ok=True)
    kept, size = list(cached.manifest.parts) if cached else [], stretch.size
    while kept and kept[-1].size < max(_GROWTH * size, _SMALLEST_PART):
        size += kept.pop().size
    part = CachedSegment(f"{stretch.end}-{secrets.token_hex(4)}", stretch.end, size)
    _write_part(folder, part, cached.layers() if cached else [], len(kept), stretch, state)
    (folder.cache / (bookmark_name := f"{part.name}.bookmark")).write_bytes(bookmark)

    parts, known = [*kept, part], cached.manifest.files if cached else {}
    names = [file_name(one, table) for one in parts for table in segments.STORED_TABLES]
    manifest = Manifest(
        code=code_digest(),
        basis=basis,
        parts=parts,
        files={name: known.get(name) or _stamp(folder, name) for name in [*names, bookmark_name]},
        bookmark=bookmark_name,
        sweep_groups=sweep_groups(state),
        redactions=len(state.redactions),
        is_withheld=folder.withheld.exists(),
        is_whole=is_whole,
    )
    extended = Cache(folder, manifest)
    save(folder, manifest)
    remove_all_but(folder, {MANIFEST, *manifest.files})
    return extended


def save(folder: LabFolder, manifest: Manifest) -> None:
    # After a power cut, the stamps show whatever did not reach the disk.
    replace_file(folder.cache / MANIFEST, msgspec.json.encode(manifest), durable=False)


def remove_all_but(folder: LabFolder, names: set[str]) -> None:
    with suppress(OSError):
        for path in folder.cache.iterdir():
            if path.name not in names:
                path.unlink()


def _write_part(
    folder: LabFolder,
    part: CachedSegment,
    earlier: list[segments.SegmentTables],
    n_kept: int,
    stretch: LogSegment,
    state: LabState,
) -> None:
    kept, absorbed = earlier[:n_kept], earlier[n_kept:]
    with connect() as connection, ExitStack() as files:
        catalog = Catalog(connection)

        def write(table: str, query: str) -> str:
            """Gives a query for what it wrote."""
            path = folder.cache / file_name(part, table)
            connection.execute(
                f"COPY ({catalog.prepare(query)}) TO {literal(path)} (FORMAT parquet)"
            )
            return parquet_query(files.enter_context(path.open("rb")).fileno())

        raw = [*absorbed, segments.raw_layer(stretch, state)]
        written = {table: write(table, segments.joined(raw, table)) for table in segments.RAW}
        only = segments.with_ancestors(stretch.touched, state) if earlier else None
        fresh = segments.derive(catalog, [*kept, written], only)
        for table in segments.DERIVED:
            write(table, segments.stacked([*absorbed, fresh], table))


def _stamp(folder: LabFolder, name: str) -> FileFingerprint:
    with (folder.cache / name).open("rb") as file:
        if found := fingerprint_file(file.fileno()):
            return found
    raise OSError(f"{name} shrank while it was read")


_DIGEST_BYTES = 32


def remembered(
    folder: LabFolder, manifest: Manifest, question: object, answer: Callable[[], Rows]
) -> Rows:
    """`question` holds all that the rows depend on, other than the cache's tables and code."""
    asked = sha256(ascii([manifest.bookmark, question]).encode()).digest()
    path = folder.cache / f"{asked[:16].hex()}.answer"
    with suppress(OSError):
        stored = path.read_bytes()
        if sha256(asked + stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return msgspec.msgpack.decode(stored[_DIGEST_BYTES:], type=Rows)
    rows = answer()
    with suppress(OSError, OverflowError):
        content = msgspec.msgpack.encode(rows)
        replace_file(path, sha256(asked + content).digest() + content, durable=False)
    return rows
