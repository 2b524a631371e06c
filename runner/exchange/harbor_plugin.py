"""`harbor run --plugin scoreledger`: Harbor runs its job as usual, and a lab records it.

The lab gets the job's plan first, and then each trial's reward, usage and folder. Harbor's verifier
gives each reward, so the evidence is `reported`. There is no `$JUDGE_URL`, and no resume within a
trial. `harbor job resume -p JOB --plugin scoreledger` continues in the same lab. If Harbor retries
a trial after the agent's own failure, both results stay, as two attempts.
"""

import asyncio
import os
import secrets
import shutil
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from harbor.models.job.plugin import BaseJobPlugin
from harbor.models.job.result import JobResult
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import StepResult, TrialResult
from harbor.trial.hooks import TrialEvent, TrialHookEvent

from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.judge import protocol as p
from scoreledger.lab import DEFAULT_LAB
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at
from scoreledger.ledger.episode_spec import MAX_SECONDS, Evidence, Limits, Pacing, RetryPolicy
from scoreledger.ledger.events import Setup, Usage
from scoreledger.ledger.fold.sweep_membership import PLUGIN_EXECUTOR
from scoreledger.runner.agents.from_settings import Agent
from scoreledger.runner.budget import Budget
from scoreledger.runner.episode.executor_interface import ExecutionContext, PlannedEpisode
from scoreledger.runner.episode.start_or_resume import EpisodeRun
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.executors.harbor import HarborExecutor
from scoreledger.runner.harbor import private_api, results, settings, task_copy
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.runner.planning.log_plan import log_plan, salt_episodes
from scoreledger.runner.planning.plan import MAX_RETRIES, Plan, make_plan, plan_episode, with_id
from scoreledger.runner.progress_listener import Progress
from scoreledger.runner.tasks.catalogue import Catalogue, TaskLoader
from scoreledger.runner.tasks.task import Task
from scoreledger.runner.traces.files import TRIALS

if TYPE_CHECKING:
    from harbor.job import Job as HarborJob

_BUSY_POLL_SEC = 0.25


class _PluginExecutor(HarborExecutor):
    """Runs nothing: it holds an epoch open until it is told how Harbor's trial ended."""

    name = PLUGIN_EXECUTOR
    sets_up_sandboxes = False

    def __init__(self, **overrides: Any) -> None:
        super().__init__(**overrides)
        self.started: asyncio.Future[ExecutionContext] = asyncio.Future()
        self.ended: asyncio.Future[p.Ending] = asyncio.Future()

    def evidence(self, task: Task) -> Evidence:
        return "reported"

    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        """Harbor checks its own trials."""

    async def run(self, context: ExecutionContext) -> p.Ending:
        self.started.set_result(context)
        return await self.ended

    async def stop_leftovers(self, workspace: Workspace) -> None:
        """Harbor takes down its own sandboxes."""


@dataclass
class _RunningTrial:
    executor: _PluginExecutor
    context: ExecutionContext
    run: asyncio.Task[p.Outcome | p.Cancelled | p.AtCap]
    has_setup: bool = False


