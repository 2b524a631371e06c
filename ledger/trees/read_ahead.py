"""Reads many blobs in order, without waiting for each before asking for the next."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from itertools import islice

_READS_IN_FLIGHT = 8


async def read_ahead[T](
    refs: Iterable[str], get: Callable[[str], Awaitable[T]], at_once: int = _READS_IN_FLIGHT
) -> AsyncGenerator[T]:
    reads = (asyncio.ensure_future(get(ref)) for ref in refs)
    in_flight = deque(islice(reads, at_once))
    try:
        while in_flight:
            content = await in_flight.popleft()
            in_flight.extend(islice(reads, 1))
            yield content
    finally:
        for read in in_flight:
            read.cancel()
        await asyncio.gather(*in_flight, return_exceptions=True)
