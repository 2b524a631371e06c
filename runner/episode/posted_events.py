"""The events that an agent posts while it works. They are the first entries of its trace.

Post one JSON object, a list, or one object a line. Only `event_type` is required. `timestamp`,
`iteration`, `data` and any other keys are kept. Events appear at once in the table `agent_events`,
and failure rules read them.

A Harbor agent may also write events to `agent-runtime.jsonl` in its `logs_dir`. That file is read
when the agent ends, skipping any `event_id` that was posted.
"""

import asyncio
import secrets
from collections.abc import Iterable
from contextlib import aclosing
from functools import partial
from itertools import batched

import msgspec

from scoreledger.judge import protocol as p
from scoreledger.ledger.salted_payloads import Blob, read_ahead
from scoreledger.ledger.traces import TraceEntry, pack, unpack
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.lab_session import Session
from scoreledger.runner.traces.entries import store_trace

_HELD_PER_BATCH = 100


class LiveTrace:
    def __init__(self, session: Session, epoch: Epoch) -> None:
        self._session = session
        self._epoch = epoch
        self._lock = asyncio.Lock()
        self._is_closed = False
        self._held: list[TraceEntry] | None = None

    def hold(self) -> None:
        """While an agent catches up, it finds only the events that it has posted again."""
        self._held = []

    async def release(self) -> None:
        """Ends the hold. A resumed try has logged the held events, and a new fork has not."""
        held, self._held = self._held or [], None
        for batch in () if self._epoch.standing.trace_entries else batched(held, _HELD_PER_BATCH):
            await self.add(secrets.token_hex(16), list(batch))

    async def add(self, request: str, entries: list[TraceEntry]) -> bool:
        """Returns False once the agent has ended."""
        async with self._lock:
            if self._held is not None:
                self._held += entries
            elif entries and not self._is_closed:
                blob = Blob.salted(pack(entries), self._session.salt_key)
                await self._session.blobs.put(blob)
                batch = blob.ref, len(entries)
                await self._epoch.ask(lambda fence: p.LogTrace(fence, request, batch))
            return not self._is_closed

    async def batches(self) -> list[str]:
        """The refs of this try's batches, including those from earlier epochs."""
        refs: list[str] = []
        while True:
            reply = await self._epoch.ask(partial(p.ListTrace, start=len(refs)))
            assert isinstance(reply, p.TraceRefs)
            if not reply.page:
                return refs
            refs += reply.page

    async def entries(self) -> list[TraceEntry]:
        if self._held is not None:
            return self._held
        refs = await self.batches()
        async with aclosing(read_ahead(refs, self._session.blobs.get)) as batches:
            return [entry async for batch in batches for entry in unpack(batch)]

    async def close(self, ending: p.Ending, from_files: Iterable[TraceEntry]) -> p.Ending:
        """Returns the ending with the rest of the trace. Posted events are not repeated."""
        async with self._lock:
            self._is_closed = True
        first = (await self._epoch.refresh()).trace_entries
        posted = set(map(_event_id, await self.entries() if first else ())) - {None}
        rest = (entry for entry in from_files if _event_id(entry) not in posted)
        trace = await store_trace(self._session, rest, first)
        return msgspec.structs.replace(ending, trace=trace, trace_from=first)


def _event_id(entry: TraceEntry) -> tuple[str, str] | None:
    name = (entry.extra or {}).get("event_id")
    return None if name is None else (entry.type, str(name))
