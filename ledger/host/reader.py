"""Reads a lab's whole log, verified and folded. It needs the server, but no judge and no secret."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

from scoreledger.ledger.bookmark import Bookmark
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.errors import VerificationError, system_error
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.judge_process import judge_service, restore_public_key
from scoreledger.ledger.host.scout import Errand, scout
from scoreledger.ledger.host.server import EmbeddedServer
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.records import Record
from scoreledger.ledger.replayed import Payloads, Replay, Visit
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.reading import LogReader
from scoreledger.ledger.verifier import LogVerifier

_FIRST_CHECKPOINT_WAIT_SEC = 5.0  # another command may be making the lab just now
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
    key = key or public_key_of(folder)
    # Read before the log, which can then only be longer.
    anchor = await checkpoint_of(folder)
    verifier = LogVerifier(key, [*published, anchor], every_signature=every_signature)
    state = start.state if start else LabState()
    after, progress = (start.message, start.progress) if start else (0, None)
    # Each checkpoint is checked here, so a scout stops short of the first.
    until = min(note.checkpoint.size for note in (*published, anchor)) - _MOST_IN_A_MESSAGE

    def mark(message: int) -> None:
        if verifier.size == anchor.checkpoint.size:
            at_checkpoint(Bookmark(message, verifier.progress(), state))

    def take(record: Record, _: int = 0) -> None:
        if not to_checkpoint or verifier.size <= anchor.checkpoint.size:
            event = record.event()
            state.apply(event)
            visit(record, event, state)

    with server_for(folder) as server:
        is_live = judge_service(folder).has_users()
        if until - (progress.tree.size if progress else 0) >= _WORTH_A_SCOUT:
            errand = Errand(folder.root, after, progress, until, every_signature)
            after, progress = await scout(errand, take)
        if progress and progress.keys:
            verifier.resume(progress)
        async with server.link("auditor") as link:
            await LogReader(link, verifier, after).catch_up(take, mark)
            state.finish(lambda _: folder.withheld.exists())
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
                is_live=is_live,
            )


def read_lab(folder: LabFolder) -> Replay:
    """For the log alone: its blobs cannot be read once this has returned."""

    async def read() -> Replay:
        async with replay_lab(folder) as replay:
            return replay

    return asyncio.run(read())


def public_key_of(folder: LabFolder) -> PublicKey:
    if not folder.public_key.exists():
        restore_public_key(folder)
    return folder.read_public_key()


async def checkpoint_of(folder: LabFolder) -> Note:
    deadline = time.monotonic() + _FIRST_CHECKPOINT_WAIT_SEC
    while (checkpoint := folder.read_checkpoint()) is None:
        if not judge_service(folder).is_running() or time.monotonic() > deadline:
            raise VerificationError(
                f"{folder.checkpoint} is missing, so a lost tail would not show: restore it, or "
                "run `scoreledger resume`, which logs the loss and signs a new one"
            )
        await asyncio.sleep(0.01)
    return checkpoint


@contextmanager
def server_for(folder: LabFolder) -> Iterator[EmbeddedServer]:
    server = EmbeddedServer(folder)
    try:
        folder.create()
        with server.in_use():
            yield server
    except OSError as error:
        raise system_error(error) from error
