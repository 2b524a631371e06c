"""Takes out of a folder's store what a survey found to be needless.

The store is changed only while nothing uses it, and only if its log is still the one that was
surveyed. So no upload can count on a blob that is about to go, and no reader can miss one.
"""

import asyncio
import os
import secrets
import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, aclosing, contextmanager

from scoreledger import text
from scoreledger.errors import InputError, StoreError, VerificationError
from scoreledger.files import fsync, remove_folder
from scoreledger.lab.embedded_server import EmbeddedServer, put_next_log_in_place
from scoreledger.lab.folder import LabFolder, TemporaryLab
from scoreledger.lab.repack import PackPlan, packed_sizes
from scoreledger.lab.services import connect_to, store_in_use
from scoreledger.lab.space import END_MARK, Survey, log_bytes
from scoreledger.lab.store_blocks import chunks_in, is_whole, remove_blobs, remove_draft_blocks
from scoreledger.ledger import fault_injection
from scoreledger.ledger.records import parse_record
from scoreledger.ledger.salted_payloads import read_ahead
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.jetstream import ensure_stream, last_sequence, store_once
from scoreledger.ledger.store.log import LogReader, append, pull_messages
from scoreledger.ledger.verifier import LogVerifier
from scoreledger.system import locks

_WAIT_FOR_USERS_SEC = 3.0  # a reader, or a program's `Lab`, may be just about to let go
_IN_USE = "the lab is in use: let its commands end, and run `scoreledger gc` then"


@contextmanager
def store_alone(lab: LabFolder, surveyed: Survey | None = None) -> Iterator[None]:
    """With its server stopped. A command that comes meanwhile waits."""
    deadline = time.monotonic() + _WAIT_FOR_USERS_SEC
    while True:
        with ExitStack() as held:
            # In this order, since a server that runs needs the second lock in order to leave.
            for path in (lab.store_lock, EmbeddedServer(lab).users):
                if (descriptor := locks.acquire(path, wait=False)) is None:
                    break
                held.callback(os.close, descriptor)
            else:
                if surveyed and log_bytes(lab) != surveyed.log_bytes:
                    raise InputError(_IN_USE)
                yield
                return
        if time.monotonic() > deadline:
            raise InputError(_IN_USE)
        time.sleep(0.02)


def remove_drafts(lab: LabFolder) -> None:
    remove_draft_blocks(lab)
    if (draft := TemporaryLab(lab.store_drafts)).store.is_dir():
        with locks.holding(draft.store_lock):  # until its server has left
            pass
    remove_folder(lab.store_drafts)


def check_blocks(lab: LabFolder, surveyed: Survey) -> None:
    """That the store's files are understood: they parse, and hold all that the server gave."""
    for stream, kept in surveyed.kept.items():
        found = {chunk.ref for chunk in chunks_in(lab, stream) if chunk.is_first}
        blocks = lab.blocks(stream)
        if stream == names.BLOBS:
            found.update(ref for ref, _ in packed_sizes(lab))
            blocks += lab.blocks(names.PACKS)
        if not (kept <= found and all(is_whole(block.read_bytes()) for block in blocks)):
            raise StoreError(
                f"the files in {lab.stream(stream)} are damaged, or laid out by an unknown "
                "nats-server: copy the lab with `scoreledger import LAB --lab NEW`, and use that"
            )


def remove_spare_blobs(lab: LabFolder, surveyed: Survey) -> None:
    with store_in_use(lab):
        asyncio.run(_mark_ends(lab, surveyed))
    fault_injection.reached("gc.marked")
    with store_alone(lab, surveyed):
        check_blocks(lab, surveyed)
        for stream, kept in surveyed.kept.items():
            remove_blobs(lab, stream, kept)
        plan = _remove_packs(lab, surveyed)
    while plan.to_copy:
        with store_in_use(lab):
            asyncio.run(_copy_from_packs(lab, plan))
        fault_injection.reached("gc.marked")
        with store_alone(lab, surveyed):
            plan = _remove_packs(lab, surveyed)
    with store_in_use(lab):
        asyncio.run(_check_kept(lab, surveyed))


def _remove_packs(lab: LabFolder, surveyed: Survey) -> PackPlan:
    plan = PackPlan(lab, surveyed.kept[names.BLOBS])
    remove_blobs(lab, names.PACKS, plan.needed)
    return plan


async def _copy_from_packs(lab: LabFolder, plan: PackPlan) -> None:
    async with connect_to(lab, "runner") as connection:
        await plan.copy_some(connection)


async def _mark_ends(lab: LabFolder, surveyed: Survey) -> None:
    """A stream's last message is never removed, so it must not be one that is to go."""
    async with connect_to(lab, "runner") as connection:
        await PackPlan(lab, surveyed.kept[names.BLOBS]).mark_end(connection)
        for stream, kept in surveyed.kept.items():
            for last in deque(chunks_in(lab, stream), maxlen=1):
                if last.ref not in kept and last.ref != END_MARK:
                    subject = f"{names.SUBJECTS[stream]}.{END_MARK}.{secrets.token_hex(8)}"
                    await store_once(connection, stream, subject, b"")


async def _check_kept(lab: LabFolder, surveyed: Survey) -> None:
    """It also has the server make its index again, so that no later command waits for that."""
    async with connect_to(lab, "auditor") as connection:
        await connection.client()
        for stream, kept in surveyed.kept.items():
            async with aclosing(read_ahead(kept, BlobStore(connection, stream).has)) as answers:
                for ref in kept:
                    if not await anext(answers):
                        raise VerificationError(f"blob {ref} is missing from {stream} after gc")


def remove_inline_payloads(lab: LabFolder, surveyed: Survey) -> None:
    """A message cannot be changed, so a second server writes the whole log anew."""
    if (free := shutil.disk_usage(lab.store).free) < surveyed.log_bytes + 2**20:
        raise StoreError(
            f"redacted text is still in the log's {text.size(surveyed.log_bytes)}, which must be "
            f"written anew, and only {text.size(free)} are free: free more, and run "
            "`scoreledger gc` again"
        )
    (draft := TemporaryLab(lab.store_drafts)).create()
    try:
        with store_in_use(lab), store_in_use(draft):
            asyncio.run(_copy_log(lab, draft, surveyed))
        fault_injection.reached("gc.log.written")
        with locks.holding(draft.store_lock), store_alone(lab, surveyed):
            written = draft.stream(names.EVENTS)
            for path in (*written.rglob("*"), written):
                fsync(path)
            written.rename(lab.next_log)
            fsync(lab.store)
            fault_injection.reached("gc.log.ready")
            put_next_log_in_place(lab)
    finally:
        remove_drafts(lab)


async def _copy_log(lab: LabFolder, draft: LabFolder, surveyed: Survey) -> None:
    replay, last_messages = surveyed.replay, dict[str, int]()
    async with connect_to(lab, "auditor") as old, connect_to(draft, "judge") as new:
        await ensure_stream(new, names.EVENTS)
        async for batch in pull_messages(old, ">", 0, await last_sequence(old) or 0):
            for message in batch:
                records = list(map(parse_record, message.data.splitlines(keepends=True)))
                lines = b"".join(record.without(surveyed.inline).line() for record in records)
                chain = records[0].envelope.chain
                last_messages[chain] = await append(new, chain, lines, last_messages.get(chain, 0))
        verifier = LogVerifier(replay.keys[-1], [replay.anchor], "unhashed")
        await LogReader(new, verifier).catch_up(lambda *_: None)
    if verifier.size != replay.events:
        raise InputError(_IN_USE)
