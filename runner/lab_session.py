"""A runner's connection to a lab, and its client for the judge."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from scoreledger import errors
from scoreledger.judge import protocol as p
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.services import connect_to, judge_service, store_in_use
from scoreledger.lab.table_updates import keeping_tables_current
from scoreledger.lab.trusted_folders import trust_if_new
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError, Retries
from scoreledger.system.process_launcher import FORK_SERVER
from scoreledger.system.shared_service import SharedService

if TYPE_CHECKING:
    from scoreledger.runner.agent_server import AgentServer
    from scoreledger.runner.provider_client import Providers

_TIMEOUT_SEC = 3 * p.PENDING_AFTER_SEC
_TRY_AGAIN_AFTER_SEC = 5.0  # for a cluster's judges, after it has given up on them
_STATUS_WAIT_SEC = 2.0
_ERRORS = {
    "input": errors.InputError,
    "verification": errors.VerificationError,
    "store": errors.StoreError,
    "upgrade": errors.UpgradeNeededError,
}


class JudgeClient:
    """Asks the judge until it answers, and starts it again if it has died."""

    def __init__(self, connection: NatsConnection, service: SharedService | None = None) -> None:
        """Without a `service`, the judges are someone else's to start."""
        self._connection = connection
        self._service = service
        self._call_ids = itertools.count(secrets.randbits(96))
        self._gave_up: errors.StoreError | None = None
        self._gave_up_at = 0.0

    async def ask(self, request: p.Request) -> p.Reply:
        subject = p.subject_of(request)
        call = p.encode(p.Call(f"{next(self._call_ids):x}", request))
        while isinstance(reply := await self._send(subject, call), p.Pending):
            pass
        if isinstance(reply, p.Failure):
            raise _ERRORS[reply.kind](reply.text)
        return reply

    async def _send(self, subject: str, call: bytes) -> p.Reply:
        is_recent = time.monotonic() < self._gave_up_at + _TRY_AGAIN_AFTER_SEC
        if self._gave_up and (self._service or is_recent):
            raise self._gave_up  # so that stopping does not wait as long again for each episode
        try:
            async for _ in Retries("reach the lab's judge"):
                try:
                    answer = await self._connection.request(subject, call, _TIMEOUT_SEC)
                except NoAnswerError:
                    if self._service:
                        self._service.ensure_running()
                    continue
                if self._service:
                    self._service.answered()
                return p.decode_reply(answer)
        except errors.StoreError as error:
            self._gave_up, self._gave_up_at = error, time.monotonic()
            raise
        raise AssertionError("Retries raises when it gives up")


@dataclass(frozen=True)
class Session:
    folder: LabFolder
    connection: NatsConnection
    judge: JudgeClient
    blobs: BlobStore
    hidden: BlobStore  # for the files of tasks that only the judge may read
    salt_key: bytes
    agent_server: "AgentServer"
    providers: "Providers"


@contextmanager
def services_for(folder: LabFolder) -> Iterator[None]:
    """Keeps the server and the judge of a lab in a folder running, and its tables current."""
    try:
        trust_if_new(folder)
    except OSError as error:
        raise errors.system_error(error) from error
    with store_in_use(folder), keeping_tables_current(folder), ExitStack() as stack:
        if not isinstance(folder, RemoteLab):
            judge = judge_service(folder)
            stack.enter_context(judge.in_use())
            judge.ensure_running()
            EmbeddedServer(folder).ensure_running()
        yield


@asynccontextmanager
async def open_session(folder: LabFolder) -> AsyncIterator[Session]:
    """Use it within `services_for`."""
    # aiohttp is slow to load, so it is loaded while the judge starts.
    from scoreledger.runner.agent_server import AgentServer
    from scoreledger.runner.provider_client import Providers

    try:
        async with (
            connect_to(folder, "runner") as connection,
            AgentServer() as server,
            aclosing(Providers()) as providers,
        ):
            FORK_SERVER.warm_up()  # while a new judge is still starting
            judge = _judge_client(folder, connection)
            welcome = await judge.ask(p.Hello())
            assert isinstance(welcome, p.Welcome)
            blobs, hidden = BlobStore(connection), BlobStore(connection, names.HIDDEN)
            yield Session(
                folder, connection, judge, blobs, hidden, welcome.salt_key, server, providers
            )
    except OSError as error:
        raise errors.system_error(error) from error


def ask_judge(folder: LabFolder, requests: Iterable[p.Request]) -> list[p.Reply]:
    """For a command that only asks. When it returns, a checkpoint covers what was logged."""

    async def ask() -> list[p.Reply]:
        async with connect_to(folder, "runner") as connection:
            judge = _judge_client(folder, connection)
            replies = [await judge.ask(request) for request in requests]
            await judge.ask(p.Settle(None))
            return replies

    with services_for(folder):
        return asyncio.run(ask())


def cluster_status(lab: RemoteLab) -> p.ClusterStatus | None:
    """None where no judge answers soon."""

    async def ask() -> p.ClusterStatus | None:
        async with connect_to(lab, "runner") as connection:
            await connection.client()
            with suppress(TimeoutError):
                reply = await asyncio.wait_for(
                    JudgeClient(connection).ask(p.GetClusterStatus()), _STATUS_WAIT_SEC
                )
                assert isinstance(reply, p.ClusterStatus)
                return reply
        return None

    return asyncio.run(ask())


def _judge_client(folder: LabFolder, connection: NatsConnection) -> JudgeClient:
    return JudgeClient(connection, None if isinstance(folder, RemoteLab) else judge_service(folder))
