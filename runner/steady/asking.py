"""Gets the model's next reply on the log, through retries and cuts."""

import asyncio
import random
from typing import TYPE_CHECKING

from harbor.agents.installed.base import (
    AgentSafetyRefusalError,
    OutputTokenExceededError,
    UnknownApiError,
)

from scoreledger.runner.steady import context, prompts
from scoreledger.runner.steady.events import Message
from scoreledger.runner.steady.journal import Journal
from scoreledger.runner.steady.ledger import Ledger
from scoreledger.runner.steady.options import SteadyOptions
from scoreledger.runner.steady.replies import CallError, Chunks, Reply

if TYPE_CHECKING:
    from scoreledger.runner.steady.model import Model

_LONGEST_WAIT_SEC = 300.0


class GaveUpError(Exception):
    """The retries are used up."""

    def __init__(self, ending: Exception) -> None:
        self.ending = ending


class Asker:
    def __init__(
        self,
        model: "Model",
        tools: list[Message],
        options: SteadyOptions,
        journal: Journal,
        ledger: Ledger | None,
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
        journal, messages, chunks = self._journal, self._conversation.messages(), Chunks()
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

    async def _take(self, reply: Reply, chunks: Chunks) -> None:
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
        elif not self._cut_to(self._size() * context.SHARE_AFTER_CUT):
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
            if self._size() > room * context.FULL_SHARE:
                self._cut_to(room * context.SHARE_AFTER_CUT)

    def _cut_to(self, chars: float) -> bool:
        most = int(chars) - context.size_of(self._tools)
        if self._options.cut_conversation and (cut := context.plan_cut(self._conversation, most)):
            self._journal.record("context.cut", **cut)
            return True
        return False

    def _size(self) -> int:
        return context.size_of([self._conversation.messages(), self._tools])