class LedgerPlugin(BaseJobPlugin):
    def __init__(self, lab: str | None = None) -> None:
        self._lab = lab
        self._tasks = TaskLoader(Catalogue())
        self._closing = AsyncExitStack()
        self._plans: dict[str, Plan] = {}  # by the id of each episode
        self._taken: set[str] = set()
        self._ended: dict[str, str] = {}  # by trial: its episode
        self._running: dict[str, _RunningTrial] = {}

    async def on_job_start(self, job: "HarborJob") -> None:
        self._name, self._key = job.config.job_name, str(job.id)
        retries = min(job.config.retry.max_retries, MAX_RETRIES)
        self._retry = RetryPolicy(("environment", "provider", "verifier"), retries)
        episodes, attempts = [], Counter[str]()
        try:
            self._folder = self._lab_of(job.job_dir)
            for first in map(self._episode_for, private_api.planned_trials(job)):
                episodes.append(_attempt(first, attempts[first.spec.id]))
                attempts[first.spec.id] += 1
            self._closing.enter_context(services_for(self._folder))
            self._session = await self._closing.enter_async_context(open_session(self._folder))
            await self._plan(episodes)
        except ScoreledgerError as error:
            await self._closing.aclose()
            raise SystemExit(f"error: scoreledger cannot record this job: {error}") from error
        for event, hook in {
            TrialEvent.START: self._trial_started,
            TrialEvent.AGENT_START: self._agent_started,
            TrialEvent.AGENT_END: self._agent_ended,
            TrialEvent.CANCEL: self._trial_cancelled,
            TrialEvent.END: self._trial_ended,
        }.items():
            job.add_hook(event, self._guarded(hook))

    async def on_job_end(self, job_result: JobResult) -> None:
        async with self._closing:
            for plan_id in {plan.id for plan in self._plans.values()}:
                await self._session.judge.ask(p.Settle(plan_id))
        print(f"Recorded: scoreledger report --lab {self._folder.location}", file=sys.stderr)

    def _lab_of(self, job_folder: Path) -> LabFolder:
        """A resumed job continues in the lab where it began."""
        note = job_folder / "scoreledger-lab.txt"
        earlier = os.fsdecode(note.read_bytes()) if note.exists() else None
        name = self._lab or earlier or os.environ.get("SCORELEDGER_LAB") or DEFAULT_LAB
        folder = lab_at(str(name))
        job_folder.mkdir(parents=True, exist_ok=True)
        note.write_bytes(os.fsencode(folder.location))
        return folder

    def _guarded(
        self, hook: Callable[[TrialHookEvent], Awaitable[None]]
    ) -> Callable[[TrialHookEvent], Awaitable[None]]:
        """Catches exceptions, since one in a hook would cost Harbor the trial's reward."""

        async def guarded(event: TrialHookEvent) -> None:
            try:
                if event.event == TrialEvent.START or event.trial_name in self._running:
                    await hook(event)
            except Exception as error:
                if trial := self._running.pop(event.trial_name, None):
                    trial.run.cancel()
                print(f"warning: {event.trial_name} is not recorded: {error}", file=sys.stderr)

        return guarded

    def _episode_for(self, config: TrialConfig) -> PlannedEpisode:
        if config.verifier.disable:
            raise InputError("its verifier is disabled, so it has no reward")
        given = config.model_dump(mode="json", exclude_defaults=True)
        agent = {"name": config.agent.name} | given.get("agent", {})
        [task] = self._tasks.tasks([str(config.task.get_local_path().resolve())])
        own = task_copy.read_config(task.folder, is_judged=False)
        is_timed = config.agent.override_timeout_sec or own.agent.timeout_sec or own.steps
        executor = _PluginExecutor(**{k: v for k, v in given.items() if k not in settings.RESERVED})
        budget = Budget() if is_timed else Budget(MAX_SECONDS / 3600)
        described = executor.describe(agent, Path.cwd())
        return plan_episode(executor, task, described, budget, {}, key=self._key)

    async def _plan(self, episodes: list[PlannedEpisode]) -> None:
        plan = await log_plan(self._session, make_plan(self._name, episodes, self._retry, Pacing()))
        self._plans |= {episode.spec.id: plan for episode in plan.episodes}

    async def _trial_started(self, event: TrialHookEvent) -> None:
        # Only Harbor's retry of a trial, which has the same name, may be its episode's next try.
        self._taken.discard(self._ended.pop(event.trial_name, ""))
        [first] = await salt_episodes(self._session, [self._episode_for(event.config)])
        episode, token, opened = await self._open(first)
        executor = episode.executor
        assert isinstance(executor, _PluginExecutor)
        episode_run = EpisodeRun(self._session, episode, token, opened, Pacing(), Progress())
        run = asyncio.create_task(episode_run.run())
        either: list[asyncio.Future[Any]] = [run, executor.started]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if run.done():
            run.result()
        context = executor.started.result()
        self._running[event.trial_name] = _RunningTrial(executor, context, run)

    async def _open(self, first: PlannedEpisode) -> tuple[PlannedEpisode, str, p.Opened]:
        """Opens the first unfinished attempt. If Harbor retries after an agent's own failure, the
        earlier result stands, and the new one is a further attempt."""
        number, token = 0, secrets.token_hex(16)
        while True:
            episode, number = _attempt(first, number), number + 1
            if (episode_id := episode.spec.id) in self._taken:
                continue
            self._taken.add(episode_id)
            if episode_id not in self._plans:
                await self._plan([episode])
            request = p.Open(self._plans[episode_id].id, episode_id, token, time.time())
            while isinstance(reply := await self._session.judge.ask(request), p.Busy):
                await asyncio.sleep(_BUSY_POLL_SEC)
            if isinstance(reply, p.Opened):
                return episode, token, reply

    async def _agent_started(self, event: TrialHookEvent) -> None:
        trial, agent = self._running[event.trial_name], event.result.agent_info
        if not trial.has_setup:
            trial.has_setup = True
            is_secret = trial.context.spec.hidden_tree is not None
            await trial.context.log_setup(
                Setup(
                    harbor_version=version("harbor"),
                    harbor_digest=None if is_secret else event.lock.task.digest,
                    agent=agent.name,
                    agent_version=agent.version,
                    resolved={"agent_timeout_sec": trial.context.spec.limits.time_sec},
                )
            )
        await trial.context.start_clock()

    async def _agent_ended(self, event: TrialHookEvent) -> None:
        self._running[event.trial_name].context.stop_clock()

    async def _trial_cancelled(self, event: TrialHookEvent) -> None:
        run = self._running.pop(event.trial_name).run
        run.cancel()
        await asyncio.wait([run])

    async def _trial_ended(self, event: TrialHookEvent) -> None:
        trial, result = self._running[event.trial_name], event.result
        context, folder = trial.context, event.config.trials_dir / event.trial_name
        copy = context.workspace.session / TRIALS / event.trial_name
        await asyncio.to_thread(shutil.copytree, folder, copy, symlinks=True)
        if context.spec.hidden_tree:
            _blank_out(copy, [result.task_checksum, event.lock.task.digest.removeprefix("sha256:")])
        n_input, n_cache, n_output, cost = result.compute_token_cost_totals()
        if (usage := Usage(n_input, n_output, n_cache, cost or None)) != Usage():
            await context.epoch.report_usage(secrets.token_hex(16), usage)
        await context.report_submissions(results.reported_submissions(folder))
        ending = results.trial_ending(
            result, _agent_endings(result), folder, was_set_up=trial.has_setup
        )
        trial.executor.ended.set_result(await context.with_trace(ending))
        await trial.run
        del self._running[event.trial_name]
        self._ended[event.trial_name] = context.spec.id


def _agent_endings(result: TrialResult) -> list[p.Ending]:
    """How the agent ended in each step. An exception after the verifier began is not its own."""
    endings = []
    parts: list[TrialResult | StepResult] = [result, *(result.step_results or ())]
    for part in parts:
        if part.agent_execution:
            error, verified_at = part.exception_info, part.verifier and part.verifier.started_at
            ending = p.Ending("completed")
            if error and not (verified_at and error.occurred_at > verified_at):
                ending = results.agent_ending(error.exception_type, error.exception_message)
            endings.append(results.with_models(ending, part.agent_result))
    return endings


def _blank_out(trial: Path, checksums: list[str]) -> None:
    """Harbor's hashes of a task have no salt, so its hidden files could be guessed from them."""
    for path in trial.glob("*.json"):
        content = path.read_bytes()
        for checksum in checksums:
            content = content.replace(checksum.encode(), b"0" * len(checksum))
        path.write_bytes(content)


def _attempt(episode: PlannedEpisode, number: int) -> PlannedEpisode:
    return replace(episode, spec=with_id(msgspec.structs.replace(episode.spec, attempt=number)))
