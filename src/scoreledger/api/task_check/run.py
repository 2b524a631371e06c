"""Checks tasks together: runs all their episodes, and then tries their scorers."""

import asyncio
import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import UTC, datetime
from pathlib import Path

from scoreledger.api.run import RunObserver, run_plan
from scoreledger.api.task_check.declared_checks import (
    NOTHING,
    REFERENCE,
    REPEATABLE,
    Finding,
    Findings,
)
from scoreledger.api.task_check.episode_ends import EpisodeEnd, read_ends
from scoreledger.api.task_check.episodes import CheckedTask
from scoreledger.api.task_check.scorers import Scorers
from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.judge.logged_submissions import History
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at
from scoreledger.lab.reader import Source
from scoreledger.ledger.episode_spec import EpisodeSpec, Pacing, RetryPolicy
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.trees.task_from_trees import TaskFiles
from scoreledger.runner.episode.executor_interface import PlannedEpisode
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.runner.planning.plan import MAX_EPISODES, Plan, check_machine, make_plan
from scoreledger.runner.progress_listener import Progress
from scoreledger.runner.tasks.catalogue import Catalogue
from scoreledger.system import bubblewrap, docker_engine


class TaskCheck:
    """The episodes run in a lab that is thrown away.

    Only the references' are kept in `lab`, if one is given: a cheat's may hold hidden data.
    """

    def __init__(
        self,
        targets: Sequence[str],
        choice: ExecutorChoice,
        lab: str | None,
        concurrent: int | None,
        tasks_dir: Path | None,
        progress: Callable[[str], None],
        *,
        runs: int,
        reward: str | None,
    ) -> None:
        """`runs` of the oracle, and the name of the `reward`, are for tasks with no scorer."""
        catalogue = Catalogue(tasks_dir)
        folders = [folder.resolve() for target in targets for folder in catalogue.resolve(target)]
        if not (choice.env or choice.local):
            choice = dataclasses.replace(choice, env=_any_sandbox())
        self._findings = {folder: Findings(folder.name) for folder in folders}
        self._executor = choice.executor()
        self._kept = None if lab is None else lab_at(lab)
        self._slots = asyncio.Semaphore(concurrent or Pacing().concurrency)
        self._progress, self._runs, self._reward = progress, runs, reward

    async def run(self) -> list[Finding]:
        with tempfile.TemporaryDirectory(prefix="check-") as scratch:
            self._scratch = Path(scratch)
            if tasks := list(filter(None, map(self._load, self._findings))):
                await self._check(tasks)
        return [row for findings in self._findings.values() for row in findings.rows]

    def _load(self, folder: Path) -> CheckedTask | None:
        findings, check = self._findings[folder], "loads"
        try:
            task = CheckedTask(folder, findings)
            findings.note(check, None, "in scoreledger and in plain Harbor")
            check = "starts"
            # The tag keeps an earlier check's episode from standing in for this one's.
            tags = {"checked": datetime.now(UTC).isoformat()}
            task.plan(self._executor, tags, self._scratch, self._runs)
        except InputError as error:
            findings.note(check, str(error))
            return None
        return task

    async def _check(self, tasks: list[CheckedTask]) -> None:
        by_lab: dict[LabFolder, list[PlannedEpisode]] = {}
        for task in tasks:
            for check, episode in task.episodes.items():
                by_lab.setdefault(self._lab_of(check), []).append(episode)
        check_machine(episode for episodes in by_lab.values() for episode in episodes)
        with ExitStack() as services:
            for lab in by_lab:
                services.enter_context(services_for(lab))
            ends = await self._run_episodes(by_lab)
            self._warn_of_unknown_reward({name for one in ends.values() for name in one.rewards})
            for task in tasks:
                task.note_episodes(ends, self._reward)
            for lab in by_lab:
                await self._try_scorers(lab, [task for task in tasks if task.task.rules], ends)

    def _warn_of_unknown_reward(self, names: set[str]) -> None:
        if names and self._reward not in (None, *names):
            known = ", ".join(sorted(names))
            self._progress(f"warning: no verifier gave the reward {self._reward!r}, only {known}")

    def _lab_of(self, check: str) -> LabFolder:
        if self._kept and check == REFERENCE:
            return self._kept
        return LabFolder(self._scratch.resolve() / "lab")

    async def _run_episodes(
        self, by_lab: dict[LabFolder, list[PlannedEpisode]]
    ) -> dict[str, EpisodeEnd]:
        """Returns how each ended, by the id under which it was planned."""
        total, isolation = sum(map(len, by_lab.values())), self._executor.isolation
        where = "with no sandbox" if isolation == "none" else f"on {isolation}"
        self._progress(f"running {total} episodes {where}")
        ends, counter = {}, _EpisodeCounter(total, self._progress)
        never_retry, never_pause = RetryPolicy(max_retries=0), Pacing(pause_after=MAX_EPISODES)
        for lab, episodes in by_lab.items():
            plan = make_plan("check", episodes, never_retry, never_pause)
            async with open_session(lab) as session:
                run = await run_plan(session, plan, counter, self._slots)
            logged = await read_ends(lab)
            for episode, result in zip(plan.episodes, run.results, strict=True):
                ends[episode.spec.id] = logged[result.spec.id]
        return ends

    async def _try_scorers(
        self, lab: LabFolder, tasks: list[CheckedTask], ends: dict[str, EpisodeEnd]
    ) -> None:
        """Tries the scorers of the tasks whose files are in this lab."""
        with History() as history:
            async with Source(lab).replay(lambda _, event, __: history.note(event)) as replay:
                for task in tasks:
                    check = REFERENCE if REFERENCE in task.episodes else NOTHING
                    if self._lab_of(check) == lab:
                        episode_id = ends[task.episodes[check].spec.id].episode_id
                        await self._try_scorers_of(task, episode_id, lab, replay, history)

    async def _try_scorers_of(
        self, task: CheckedTask, episode_id: str, lab: LabFolder, replay: Replay, history: History
    ) -> None:
        ended, findings = replay.state.episodes[episode_id].current, task.findings
        files = await TaskFiles.of(ended.spec, replay.blobs, replay.hidden)
        async with Scorers() as scorers:
            await scorers.start(ended.spec, files, lab.root, self._scratch / episode_id)
            await scorers.try_junk(findings)
            for cheat in task.declared.cheats:
                if not cheat.is_script:
                    await scorers.try_cheat(cheat, findings)
            if (counted := ended.counted) is None or counted.score is None:
                findings.skip(REPEATABLE, "no submission was scored")
                return
            sent = history.submissions(replay.state, ended)[counted.n]
            content = await history.content(sent, replay.blobs.get_submission)
            await scorers.repeat(content, [counted.score, ended.latest_reward], findings)


class _EpisodeCounter(RunObserver, Progress):
    def __init__(self, total: int, progress: Callable[[str], None]) -> None:
        self._total, self._done, self._progress = total, 0, progress

    def watch(self, plan: Plan) -> AbstractContextManager[Progress]:
        return nullcontext(self)

    def ended(self, spec: EpisodeSpec, outcome: p.Outcome, *, will_retry: bool) -> None:
        self._done += 1
        self._progress(f"ran {spec.task} [{self._done}/{self._total}]")


def _any_sandbox() -> str:
    """A run never chooses for itself. A check publishes no score, so it may."""
    if docker_engine.why_unavailable() is None:
        return "docker"
    if obstacle := bubblewrap.why_unavailable():
        raise InputError(
            f"there is no Docker engine, and {obstacle}: fix either, or give --local to run the "
            "task's solution and scorer as you"
        )
    return "bubblewrap"
