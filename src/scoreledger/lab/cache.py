"""What was derived from a lab's log, up to a checkpoint: the replay's state, and the tables.

The manifest lists the files, with fingerprints of them and of the log that they were made from.
The cache grows by one segment at a time. One process writes it, and no other waits for that one.
Deleting it changes no answer.
"""

import functools
import os
import sqlite3
import weakref
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import Self

import msgspec
from msgspec.structs import replace

from scoreledger import ledger
from scoreledger.errors import ScoreledgerError
from scoreledger.files import replace_file
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.trusted_folders import is_trusted
from scoreledger.ledger.fold.sweep_membership import SweepGroup
from scoreledger.ledger.replay_state import ReplayState
from scoreledger.ledger.saved_state import StateFile, load_state
from scoreledger.system import locks

_MANIFEST = "manifest.json"
_OPEN_ATTEMPTS = 3  # a writer may replace the files between two of our steps
_CHUNK_BYTES = 2**20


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

    @property
    def state_file(self) -> str:
        return f"{self.name}.state"


class Manifest(msgspec.Struct, frozen=True):
    fold_code: str  # any other release may derive something else, so it builds a cache of its own
    tables_code: str
    log: LogFingerprint
    segments: list[CachedSegment]
    files: dict[str, FileFingerprint]
    sweep_groups: Sequence[SweepGroup]  # they hold for as long as the log ends where the cache does
    redactions: int
    is_withheld: bool
    is_whole: bool  # whether the log ended at its checkpoint


class Cache:
    """Its files are held open, so that no writer can take them from a reader."""

    def __init__(self, folder: LabFolder, manifest: Manifest) -> None:
        self.manifest = manifest
        self._folder = folder
        self._descriptors: dict[str, int] = {}
        weakref.finalize(self, _close_all, self._descriptors)
        for name in manifest.files:
            self._descriptors[name] = os.open(folder.cache / os.path.basename(name), os.O_RDONLY)
        self.state_files = [StateFile(folder.cache / one.state_file) for one in manifest.segments]

    @classmethod
    def open(cls, folder: LabFolder) -> tuple[Self, LogFingerprint] | None:
        """With the log's fingerprint. None unless it is intact and the log begins with it."""
        for _ in range(_OPEN_ATTEMPTS):
            with suppress(OSError, msgspec.DecodeError, sqlite3.Error, ScoreledgerError):
                text = (folder.cache / _MANIFEST).read_bytes()
                manifest = msgspec.json.decode(text, type=Manifest)
                if not cls._can_read(manifest) or manifest.is_withheld != folder.withheld.exists():
                    return None
                cache, log = cls(folder, manifest), fingerprint_log(folder, manifest.log)
                note = folder.read_checkpoint()
                if log and note and note.checkpoint.size >= cache.end and cache._check_files():
                    return cache, log
                return None
        return None

    @property
    def end(self) -> int:
        return self.manifest.segments[-1].end

    def replay_state(self) -> ReplayState:
        return load_state(self.state_files)

    def save(self) -> None:
        """Makes it the lab's cache, and removes the files of earlier ones."""
        self._write(self.manifest)
        # Projections continue from their saved states, unless those predate a redaction.
        states = self._folder.cache.glob(f"*.{self.manifest.redactions}.projection")
        keep = {_MANIFEST, *self.manifest.files, *(one.name for one in states)}
        clear_cache(self._folder, keep)

    def mark_current(self, log: LogFingerprint) -> None:
        """For a log with no new events, whose files were copied or touched."""
        with suppress(OSError):
            self._write(replace(self.manifest, log=log, is_whole=True))

    @staticmethod
    def _can_read(manifest: Manifest) -> bool:
        return manifest.fold_code == code_digest(ledger)

    def _check_files(self) -> bool:
        """Whether they are as they were written. Copies get new fingerprints."""
        files = {}
        for name, earlier in self.manifest.files.items():
            found = _fingerprint(self._descriptors[name], earlier)
            if found is None or found.size != earlier.size:
                return False
            files[name] = found
        self.manifest = replace(self.manifest, files=files)
        return True

    def _write(self, manifest: Manifest) -> None:
        # After a power cut, the fingerprints show whatever did not reach the disk.
        replace_file(self._folder.cache / _MANIFEST, msgspec.json.encode(manifest), durable=False)


def saved_position(folder: LabFolder) -> ReplayState | None:
    """Nothing vouches for it but that we wrote it, and that the log's files have only grown."""
    if isinstance(folder, RemoteLab) or not is_trusted(folder):
        return None
    return opened[0].replay_state() if (opened := Cache.open(folder)) else None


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


def clear_cache(folder: LabFolder, keep: Container[str] = ()) -> None:
    with suppress(OSError):
        for path in folder.cache.iterdir():
            if path.name not in keep:
                path.unlink()


@functools.cache
def code_digest(package: ModuleType) -> str:
    digest = sha256()
    for path in sorted(Path(package.__path__[0]).rglob("*")):
        if path.suffix in (".py", ".sql", ".toml"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def fingerprint_file(path: Path) -> FileFingerprint:
    with path.open("rb") as file:
        if found := _fingerprint(file.fileno()):
            return found
    raise OSError(f"{path.name} shrank while it was read")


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


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
