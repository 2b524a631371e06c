"""Reads the log of a lab or a bundle, verified and folded. It needs no judge and no secret."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from scoreledger.errors import InputError, VerificationError
from scoreledger.files import user_path
from scoreledger.lab.bulk_connection import connect_in_bulk
from scoreledger.lab.cache import saved_position
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab, lab_at
from scoreledger.lab.pinned_keys import load_anchors, pin
from scoreledger.lab.services import connect_to, is_live, store_in_use
from scoreledger.lab.trusted_folders import is_trusted
from scoreledger.ledger import parallel_parsing
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.events import LAB_CHAIN, Event, episode_chain
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.records import Head, Record
from scoreledger.ledger.replay_state import Replay, ReplayState, Visit
from scoreledger.ledger.salted_payloads import BlobSource, PayloadReader
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.log import LogReader, read_chain
from scoreledger.ledger.verifier import ChainVerifier, LedgerVerifier, LogVerifier, Signatures

# Set while a user's code runs that must see only a part of the log.
WHY_NO_LOG_MAY_BE_OPENED = ContextVar[str | None]("why_no_log_may_be_opened", default=None)


@dataclass(frozen=True)
class Source:
    """Where a log is read from, and the key and the checkpoints that the reader was given."""

    place: LabFolder | Path  # a lab, or a bundle's file
    key: PublicKey | None = None
    published: Sequence[Note] = ()

    def __post_init__(self) -> None:
        if why := WHY_NO_LOG_MAY_BE_OPENED.get():
            raise InputError(why)

    @classmethod
    def at(
        cls,
        location: str | os.PathLike[str],
        key: PublicKey | None = None,
        published: Sequence[Note] = (),
    ) -> "Source":
        if "://" in str(location):
            return cls(lab_at(location), key, published)
        path = user_path(location)
        is_bundle = os.path.isfile(path) or (path.suffix.lower() == ".zip" and not path.is_dir())
        return cls(path if is_bundle else lab_at(path), key, published)

    @property
    def is_own(self) -> bool:
        """Whether this is a lab in a folder whose code may run as the reader."""
        return not isinstance(self.place, Path | RemoteLab) and is_trusted(self.place)

    def replay(
        self, visit: Visit | None = None, *, signatures: Signatures = "last"
    ) -> AbstractAsyncContextManager[Replay]:
        """What `visit` gathers can be trusted once the block is entered, and no sooner."""
        if isinstance(self.place, Path):
            from scoreledger.ledger.bundle.reader import replay_bundle

            return replay_bundle(
                self.place, visit or (lambda *_: None), self.key, self.published, signatures
            )
        return replay_lab(
            self.place,
            visit,
            key=self.key,
            published=self.published,
            signatures=signatures,
        )


def read_lab(folder: LabFolder, visit: Visit | None = None) -> Replay:
    """For the log alone: its blobs cannot be read once this has returned."""

    async def read() -> Replay:
        async with replay_lab(folder, visit) as replay:
            return replay

    return asyncio.run(read())


@asynccontextmanager
async def replay_lab(
    folder: LabFolder,
    visit: Visit | None = None,
    *,
    key: PublicKey | None = None,
    published: Sequence[Note] = (),
    signatures: Signatures = "last",
    to_checkpoint: bool = False,
    start: ReplayState | None = None,
    at_checkpoint: Callable[[ReplayState], None] = lambda _: None,
) -> AsyncIterator[Replay]:
    """What `visit` gathers can be trusted once the block is entered, and no sooner.

    With `to_checkpoint`, events that the lab's checkpoint does not cover yet are not folded.
    `start` is what `at_checkpoint` was once given. It may not lie after the lab's checkpoint.
    A reader that needs no event, and brings no trust of its own, starts from the saved position.
    """
    folder.must_exist()
    if not (visit or start or key or published or signatures != "last"):
        start = saved_position(folder)
    state = start.state if start else LabState()
    after, progress = (start.message, start.progress) if start else (0, None)

    def after_message(message: int) -> None:
        if verifier.size == anchor.checkpoint.size:
            at_checkpoint(ReplayState(message, verifier.progress(), state))

    def on_record(record: Record, _: int = 0) -> None:
        if not to_checkpoint or verifier.size <= anchor.checkpoint.size:
            event = record.event()
            state.apply(event)
            if visit:
                visit(record, event, state)

    async with AsyncExitStack() as stack:
        stack.enter_context(store_in_use(folder))
        connection = await stack.enter_async_context(connect_to(folder, "auditor"))
        trusted, anchor, earlier = await load_anchors(folder, connection, key)
        known = progress.tree.size if progress else 0
        anchors = [*published, *(one for one in earlier if one.checkpoint.size >= known), anchor]
        verifier = LogVerifier(trusted, anchors, signatures)
        was_live = is_live(folder)
        if progress and progress.keys:
            verifier.resume(progress)
        is_long = anchor.checkpoint.size - known >= parallel_parsing.WORTH_A_SECOND_PROCESS
        again = partial(connect_in_bulk, folder) if is_long else None
        reader = LogReader(connection, verifier, after, connect_again=again)
        await reader.catch_up(on_record, after_message)
        state.finish(lambda _: folder.withheld.exists())
        if isinstance(folder, RemoteLab) and key is None:
            pin(folder, verifier.keys[-1], anchor)
        yield Replay(
            state=state,
            keys=verifier.keys,
            heads=verifier.heads,
            events=verifier.size,
            last_time=verifier.last_time,
            anchor=anchor,
            blobs=PayloadReader(BlobStore(connection), state.redacted),
            hidden=PayloadReader(BlobStore(connection, names.HIDDEN), state.redacted),
            may_withhold=folder.withheld.exists(),
            anchored=verifier.anchored(published),
            is_live=was_live,
            reads_hidden=connection.api == names.JETSTREAM,
        )


@asynccontextmanager
async def replay_episode(
    source: Source, name: str, visit: Callable[[Event], None]
) -> AsyncIterator[Replay]:
    """Visits the events of the episode that a user means by `name`."""
    async with source.replay() as whole:
        chain = episode_chain(find_episode(whole.state, name))
        heads = {chain: whole.heads[chain]} if chain in whole.heads else {}
        async with replay_chains(source, whole.state, heads, visit, keys=whole.keys):
            yield whole


@asynccontextmanager
async def replay_chains(
    source: Source,
    state: LabState,
    heads: Mapping[str, Head],
    visit: Callable[[Event], None],
    *,
    keys: Sequence[PublicKey] = (),
    signatures: Signatures = "last",
) -> AsyncIterator[Replay]:
    """Reads a few chains again, each up to its head, without the rest of the log.

    `state`, `heads` and any `keys` are from a replay of the whole log.
    What `visit` gathers can be trusted once the block is entered, and no sooner.
    """
    pending = dict(heads)

    def on_record(record: Record, _: int = 0) -> None:
        if (chain := record.envelope.chain) in pending:
            visit(record.event())
            if record.head == pending[chain]:
                del pending[chain]

    async def read_from_store(verifier: ChainVerifier, chains: Collection[str]) -> None:
        for chain in chains:
            await read_chain(connection, verifier, chain, on_record)

    async def read_from_bundle(verifier: ChainVerifier, chains: Collection[str]) -> None:
        archive.read_chains(verifier, chains, on_record)

    async with AsyncExitStack() as stack:
        sources: tuple[BlobSource, BlobSource]
        if isinstance(place := source.place, Path):
            from scoreledger.ledger.bundle.reader import open_archive

            archive = stack.enter_context(open_archive(place))
            key, anchor = source.key, archive.checkpoint()
            read, sources = read_from_bundle, (archive, archive)
        else:
            stack.enter_context(store_in_use(place))
            connection = await stack.enter_async_context(connect_to(place, "auditor"))
            key, anchor, _ = await load_anchors(place, connection, source.key)
            read = read_from_store
            sources = BlobStore(connection), BlobStore(connection, names.HIDDEN)
        signers = LedgerVerifier(key)
        signers.may_withhold = state.held is not None
        if not keys:
            await read(signers, {LAB_CHAIN})
        if not (keys := keys or signers.keys):
            raise VerificationError("the log's beginning is lost: it names no key")
        anchor.check_signature(keys[-1])
        verifier = ChainVerifier(keys, signers.ledger or anchor.checkpoint.ledger, signatures)
        await read(verifier, heads.keys())
        if pending:
            raise VerificationError(f"{min(pending)} was cut short or rewritten since it was read")
        yield Replay(
            state=state,
            keys=keys,
            heads=heads,
            events=sum(head.length for head in heads.values()),
            last_time=signers.last_time,
            anchor=anchor,
            blobs=PayloadReader(sources[0], state.redacted),
            hidden=PayloadReader(sources[1], state.redacted),
            may_withhold=isinstance(place, Path) or place.withheld.exists(),
            anchored={},
        )
