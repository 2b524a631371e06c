"""One run of the agent. A start is a resume with no events: the conversation says what is next."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from harbor.environments.base import BaseEnvironment

from scoreledger.ledger.secret_detection import SHORTEST_NAMED, find_secrets
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.agents.steady import prompts, tools
from scoreledger.runner.agents.steady import prompts as reminders
from scoreledger.runner.agents.steady import tools as calls
from scoreledger.runner.agents.steady.conversation import Event, Message
from scoreledger.runner.agents.steady.journal import Journal
from scoreledger.runner.agents.steady.model_calls import GaveUpError, ModelCaller
from scoreledger.runner.agents.steady.options import SteadyOptions
from scoreledger.runner.agents.steady.runner_client import LedgerError, RunInfo, RunnerClient
from scoreledger.runner.agents.steady.shell import Shell
from scoreledger.runner.agents.steady.tools import FinishCheck, ToolResult, Tools, is_coding

if TYPE_CHECKING:
    from scoreledger.runner.agents.steady.model import Model


_CHEAP_SNAPSHOT_SEC = 1.0
_REST_PER_SNAPSHOT = 4  # after one that is not cheap, in multiples of its cost


class FileRecovery:
    def __init__(self, journal: Journal, ledger: RunnerClient | None) -> None:
        self.digest: str | None = None  # of the files at the last snapshot
        self.half_done: str | None = None  # the label of a call that left its mark and no result
        self._journal = journal
        self._ledger = ledger
        self._due = 0.0

    async def snapshot(self, after: str = "") -> None:
        """`after` is a call's arguments. One that is masked on the log cannot be run from there."""
        if self._ledger and (time.monotonic() >= self._due or find_secrets(after.encode())):
            began = time.monotonic()
            self.digest = await self._ledger.snapshot()
            if (cost := time.monotonic() - began) > _CHEAP_SNAPSHOT_SEC:
                self._due = time.monotonic() + cost * _REST_PER_SNAPSHOT

    async def catch_up(
        self, since_snapshot: list[Event], tools: Tools, offered: list[type[calls.ToolCall]]
    ) -> None:
        """Brings the snapshot's files up to the conversation. The logged results stand."""
        ended = {e.data["label"] for e in since_snapshot if e.event_type == "tool.end"}
        for label, start in self._starts().items():
            call = calls.read_call(start.data, offered) if label in ended else None
            if isinstance(call, calls.ToolCall) and call.CHANGES_FILES:
                await tools.use(call, label)

    def note_interruption(self, since_snapshot: list[Event], label: str) -> None:
        """A snapshot in the middle of a command may hold some of what it did."""
        start = self._starts().get(label)
        if start and start not in since_snapshot and start.data["files_digest"] != self.digest:
            self.half_done = label

    def _starts(self) -> dict[str, Event]:
        """The first of each call, which a resume may have repeated."""
        starts: dict[str, Event] = {}
        for event in self._journal.of_this_run():
            if event.event_type == "tool.start":
                starts.setdefault(event.data["label"], event)
        return starts


_FLUSH_SEC = 0.8  # a stopped agent has a second
_MASKED = "*" * SHORTEST_NAMED


