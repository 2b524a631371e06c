"""Adds a stretch of the log to the cache. One process writes at a time, and none waits for it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import msgspec

from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_groups import sweep_groups
from scoreledger.ledger.host import locks
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.replacing import replace_file
from scoreledger.ledger.sql import connect, literal
from scoreledger.projections import layers
from scoreledger.projections.cache.manifest import Basis, Manifest, Part, code_digest
from scoreledger.projections.cache.reading import MANIFEST, Cached, file_name, parquet_query
from scoreledger.projections.cache.stamps import Stamp, stamp
from scoreledger.projections.catalog import Catalog
from scoreledger.projections.staging import Stretch

# A new part takes in those before it that are not this many times larger, so there are few.
_GROWTH = 4
_SMALLEST_PART = 10_000


@contextmanager
def turn_to_write(folder: LabFolder) -> Iterator[bool]:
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
    cached: Cached | None,
    stretch: Stretch,
    *,
    bookmark: bytes,
    state: LabState,
    basis: Basis,
    is_whole: bool,
) -> Cached:
    """`bookmark` is that of the stretch's end. `state` may be of a later place."""
    folder.cache.mkdir(mode=0o700, exist_ok=True)
    kept, size = list(cached.manifest.parts) if cached else [], stretch.size
    while kept and kept[-1].size < max(_GROWTH * size, _SMALLEST_PART):
        size += kept.pop().size
    part = Part(f"{stretch.end}-{secrets.token_hex(4)}", stretch.end, size)
    _write_part(folder, part, cached.layers() if cached else [], len(kept), stretch, state)
    (folder.cache / (bookmark_name := f"{part.name}.bookmark")).write_bytes(bookmark)

    parts, known = [*kept, part], cached.manifest.files if cached else {}
    names = [file_name(one, table) for one in parts for table in layers.TABLES]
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
    extended = Cached(folder, manifest)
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
    part: Part,
    earlier: list[layers.Layer],
    n_kept: int,
    stretch: Stretch,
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

        raw = [*absorbed, layers.raw_layer(stretch, state)]
        written = {table: write(table, layers.joined(raw, table)) for table in layers.RAW}
        only = layers.with_ancestors(stretch.touched, state) if earlier else None
        fresh = layers.derive(catalog, [*kept, written], only)
        for table in layers.DERIVED:
            write(table, layers.stacked([*absorbed, fresh], table))


def _stamp(folder: LabFolder, name: str) -> Stamp:
    with (folder.cache / name).open("rb") as file:
        if found := stamp(file.fileno()):
            return found
    raise OSError(f"{name} shrank while it was read")
