"""Gets the model's next reply onto the log, retrying and cutting the conversation as needed."""

import asyncio
import random
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from harbor.agents.installed.base import (
    AgentSafetyRefusalError,
    OutputTokenExceededError,
    UnknownApiError,
)

from scoreledger.runner.agents.steady import conversation, prompts
from scoreledger.runner.agents.steady.conversation import Message
from scoreledger.runner.agents.steady.journal import Journal
from scoreledger.runner.agents.steady.options import SteadyOptions
from scoreledger.runner.agents.steady.runner_client import RunnerClient

if TYPE_CHECKING:
    from scoreledger.runner.agents.steady.model import Model


# idle and provider have retries of their own, context is met by a cut, and refused ends the run.
type FailureKind = Literal["idle", "provider", "context", "refused"]


class Reply(NamedTuple):
    message: Message
    finish_reason: str | None
    model: str
    usage: dict[str, Any]

    @property
    def fault(self) -> Literal["truncated", "refused", "empty"] | None:
        if self.finish_reason == "content_filter":
            return "refused"
        if self.finish_reason == "length":
            return "truncated"
        has_content = self.message.get("tool_calls") or (self.message["content"] or "").strip()
        return None if has_content else "empty"


class CallError(Exception):
    """`ending` is the exception by whose name Harbor knows this failure."""

    def __init__(self, kind: FailureKind, ending: Exception, retry_after_sec: float = 0.0) -> None:
        super().__init__(str(ending))
        self.kind = kind
        self.ending = ending
        self.retry_after_sec = retry_after_sec


@dataclass
class StreamTiming:
    """All that is logged of a stream's chunks."""

    count: int = 0
    first_sec: float | None = None
    longest_gap_sec: float = 0.0
    _last: float = field(default_factory=time.monotonic)

    def note(self) -> None:
        gap, self._last = time.monotonic() - self._last, time.monotonic()
        if self.count:
            self.longest_gap_sec = max(self.longest_gap_sec, round(gap, 3))
        else:
            self.first_sec = round(gap, 3)
        self.count += 1

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("count", "first_sec", "longest_gap_sec")}


_LONGEST_WAIT_SEC = 300.0


class GaveUpError(Exception):
    """The retries are used up."""

    def __init__(self, ending: Exception) -> None:
        self.ending = ending


class ModelCaller:
    def __init__(
        self,
        model: "Model",
        tools: list[Message],
        options: SteadyOptions,
        journal: Journal,
        ledger: RunnerClient | None,
    ) -> None:
        self._model = model
        self._tools = tools
        self._options = options
        self._journal = journal
        self._ledger = ledger
        self._conversation = journal.conversation
        self._retries = {
            "provider": options.provider_retries,
            "idle": options.idle_retries,
            "reply": options.reply_retries,
        }

    async def ask_once(self) -> None:
        """One call. Whatever comes of it, the conversation then says what to do next."""
        self._fit_context()
        journal, messages, chunks = self._journal, self._conversation.messages(), StreamTiming()
        journal.record("llm.start", messages=len(messages), chars=self._size())
        await journal.flush()
        try:
            reply = await self._model.ask(messages, self._tools, chunks)
        except CallError as failure:
            journal.record(
                "llm.error", kind=failure.kind, error=str(failure), chunks=chunks.summary()
            )
            await self._recover(failure)
        except asyncio.CancelledError:
            journal.record("llm.error", kind="stopped", error=None, chunks=chunks.summary())
            raise
        else:
            await self._take(reply, chunks)

    async def charge_last_reply(self) -> None:
        """Also after a resume, in case the crash came between a reply and its charge."""
        last = next((e for e in reversed(self._journal.events) if e.event_type == "llm.end"), None)
        if self._ledger and last and last.data["usage"]:
            key = f"steady-{last.event_id}"
            if await self._ledger.add_usage(last.data["usage"], key):
                await self._ledger.until_stopped("its budget is used up")

    async def _take(self, reply: Reply, chunks: StreamTiming) -> None:
        note = prompts.TRUNCATED if reply.fault == "truncated" else None
        if not (reply.fault or reply.message.get("tool_calls")):
            note = prompts.NO_TOOL
        self._journal.record(
            "llm.end", **reply._asdict(), fault=reply.fault, note=note, chunks=chunks.summary()
        )
        await self._journal.flush()
        await self.charge_last_reply()
        if reply.fault == "truncated":
            ending: Exception = OutputTokenExceededError("its replies were cut off at max_tokens")
            await self._back_off("reply", ending)
        elif reply.fault == "refused":
            await self._back_off("reply", AgentSafetyRefusalError("a content filter refused it"))
        elif reply.fault:
            await self._back_off("reply", UnknownApiError("the model's replies were empty"))

    async def _recover(self, failure: CallError) -> None:
        if failure.kind != "context":
            await self._back_off(failure.kind, failure.ending, failure.retry_after_sec)
        elif not self._cut_to(self._size() * conversation.SHARE_AFTER_CUT):
            raise GaveUpError(failure.ending)

    async def _back_off(self, kind: str, ending: Exception, at_least_sec: float = 0.0) -> None:
        failures = self._conversation.progress.failures[kind]
        if failures > self._retries.get(kind, 0):
            raise GaveUpError(ending)
        await self._journal.flush()
        # With some scatter, so that a sweep's episodes do not all come back at once.
        wait = self._options.retry_wait_sec * 2 ** (failures - 1) * random.uniform(1, 1.25)
        await asyncio.sleep(min(max(wait, at_least_sec), _LONGEST_WAIT_SEC))

    def _fit_context(self) -> None:
        if self._model.context_tokens and not self._conversation.progress.is_asking:
            room = self._model.context_tokens * self._conversation.chars_per_token
            if self._size() > room * conversation.FULL_SHARE:
                self._cut_to(room * conversation.SHARE_AFTER_CUT)

    def _cut_to(self, chars: float) -> bool:
        most = int(chars) - conversation.size_of(self._tools)
        if self._options.cut_conversation and (
            cut := conversation.plan_cut(self._conversation, most)
        ):
            self._journal.record("context.cut", **cut)
            return True
        return False

    def _size(self) -> int:
        return conversation.size_of([self._conversation.messages(), self._tools])
