"""A runner's connection to a lab."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from scoreledger.judge import protocol as p
from scoreledger.ledger.errors import system_error
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.judge_process import judge_service
from scoreledger.ledger.host.server import EmbeddedServer
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.link import Link
from scoreledger.runner.gateway import Gateway
from scoreledger.runner.judge_client import JudgeClient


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
    """Keeps the lab's server and judge running."""
    server, judge = EmbeddedServer(folder), judge_service(folder)
    try:
        folder.create()
        with server.in_use(), judge.in_use():
            judge.ensure_running()
            server.ensure_running()
            yield
    except OSError as error:
        raise system_error(error) from error


@asynccontextmanager
async def open_session(folder: LabFolder) -> AsyncIterator[Session]:
    """Use it within `services_for`."""
    try:
        async with EmbeddedServer(folder).link("runner") as link, Gateway() as gateway:
            judge = JudgeClient(link, judge_service(folder))
            welcome = await judge.ask(p.Hello())
            assert isinstance(welcome, p.Welcome)
            blobs, hidden = BlobStore(link), BlobStore(link, names.HIDDEN)
            yield Session(folder, link, judge, blobs, hidden, welcome.salt_key, gateway)
    except OSError as error:
        raise system_error(error) from error


def ask_judge(folder: LabFolder, requests: Iterable[p.Request]) -> list[p.Reply]:
    """For a command that only asks. When it returns, a checkpoint covers what was logged."""

    async def ask() -> list[p.Reply]:
        async with EmbeddedServer(folder).link("runner") as link:
            judge = JudgeClient(link, judge_service(folder))
            replies = [await judge.ask(request) for request in requests]
            await judge.ask(p.Settle(None))
            return replies

    with services_for(folder):
        return asyncio.run(ask())
