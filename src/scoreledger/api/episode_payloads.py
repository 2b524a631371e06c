"""Reads what the tables only name from the log, such as a submission's bytes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from scoreledger.errors import RedactedError
from scoreledger.lab.reader import Source, replay_chains
from scoreledger.ledger import events as ev
from scoreledger.ledger.blob_references import BlobReferences
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.records import Head
from scoreledger.ledger.salted_payloads import PayloadReader
from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database

type Contents = Mapping[str, bytes | None]  # by ref. None where it was redacted.


@dataclass(frozen=True)
class Payloads:
    """What an EpisodeReader fetched, and what it verified on the way."""

    contents: Contents
    keys: list[PublicKey]
    anchor: Note  # the log's latest checkpoint
    events: int
    blobs: int
    withholds: bool  # whether a bundle leaves out a task's hidden data


class EpisodeReader:
    """It queries the tables only when it is made, so `read` can run while they are replaced."""

    def __init__(self, source: Source, database: Database, episodes: Collection[str]) -> None:
        self._source, self._state = source, database.state
        heads = database.rows(f"""
            SELECT chain, max(index) + 1, arg_max(hash, index), max(seq)
            FROM events WHERE episode_id IN ({literals(episodes)}) GROUP BY chain ORDER BY chain
        """).values
        self._heads = {chain: Head(length, hash_) for chain, length, hash_, _ in heads}
        self.end: int = max((seq + 1 for *_, seq in heads), default=0)

    async def read(self, refs: Collection[str] = (), *, verify: bool = False) -> Payloads:
        """Fetches payloads. With `verify`, it checks every byte of its events and files too."""
        contents: dict[str, bytes | None] = {}
        references, wanted = BlobReferences(), set(refs)

        def visit(event: ev.Event) -> None:
            references.note(event, self._state.specs.__contains__)
            contents.update((ref, data) for ref, data in event.payloads.items() if ref in wanted)

        reading = replay_chains(
            self._source,
            self._state,
            self._heads,
            visit,
            signatures="unhashed" if verify else "last",
        )
        async with reading as replay:
            for ref in wanted:
                try:
                    contents[ref] = await replay.content(ref, contents.get(ref))
                except RedactedError:
                    contents[ref] = None
            blobs, withheld = set[str](), set[str]()
            if verify:
                walked = await references.walk(replay, PayloadReader.check)
                blobs, withheld = walked.blobs, walked.withheld
        keys = list(replay.keys)
        return Payloads(contents, keys, replay.anchor, replay.events, len(blobs), bool(withheld))
