"""A few named values that the judges of a lab at a URL share, and set by compare-and-set."""

from contextlib import suppress
from typing import Literal

from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.store import jetstream, names
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError, Retries

type SharedKey = Literal["roster", "checkpoint"]  # the roster says which judge has what

_SETTINGS = {"storage": "file", "max_msgs_per_subject": 1, "allow_direct": False}


async def ensure_shared_values(connection: NatsConnection) -> None:
    await jetstream.create_if_missing(connection, names.NOTICES, _SETTINGS)


async def read_value(connection: NatsConnection, name: SharedKey) -> jetstream.Message | None:
    return await jetstream.get_message(connection, names.NOTICES, last_by_subj=_subject(name))


async def compare_and_set(
    connection: NatsConnection, name: SharedKey, data: bytes, replacing: jetstream.Message | None
) -> bool:
    """False where another write came first, or where it is unknown whether this one landed."""
    headers = {"Nats-Expected-Last-Subject-Sequence": str(replacing.seq if replacing else 0)}
    with suppress(NoAnswerError):
        error = (await jetstream.send(connection, _subject(name), data, headers)).error
        if error and error.err_code not in jetstream.WRONG_LAST_SEQUENCE:
            raise jetstream.refused(error)
        return error is None
    return False


async def posted_checkpoint(connection: NatsConnection) -> Note | None:
    return _as_note(await read_value(connection, "checkpoint"))


async def post_checkpoint(connection: NatsConnection, text: str, size: int) -> None:
    """It never replaces a later one."""
    async for _ in Retries("post a checkpoint"):
        posted = await read_value(connection, "checkpoint")
        if (note := _as_note(posted)) and note.checkpoint.size >= size:
            return
        if await compare_and_set(connection, "checkpoint", text.encode(), posted):
            return


def _as_note(message: jetstream.Message | None) -> Note | None:
    if message is None:
        return None
    return Note.parse(message.data.decode(errors="replace"), "the lab's checkpoint")


def _subject(name: SharedKey) -> str:
    return f"{names.SUBJECTS[names.NOTICES]}.{name}"
