"""Brings a log's layers up to date: those in the cache, and the events that came after them."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

import duckdb
from msgspec.structs import replace

from scoreledger.errors import VerificationError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.judge_process import is_live
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.lab.trusted_folders import is_trusted
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.replay import ReplayState
from scoreledger.projections.tables import cache
from scoreledger.projections.tables.cache import Cache, LogFingerprint, fingerprint_log, open_cache
from scoreledger.projections.tables.segments import LogSegment

# Fewer events and trace entries than this are replayed sooner than a cache is written.
WORTH_CACHING = 2000


@dataclass(frozen=True)
class LoadedLog:
    cached: Cache | None
    stretches: Sequence[LogSegment]  # what follows the cache
    state: Callable[[], LabState]
    is_live: bool
    is_partial: bool = False

    @property
    def is_small(self) -> bool:
        return not self.cached and sum(one.size for one in self.stretches) < WORTH_CACHING


class _RedactedSinceError(Exception):
    """The cache may hold text that has been redacted."""


@asynccontextmanager
async def load(source: Source) -> AsyncIterator[LoadedLog]:
    """The stretches last as long as the block."""
    with ExitStack() as files:
        place, is_checked_anew = source.place, source.key or source.published
        # Nothing vouches for a cache but that we wrote it.
        if isinstance(place, LabFolder) and not is_checked_anew and is_trusted(place):
            yield await _load_lab(place, files)
            return
        stretch = files.enter_context(LogSegment(0))
        async with source.replay(stretch.add) as replay:
            await stretch.finish(replay.blobs)
        state = replay.state
        yield LoadedLog(None, [stretch], lambda: state, replay.is_live, state.held is not None)


async def _load_lab(folder: LabFolder, files: ExitStack) -> LoadedLog:
    folder.must_exist()
    is_remote = isinstance(folder, RemoteLab)
    with cache.write_lock(folder) as may_write:
        if opened := open_cache(folder):
            cached, basis = opened
            if not is_remote and cached.manifest.is_whole and basis.is_same(cached.manifest.basis):
                if may_write and basis != cached.manifest.basis:  # the lab was copied
                    _renew(folder, cached, basis)
                return LoadedLog(cached, [], lambda: cached.bookmark().state, is_live(folder))
            # Servers that were restored number their messages anew. A whole replay will tell.
            with suppress(_RedactedSinceError, *[VerificationError] * is_remote):
                return await _catch_up(folder, cached, basis if may_write else None, files)
        if not may_write:
            return await _catch_up(folder, None, None, files)
        cache.remove_all_but(folder, set())
        return await _catch_up(folder, None, _first_basis(folder), files)


async def _catch_up(
    folder: LabFolder, cached: Cache | None, basis: LogFingerprint | None, files: ExitStack
) -> LoadedLog:
    """Without a `basis`, the cache is left as it is."""
    from scoreledger.lab.reader import replay_lab

    stretches = [files.enter_context(LogSegment(cached.end if cached else 0))]
    bookmarks: list[bytes] = []

    def split(bookmark: ReplayState) -> None:
        if basis and (cached or stretches[0].size >= WORTH_CACHING):
            bookmarks.append(bookmark.encode())
            stretches.append(files.enter_context(LogSegment(stretches[0].end)))

    async with replay_lab(
        folder,
        lambda record, event, state: stretches[-1].add(record, event, state),
        start=cached.bookmark() if cached else None,
        at_checkpoint=split,
    ) as replay:
        state = replay.state
        if cached and len(state.redactions) != cached.manifest.redactions:
            raise _RedactedSinceError
        for stretch in stretches:
            await stretch.finish(replay.blobs)
    is_whole = not stretches[-1].size
    if basis and bookmarks:
        with suppress(OSError, duckdb.IOException):  # a full disk is no reason not to answer
            cached = cache.extend(
                folder,
                cached,
                stretches[0],
                bookmark=bookmarks[0],
                state=state,
                basis=basis,
                is_whole=is_whole,
            )
            del stretches[0]
    elif basis and cached and is_whole:
        _renew(folder, cached, basis)
    return LoadedLog(cached, [one for one in stretches if one.size], lambda: state, replay.is_live)


def _first_basis(folder: LabFolder) -> LogFingerprint | None:
    try:
        return fingerprint_log(folder, None)
    except OSError:  # the replay will say what is missing
        return None


def _renew(folder: LabFolder, cached: Cache, basis: LogFingerprint) -> None:
    """The log is the same, and its files are stamped anew."""
    with suppress(OSError):
        cache.save(folder, replace(cached.manifest, basis=basis, is_whole=True))
