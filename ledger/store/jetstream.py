"""The few calls of JetStream's API that the log needs."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from scoreledger.errors import AFTER_FREEING_SPACE, StoreError, VerificationError
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError, Retries

REQUEST_TIMEOUT_SEC = 5.0
_STREAM_NOT_FOUND = 10059
_NO_MESSAGE_FOUND = 10037
_NOT_A_CLUSTER = 10074
_ALREADY_STORED = "maximum messages per subject exceeded"
# A cluster has no leader, too few peers, or the stream or consumer is offline.
_TRANSIENT = (10004, 10005, 10008, 10009, 10118, 10119)
WRONG_LAST_SEQUENCE = (10071, 10164)
_REPLICAS = 3
_SETTLING_SEC = 1.0
NANOSECONDS = 10**9
# For the `jetstream` block of every server's configuration.
SERVER_SETTINGS = {
    "sync_interval": "always",  # by default an ack does not mean "on disk"
    "max_file_store": 2**60,  # the default, a share of the free disk, locks a large lab out
}
_SILENT_AFTER_SEC = 3  # a leader hears from each replica once a second


class _ApiError(msgspec.Struct):
    description: str = ""
    err_code: int = 0


class Message(msgspec.Struct, gc=False):
    seq: int
    data: bytes = b""


class StreamState(msgspec.Struct):
    last_seq: int
    messages: int = 0
    subjects: dict[str, int] = {}  # those that were asked for


class _Peer(msgspec.Struct):
    name: str = ""
    current: bool = False
    offline: bool = False
    active: int = 0  # nanoseconds since it was heard from, or 0 if it never was


class _ReplicaGroup(msgspec.Struct):
    leader: str = ""
    replicas: list[_Peer] = []  # the leader is not among them


class Reply(msgspec.Struct):
    error: _ApiError | None = None
    seq: int = 0
    message: Message | None = None
    state: StreamState | None = None
    config: dict[str, Any] = {}
    cluster: _ReplicaGroup | None = None


_decode_reply = msgspec.json.Decoder(Reply).decode


def refused(error: _ApiError) -> StoreError:
    return StoreError(f"the lab's store refuses ({error.description}): {AFTER_FREEING_SPACE}")


async def send(
    connection: NatsConnection, subject: str, data: bytes, headers: dict[str, str] | None = None
) -> Reply:
    """One attempt. NoAnswerError means that another is due."""
    reply = _decode_reply(await connection.request(subject, data, REQUEST_TIMEOUT_SEC, headers))
    if reply.error and reply.error.err_code in _TRANSIENT:
        raise NoAnswerError
    return reply


async def call(
    connection: NatsConnection, api: str, request: object = None, *, from_leader: bool = False
) -> Reply:
    data = b"" if request is None else msgspec.json.encode(request)
    async for _ in Retries("get an answer from the lab's store"):
        with suppress(NoAnswerError):
            reply = await send(connection, f"{connection.api}.{api}", data)
            if not from_leader or reply.cluster is None or reply.cluster.leader:
                return reply
    raise AssertionError("Retries raises when it gives up")


async def _stream_info(connection: NatsConnection, stream: str) -> Reply:
    """Its leader's. While there is none, any replica answers, however far behind it is."""
    return await call(connection, f"STREAM.INFO.{stream}", from_leader=True)


async def stream_state(
    connection: NatsConnection, stream: str, subjects: str = ""
) -> StreamState | None:
    """With the subjects that match a filter, or None if the stream does not exist."""
    reply = await call(connection, f"STREAM.INFO.{stream}", {"subjects_filter": subjects})
    if reply.error and reply.error.err_code != _STREAM_NOT_FOUND:
        raise refused(reply.error)
    return reply.state


async def command(connection: NatsConnection, api: str, request: object = None) -> None:
    if error := (await call(connection, api, request)).error:
        raise refused(error)


async def store_once(connection: NatsConnection, stream: str, subject: str, data: bytes) -> None:
    """For a stream that keeps a subject's first message."""
    is_repeat = False
    async for _ in Retries("store a blob" if stream in names.BLOB_STREAMS else "queue an episode"):
        with suppress(NoAnswerError):
            if (error := (await send(connection, subject, data)).error) is None:
                return
            if _ALREADY_STORED not in error.description:
                raise refused(error)
            # A cluster also counts our last attempt while it is on its way, and may yet drop it.
            if not (is_repeat and connection.is_shared):
                return
            await asyncio.sleep(_SETTLING_SEC)
            is_repeat = False
            continue
        is_repeat = True


async def get_message(
    connection: NatsConnection, stream: str, **selector: object
) -> Message | None:
    reply = await call(connection, f"STREAM.MSG.GET.{stream}", selector)
    if reply.error and reply.error.err_code not in (_NO_MESSAGE_FOUND, _STREAM_NOT_FOUND):
        raise refused(reply.error)
    return reply.message


def delivery_numbers(ack_subject: str) -> tuple[int, int]:
    """How often a pulled message has been delivered, and its number in its stream."""
    # $JS.ACK.[domain.account.]stream.consumer.DELIVERIES.SEQUENCE.…
    tokens = ack_subject.split(".")
    at = 4 if len(tokens) == 9 else 6
    return int(tokens[at]), int(tokens[at + 1])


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
        "allow_direct": stream == names.PACKS,  # so that heads come from the leader
    }


async def last_sequence(connection: NatsConnection, stream: str = names.EVENTS) -> int | None:
    """Where the stream ends, or None if it does not exist. Checks its settings on the way."""
    reply = await _stream_info(connection, stream)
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


async def ensure_stream(connection: NatsConnection, stream: str) -> None:
    if stream == names.PACKS and connection.is_shared:  # only a folder has packs
        return
    if await last_sequence(connection, stream) is None:
        await _create_stream(connection, stream, _settings(stream))


async def _create_stream(connection: NatsConnection, stream: str, settings: dict[str, Any]) -> None:
    """Replicated, unless the server stands alone. To create it again does nothing."""
    config = {"name": stream, "subjects": [f"{names.SUBJECTS[stream]}.>"], **settings}
    if connection.is_shared:
        try:
            reply = await call(
                connection, f"STREAM.CREATE.{stream}", config | {"num_replicas": _REPLICAS}
            )
        except StoreError as error:
            raise StoreError(
                f"cannot create the lab's streams, which need one server alone, or a cluster with "
                f"{_REPLICAS} running and room on each ({error})"
            ) from error
        if reply.error is None:
            return
        if reply.error.err_code != _NOT_A_CLUSTER:
            raise refused(reply.error)
    await command(connection, f"STREAM.CREATE.{stream}", config)


async def create_if_missing(
    connection: NatsConnection, stream: str, settings: dict[str, Any]
) -> None:
    if (await _stream_info(connection, stream)).error:
        await _create_stream(connection, stream, settings)


class Replicas(NamedTuple):
    wanted: int
    away: list[str]
    behind: list[str]


async def replicas_of_log(connection: NatsConnection) -> Replicas:
    info = await _stream_info(connection, names.EVENTS)
    away, behind = [], []
    for peer in info.cluster.replicas if info.cluster else ():
        if peer.offline or not 0 < peer.active <= _SILENT_AFTER_SEC * NANOSECONDS:
            away.append(peer.name)
        elif not peer.current:
            behind.append(peer.name)
    return Replicas(info.config.get("num_replicas", 1), sorted(away), sorted(behind))
