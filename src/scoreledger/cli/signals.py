"""Turns Ctrl-C, SIGTERM and a closed terminal into a clean stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine

from scoreledger.cli.render.output import say
from scoreledger.system import event_loop

INTERRUPTED = 130  # the exit code


def until_interrupted[T](
    work: Coroutine[None, None, T],
    *,
    stopping: str = "taking snapshots",
    drain: Callable[[], bool] = lambda: False,
) -> T | None:
    """Runs `work` and gives its result, or None if a signal cancelled it.

    A SIGTERM is first offered to `drain`, which returns True if it lets the work go on.
    """
    is_stopping = False

    def stop(task: asyncio.Task[T], signum: int) -> None:
        nonlocal is_stopping
        if is_stopping:
            if signum == signal.SIGINT:
                os._exit(INTERRUPTED)  # as safe as a crash: agents end when their runner is gone
        elif not (signum == signal.SIGTERM and drain()):
            is_stopping = True
            say(f"stopping: {stopping} (Ctrl-C again to leave without them)")
            task.cancel()

    async def watch() -> T | None:
        task = asyncio.create_task(work)
        for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signum != signal.SIGHUP or signal.getsignal(signum) != signal.SIG_IGN:  # as by nohup
                asyncio.get_running_loop().add_signal_handler(signum, stop, task, signum)
        try:
            return await task
        except asyncio.CancelledError:
            return None

    return event_loop.run(watch())
