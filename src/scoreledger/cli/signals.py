"""Turns Ctrl-C, SIGTERM and a closed terminal into a clean stop."""

import asyncio
import os
import signal
from collections.abc import Callable, Coroutine

from scoreledger.cli.render.output import say

INTERRUPTED = 130


def until_interrupted(work: Coroutine[None, None, None]) -> bool:
    """Whether the work came to its own end."""
    return asyncio.run(_watch(work))


def on_stop_signals(handle: Callable[[int], None]) -> None:
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signum != signal.SIGHUP or signal.getsignal(signum) != signal.SIG_IGN:  # as by nohup
            asyncio.get_running_loop().add_signal_handler(signum, handle, signum)


async def _watch(work: Coroutine[None, None, None]) -> bool:
    task = asyncio.create_task(work)
    is_stopping = False

    def stop(signum: int) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            say("stopping: taking snapshots (Ctrl-C again to leave without them)")
            task.cancel()
        elif signum == signal.SIGINT:
            os._exit(INTERRUPTED)  # as safe as a crash: agents end when their runner is gone

    on_stop_signals(stop)
    try:
        await task
    except asyncio.CancelledError:
        return False
    return True
