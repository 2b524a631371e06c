"""What the proofs of a partial bundle need of the whole log, taken from the stored `events`.

Nothing here is taken on trust: a proof that is made from a wrong row fails against the signed root.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.ledger.bundle.excerpt_proofs import ChainEnd, ExcerptProver, LoggedCheckpoints
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.events import CheckpointLogged, Receipt
from scoreledger.ledger.merkle import Prover
from scoreledger.ledger.sql import Connection, connect, literals
from scoreledger.projections.tables.loader import load
from scoreledger.projections.tables.segments import concatenated, read_events

_ROWS_AT_ONCE = 10_000


class LogOutline:
    def __init__(self, connection: Connection, events: str, anchor: Note) -> None:
        self._connection = connection
        self._events = events
        logged = f"""
            FROM ({events}) WHERE seq < {anchor.checkpoint.size}
            AND type IN ('{CheckpointLogged.TYPE}', '{Receipt.TYPE}') ORDER BY seq
        """
        self._checkpoints = LoggedCheckpoints(read_events(connection, logged))
        # Where a partial bundle would end. The lab's own checkpoint will do only in format 1.
        self.end = anchor if anchor.checkpoint.heads_root else self._checkpoints.latest

    def prover(self, size: int) -> ExcerptProver:
        """For the log's first `size` events."""
        events, leaves = f"({self._events}) WHERE seq < {size}", bytearray()
        for rows in self._batches(f"SELECT unhex(hash) FROM {events} ORDER BY seq"):
            leaves += b"".join([leaf for (leaf,) in rows])
        prover = ExcerptProver(self._checkpoints, Prover(leaves))
        sizes = literals(map(str, {*self._checkpoints.sizes(), size}))
        ends = f"""
            WITH sizes (size) AS ({sizes})
            SELECT max(seq), chain, max(index) + 1, any_value(alias)
            FROM (SELECT seq, chain, index, alias FROM {events})
            ASOF JOIN sizes ON seq < size::BIGINT
            GROUP BY chain, size ORDER BY 1
        """
        for rows in self._batches(ends):
            for row in rows:
                prover.add(ChainEnd(*row))
        return prover

    def _batches(self, query: str) -> Iterator[list[tuple[Any, ...]]]:
        self._connection.execute(query)
        while rows := self._connection.fetchmany(_ROWS_AT_ONCE):
            yield rows


@asynccontextmanager
async def open_outline(folder: LabFolder) -> AsyncIterator[LogOutline]:
    async with load(Source(folder)) as loaded:
        assert loaded.anchor is not None
        cached = loaded.cache.segments() if loaded.cache else []
        newer = [segment.log_tables(()) for segment in loaded.segments]
        with connect(is_small=loaded.is_small) as connection:
            yield LogOutline(connection, concatenated([*cached, *newer], "events"), loaded.anchor)
