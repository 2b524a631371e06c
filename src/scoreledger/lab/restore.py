"""Makes a new lab from a bundle or from another lab, without what was redacted."""

import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby

from scoreledger.errors import InputError, system_error
from scoreledger.files import atomic_replace, replace_file
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.lab.services import connect_to
from scoreledger.lab.trusted_folders import trust
from scoreledger.lab.verify import Verified, verified
from scoreledger.ledger.records import Record, Spool
from scoreledger.ledger.salted_payloads import PayloadReader
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.jetstream import ensure_stream
from scoreledger.ledger.store.key_value import (
    ensure_shared_values,
    post_checkpoint,
    posted_checkpoint,
)
from scoreledger.ledger.store.log import MAX_MESSAGE_BYTES, ConflictError, append
from scoreledger.ledger.store.remote_connection import CREDENTIALS_VARIABLE, own_credentials


async def restore_lab(source: Source, target: LabFolder) -> Verified:
    """Stores the records as they were signed, so it needs no key, and every proof stays valid."""
    if isinstance(target, RemoteLab):
        return await _restore_at_url(source, target)
    if target.root.exists() and any(target.root.iterdir()):
        raise InputError(f"{target.root} is not empty: name a new folder with --lab")
    with Spool() as spool:
        async with verified(source, spool.add) as found:
            _check_source(found)
            try:
                with atomic_replace(target.root) as root:
                    (draft := LabFolder(root)).create()
                    with (server := EmbeddedServer(draft)).in_use():
                        async with server.connect("judge") as connection:
                            await _fill(connection, found, spool)
                    _write_files(source, found, draft)
                if source.is_own:
                    trust(target)
            except OSError as error:
                raise system_error(error) from error
    return found


async def _restore_at_url(source: Source, target: RemoteLab) -> Verified:
    """The checkpoint goes last. Until then this can be run again, and stores only what is left."""
    if own_credentials().role != "judge":
        raise InputError(
            f"only a judge restores a lab: set ${CREDENTIALS_VARIABLE} to a judge's file"
        )
    with Spool() as spool:
        async with connect_to(target, "judge") as connection:
            taken = InputError(f"{target.location} holds a lab already: restore into new servers")
            if await posted_checkpoint(connection):
                raise taken
            async with verified(source, spool.add) as found:
                _check_source(found)
                if found.walked.withheld:
                    raise InputError("it lacks hidden data: restore what `export --backup` wrote")
                try:
                    await _fill(connection, found, spool)
                except ConflictError:
                    raise taken from None
            await ensure_shared_values(connection)
            await post_checkpoint(connection, found.replay.anchor.text, 0)
    return found


def _check_source(found: Verified) -> None:
    state = found.replay.state
    to_read = "to query it, give the bundle itself as --lab"
    if found.replay.is_live:
        raise InputError("that lab is in use: wait for its commands to finish, and then copy it")
    if state.held is not None:
        raise InputError(f"only a bundle of a whole lab can be restored: {to_read}")
    for episode in state.episodes.values():
        is_begun = episode.tries and not episode.is_sealed
        if is_begun and episode.current.spec.hidden_tree in found.walked.withheld:
            raise InputError(
                "the bundle withholds hidden data that an unfinished episode needs, so it is not "
                f"a backup (`export --backup` writes one): {to_read}"
            )


async def _fill(connection: NatsConnection, found: Verified, spool: Spool) -> None:
    for stream in (names.EVENTS, *names.BLOB_STREAMS):
        await ensure_stream(connection, stream)
    replay = found.replay
    stores = {
        replay.blobs: BlobStore(connection),
        replay.hidden: BlobStore(connection, names.HIDDEN),
    }

    async def copy(payloads: PayloadReader, ref: str) -> None:
        await stores[payloads].put(await payloads.blob(ref))

    await found.references.walk(replay, copy)
    last_messages: dict[str, int] = {}
    for chain, message in _messages(spool.records(replay.state.redacted)):
        last_messages[chain] = await append(connection, chain, message, last_messages.get(chain, 0))


def _messages(records: Iterable[Record]) -> Iterator[tuple[str, bytes]]:
    for chain, run in groupby(records, lambda record: record.envelope.chain):
        message = bytearray()
        for line in map(Record.line, run):
            if message and len(message) + len(line) > MAX_MESSAGE_BYTES:
                yield chain, bytes(message)
                message.clear()
            message += line
        yield chain, bytes(message)


def _write_files(source: Source, found: Verified, lab: LabFolder) -> None:
    replace_file(lab.checkpoint, found.replay.anchor.text.encode())
    replace_file(lab.public_key, f"{found.replay.keys[-1]}\n".encode())
    if found.walked.withheld:
        replace_file(lab.withheld, b"This lab came from a bundle without its hidden data.\n")
    if isinstance(source.place, LabFolder):
        for key in (source.place.private_key, source.place.next_key):
            if key.exists():
                shutil.copy(key, lab.root)
