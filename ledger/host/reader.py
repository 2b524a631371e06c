"""Reads a lab's whole log, verified and folded. It needs the server, but no judge and no secret."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from scoreledger.ledger.bookmark import Bookmark
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.host.access import link_to, store_in_use
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.judge_process import is_live
from scoreledger.ledger.host.remote import RemoteLab
from scoreledger.ledger.host.scout import Errand, scout
from scoreledger.ledger.host.trust import pin, trust_in
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.records import Record
from scoreledger.ledger.replayed import Payloads, Replay, Visit
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.reading import LogReader
from scoreledger.ledger.verifier import LogVerifier

_WORTH_A_SCOUT = 30_000  # events
_MOST_IN_A_MESSAGE = 4000


@asynccontextmanager
async def replay_lab(
    folder: LabFolder,
    visit: Visit = lambda *_: None,
    *,
    key: PublicKey | None = None,
    published: Sequence[Note] = (),
    every_signature: bool = False,
    to_checkpoint: bool = False,
    start: Bookmark | None = None,
    at_checkpoint: Callable[[Bookmark], None] = lambda _: None,
) -> AsyncIterator[Replay]:
    """What `visit` gathers can be trusted once the block is entered, and no sooner.

    With `to_checkpoint`, events that the lab's checkpoint does not cover yet are not folded.
    `start` is what `at_checkpoint` was once given. It may not lie after the lab's checkpoint.
    """
    folder.must_exist()
    state = start.state if start else LabState()
    after, progress = (start.message, start.progress) if start else (0, None)

    def mark(message: int) -> None:
        if verifier.size == anchor.checkpoint.size:
            at_checkpoint(Bookmark(message, verifier.progress(), state))

    def take(record: Record, _: int = 0) -> None:
        if not to_checkpoint or verifier.size <= anchor.checkpoint.size:
            event = record.event()
            state.apply(event)
            visit(record, event, state)

    async with AsyncExitStack() as stack:
        stack.enter_context(store_in_use(folder))
        link = await stack.enter_async_context(link_to(folder, "auditor"))
        trusted, anchor, earlier = await trust_in(folder, link, key)
        known = progress.tree.size if progress else 0
        anchors = [*published, *(one for one in earlier if one.checkpoint.size >= known), anchor]
        verifier = LogVerifier(trusted, anchors, every_signature=every_signature)
        was_live = is_live(folder)
        # Each checkpoint is checked here, so a scout stops short of the first.
        until = min(note.checkpoint.size for note in anchors) - _MOST_IN_A_MESSAGE
        if until - known >= _WORTH_A_SCOUT:
            errand = Errand(folder, after, progress, until, every_signature)
            after, progress = await scout(errand, take)
        if progress and progress.keys:
            verifier.resume(progress)
        await LogReader(link, verifier, after).catch_up(take, mark)
        state.finish(lambda _: folder.withheld.exists())
        if isinstance(folder, RemoteLab) and key is None:
            pin(folder, verifier.keys[-1], anchor)
        yield Replay(
            state=state,
            keys=verifier.keys,
            events=verifier.size,
            last_time=verifier.last_time,
            anchor=anchor,
            blobs=Payloads(BlobStore(link), state.redacted),
            hidden=Payloads(BlobStore(link, names.HIDDEN), state.redacted),
            may_withhold=folder.withheld.exists(),
            anchored=verifier.anchored(published),
            is_live=was_live,
            reads_hidden=link.api == names.JETSTREAM,
        )


def read_lab(folder: LabFolder) -> Replay:
    """For the log alone: its blobs cannot be read once this has returned."""

    async def read() -> Replay:
        async with replay_lab(folder) as replay:
            return replay

    return asyncio.run(read())
