"""Stores a try's entries as compact batches, holding no more than one in memory."""

from collections.abc import Iterable, Iterator

import msgspec

from scoreledger.judge.protocol import TraceBatch
from scoreledger.ledger.payloads import Put
from scoreledger.ledger.traces import MAX_BATCH_BYTES, Compactor, TraceEntry, pack
from scoreledger.runner.lab_session import Session
from scoreledger.runner.traces.agent_events import KEPT_CHARS, unreadable

_BATCH_BYTES = 2 * 2**20
MAX_ENTRY_BYTES = MAX_BATCH_BYTES - 2 * _BATCH_BYTES


async def store_trace(
    session: Session, entries: Iterable[TraceEntry], first: int = 0
) -> tuple[TraceBatch, ...]:
    """`entries` are read in a thread. `first` is the number of the first in its try."""

    def store(put: Put) -> tuple[TraceBatch, ...]:
        batches = compact_batches(entries, first)
        return tuple((put(pack(batch)), len(batch)) for batch in batches)

    return await session.blobs.fill_from_thread(session.salt_key, store)


def compact_batches(entries: Iterable[TraceEntry], first: int = 0) -> Iterator[list[TraceEntry]]:
    compactor, batch, size = Compactor(), [], 0
    for n, whole in enumerate(entries, first):
        entry = compactor.rewrite(n, whole)
        if len(encoded := msgspec.json.encode(entry)) > MAX_ENTRY_BYTES:
            encoded = msgspec.json.encode(whole)[:KEPT_CHARS]
            why = f"it is over {MAX_ENTRY_BYTES >> 20} MiB"
            compactor = Compactor()  # nothing may refer to what is left out
            cut = unreadable(whole.file, whole.line, encoded.decode(errors="replace"), why)
            entry = compactor.rewrite(n, cut)
        batch.append(entry)
        if (size := size + len(encoded)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
