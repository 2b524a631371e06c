"""One run of the agent. A start is a resume with no events: the conversation says what is next.

A snapshot follows each tool that can change files, unless snapshots are slow. A resume runs an
unfinished tool again, except a command whose changes a snapshot caught: the model is told of that
instead. A fork of a finished conversation is told that it has more budget.
"""

import asyncio
import time
from contextlib import suppress

from harbor.environments.base import BaseEnvironment

from scoreledger.ledger.secret_detection import SHORTEST_NAMED, find_secrets
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.agents.steady import prompts, tools
from scoreledger.runner.agents.steady.conversation import Event, Message
from scoreledger.runner.agents.steady.journal import Journal
from scoreledger.runner.agents.steady.model_calls import GaveUpError, Model, ModelCaller
from scoreledger.runner.agents.steady.options import SteadyOptions
from scoreledger.runner.agents.steady.runner_client import LedgerError, RunInfo

_CHEAP_SNAPSHOT_SEC = 1.0
_REST_PER_SNAPSHOT = 4  # after one that is not cheap, in multiples of its cost
_FLUSH_SEC = 0.8  # a stopped agent has a second
_MASKED = "*" * SHORTEST_NAMED


class Loop:
    def __init__(
        self,
        options: SteadyOptions,
        info: RunInfo,
        model: Model,
        journal: Journal,
        environment: BaseEnvironment,
    ) -> None:
        self._options = options
        self._info = info
        self._model_name = model.name
        self._journal = journal
        self._conversation = journal.conversation
        self._runner = journal.runner
        self._shell = tools.Shell(environment, options.max_output_chars)
        can_submit = bool(journal.runner and info.can_submit)
        self._tools = tools.Tools(options, self._shell, journal, can_submit=can_submit)
        definitions = list(map(tools.tool_definition, self._tools.offered))
        self._caller = ModelCaller(model, definitions, options, journal)
        self._files = _FileRecovery(journal, self._tools)
        self._restarted_at: int | None = None  # the step, until the model is told

    async def run(self, instruction: str, *, keeps_conversation: bool) -> None:
        await self._begin(instruction, keeps_conversation)
        try:
            while not self._conversation.progress.has_ended:
                await self._take_next_step()
        except GaveUpError as gave_up:
            await self._end("error", error=str(gave_up.exception))
            raise gave_up.exception from None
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
            await self._caller.call_once()

    async def _begin(self, instruction: str, keeps_conversation: bool) -> None:
        journal, info = self._journal, self._info
        run_id = info.step or f"run-{journal.runs_opened}"
        resumption = await journal.load(run_id, instruction)
        await self._shell.begin()
        if self._conversation.run_id == run_id:
            await self._files.catch_up(resumption.since_snapshot)
            journal.open_run(run_id)
            journal.record("agent.resume")
            if resumption.is_fork and self._conversation.progress.is_finished:
                journal.record("agent.message", text=prompts.GO_ON)
            self._restarted_at = self._conversation.steps
        else:
            journal.open_run(run_id)
            settings = self._options.settings()
            journal.record(
                "agent.start",
                model=self._model_name,
                settings=Scrubber(settings).settings(settings),
                system=prompts.system_prompt(info, self._options),
                instruction=instruction,
                keeps_conversation=keeps_conversation,
            )
        await journal.flush()
        await self._caller.charge_last_reply()
        await self._files.snapshot()
        if self._conversation.progress.pending:
            self._files.note_interruption(resumption.since_snapshot, self._conversation.next_label)

    async def _use_tool(self, function: Message) -> None:
        journal, label = self._journal, self._conversation.next_label
        journal.record("tool.start", label=label, files_digest=self._files.digest, **function)
        await journal.flush()
        call = tools.read_call(function, self._tools.offered)
        if isinstance(call, str):
            result = tools.ToolResult(call, failed=True)
        elif self._conversation.steps == self._restarted_at and _MASKED in function["arguments"]:
            result = tools.ToolResult(prompts.MASKED, failed=True)
        elif label == self._files.half_done and isinstance(call, tools.RunCommand | tools.RunCode):
            result = tools.ToolResult(prompts.HALF_DONE, failed=True)
        else:
            result = await self._tools.use(call, label)
        changes_files = isinstance(call, tools.ToolCall) and call.CHANGES_FILES
        journal.record(
            "tool.end",
            label=label,
            name=function["name"],
            **self._with_restart_note(call, result)._asdict(),
            files=await self._files_written(call, result) if changes_files else [],
            is_coding=tools.is_coding(call),
        )
        if changes_files:
            # Before the result is posted. The snapshot holds it too, so no crash parts the two.
            await self._files.snapshot(after=function["arguments"])

    async def _files_written(self, call: object, result: tools.ToolResult) -> list[str]:
        """Kept for reminders, since after a resume no file looks new."""
        if isinstance(call, tools.WriteFile):
            return [] if result.failed else [self._shell.relative_path(call.path)]
        knows_few = len(self._conversation.progress.files) <= prompts.FILES_NAMED
        return await self._shell.changed_files() if self._options.reminders and knows_few else []

    def _with_restart_note(self, call: object, result: tools.ToolResult) -> tools.ToolResult:
        """Adds the note only if it may explain a failure, and never in the first request after a
        resume."""
        since = self._restarted_at
        has_failed = result.failed and isinstance(call, tools.RunCommand | tools.RunCode)
        if not has_failed or since is None or self._conversation.steps <= since:
            return result
        self._restarted_at = None
        return result._replace(output=result.output + prompts.RESTARTED)

    async def _remind(self) -> None:
        progress = self._conversation.progress
        budget = prompts.scarcest_budget(self._journal, self._info, self._options.max_steps)
        due = [at for at in self._options.reminders if progress.reminded_at < at <= budget.share]
        if due:
            files = list(dict.fromkeys([*progress.files, *await self._shell.changed_files()]))
            status = await self._runner.status() if self._runner and self._info.can_submit else None
            text = prompts.reminder(budget, files, status)
            self._journal.record("agent.message", text=text, share=due[-1])

    async def _run_out_of_steps(self) -> None:
        if not (self._runner and (await self._runner.status())["used"]):
            said = f"step budget exhausted after {self._options.max_steps} steps"
            reasons = {"submit_result": said}
            self._journal.record("verification.failed", missing=list(reasons), reasons=reasons)
        await self._end("out_of_steps")

    async def _end(self, status: str, **details: str) -> None:
        self._journal.record("agent.end", status=status, steps=self._conversation.steps, **details)
        await self._journal.flush()