class Loop:
    def __init__(
        self,
        options: SteadyOptions,
        situation: RunInfo,
        model: "Model",
        journal: Journal,
        ledger: RunnerClient | None,
        environment: BaseEnvironment,
    ) -> None:
        self._options = options
        self._situation = situation
        self._model_name = model.name
        self._journal = journal
        self._conversation = journal.conversation
        self._ledger = ledger
        self._shell = Shell(environment, options.max_output_chars)
        self._tools = Tools(
            options, self._shell, FinishCheck(options, journal, self._shell), ledger
        )
        self._offered = tools.offered_tools(can_submit=bool(ledger and situation.can_submit))
        definitions = list(map(tools.tool_definition, self._offered))
        self._asker = ModelCaller(model, definitions, options, journal, ledger)
        self._keeper = FileRecovery(journal, ledger)
        self._restarted_at: int | None = None  # the step, until the model is told

    async def run(self, instruction: str, *, keeps_conversation: bool) -> None:
        await self._begin(instruction, keeps_conversation)
        try:
            while not self._conversation.progress.has_ended:
                await self._take_next_step()
        except GaveUpError as gave_up:
            await self._end("error", error=str(gave_up.ending))
            raise gave_up.ending from None
        except (Exception, asyncio.CancelledError) as error:
            with suppress(TimeoutError, LedgerError):
                await asyncio.wait_for(self._end("stopped", by=type(error).__name__), _FLUSH_SEC)
            raise

    async def _take_next_step(self) -> None:
        progress = self._conversation.progress
        if progress.pending:
            await self._use_tool(progress.pending[0]["function"])
        elif progress.is_finished:
            await self._end("success")
        elif progress.steps >= self._options.max_steps:
            await self._run_out_of_steps()
        else:
            if not progress.is_asking:
                await self._remind()
            await self._asker.ask_once()

    async def _begin(self, instruction: str, keeps_conversation: bool) -> None:
        journal, situation = self._journal, self._situation
        run_id = situation.step or f"run-{journal.runs_opened}"
        past = await journal.load(run_id, instruction)
        await self._shell.begin()
        if self._conversation.run_id == run_id:
            await self._keeper.catch_up(past.since_snapshot, self._tools, self._offered)
            journal.open_run(run_id)
            journal.record("agent.resume")
            if past.is_fork and self._conversation.progress.is_finished:
                journal.record("agent.message", text=prompts.GO_ON)
            self._restarted_at = self._conversation.steps
        else:
            journal.open_run(run_id)
            settings = self._options.settings()
            journal.record(
                "agent.start",
                model=self._model_name,
                settings=Scrubber(settings).settings(settings),
                system=prompts.system_prompt(situation, self._options.max_steps),
                instruction=instruction,
                keeps_conversation=keeps_conversation,
            )
        await journal.flush()
        await self._asker.charge_last_reply()
        await self._keeper.snapshot()
        if self._conversation.progress.pending:
            self._keeper.note_interruption(past.since_snapshot, self._conversation.next_label)

    async def _use_tool(self, function: Message) -> None:
        journal, label = self._journal, self._conversation.next_label
        journal.record("tool.start", label=label, files_digest=self._keeper.digest, **function)
        await journal.flush()
        call = tools.read_call(function, self._offered)
        if isinstance(call, str):
            result = ToolResult(call, failed=True)
        elif self._conversation.steps == self._restarted_at and _MASKED in function["arguments"]:
            result = ToolResult(prompts.MASKED, failed=True)
        elif label == self._keeper.half_done and isinstance(call, tools.RunCommand | tools.RunCode):
            result = ToolResult(prompts.HALF_DONE, failed=True)
        else:
            result = await self._tools.use(call, label)
        changes_files = isinstance(call, tools.ToolCall) and call.CHANGES_FILES
        journal.record(
            "tool.end",
            label=label,
            name=function["name"],
            **self._with_news_of_restart(call, result)._asdict(),
            files=await self._files_written(call, result) if changes_files else [],
            is_coding=is_coding(call),
        )
        if changes_files:
            # Before the result is posted. The snapshot holds it too, so no crash parts the two.
            await self._keeper.snapshot(after=function["arguments"])

    async def _files_written(self, call: object, result: ToolResult) -> list[str]:
        """Kept for reminders, since after a resume no file looks new."""
        if isinstance(call, tools.WriteFile):
            return [] if result.failed else [self._shell.shortest(call.path)]
        knows_few = len(self._conversation.progress.files) <= reminders.FILES_NAMED
        return await self._shell.changed_files() if self._options.reminders and knows_few else []

    def _with_news_of_restart(self, call: object, result: ToolResult) -> ToolResult:
        """Only where it may explain a failure, and never in the first request after a resume."""
        since = self._restarted_at
        has_failed = result.failed and isinstance(call, tools.RunCommand | tools.RunCode)
        if not has_failed or since is None or self._conversation.steps <= since:
            return result
        self._restarted_at = None
        return result._replace(output=result.output + prompts.RESTARTED)

    async def _remind(self) -> None:
        progress = self._conversation.progress
        gauge = reminders.scarcest_budget(self._journal, self._situation, self._options.max_steps)
        due = [at for at in self._options.reminders if progress.reminded_at < at <= gauge.share]
        if due:
            files = list(dict.fromkeys([*progress.files, *await self._shell.changed_files()]))
            judge = self._ledger if self._situation.can_submit else None
            status = await judge.status() if judge else None
            text = reminders.reminder(gauge, files, status)
            self._journal.record("agent.message", text=text, share=due[-1])

    async def _run_out_of_steps(self) -> None:
        if not (self._ledger and (await self._ledger.status())["used"]):
            said = f"step budget exhausted after {self._options.max_steps} steps"
            missing = {"submit_result": said}
            self._journal.record("verification.failed", missing=list(missing), reasons=missing)
        await self._end("out_of_steps")

    async def _end(self, status: str, **details: str) -> None:
        self._journal.record("agent.end", status=status, steps=self._conversation.steps, **details)
        await self._journal.flush()
