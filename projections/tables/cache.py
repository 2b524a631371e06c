"""The tables in a lab's cache: Parquet files for each segment of the log, and reports' rows."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from hashlib import sha256
from typing import NamedTuple

import duckdb
import msgspec

from scoreledger import ledger, projections
from scoreledger.lab.cache import (
    Cache,
    CachedSegment,
    LogFingerprint,
    Manifest,
    code_digest,
    fingerprint_file,
)
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import sweep_groups
from scoreledger.ledger.saved_state import StateChanges
from scoreledger.ledger.sql import connect
from scoreledger.projections.query_result import Rows
from scoreledger.projections.tables.keyed_files import read_keyed, write_keyed
from scoreledger.projections.tables.lazy_tables import Catalog, Queries
from scoreledger.projections.tables.parquet_files import write_parquet
from scoreledger.projections.tables.segments import (
    EPISODE_TABLES,
    LOG_TABLES,
    LogSegment,
    concatenated,
    episode_tables,
    latest_rows,
    whole_log,
)

_TABLES = (*LOG_TABLES, *EPISODE_TABLES)
# A new segment takes in those before it that are not this many times larger, so there are few.
_GROWTH = 4
_SMALLEST_SEGMENT = 10_000


class SegmentEnd(NamedTuple):
    """What a replay had come to at a segment's end. It may have gone on since."""

    state: StateChanges
    fold: Queries  # the rows of the episodes that the segment touches


class TableCache(Cache):
    def segments(self) -> list[Queries]:
        return [
            {table: _parquet_query(self._descriptors[one.file_name(table)]) for table in _TABLES}
            for one in self.manifest.segments
        ]

    def cached_report(self, key: object, compute: Callable[[], Rows]) -> Rows:
        """Kept until the cache next grows. `key` holds all else that the rows depend on."""
        asked = ascii([self.manifest.segments[-1].name, key]).encode()
        path = self._folder.cache / f"{sha256(asked).hexdigest()[:32]}.answer"
        if stored := read_keyed(path, asked):
            return msgspec.msgpack.decode(stored, type=Rows)
        rows = compute()
        with suppress(OverflowError):
            write_keyed(path, asked, msgspec.msgpack.encode(rows))
        return rows

    @staticmethod
    def _can_read(manifest: Manifest) -> bool:
        return Cache._can_read(manifest) and manifest.tables_code == _tables_code()


def extend_cache(
    folder: LabFolder,
    cache: TableCache | None,
    segment: LogSegment,
    at_end: SegmentEnd,
    *,
    state: LabState,
    log: LogFingerprint,
    is_whole: bool,
) -> TableCache:
    """`state` is that of the whole log, which may go on after the segment."""
    folder.cache.mkdir(mode=0o700, exist_ok=True)
    kept, size = list(cache.manifest.segments) if cache else [], segment.size
    while kept and kept[-1].size < max(_GROWTH * size, _SMALLEST_SEGMENT):
        size += kept.pop().size
    new = CachedSegment(f"{segment.end}-{secrets.token_hex(4)}", segment.end, size)
    earlier, added = cache.segments() if cache else [], segment.log_tables(state.redacted)
    _write_segment(folder, new, earlier[: len(kept)], earlier[len(kept) :], added, at_end.fold)
    at_end.state.write(
        folder.cache / new.state_file, cache.state_files[len(kept) :] if cache else []
    )

    segments, known = [*kept, new], cache.manifest.files if cache else {}
    names = [name for one in segments for name in (*map(one.file_name, _TABLES), one.state_file)]
    manifest = Manifest(
        fold_code=code_digest(ledger),
        tables_code=_tables_code(),
        log=log,
        segments=segments,
        files={name: known.get(name) or fingerprint_file(folder.cache / name) for name in names},
        sweep_groups=sweep_groups(state),
        redactions=len(state.redactions),
        is_withheld=folder.withheld.exists(),
        is_whole=is_whole,
    )
    extended = TableCache(folder, manifest)
    extended.save()
    return extended


def _write_segment(
    folder: LabFolder,
    new: CachedSegment,
    kept: list[Queries],
    merged: list[Queries],
    added: Queries,
    fold: Queries,
) -> None:
    """The new segment holds the `merged` ones and the `added` events, and follows the `kept`."""
    with connect(is_small=True) as connection, ExitStack() as files:
        catalog = Catalog(connection)

        def write(table: str, query: str) -> str:
            """Gives a query for what it wrote."""
            write_parquet(catalog, query, path := folder.cache / new.file_name(table))
            return _parquet_query(files.enter_context(path.open("rb")).fileno())

        written = {name: write(name, concatenated([*merged, added], name)) for name in LOG_TABLES}
        log = whole_log([*kept, written])
        fresh = episode_tables(catalog, log, fold, has_all_episodes=not (kept or merged))
        for table in fresh:
            write(table, latest_rows([*merged, fresh], table))


def _parquet_query(descriptor: int) -> str:
    """By descriptor, also because DuckDB takes * and [ in a path for a pattern."""
    return f"FROM read_parquet('/dev/fd/{descriptor}')"


def _tables_code() -> str:
    return f"{code_digest(projections)} {duckdb.__version__}"
