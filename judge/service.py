"""Serves the court over NATS until told to leave."""

import asyncio
import time
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import nats.errors
from nats.aio.msg import Msg

from scoreledger.judge import protocol as p
from scoreledger.judge.court import Court
from scoreledger.ledger import errors
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.store import names
from scoreledger.ledger.store.link import Link

_TICK_SEC = 0.1


@dataclass(slots=True)
class _Caller:
    reply_to: str
    since: float


class JudgeService:
    """After any failure but bad input it only repeats that failure: its fold may then be ahead
    of the log. The next judge starts from what is on disk."""

    def __init__(self, folder: LabFolder, link: Link) -> None:
        self._folder = folder
        self._link = link
        self._court: asyncio.Future[Court] = asyncio.get_running_loop().create_future()
        self._failure: p.Failure | None = None
        self._callers: dict[str, _Caller | None] = {}  # None between a `Pending` and the next ask
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, leave: asyncio.Event) -> None:
        await self._link.serve(names.JUDGE, self._receive)
        self._spawn(self._open_court())
        while not leave.is_set():
            await self._link.client()  # finds the server again after its restart
            await self._keep_callers_waiting()
            with suppress(TimeoutError):
                await asyncio.wait_for(leave.wait(), _TICK_SEC)
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        if self._failure is None and self._court.done() and not self._court.cancelled():
            await self._court.result().close()

    async def _open_court(self) -> None:
        court = Court(self._folder, self._link, self._spawn)
        await court.open()
        self._court.set_result(court)

    async def _receive(self, message: Msg) -> None:
        try:
            call = p.decode_call(message.data)
        except msgspec.DecodeError:
            text = "another release of scoreledger is serving this lab: let its commands end first"
            await self._send(message.reply, p.Failure("store", text))
            return
        if self._failure:
            await self._send(message.reply, self._failure)
            return
        is_new = call.id not in self._callers
        self._callers[call.id] = _Caller(message.reply, time.monotonic())
        if is_new:
            self._spawn(self._answer(call))

    async def _answer(self, call: p.Call) -> None:
        try:
            reply = await (await self._court).answer(call.request)
        except errors.InputError as error:
            reply = p.Failure("input", str(error))
        if caller := self._callers.pop(call.id):
            await self._send(caller.reply_to, reply)

    async def _keep_callers_waiting(self) -> None:
        overdue = time.monotonic() - p.PENDING_AFTER_SEC
        for call_id in list(self._callers):
            caller = self._callers.get(call_id)
            if caller and (self._failure or caller.since < overdue):
                self._callers[call_id] = None
                await self._send(caller.reply_to, self._failure or p.Pending())

    async def _send(self, reply_to: str, reply: p.Reply) -> None:
        with suppress(nats.errors.Error, OSError):  # the caller will ask again
            await (await self._link.client()).publish(reply_to, p.encode(reply))

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure:
            self._failure = self._describe(error)
            with suppress(OSError):
                traceback.print_exception(error)

    def _describe(self, error: BaseException) -> p.Failure:
        match error:
            case errors.VerificationError():
                return p.Failure("verification", str(error))
            case errors.UpgradeNeededError():
                return p.Failure("upgrade", str(error))
            case errors.StoreError():
                return p.Failure("store", str(error))
            case OSError():
                return p.Failure("store", str(errors.system_error(error)))
        return p.Failure("store", f"the judge failed ({error!r}): see {self._folder.run}/judge.log")
