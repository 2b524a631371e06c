"""Checks tasks together, in a lab that is thrown away."""

import asyncio
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from scoreledger.api.task_check import episodes
from scoreledger.api.task_check.episodes import NOTHING, REFERENCE, CheckedTask
from scoreledger.api.task_check.findings import Finding, Findings
from scoreledger.api.task_check.scorers import REPEATABLE, Scorers
from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.judge.history import History
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at
from scoreledger.lab.reader import Source
from scoreledger.ledger.replay import Replay
from scoreledger.ledger.spec import EpisodeSpec, Pacing
from scoreledger.ledger.trees.task_files import TaskFiles
from scoreledger.runner.episode.executor import Executor, PlannedEpisode
from scoreledger.runner.lab_session import services_for
from scoreledger.runner.planning.plan import check_machine
from scoreledger.runner.progress import Progress
from scoreledger.system import bubblewrap, docker_engine


def any_sandbox() -> str:
    """A run never chooses for itself. A check publishes no score, so it may."""
    if docker_engine.why_unavailable() is None:
        return "docker"
    if obstacle := bubblewrap.why_unavailable():
        raise InputError(
            f"there is no Docker engine, and {obstacle}: mend either, or give --local to run the "
            "task's solution and scorer as you"
        )
    return "bubblewrap"


class _Count(Progress):
    def __init__(self, total: int, say: Callable[[str], None]) -> None:
        self._total, self._done, self._say = total, 0, say

    def ended(self, spec: EpisodeSpec, outcome: p.Outcome, *, will_retry: bool) -> None:
        self._done += 1
        self._say(f"ran {spec.task} [{self._done}/{self._total}]")


class TaskCheck:
    """`lab` keeps the references' episodes. The others may hold hidden data where it is public."""

    def __init__(
        self,
        folders: Sequence[Path],
        executor: Executor,
        lab: str | None,
        concurrent: int | None,
        say: Callable[[str], None],
    ) -> None:
        self._findings = {folder: Findings(folder.name) for folder in folders}
        self._executor = executor
        self._kept = None if lab is None else lab_at(lab)
        self._slots = asyncio.Semaphore(concurrent or Pacing().concurrency)
        self._say = say

    @property
    def findings(self) -> list[Finding]:
        return [row for findings in self._findings.values() for row in findings.rows]

    async def run(self) -> None:
        with tempfile.TemporaryDirectory(prefix="check-") as scratch, ExitStack() as services:
            self._scratch = Path(scratch)
            if not (subjects := list(filter(None, map(self._load, self._findings)))):
                return
            by_lab = self._jobs_by_lab(subjects)
            check_machine(job for jobs in by_lab.values() for job in jobs)
            for lab in by_lab:
                services.enter_context(services_for(lab))
            ended = await self._run_episodes(by_lab)
            for subject in subjects:
                subject.note_episodes(ended)
            for lab in by_lab:
                await self._try_scorers(lab, [s for s in subjects if self._home(s) == lab])

    def _load(self, folder: Path) -> CheckedTask | None:
        findings, check = self._findings[folder], "loads"
        try:
            subject = CheckedTask(folder, findings)
            findings.note(check, None, "in scoreledger and in plain Harbor")
            check = "starts"
            # The tag keeps an earlier check's episode from standing in for this one's.
            tags = {"checked": datetime.now(UTC).isoformat()}
            subject.plan(self._executor, tags, self._scratch)
        except InputError as error:
            findings.note(check, str(error))
            return None
        return subject

    def _jobs_by_lab(self, subjects: list[CheckedTask]) -> dict[LabFolder, list[PlannedEpisode]]:
        by_lab: dict[LabFolder, list[PlannedEpisode]] = {}
        for subject in subjects:
            for check, job in subject.jobs.items():
                by_lab.setdefault(self._lab_of(check), []).append(job)
        return by_lab

    def _lab_of(self, check: str) -> LabFolder:
        if self._kept and check == REFERENCE:
            return self._kept
        return LabFolder(self._scratch.resolve() / "lab")

    def _home(self, subject: CheckedTask) -> LabFolder:
        return self._lab_of(REFERENCE if REFERENCE in subject.jobs else NOTHING)

    async def _run_episodes(
        self, by_lab: dict[LabFolder, list[PlannedEpisode]]
    ) -> dict[str, episodes.Ended]:
        total, isolation = sum(map(len, by_lab.values())), self._executor.isolation
        where = "with no sandbox" if isolation == "none" else f"on {isolation}"
        self._say(f"running {total} episodes {where}")
        ended, count = dict[str, episodes.Ended](), _Count(total, self._say)
        for lab, jobs in by_lab.items():
            ended |= await episodes.run_all(jobs, lab, self._slots, count)
        return ended

    async def _try_scorers(self, lab: LabFolder, subjects: list[CheckedTask]) -> None:
        with History() as history:
            async with Source(lab).replay(lambda _, event, __: history.note(event)) as replay:
                for subject in subjects:
                    if subject.task.rules:
                        await self._try_scorers_of(subject, lab, replay, history)

    async def _try_scorers_of(
        self, subject: CheckedTask, lab: LabFolder, replay: Replay, history: History
    ) -> None:
        episode_id = (subject.jobs.get(REFERENCE) or subject.jobs[NOTHING]).spec.id
        ended, findings = replay.state.episodes[episode_id].current, subject.findings
        files = await TaskFiles.of(ended.spec, replay.blobs, replay.hidden)
        async with Scorers() as scorers:
            await scorers.start(ended.spec, files, lab.root, self._scratch / episode_id)
            await scorers.try_junk(findings)
            for cheat in subject.claims.cheats:
                if not cheat.is_script:
                    await scorers.try_cheat(cheat, findings)
            if (counted := ended.counted) is None or counted.score is None:
                findings.skip(REPEATABLE, "no submission was scored")
                return
            sent = history.submissions(replay.state, ended)[counted.n]
            content = await history.content(sent, replay.blobs.get_submission)
            await scorers.repeat(content, [counted.score, ended.latest_reward], findings)
