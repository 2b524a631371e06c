"""Runs coroutines in the background or to their end, and never leaves one half cancelled."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def in_background[T](work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Runs `work` until the block ends. Its clean-up finishes even if the block is cancelled."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            await asyncio.wait([task])
            if not task.cancelled():
                task.exception()  # seen, so that asyncio does not print it


async def run_unless[T](
    stop: Coroutine[Any, Any, object], work: Coroutine[Any, Any, T]
) -> T | None:
    """The result of `work`, or None if `stop` returned first."""
    async with in_background(stop) as stopping, in_background(work) as working:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        stopping.result()
        return None


def run_blocking[T](work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine for a caller that cannot await."""
    # With a factory, it leaves this thread's current loop as it is.
    return outside_event_loop(asyncio.run, work, loop_factory=asyncio.new_event_loop)


def outside_event_loop[**P, T](function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a function that runs a loop of its own. In a notebook that takes another thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *args, **kwargs).result()
    return function(*args, **kwargs)
