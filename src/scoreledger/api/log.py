"""`log`: the events of a lab or of one episode, as rows, as they come, or as signed records."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.ledger.events import episode_chain
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode
from scoreledger.ledger.records import Spool
from scoreledger.ledger.sql import literal
from scoreledger.projections.query_result import Rows
from scoreledger.runner.concurrency import run_blocking

if TYPE_CHECKING:
    from scoreledger.projections.database import Database

_POLL_SEC = 0.25


def events(database: "Database", episode: str | None) -> Rows:
    return _event_rows(database, episode and find_episode(database.state, episode))


def follow_events(lab: str, episode: str | None, progress: Callable[[str], None]) -> Iterator[Rows]:
    """The events so far, and then the new ones each time that the log grows.

    It waits for a lab that does not exist yet, and ends with the episode or the bundle.
    """
    from scoreledger.projections.database import DatabaseWatcher

    source = Source.at(lab)
    watcher, seen, start = DatabaseWatcher(source), None, 0
    while True:
        version, database = watcher.current()
        if database is None and seen is None:
            progress("there is no such lab yet: waiting for one")
        if database and version != seen:
            episode = episode and find_episode(database.state, episode)
            rows = _event_rows(database, episode, start)
            start = rows.values[-1][0] + 1 if rows.values else start
            yield rows
            is_bundle = not isinstance(source.place, LabFolder)
            if is_bundle or (episode and _has_ended(database.state, episode)):
                return
        seen = version
        time.sleep(_POLL_SEC)


def signed_records(lab: str, episode: str | None) -> Iterator[bytes]:
    """Lines as they are stored, without redacted payloads. The whole log is verified first."""

    async def verify(spool: Spool) -> LabState:
        async with Source.at(lab).replay(spool.add) as replay:
            return replay.state

    with Spool() as spool:
        state = run_blocking(verify(spool))
        chain = episode and episode_chain(find_episode(state, episode))
        for record in spool.records(without=state.redacted):
            if not chain or record.envelope.chain == chain:
                yield record.line()


def _event_rows(database: "Database", episode_id: str | None, start: int = 0) -> Rows:
    only = f"AND episode_id = {literal(episode_id)}" if episode_id else ""
    return database.rows(f"FROM events WHERE seq >= {start} {only} ORDER BY seq")


def _has_ended(state: LabState, episode_id: str) -> bool:
    episode = state.episodes[episode_id]
    if episode.is_sealed:
        return episode.is_settled(episode.current.start.retry)
    return episode.status == "cancelled" and not episode.epoch_is_open
