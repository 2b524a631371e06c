"""The few calls of JetStream's API that the log needs."""

from contextlib import suppress
from typing import Any

import msgspec

from scoreledger.ledger.errors import AFTER_FREEING_SPACE, StoreError, VerificationError
from scoreledger.ledger.store import names
from scoreledger.ledger.store.link import Link, NoAnswerError, attempts

REQUEST_TIMEOUT_SEC = 5.0
_STREAM_NOT_FOUND = 10059
_NO_MESSAGE_FOUND = 10037


class ApiError(msgspec.Struct):
    description: str = ""
    err_code: int = 0


class Message(msgspec.Struct, gc=False):
    seq: int
    data: bytes = b""


class StreamState(msgspec.Struct):
    last_seq: int


class Reply(msgspec.Struct):
    error: ApiError | None = None
    seq: int = 0
    message: Message | None = None
    state: StreamState | None = None
    config: dict[str, Any] = {}


decode_reply = msgspec.json.Decoder(Reply).decode


def refused(error: ApiError) -> StoreError:
    return StoreError(f"the lab's store refuses ({error.description}): {AFTER_FREEING_SPACE}")


async def call(link: Link, api: str, request: object = None) -> Reply:
    data = b"" if request is None else msgspec.json.encode(request)
    async for _ in attempts("get an answer from the lab's store"):
        with suppress(NoAnswerError):
            return decode_reply(await link.request(f"$JS.API.{api}", data, REQUEST_TIMEOUT_SEC))
    raise AssertionError("attempts() raises when it gives up")


async def get_message(link: Link, stream: str, **selector: object) -> Message | None:
    reply = await call(link, f"STREAM.MSG.GET.{stream}", selector)
    if reply.error and reply.error.err_code not in (_NO_MESSAGE_FOUND, _STREAM_NOT_FOUND):
        raise refused(reply.error)
    return reply.message


def _settings(stream: str) -> dict[str, Any]:
    """Any other value of these would let the server drop or replace what it acknowledged."""
    holds_blobs = stream in names.BLOB_STREAMS
    return {
        "subjects": [f"{names.SUBJECTS[stream]}.>"],
        "storage": "file",
        "retention": "limits",
        "discard": "new",
        "max_msgs": -1,
        "max_bytes": -1,
        "max_age": 0,
        "max_msgs_per_subject": 1 if holds_blobs else -1,
        "discard_new_per_subject": holds_blobs,
        "deny_delete": True,
        "deny_purge": True,
        "allow_rollup_hdrs": False,
        "allow_direct": False,  # so that heads come from the leader
    }


async def last_sequence(link: Link, stream: str = names.EVENTS) -> int | None:
    """Where the stream ends, or None if it does not exist. Checks its settings on the way."""
    reply = await call(link, f"STREAM.INFO.{stream}")
    if reply.error and reply.error.err_code == _STREAM_NOT_FOUND:
        return None
    if reply.error:
        raise refused(reply.error)
    for setting, wanted in _settings(stream).items():
        if (found := reply.config.get(setting, False)) != wanted:
            raise VerificationError(
                f"the stream {stream} could lose history: its {setting} is {found}, not {wanted}"
            )
    assert reply.state is not None
    return reply.state.last_seq


async def ensure_stream(link: Link, stream: str) -> None:
    if await last_sequence(link, stream) is None:
        reply = await call(link, f"STREAM.CREATE.{stream}", {"name": stream, **_settings(stream)})
        if reply.error:
            raise refused(reply.error)
