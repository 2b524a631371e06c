"""Opens the cache as it stands. Its files are held open, so nobody can take them from a reader."""

import os
import weakref
from contextlib import suppress

import msgspec

from scoreledger.ledger.bookmark import Bookmark
from scoreledger.ledger.errors import ScoreledgerError
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.projections.cache.manifest import Basis, Manifest, Part, basis_of, code_digest
from scoreledger.projections.cache.stamps import Stamp, stamp
from scoreledger.projections.layers import TABLES, Layer

MANIFEST = "manifest.json"
_ATTEMPTS = 3  # a writer may replace the files between two of our steps


class Cached:
    def __init__(self, folder: LabFolder, manifest: Manifest) -> None:
        self.manifest = manifest
        self._descriptors: dict[str, int] = {}
        weakref.finalize(self, _close_all, self._descriptors)
        for name in manifest.files:
            self._descriptors[name] = os.open(folder.cache / os.path.basename(name), os.O_RDONLY)

    @property
    def end(self) -> int:
        return self.manifest.parts[-1].end

    def stamps(self) -> dict[str, Stamp] | None:
        """None where a file was changed."""
        stamps = {}
        for name, earlier in self.manifest.files.items():
            found = stamp(self._descriptors[name], earlier)
            if found is None or found.size != earlier.size:
                return None
            stamps[name] = found
        return stamps

    def layer(self, part: Part) -> Layer:
        return {table: parquet_query(self._descriptors[file_name(part, table)]) for table in TABLES}

    def layers(self) -> list[Layer]:
        return list(map(self.layer, self.manifest.parts))

    def bookmark(self) -> Bookmark:
        name = self.manifest.bookmark
        return Bookmark.decode(os.pread(self._descriptors[name], self.manifest.files[name].size, 0))


def file_name(part: Part, table: str) -> str:
    return f"{part.name}.{table}.parquet"


def parquet_query(descriptor: int) -> str:
    """By descriptor, also because DuckDB takes * and [ in a path for a pattern."""
    return f"FROM read_parquet('/dev/fd/{descriptor}')"


def open_cache(folder: LabFolder) -> tuple[Cached, Basis] | None:
    """With the lab's basis today. None unless the cache is intact, and the log begins with it."""
    for _ in range(_ATTEMPTS):
        with suppress(OSError, msgspec.DecodeError, ScoreledgerError):
            manifest = msgspec.json.decode((folder.cache / MANIFEST).read_bytes(), type=Manifest)
            if (manifest.code, manifest.is_withheld) != (code_digest(), folder.withheld.exists()):
                return None
            cached, basis = Cached(folder, manifest), basis_of(folder, manifest.basis)
            anchor, stamps = folder.read_checkpoint(), cached.stamps()
            if not (basis and stamps and anchor and anchor.checkpoint.size >= cached.end):
                return None
            cached.manifest = msgspec.structs.replace(manifest, files=stamps)
            return cached, basis
    return None


def _close_all(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
