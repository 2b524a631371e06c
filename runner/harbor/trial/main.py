"""The process of one Harbor trial. Its standard input is a socket to its runner."""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress

from scoreledger.runner.harbor import protocol as m
from scoreledger.runner.harbor.protocol import Channel, ChannelClosedError
from scoreledger.system import startup


async def main(end: socket.socket) -> None:
    startup.begin()
    from scoreledger.runner.harbor.trial.controller import TrialController
    from scoreledger.runner.harbor.trial.sandbox_folders import SandboxPause

    channel: Channel[m.ToTrial] = await Channel.over(end, m.ToTrial)
    run = TrialController(channel)
    work = asyncio.create_task(run.run())

    paused: list[SandboxPause] = []

    def leave(*_: object) -> None:
        if not work.cancelling():
            work.cancel()

    async def end_pause() -> None:
        while paused:
            await paused.pop().end()

    async def serve() -> None:
        try:
            await channel.serve(answer)
        finally:
            leave()
            await end_pause()

    async def answer(request: m.ToTrial) -> object:
        match request:
            case m.CopyFolders():
                if (folders := run.folders) and request.pauses:
                    paused.append(folders.pause)
                    await folders.pause.begin()
                if folders and await run.gather(with_system=not request.pauses):
                    return folders.gathered
            case m.EndPause():
                await end_pause()
            case m.BudgetSpent():
                run.halt(request.ending)
            case m.Shutdown():
                leave()
        return None

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, leave)
    serving = asyncio.create_task(serve())
    with suppress(asyncio.CancelledError, ChannelClosedError):
        await work
    if serving.done():
        serving.result()
    sys.stdout.flush()
    os._exit(0)  # an agent may have left a thread or a task that never ends


if __name__ == "__main__":
    runner = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path.append(os.getcwd())  # last, so that a user's files hide no library
    asyncio.run(main(runner))
