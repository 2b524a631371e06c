"""Reads a lab or a bundle for its tables: what the cache has, and the events that came after."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import duckdb

from scoreledger.errors import VerificationError
from scoreledger.lab.cache import LogFingerprint, clear_cache, fingerprint_log, write_lock
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source, replay_lab
from scoreledger.lab.services import is_live
from scoreledger.lab.trusted_folders import is_trusted
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import sweep_groups
from scoreledger.ledger.replay_state import ReplayState
from scoreledger.ledger.saved_state import StateChanges
from scoreledger.projections.tables.cache import SegmentEnd, TableCache, extend_cache
from scoreledger.projections.tables.fold_rows import fold_rows
from scoreledger.projections.tables.segments import LogSegment

# Fewer events and trace entries than this are replayed sooner than a cache is written.
WORTH_CACHING = 2000


@dataclass(frozen=True)
class LoadedLog:
    cache: TableCache | None
    segments: Sequence[LogSegment]  # what follows the cache
    state: Callable[[], LabState]  # a call, since most reads of a cache need no fold
    is_live: bool
    is_partial: bool = False
    anchor: Note | None = None  # the checkpoint that its hashes were checked against
    source: Source | None = None  # for the payloads that the tables only name
    projections: Mapping[str, str] = field(default_factory=dict)  # a bundle's SQL, by name

    @property
    def is_small(self) -> bool:
        return not self.cache and sum(one.size for one in self.segments) < WORTH_CACHING


class _RedactedSinceError(Exception):
    """The cache may hold text that has been redacted."""


@asynccontextmanager
async def load(source: Source) -> AsyncIterator[LoadedLog]:
    """The segments last as long as the block."""
    with ExitStack() as files:
        place, brings_own_trust = source.place, source.key or source.published
        # Nothing vouches for a cache but that we wrote it.
        if isinstance(place, LabFolder) and not brings_own_trust and is_trusted(place):
            yield replace(await _load_lab(place, files), source=source)
            return
        segment = files.enter_context(LogSegment(0))
        async with source.replay(segment.add) as replay:
            await segment.fetch_payloads(replay)
        state, is_partial = replay.state, replay.state.held is not None
        loaded = LoadedLog(None, [segment], lambda: state, replay.is_live, is_partial)
        yield replace(loaded, anchor=replay.anchor, source=source, projections=replay.projections)


async def _load_lab(folder: LabFolder, files: ExitStack) -> LoadedLog:
    folder.must_exist()
    is_remote = isinstance(folder, RemoteLab)
    with write_lock(folder) as may_write:
        if opened := TableCache.open(folder):
            cache, log = opened
            manifest = cache.manifest
            if not is_remote and manifest.is_whole and log.has_same_content(manifest.log):
                if may_write and log != manifest.log:  # the lab was copied
                    cache.mark_current(log)
                live, anchor = is_live(folder), folder.read_checkpoint()
                return LoadedLog(cache, [], lambda: cache.replay_state().state, live, anchor=anchor)
            # Servers that were restored number their messages anew. A whole replay will tell.
            renumbered = [VerificationError] if is_remote else []
            with suppress(_RedactedSinceError, *renumbered):
                return await _catch_up(folder, cache, log if may_write else None, files)
        first = None
        if may_write:
            clear_cache(folder)
            with suppress(OSError):  # the replay will say what is missing
                first = fingerprint_log(folder, None)
        return await _catch_up(folder, None, first, files)


async def _catch_up(
    folder: LabFolder, cache: TableCache | None, log: LogFingerprint | None, files: ExitStack
) -> LoadedLog:
    """Replays what follows the cache. Given the `log`'s fingerprint, it also extends the cache."""
    segments = [files.enter_context(LogSegment(cache.end if cache else 0))]
    ends: list[SegmentEnd] = []

    def end_segment(reached: ReplayState) -> None:
        if log and (cache or segments[0].size >= WORTH_CACHING):
            fold = files.enter_context(fold_rows(reached.state, segments[0].touched))
            sweep_groups(reached.state)  # so that they are saved with it
            ends.append(SegmentEnd(StateChanges(reached), fold))
            segments.append(files.enter_context(LogSegment(segments[0].end)))

    async with replay_lab(
        folder,
        lambda record, event, state: segments[-1].add(record, event, state),
        start=cache.replay_state() if cache else None,
        at_checkpoint=end_segment,
    ) as replay:
        state = replay.state
        if cache and len(state.redactions) != cache.manifest.redactions:
            raise _RedactedSinceError
        for segment in segments:
            await segment.fetch_payloads(replay)
    is_whole = not segments[-1].size
    if log and ends:
        with suppress(OSError, duckdb.IOException):  # a full disk is no reason not to answer
            cache = extend_cache(
                folder, cache, segments[0], ends[0], state=state, log=log, is_whole=is_whole
            )
            del segments[0]
    elif log and cache and is_whole:
        cache.mark_current(log)
    newer = [one for one in segments if one.size]
    return LoadedLog(cache, newer, lambda: state, replay.is_live, anchor=replay.anchor)
