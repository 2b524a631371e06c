"""What the tables only name: submitted bytes, agents' settings, and the signatures on them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.errors import RedactedError
from scoreledger.ledger.inventory import Inventory
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.records import Head
from scoreledger.ledger.rereading import reread
from scoreledger.ledger.source import Source
from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.rows import Record

type Contents = Mapping[str, bytes | None]  # by ref. None where it was redacted.


class Stored(NamedTuple):
    contents: Contents
    keys: list[PublicKey]
    anchor: Note
    events: int
    blobs: int
    withholds: bool


class Errand:
    """It asks the tables all that it needs when it is made, so it can run while they change."""

    def __init__(self, source: Source, database: Database, episodes: Collection[str]) -> None:
        self._source, self._state = source, database.state
        heads = database.rows(f"""
            SELECT chain, max(index) + 1, arg_max(hash, index), max(seq)
            FROM events WHERE episode_id IN ({literals(episodes)}) GROUP BY chain ORDER BY chain
        """).values
        self._heads = {chain: Head(length, hash_) for chain, length, hash_, _ in heads}
        self.end: int = max((seq + 1 for *_, seq in heads), default=0)

    async def run(self, refs: Collection[str] = (), *, verify: bool = False) -> Stored:
        """Fetches payloads. With `verify`, it checks every signature and stored file too."""
        contents: dict[str, bytes | None] = {}
        inventory, wanted = Inventory(), set(refs) - self._state.redacted.keys()

        def visit(event: ev.Event) -> None:
            inventory.note(event, self._state.specs.__contains__)
            contents.update((ref, data) for ref, data in event.payloads.items() if ref in wanted)

        reading = reread(self._source, self._state, self._heads, visit, every_signature=verify)
        async with reading as replay:
            for ref in set(refs) - contents.keys():
                try:
                    contents[ref] = await replay.blobs.get_submission(ref)
                except RedactedError:
                    contents[ref] = None
            blobs, withheld = set[str](), set[str]()
            if verify:
                walked = await inventory.walk(replay, lambda shelf, ref: shelf.shelf.check(ref))
                blobs, withheld = walked.blobs, walked.withheld
        keys = list(replay.keys)
        return Stored(contents, keys, replay.anchor, replay.events, len(blobs), bool(withheld))


def sent(database: Database, episodes: Collection[str], condition: str = "true") -> list[Record]:
    """Submissions, each with its verdict and the one before it in its try."""
    return database.rows(f"""
        WITH own AS (
            SELECT *, (body ->> 'n')::BIGINT AS n FROM events
            WHERE episode_id IN ({literals(episodes)}) AND type IN ('submission', 'verdict')
        ),
        submitted AS (
            SELECT episode_id, try_number, index, n, time, (body ->> 't')::DOUBLE AS t,
                body ->> 'content_ref' AS ref, (body ->> 'size')::BIGINT AS size,
                lag(index) OVER in_order AS previous, lead(index) OVER in_order AS next,
                lag(ref) OVER in_order AS previous_ref, lag(size) OVER in_order AS previous_size
            FROM own WHERE type = 'submission'
            WINDOW in_order AS (PARTITION BY episode_id, try_number ORDER BY index)
        )
        SELECT submitted.*, verdicts.body AS verdict, verdicts.notes
        FROM (FROM submitted WHERE {condition}) AS submitted
        LEFT JOIN (FROM own WHERE type = 'verdict') AS verdicts USING (episode_id, try_number, n)
        ORDER BY episode_id, submitted.index
    """).records()
