"""Runs the agent on one step: metered, on the episode's clock, and from where it left off."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.events import Usage
from scoreledger.runner.agents.environment_variables import SECONDS_LEFT, STEP
from scoreledger.runner.agents.prompts import instruction_with
from scoreledger.runner.concurrency import in_background
from scoreledger.runner.harbor import protocol
from scoreledger.runner.harbor.private_api import (
    HarborPhase,
    TerminusState,
    add_variables,
)
from scoreledger.runner.harbor.protocol import Channel
from scoreledger.runner.harbor.trial import agent_cancellation
from scoreledger.runner.harbor.trial.agent_handle import AgentHandle
from scoreledger.runner.harbor.trial.resume_state import StepProgress
from scoreledger.runner.harbor.trial.usage import (
    Meter,
    usage_in,
)

_RESUMED_NOTE = (
    "[This run was interrupted and has been resumed in a new sandbox. Your working directory is "
    "back as it was at the last snapshot. Running programs are gone, and changes elsewhere "
    "may be.]"
)
_CONTEXT_POLL_SEC = 0.2
_RECORDS_POLL_SEC = 1.0
_REPLAY_POLL_SEC = 0.1
_REST_RATIO = 3  # after a slow read or snapshot, wait this many times as long as it took
_CHEAP_SNAPSHOT_SEC = 1.0


class AgentPhase:
    def __init__(
        self,
        runner: Channel[protocol.ToTrial],
        handle: AgentHandle,
        phase: HarborPhase,
        step: StepProgress,
        halted: asyncio.Future[Ending],
        report: Callable[[Usage], Awaitable[None]],
    ) -> None:
        self._runner = runner
        self._handle = handle
        self._phase = phase
        self._step = step
        self._halted = halted
        self._report = report
        self._meter: Meter | None = None
        self._snapshot_due = 0.0

    async def run(
        self, allowance_sec: float | None, prompt: str | None, *, is_resumed: bool
    ) -> Ending:
        """`allowance_sec` is the step's share of the time. The agent's exceptions pass through."""
        records = self._handle.records
        if records and not self._phase.keeps_conversation:
            records.forget()
        if not self._handle.uses_ledger:
            # Restored records were charged when they were first read.
            self._meter = Meter(self._report, await records.usage() if records else Usage())
        reading = await self._runner.ask(protocol.Clock("start"), protocol.ClockReading)
        if reading.spent:
            return reading.spent
        left = allowance_sec and max(allowance_sec - (reading.t - self._step.began_at), 1e-9)
        if left:
            of_step = dict.fromkeys(SECONDS_LEFT, f"{left:.6f}") | {STEP: self._phase.step}
            add_variables(self._handle.agent, of_step)
        # An installed agent's own code has to save its records when it is stopped.
        run = agent_cancellation.AgentRun(
            self._run_agent(prompt, is_resumed), may_clean_up=self._handle.is_installed
        )
        try:
            async with in_background(self._keep_metering()):
                either: list[asyncio.Future[Any]] = [run.task, self._halted]
                while not any(one.done() for one in either) and (left is None or left > 0):
                    wait = left and min(left, _REPLAY_POLL_SEC if reading.is_replay else left)
                    await asyncio.wait(either, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
                    # The clock stands still while the gateway holds a call, and jumps in a replay.
                    if allowance_sec and not any(one.done() for one in either):
                        left = allowance_sec - ((await self._read_clock()).t - self._step.began_at)
        finally:
            has_ended = run.task.done() and not run.was_interrupted
            stopping = asyncio.create_task(asyncio.sleep(0) if has_ended else run.stop())
            try:
                reading = await self._runner.ask(protocol.Clock("stop"), protocol.ClockReading)
            finally:
                await asyncio.wait([stopping])
        if not has_ended:
            return self._stopped_with(reading.spent or Ending("timeout", None, "AgentTimeoutError"))
        if run.task.cancelled():
            raise RuntimeError("the agent cancelled itself")
        run.task.result()
        return Ending("completed")

    def _stopped_with(self, ending: Ending) -> Ending:
        terminus, conversation = self._handle.terminus, self._step.conversation
        if terminus and terminus.failure and not (conversation and conversation.turns):
            # Its time went on retries, and its model never answered.
            return Ending("provider", None, type(terminus.failure).__name__, str(terminus.failure))
        return ending

    async def charge_rest(self) -> None:
        """Charges what the agent used last, and what it reports only at its end."""
        if self._meter:
            await self.read_meter()
            await _or_none(self._phase.collect_logs())
            await self._meter.read(usage_in(self._phase.context()))

    async def _run_agent(self, prompt: str | None, is_resumed: bool) -> None:
        handle, instruction = self._handle, instruction_with(prompt, self._phase.instruction)
        if handle.terminus:
            saved = self._step.conversation
            if saved and not saved.prompt.endswith(_RESUMED_NOTE):
                saved = replace(saved, prompt=f"{saved.prompt}\n\n{_RESUMED_NOTE}")
            handle.terminus.install_hooks(
                saved, self._before_call, self._after_call, self._call_failed
            )
        has_memory = bool(handle.records and handle.records.exist) or not handle.is_installed
        can_resume = has_memory and handle.agent.capabilities.resume and not handle.uses_ledger
        resume = is_resumed and can_resume
        if resume and handle.records:
            instruction = f"{_RESUMED_NOTE} Go on with your task, which was:\n\n{instruction}"
        await self._phase.run(instruction, resume)

    async def _call_failed(self, error: Exception) -> None:
        said = str(error).strip().partition("\n")[0]
        warning = protocol.Warn("model_call_failed", f"a call to the model failed: {said}")
        await self._runner.tell(warning)

    async def _before_call(self, conversation: TerminusState) -> None:
        self._step.conversation = conversation
        if conversation.turns and (began := time.monotonic()) >= self._snapshot_due:
            await self._runner.tell(protocol.TakeSnapshot())
            cost = time.monotonic() - began
            if cost > _CHEAP_SNAPSHOT_SEC:
                self._snapshot_due = time.monotonic() + cost * _REST_RATIO
        await self._after_call()  # a summary may have been paid for

    async def _after_call(self) -> None:
        await self.read_meter()
        if self._halted.done() or (await self._read_clock()).spent:
            await asyncio.Future()  # until it is cancelled, so that it pays for no further call

    async def _read_clock(self) -> protocol.ClockReading:
        return await self._runner.ask(protocol.Clock("read"), protocol.ClockReading)

    async def _keep_metering(self) -> None:
        """Once the gateway is metering, the agent's own count is read only at snapshots."""
        while self._meter and not (await self._read_clock()).is_observed:
            began = time.monotonic()
            await self.read_meter()
            least = _RECORDS_POLL_SEC if self._handle.records else _CONTEXT_POLL_SEC
            await asyncio.sleep(max(least, (time.monotonic() - began) * _REST_RATIO))

    async def read_meter(self) -> None:
        if self._meter is None:
            return
        handle = self._handle
        if handle.records:
            total = await _or_none(handle.records.usage()) or Usage()
        else:
            total = usage_in(self._phase.context())
        await self._meter.read(total)


async def _or_none[T](work: Awaitable[T]) -> T | None:
    """An agent's records may be half written, and its sandbox may be gone."""
    with suppress(Exception):
        return await work
    return None
