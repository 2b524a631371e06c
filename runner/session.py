"""A runner's connection to a lab."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from scoreledger.judge import protocol as p
from scoreledger.ledger.errors import system_error
from scoreledger.ledger.host.access import link_to, store_in_use
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.judge_process import judge_service
from scoreledger.ledger.host.nursery import COMMANDS
from scoreledger.ledger.host.remote import RemoteLab
from scoreledger.ledger.host.server import EmbeddedServer
from scoreledger.ledger.host.trusted_labs import trust_if_new
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.link import Link
from scoreledger.runner.gateway import Gateway
from scoreledger.runner.judge_client import JudgeClient

_CENSUS_WAIT_SEC = 2.0


@dataclass(frozen=True)
class Session:
    folder: LabFolder
    link: Link
    judge: JudgeClient
    blobs: BlobStore
    hidden: BlobStore
    salt_key: bytes
    gateway: Gateway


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
        async with link_to(folder, "runner") as link, Gateway() as gateway:
            COMMANDS.warm_up()  # while a new judge is still starting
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
        async with link_to(folder, "runner") as link:
            judge = _judge_of(folder, link)
            replies = [await judge.ask(request) for request in requests]
            await judge.ask(p.Settle(None))
            return replies

    with services_for(folder):
        return asyncio.run(ask())


def staff_of(lab: RemoteLab) -> p.ClusterStatus | None:
    """None where no judge answers soon."""

    async def ask() -> p.ClusterStatus | None:
        async with link_to(lab, "runner") as link:
            await link.client()
            with suppress(TimeoutError):
                reply = await asyncio.wait_for(
                    JudgeClient(link).ask(p.GetClusterStatus()), _CENSUS_WAIT_SEC
                )
                assert isinstance(reply, p.ClusterStatus)
                return reply
        return None

    return asyncio.run(ask())


def _judge_of(folder: LabFolder, link: Link) -> JudgeClient:
    return JudgeClient(link, None if isinstance(folder, RemoteLab) else judge_service(folder))
