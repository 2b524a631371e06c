"""Runs coroutines side by side, and never leaves one half cancelled."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def in_background[T](work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Runs `work` until the block ends, and sees its clean-up through even if cancelled then."""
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
    """The result of `work`, or None where `stop` returned first."""
    async with in_background(stop) as stopping, in_background(work) as working:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            return working.result()
        stopping.result()
        return None


def run_blocking[T](work: Coroutine[Any, Any, T]) -> T:
    # In a thread of its own, since a notebook or an async caller already runs a loop in this one.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()
