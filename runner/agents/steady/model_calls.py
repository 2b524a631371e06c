"""Gets the model's next reply onto the log, retrying and cutting the conversation as needed."""

import asyncio
import random

from harbor.agents.installed.base import (
    AgentSafetyRefusalError,
    OutputTokenExceededError,
    UnknownApiError,
)

from scoreledger.runner.agents.steady import prompts
from scoreledger.runner.agents.steady.conversation import Message, plan_cut, size_of
from scoreledger.runner.agents.steady.journal import Journal
from scoreledger.runner.agents.steady.model import CallError, Model, Reply, StreamTiming
from scoreledger.runner.agents.steady.options import SteadyOptions

_LONGEST_WAIT_SEC = 300.0
_FULL_SHARE = 0.8  # of the context; the rest is for the reply, and for a wrong estimate
# Far below it, since each cut makes the provider read the whole conversation at full price.
_SHARE_AFTER_CUT = 0.5


class GaveUpError(Exception):
    """The retries are used up. `exception` is what the agent is to raise for Harbor."""

    def __init__(self, exception: Exception) -> None:
        self.exception = exception


class ModelCaller:
    def __init__(
        self, model: Model, tools: list[Message], options: SteadyOptions, journal: Journal
    ) -> None:
        self._model = model
        self._tools = tools
        self._options = options
        self._journal = journal
        self._runner = journal.runner
        self._conversation = journal.conversation
        self._retries = {
            "provider": options.provider_retries,
            "idle": options.idle_retries,
            "reply": options.reply_retries,
        }

    async def call_once(self) -> None:
        """One call. Whatever comes of it, the conversation then says what to do next."""
        self._fit_context()
        journal, messages, timing = self._journal, self._conversation.messages(), StreamTiming()
        journal.record("llm.start", messages=len(messages), chars=self._size())
        await journal.flush()
        try:
            reply = await self._model.ask(messages, self._tools, timing)
        except CallError as failure:
            journal.record(
                "llm.error", kind=failure.kind, error=str(failure), chunks=timing.summary()
            )
            await self._recover(failure)
        except asyncio.CancelledError:
            journal.record("llm.error", kind="stopped", error=None, chunks=timing.summary())
            raise
        else:
            await self._record_reply(reply, timing)

    async def charge_last_reply(self) -> None:
        """Also after a resume, in case the crash came between a reply and its charge."""
        last = next((e for e in reversed(self._journal.events) if e.event_type == "llm.end"), None)
        if self._runner and last and last.data["usage"]:
            key = f"steady-{last.event_id}"
            if await self._runner.add_usage(last.data["usage"], key):
                await self._runner.until_stopped("its budget is used up")

    async def _record_reply(self, reply: Reply, timing: StreamTiming) -> None:
        note = prompts.TRUNCATED if reply.fault == "truncated" else None
        if not (reply.fault or reply.message.get("tool_calls")):
            note = prompts.NO_TOOL
        self._journal.record(
            "llm.end", **reply._asdict(), fault=reply.fault, note=note, chunks=timing.summary()
        )
        await self._journal.flush()
        await self.charge_last_reply()
        if reply.fault == "truncated":
            exception: Exception = OutputTokenExceededError(
                "its replies were cut off at max_tokens"
            )
            await self._back_off("reply", exception)
        elif reply.fault == "refused":
            await self._back_off("reply", AgentSafetyRefusalError("a content filter refused it"))
        elif reply.fault:
            await self._back_off("reply", UnknownApiError("the model's replies were empty"))

    async def _recover(self, failure: CallError) -> None:
        if failure.kind != "context":
            await self._back_off(failure.kind, failure.exception, failure.retry_after_sec)
        elif not self._cut_to(self._size() * _SHARE_AFTER_CUT):
            raise GaveUpError(failure.exception)

    async def _back_off(self, kind: str, exception: Exception, at_least_sec: float = 0.0) -> None:
        failures = self._conversation.progress.failures[kind]
        if failures > self._retries.get(kind, 0):
            raise GaveUpError(exception)
        await self._journal.flush()
        # With some scatter, so that a sweep's episodes do not all come back at once.
        wait = self._options.retry_wait_sec * 2 ** (failures - 1) * random.uniform(1, 1.25)
        await asyncio.sleep(min(max(wait, at_least_sec), _LONGEST_WAIT_SEC))

    def _fit_context(self) -> None:
        if self._model.context_tokens and not self._conversation.progress.is_asking:
            room = self._model.context_tokens * self._conversation.chars_per_token
            if self._size() > room * _FULL_SHARE:
                self._cut_to(room * _SHARE_AFTER_CUT)

    def _cut_to(self, chars: float) -> bool:
        most = int(chars) - size_of(self._tools)
        if self._options.cut_conversation and (cut := plan_cut(self._conversation, most)):
            self._journal.record("context.cut", **cut)
            return True
        return False

    def _size(self) -> int:
        return size_of([self._conversation.messages(), self._tools])
