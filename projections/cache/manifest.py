"""The cache's index: its files, and the state of the lab that they were derived from."""

from functools import cache
from hashlib import sha256
from pathlib import Path

import duckdb
import msgspec

from scoreledger import ledger, projections
from scoreledger.ledger.fold.sweep_groups import SweepGroup
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.remote import RemoteLab
from scoreledger.projections.cache.stamps import Stamp, stamp


class Part(msgspec.Struct, frozen=True):
    """A layer on disk, with a file for each table."""

    name: str
    end: int
    size: int  # in events and trace entries


class Basis(msgspec.Struct, frozen=True):
    """The lab's files, from before its log was read."""

    blocks: dict[str, Stamp]
    trust: str  # a digest of the checkpoint and the public key

    def is_same(self, other: "Basis") -> bool:
        return (self.trust, self._digests()) == (other.trust, other._digests())

    def _digests(self) -> dict[str, str]:
        return {name: block.digest for name, block in self.blocks.items()}


class Manifest(msgspec.Struct, frozen=True):
    code: str
    basis: Basis
    parts: list[Part]
    files: dict[str, Stamp]
    bookmark: str
    sweep_groups: list[SweepGroup]  # they hold for as long as the log ends where the cache does
    redactions: int
    is_withheld: bool
    is_whole: bool  # whether the log ended at its checkpoint


def basis_of(folder: LabFolder, earlier: Basis | None) -> Basis | None:
    """None where the store has lost or changed any byte of `earlier`."""
    if isinstance(folder, RemoteLab):
        return Basis({}, "")  # it is not at hand, so every reading goes on from the cache's end
    trust = sha256()
    for path in (folder.checkpoint, folder.public_key):
        trust.update(path.read_bytes())
    known, blocks = earlier.blocks if earlier else {}, {}
    for path in folder.log_blocks():
        with path.open("rb") as block:
            if (found := stamp(block.fileno(), known.get(path.name))) is None:
                return None
        blocks[path.name] = found
    return None if known.keys() - blocks.keys() else Basis(blocks, trust.hexdigest())


@cache
def code_digest() -> str:
    """Any other release may derive other rows, so it builds a cache of its own."""
    digest = sha256(duckdb.__version__.encode())
    for package in (ledger, projections):
        for path in sorted(Path(package.__path__[0]).rglob("*")):
            if path.suffix in (".py", ".sql", ".toml"):
                digest.update(path.read_bytes())
    return digest.hexdigest()
