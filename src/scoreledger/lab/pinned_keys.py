"""The key and the checkpoints against which a lab's log is verified.

A folder has its own. Those of a lab at a URL are pinned on this machine when it is first read.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from scoreledger.errors import InputError, VerificationError
from scoreledger.files import replace_file
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.services import connect_to, judge_service, restore_public_key, store_in_use
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.events import LAB_CHAIN
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.key_value import posted_checkpoint
from scoreledger.ledger.store.log import read_chain
from scoreledger.ledger.verifier import LedgerVerifier
from scoreledger.system import locks

_FIRST_CHECKPOINT_WAIT_SEC = 5.0  # another command may be making the lab just now


class Anchors(NamedTuple):
    key: PublicKey | None  # None at the first sight of a lab at a URL
    latest: Note
    earlier: Sequence[Note] = ()  # which the log must extend too


async def load_anchors(
    lab: LabFolder, connection: NatsConnection, given: PublicKey | None
) -> Anchors:
    """Load them before reading the log, which can then only be longer."""
    if not isinstance(lab, RemoteLab):
        return Anchors(given or _own_key(lab), await _own_checkpoint(lab))
    seen = None if given else lab.read_checkpoint()
    pinned = lab.read_public_key() if not given and lab.public_key.exists() else None
    posted = await posted_checkpoint(connection)
    if seen and (not posted or posted.checkpoint.ledger != seen.checkpoint.ledger):
        raise VerificationError(
            f"{lab.location} no longer holds the lab that this machine saw there: if that is on "
            f"purpose, delete {lab.public_key} and {lab.checkpoint}"
        )
    if posted is None:
        raise InputError(f"there is no lab at {lab.location}: `scoreledger serve` begins one")
    *earlier, anchor = sorted(filter(None, (seen, posted)), key=lambda one: one.checkpoint.size)
    return Anchors(given or pinned, anchor, earlier)


def pin(lab: RemoteLab, key: PublicKey, anchor: Note | None = None) -> None:
    """For what has been verified. From now on this machine refuses another key or a rollback."""
    with locks.holding(lab.run / "pin.lock"):
        if not lab.public_key.exists():
            replace_file(lab.public_key, f"{key}\n".encode())
        seen = lab.read_checkpoint()
        if anchor and (seen is None or seen.checkpoint.size < anchor.checkpoint.size):
            replace_file(lab.checkpoint, anchor.text.encode())


def public_key_of(lab: LabFolder) -> PublicKey:
    return asyncio.run(_key_in_force(lab)) if isinstance(lab, RemoteLab) else _own_key(lab)


async def _key_in_force(lab: RemoteLab) -> PublicKey:
    with store_in_use(lab):
        async with connect_to(lab, "auditor") as connection:
            anchors = await load_anchors(lab, connection, None)
            signers = LedgerVerifier(anchors.key)
            await read_chain(connection, signers, LAB_CHAIN, lambda *_: None)
        if not signers.keys:
            raise VerificationError("the log's beginning is lost: it names no key")
        pin(lab, signers.keys[-1])
    return signers.keys[-1]


def _own_key(folder: LabFolder) -> PublicKey:
    if not folder.public_key.exists():
        restore_public_key(folder)
    return folder.read_public_key()


async def _own_checkpoint(folder: LabFolder) -> Note:
    deadline = time.monotonic() + _FIRST_CHECKPOINT_WAIT_SEC
    while (checkpoint := folder.read_checkpoint()) is None:
        if not judge_service(folder).is_running() or time.monotonic() > deadline:
            raise VerificationError(
                f"{folder.checkpoint} is missing, so a lost tail would not show: restore it, or "
                "run `scoreledger resume`, which logs the loss and signs a new one"
            )
        await asyncio.sleep(0.01)
    return checkpoint
