"""A runner's connection to a lab, and its client for the judge."""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from scoreledger import errors
from scoreledger.errors import system_error
from scoreledger.judge import protocol as p
from scoreledger.lab.connection import connect_to, store_in_use
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.judge_process import judge_service
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.trusted_folders import trust_if_new
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError, Retries
from scoreledger.runner.agent_server import AgentServer
from scoreledger.system.processes import FORK_SERVER
from scoreledger.system.shared_service import SharedService

_TIMEOUT_SEC = 3 * p.PENDING_AFTER_SEC
_RESPITE_SEC = 5.0  # after which judges that were given up are tried again
_ERRORS = {
    "input": errors.InputError,
    "verification": errors.VerificationError,
    "store": errors.StoreError,
    "upgrade": errors.UpgradeNeededError,
}


class JudgeClient:
    def __init__(self, link: NatsConnection, service: SharedService | None = None) -> None:
        """Without a `service`, the judges are someone else's to start."""
        self._link = link
        self._service = service
        self._call_ids = itertools.count(secrets.randbits(96))
        self._gave_up: errors.StoreError | None = None
        self._gave_up_at = 0.0

    async def ask(self, request: p.Request) -> p.Reply:
        subject, call = (
            p.subject_of(request),
            p.encode(p.Call(f"{next(self._call_ids):x}", request)),
        )
        while isinstance(reply := await self._send(subject, call), p.Pending):
            pass
        if isinstance(reply, p.Failure):
            raise _ERRORS[reply.kind](reply.text)
        return reply

    async def _send(self, subject: str, call: bytes) -> p.Reply:
        if self._gave_up and (self._service or time.monotonic() < self._gave_up_at + _RESPITE_SEC):
            raise self._gave_up  # so that stopping does not wait as long again for each episode
        try:
            async for _ in Retries("reach the lab's judge"):
                try:
                    answer = await self._link.request(subject, call, _TIMEOUT_SEC)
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
        raise AssertionError("Attempts raises when it gives up")


_CENSUS_WAIT_SEC = 2.0


@dataclass(frozen=True)
class Session:
    folder: LabFolder
    link: NatsConnection
    judge: JudgeClient
    blobs: BlobStore
    hidden: BlobStore
    salt_key: bytes
    gateway: AgentServer


@contextmanager
def services_for(folder: LabFolder) -> Iterator[None]:
    """Keeps the server and the judge of a lab in a folder running."""
    try:
        trust_if_new(folder)
    except OSError as error:
        raise system_error(error) from error
    with store_in_use(folder), ExitStack() as stack:
        if not isinstance(folder, RemoteLab):
            judge = judge_service(folder)
            stack.enter_context(judge.in_use())
            judge.ensure_running()
            EmbeddedServer(folder).ensure_running()
        yield


@asynccontextmanager
async def open_session(folder: LabFolder) -> AsyncIterator[Session]:
    """Use it within `services_for`."""
    try:
        async with connect_to(folder, "runner") as link, AgentServer() as gateway:
            FORK_SERVER.warm_up()  # while a new judge is still starting
            judge = _judge_of(folder, link)
            welcome = await judge.ask(p.Hello())
            assert isinstance(welcome, p.Welcome)
            blobs, hidden = BlobStore(link), BlobStore(link, names.HIDDEN)
            yield Session(folder, link, judge, blobs, hidden, welcome.salt_key, gateway)
    except OSError as error:
        raise system_error(error) from error


def ask_judge(folder: LabFolder, requests: Iterable[p.Request]) -> list[p.Reply]:
    """For a command that only asks. When it returns, a checkpoint covers what was logged."""

    async def ask() -> list[p.Reply]:
        async with connect_to(folder, "runner") as link:
            judge = _judge_of(folder, link)
            replies = [await judge.ask(request) for request in requests]
            await judge.ask(p.Settle(None))
            return replies

    with services_for(folder):
        return asyncio.run(ask())


def staff_of(lab: RemoteLab) -> p.ClusterStatus | None:
    """None where no judge answers soon."""

    async def ask() -> p.ClusterStatus | None:
        async with connect_to(lab, "runner") as link:
            await link.client()
            with suppress(TimeoutError):
                reply = await asyncio.wait_for(
                    JudgeClient(link).ask(p.GetClusterStatus()), _CENSUS_WAIT_SEC
                )
                assert isinstance(reply, p.ClusterStatus)
                return reply
        return None

    return asyncio.run(ask())


def _judge_of(folder: LabFolder, link: NatsConnection) -> JudgeClient:
    return JudgeClient(link, None if isinstance(folder, RemoteLab) else judge_service(folder))
