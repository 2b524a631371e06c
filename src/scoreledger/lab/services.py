"""Reaches a lab's store and its judge, whether the lab is in a folder or at a URL."""

import asyncio
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from scoreledger.errors import InputError, ScoreledgerError, StoreError, system_error
from scoreledger.lab.embedded_server import EmbeddedServer, Role
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.trusted_folders import refuse_links, refuse_links_in_store
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.jetstream import last_sequence
from scoreledger.ledger.store.remote_connection import RemoteNatsConnection, own_credentials
from scoreledger.system import fast_start
from scoreledger.system.shared_service import SharedService

_POLL_SEC = 0.5


def connect_to(lab: LabFolder, role: Role) -> NatsConnection:
    """At a URL, the process's credentials decide its role. Use it within `store_in_use`."""
    if not isinstance(lab, RemoteLab):
        return EmbeddedServer(lab).connect(role)
    fast_start.load_nats()
    return RemoteNatsConnection(lab.servers, own_credentials())


@contextmanager
def store_in_use(lab: LabFolder) -> Iterator[None]:
    """Keeps a folder's server from shutting down, once a connection has started it."""
    try:
        refuse_links_in_store(lab)
        lab.create()
        with ExitStack() as stack:
            if not isinstance(lab, RemoteLab):
                stack.enter_context(EmbeddedServer(lab).in_use())
            yield
    except OSError as error:
        raise system_error(error) from error


class HeadWatcher:
    """Watches, from a thread, where the log of a lab at a URL ends."""

    def __init__(self, lab: RemoteLab) -> None:
        self._latest: int | str | None = None
        self._has_polled = threading.Event()
        watching = self._watch(connect_to(lab, "auditor"))
        threading.Thread(target=asyncio.run, args=[watching], daemon=True).start()

    def last_message(self) -> int | str | None:
        """The number of the log's last message, or why it cannot be read."""
        self._has_polled.wait()
        return self._latest

    async def _watch(self, connection: NatsConnection) -> None:
        while True:
            try:
                self._latest = await last_sequence(connection)
            except ScoreledgerError as error:
                self._latest = str(error)
            finally:
                self._has_polled.set()
            await asyncio.sleep(_POLL_SEC)


def judge_service(folder: LabFolder) -> SharedService:
    return SharedService(
        "judge", folder.run, folder.store / "judge.lock", lambda: _judge_command(folder)
    )


def is_live(folder: LabFolder) -> bool:
    """Whether an open epoch may have a runner. A shared lab's judges close those that have none."""
    return isinstance(folder, RemoteLab) or judge_service(folder).has_users()


def restore_public_key(folder: LabFolder) -> None:
    """Has the public key written again, by a process that may read the private one."""
    subprocess.run([*_judge_command(folder), "--write-public-key"], capture_output=True)


def rotate_key(folder: LabFolder) -> None:
    if isinstance(folder, RemoteLab):
        raise InputError(
            "a key can be rotated only in a folder, where nothing else can write: restore a backup "
            "there, rotate it, and import that into new servers"
        )
    refuse_links(folder, to_run=True)
    refuse_links_in_store(folder)
    folder.create()
    done = subprocess.run([*_judge_command(folder), "--rotate-key"], capture_output=True, text=True)
    if done.returncode:
        raise StoreError(done.stderr.strip().rpartition("\n")[2] or "the judge was killed")


def _judge_command(folder: LabFolder) -> list[str]:
    # -P keeps the user's own modules, such as a judge.py in the current folder, off the path.
    return [sys.executable, "-P", "-m", "scoreledger.judge", str(folder.root)]
