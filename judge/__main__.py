"""The judge's process for a lab in a folder:  python -m scoreledger.judge LAB"""

# ruff: noqa: E402
import asyncio
import sys
import threading
from pathlib import Path

from scoreledger.system import fast_start

fast_start.begin()

from scoreledger.errors import ScoreledgerError, StoreError
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.key import load_key
from scoreledger.judge.scoring.sandboxes import SCORERS
from scoreledger.judge.server import Judge
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.embedded_server import EmbeddedServer
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.services import judge_service
from scoreledger.system import event_loop, locks


async def _serve_while_needed(folder: LabFolder, server: EmbeddedServer) -> None:
    loop = asyncio.get_running_loop()

    def wait_for_last_user() -> None:
        locks.acquire(judge_service(folder).users)  # kept until this process ends
        loop.call_soon_threadsafe(judge.stop)

    SCORERS.warm_up()  # while the log is opened
    async with server.connect("judge") as connection:
        judge = Judge(folder, connection)
        threading.Thread(target=wait_for_last_user, daemon=True).start()
        await judge.serve()


async def _rotate_key(folder: LabFolder, server: EmbeddedServer) -> None:
    if not judge_service(folder).stand_in():
        raise StoreError("the lab is in use: let its commands end, and rotate its key then")
    async with server.connect("judge") as connection:
        checkpointer = Checkpointer(folder, LogWriter(connection, load_key(folder)))
        await checkpointer.open_log()
        await checkpointer.rotate_key()


def main(lab: str, option: str = "") -> None:
    folder = LabFolder(Path(lab))
    if option == "--write-public-key":
        load_key(folder)
        return
    server = EmbeddedServer(folder)
    with server.in_use():
        work = _rotate_key if option == "--rotate-key" else _serve_while_needed
        event_loop.run(work(folder, server))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except ScoreledgerError as error:
        sys.exit(str(error))
