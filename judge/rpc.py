"""Takes calls off the wire, works on each once however often it comes, and answers in time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from scoreledger import errors
from scoreledger.judge import protocol as p
from scoreledger.ledger.store.connection import NatsConnection

if TYPE_CHECKING:
    from nats.aio.msg import Msg


type Spawn = Callable[[Coroutine[None, None, None]], asyncio.Task[None]]


class BackgroundTasks:
    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self._on_failure = on_failure
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def stop(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)


TICK_SEC = 0.1  # how often to call `keep_callers_waiting`
_OTHER_RELEASE = "another release of scoreledger is serving this lab"


@dataclass(slots=True)
class _Caller:
    reply_to: str
    since: float


class RpcServer:
    def __init__(
        self, link: NatsConnection, answer: Callable[[p.Request], Awaitable[p.Reply]], spawn: Spawn
    ) -> None:
        self.failure: p.Failure | None = None  # once set, it is the answer to everything
        self._link = link
        self._answer = answer
        self._spawn = spawn
        self._callers: dict[str, _Caller | None] = {}  # None between a `Pending` and the next ask

    async def receive(self, message: "Msg") -> None:
        try:
            call = p.decode_call(message.data)
        except msgspec.DecodeError:
            fix = (
                "use the judges' release" if self._link.is_shared else "let its commands end first"
            )
            await self._send(message.reply, p.Failure("store", f"{_OTHER_RELEASE}: {fix}"))
            return
        if message.subject != (subject := p.subject_of(call.request)):
            await self._send(message.reply, p.Failure("input", f"that request goes to {subject}"))
        elif self.failure:
            await self._send(message.reply, self.failure)
        else:
            is_new = call.id not in self._callers
            self._callers[call.id] = _Caller(message.reply, time.monotonic())
            if is_new:
                self._spawn(self._work_on(call))

    async def keep_callers_waiting(self) -> None:
        overdue = time.monotonic() - p.PENDING_AFTER_SEC
        for call_id in list(self._callers):
            caller = self._callers.get(call_id)
            if caller and (self.failure or caller.since < overdue):
                self._callers[call_id] = None
                await self._send(caller.reply_to, self.failure or p.Pending())

    async def _work_on(self, call: p.Call) -> None:
        try:
            reply = await self._answer(call.request)
        except errors.InputError as error:
            reply = p.Failure("input", str(error))
        if caller := self._callers.pop(call.id):
            await self._send(caller.reply_to, reply)

    async def _send(self, reply_to: str, reply: p.Reply) -> None:
        await self._link.tell(reply_to, p.encode(reply))  # or else the caller asks again


def as_failure(error: BaseException, where_to_look: str) -> p.Failure:
    match error:
        case errors.InputError():
            return p.Failure("input", str(error))
        case errors.VerificationError():
            return p.Failure("verification", str(error))
        case errors.UpgradeNeededError():
            return p.Failure("upgrade", str(error))
        case errors.StoreError():
            return p.Failure("store", str(error))
        case OSError():
            return p.Failure("store", str(errors.system_error(error)))
    return p.Failure("store", f"the judge failed ({error!r}): see {where_to_look}")
