"""Each event's place and hash, from the stored `events`, for the proofs of a partial bundle.

They need not be trusted: a proof that is made from a wrong row fails against the signed root.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from itertools import chain

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.ledger.bundle.excerpt_proofs import Leaf
from scoreledger.ledger.sql import connect
from scoreledger.projections.tables.loader import load
from scoreledger.projections.tables.segments import concatenated

_ROWS_AT_ONCE = 10_000


@asynccontextmanager
async def stored_leaves(folder: LabFolder) -> AsyncIterator[Iterator[Leaf]]:
    """In the log's order."""
    async with load(Source(folder)) as loaded:
        cached = loaded.cache.segments() if loaded.cache else []
        events = concatenated(cached + [one.log_tables(()) for one in loaded.segments], "events")
        with connect(is_small=True) as connection:
            connection.execute(f"SELECT chain, index, alias, unhex(hash) FROM ({events})")
            yield chain.from_iterable(iter(partial(connection.fetchmany, _ROWS_AT_ONCE), []))
