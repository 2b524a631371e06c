"""One session for all of a Lab's concurrent calls, with services that outlast a short gap."""

import asyncio
import atexit
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, field

from scoreledger.errors import system_error
from scoreledger.lab.folder import LabFolder
from scoreledger.runner.lab_session import Session, open_session, services_for

_LINGER_SEC = 2.0  # so that a loop of `await lab.run(...)` starts the server and judge once


@dataclass
class _LoopSession:
    """A session and its slots belong to one event loop."""

    slots: asyncio.Semaphore
    users: int = 0
    session: Session | None = None
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    services: ExitStack = field(default_factory=ExitStack)
    closing: AsyncExitStack = field(default_factory=AsyncExitStack)


class SharedSession:
    def __init__(self, folder: LabFolder, concurrency: int) -> None:
        self._folder = folder
        self._concurrency = concurrency
        self._by_loop: dict[asyncio.AbstractEventLoop, _LoopSession] = {}
        self._lingering: tuple[ExitStack, threading.Timer] | None = None
        self._swapping = threading.Lock()

    @asynccontextmanager
    async def use(self) -> AsyncIterator[tuple[Session, asyncio.Semaphore]]:
        """Yields the session, and the slots that limit how many episodes all its users run."""
        loop = asyncio.get_running_loop()
        shared = self._by_loop.setdefault(loop, _LoopSession(asyncio.Semaphore(self._concurrency)))
        shared.users += 1
        try:
            async with shared.opening:
                if shared.session is None:
                    shared.services.enter_context(services_for(self._folder))
                    opening = open_session(self._folder)
                    shared.session = await shared.closing.enter_async_context(opening)
            yield shared.session, shared.slots
        except BaseException as error:
            await self._leave(loop, linger=False)  # a judge that failed must make way for a new one
            if isinstance(error, OSError):
                raise system_error(error) from error
            raise
        await self._leave(loop, linger=True)

    def close(self) -> None:
        """Returns when the services have exited, unless someone else still uses them."""
        self._linger(None)

    async def _leave(self, loop: asyncio.AbstractEventLoop, *, linger: bool) -> None:
        shared = self._by_loop[loop]
        shared.users -= 1
        if shared.users == 0:
            del self._by_loop[loop]
            try:
                await shared.closing.aclose()
            finally:
                self._linger(shared.services)
                if not linger:
                    self.close()

    def _linger(self, services: ExitStack | None) -> None:
        """Lets go of the services that were kept, and keeps these for a moment instead."""
        with self._swapping:
            if self._lingering:
                held, timer = self._lingering
                self._lingering = None
                timer.cancel()
                held.close()
                atexit.unregister(self.close)
            if services:
                timer = threading.Timer(_LINGER_SEC, self.close)
                timer.daemon = True
                timer.start()
                self._lingering = services, timer
                atexit.register(self.close)
