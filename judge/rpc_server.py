"""Receives calls, handles each once however often it is sent, and answers in time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from scoreledger.judge import protocol as p
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection

if TYPE_CHECKING:
    from nats.aio.msg import Msg

_OTHER_RELEASE = "another release of scoreledger is serving this lab"


class _Caller(NamedTuple):
    reply_to: str
    since: float


class RpcServer:
    """Serves the subjects of one partition."""

    def __init__(
        self,
        connection: NatsConnection,
        partition: str,
        answer: Callable[[p.Request], Awaitable[p.Reply]],
        on_failure: Callable[[BaseException], None],
    ) -> None:
        self._connection = connection
        self._subjects = names.judge_subject("*", partition)
        self._answer = answer
        self._calls = BackgroundTasks(on_failure)
        self._callers: dict[str, _Caller | None] = {}  # None between a `Pending` and the next ask

    async def start(self) -> None:
        await self._connection.serve(self._subjects, self._receive)

    async def stop(self) -> None:
        """Calls in progress get no reply. Their callers send them again, to the next judge."""
        await self._connection.stop_serving(self._subjects)
        await self._calls.stop()

    async def send_pending(self) -> None:
        """Tells those who have waited long that their calls were not lost."""
        overdue = time.monotonic() - p.PENDING_AFTER_SEC
        for call_id in list(self._callers):
            if (caller := self._callers.get(call_id)) and caller.since < overdue:
                self._callers[call_id] = None
                await self._send(caller.reply_to, p.Pending())

    async def _receive(self, message: "Msg") -> None:
        try:
            call = p.decode_call(message.data)
        except msgspec.DecodeError:
            is_shared = self._connection.is_shared
            fix = "use the judges' release" if is_shared else "wait for its commands to finish"
            await self._send(message.reply, p.Failure("store", f"{_OTHER_RELEASE}: {fix}"))
            return
        if message.subject != (subject := p.subject_of(call.request)):
            await self._send(message.reply, p.Failure("input", f"that request goes to {subject}"))
            return
        is_new = call.id not in self._callers
        self._callers[call.id] = _Caller(message.reply, time.monotonic())
        if is_new:
            self._calls.spawn(self._work_on(call))

    async def _work_on(self, call: p.Call) -> None:
        reply = await self._answer(call.request)
        if caller := self._callers.pop(call.id):
            await self._send(caller.reply_to, reply)

    async def _send(self, reply_to: str, reply: p.Reply) -> None:
        """If the reply is lost, the caller asks again."""
        await self._connection.tell(reply_to, p.encode(reply))


class BackgroundTasks:
    """Background tasks. Unlike in a TaskGroup, one that fails leaves the others running."""

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self._on_failure = on_failure
        self._tasks: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._finished)

    async def stop(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)
