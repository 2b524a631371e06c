"""Lets a thread that reads files have the event loop store them."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from typing import Any

_MOST_IN_FLIGHT = 8


class Uploads:
    """`run` is for the loop, and the other methods are for the thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._in_flight: deque[Future[Any]] = deque()
        self._is_abandoned = False

    async def run[T](self, work: Callable[[], T], thread: Executor | None) -> T:
        """Returns when all that `work` started has ended."""
        try:
            result = await self._loop.run_in_executor(thread, work)
            while self._in_flight:
                await asyncio.wrap_future(self._in_flight.popleft())
            return result
        finally:
            self._is_abandoned = True
            for upload in list(self._in_flight):
                upload.cancel()

    def check_wanted(self) -> None:
        if self._is_abandoned:
            raise asyncio.CancelledError

    def start[T, *A](
        self, upload: Callable[[*A], Coroutine[None, None, T]], *arguments: *A
    ) -> Future[T]:
        """It waits while too many are in flight."""
        self.check_wanted()
        self._in_flight.append(
            started := asyncio.run_coroutine_threadsafe(upload(*arguments), self._loop)
        )
        if len(self._in_flight) > _MOST_IN_FLIGHT:
            self._in_flight.popleft().result()
        return started