class _FileRecovery:
    """Keeps the sandbox's files in step with the conversation, across a crash."""

    def __init__(self, journal: Journal, toolbox: tools.Tools) -> None:
        self.digest: str | None = None  # of the files at the last snapshot
        self.half_done: str | None = None  # a call that changed files and gave no result, by label
        self._journal = journal
        self._runner = journal.runner
        self._tools = toolbox
        self._due = 0.0

    async def snapshot(self, after: str = "") -> None:
        """`after` is a call's arguments. If they hold a secret the snapshot is never skipped,
        since the log masks it and a resume could not run the call again."""
        if self._runner and (time.monotonic() >= self._due or find_secrets(after.encode())):
            began = time.monotonic()
            self.digest = await self._runner.snapshot()
            if (cost := time.monotonic() - began) > _CHEAP_SNAPSHOT_SEC:
                self._due = time.monotonic() + cost * _REST_PER_SNAPSHOT

    async def catch_up(self, since_snapshot: list[Event]) -> None:
        """Runs again the calls that changed files after the snapshot. The logged results stand."""
        ended = {e.data["label"] for e in since_snapshot if e.event_type == "tool.end"}
        for label, start in self._starts().items():
            call = tools.read_call(start.data, self._tools.offered) if label in ended else None
            if isinstance(call, tools.ToolCall) and call.CHANGES_FILES:
                await self._tools.use(call, label)

    def note_interruption(self, since_snapshot: list[Event], label: str) -> None:
        """A snapshot in the middle of a command may hold some of what it did."""
        start = self._starts().get(label)
        if start and start not in since_snapshot and start.data["files_digest"] != self.digest:
            self.half_done = label

    def _starts(self) -> dict[str, Event]:
        """The first start of each call, since a resume may have repeated it."""
        starts: dict[str, Event] = {}
        for event in self._journal.of_this_run():
            if event.event_type == "tool.start":
                starts.setdefault(event.data["label"], event)
        return starts
