"""Scores finished episodes again with a fixed task, and logs their new grades. No model runs."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from scoreledger.api.corrections import author_and_reason, new_request_id
from scoreledger.api.replay.recordings import Recordings
from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import OUTAGES
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episodes, short
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.lab_session import Session, open_session, services_for
from scoreledger.runner.planning.log_plan import salt_tasks, store_task
from scoreledger.runner.tasks.catalogue import Catalogue
from scoreledger.runner.tasks.task import Task, load_task
from scoreledger.text import counted, listed

_BY_JUDGE = p.Ending("completed")
_UP_TO_DATE = "this version of the task has regraded already"


class GradeChange(NamedTuple):
    """A row of `regrade --format json`."""

    episode_id: str
    task: str
    grade_before: float | None
    grade_after: float | None


@dataclass(frozen=True)
class RegradeResult:
    changes: list[GradeChange]
    refused: dict[str, str]  # by episode: why it keeps its grade
    complete: bool  # whether every episode that was due got a new grade


def regrade(
    lab: LabFolder,
    names: Sequence[str] = (),
    *,
    task: str | os.PathLike[str],
    reason: str,
    author: str | None = None,
    tasks_dir: Path | None = None,
    confirm: Callable[[LabFolder], None] = lambda _: None,
    progress: Callable[[str], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> RegradeResult:
    """`names` are sweeps and episodes: by default, all episodes of a task of that name.

    `confirm` is called before any code runs, and raises to prevent that. Each episode is regraded
    whole or not at all, and a second call does only those that are left.
    """
    author, reason = author_and_reason(author, reason)
    task_folder, *others = Catalogue(tasks_dir).resolve(os.fspath(task))
    if others:
        raise InputError(f"{task} holds {len(others) + 1} tasks: regrade with one at a time")
    lab.must_exist()
    confirm(lab)
    mended = load_task(task_folder)
    regrader = _Regrader(author, reason, progress, warn)
    try:
        with services_for(lab):
            asyncio.run(regrader.run(lab, names, mended))
    except KeyboardInterrupt:
        done = counted(len(regrader.changes), "episode")
        progress(f"stopped after {done}: run this again for the rest")
        raise
    # A verifier may give only named rewards, but a scorer that gives no grade has failed.
    has_failed = mended.rules and any(one.grade_after is None for one in regrader.changes)
    return RegradeResult(regrader.changes, regrader.refused, not (regrader.refused or has_failed))


@dataclass
class _Regrader:
    author: str
    reason: str
    progress: Callable[[str], None]
    warn: Callable[[str], None]
    changes: list[GradeChange] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)

    async def run(self, lab: LabFolder, names: Sequence[str], task: Task) -> None:
        async with AsyncExitStack() as stack:
            recordings = stack.enter_context(Recordings())
            # Only a verifier can need a replay, and so the model calls.
            reading = replay_lab(lab) if task.rules else replay_lab(lab, recordings.note)
            replay = await stack.enter_async_context(reading)
            session = await stack.enter_async_context(open_session(lab))
            task = (await salt_tasks(session, [task])).get(task, task)
            due, skipped = _choose_episodes(replay.state, names, task)
            for why, count in skipped.items():
                self.progress(f"skipped {counted(count, 'episode')} that {why}")
            if not due:
                return
            if task.rules and any(one.spec.isolation != "docker" for one in due):
                task.check_scorer_packages()
            trees = await store_task(session, task, Mask(), sets_up_sandboxes=task.rules is None)
            if task.rules and any(one.spec.public_tree != trees["public_tree"] for one in due):
                self.warn(f"the instruction or public files of {task.name} are not what agents saw")
            verifier = None
            if not task.rules:  # it loads Harbor
                from scoreledger.api.replay.regrade import mended_verifier

                verifier = await stack.enter_async_context(
                    mended_verifier(replay, recordings, task)
                )
            for number, ended in enumerate(due, start=1):
                start = ev.Regrade(
                    new_request_id(),
                    self.author,
                    self.reason,
                    task_digest=task.digest,
                    hidden_digest=task.hidden_digest,
                    rules=task.rules,
                    **trees,
                )
                episode = f"episode {short(ended.spec.id)}"
                try:
                    # The judge runs a scorer itself. A verifier is run here, and the judge is told.
                    again, how = await verifier(ended, start) if verifier else (_BY_JUDGE, "")
                    self.changes.append(await _log_regrade(session, ended, start, again))
                except InputError as error:
                    self.refused[ended.spec.id] = str(error)
                    self.progress(f"{episode} keeps its grade: {error}")
                    continue
                if len(due) > 1 or how:
                    self.progress(f"{episode} is regraded{how} [{number}/{len(due)}]")
            await session.judge.ask(p.Settle(None))


async def _log_regrade(
    session: Session, ended: Try, start: ev.Regrade, again: p.Ending
) -> GradeChange:
    outcome = await session.judge.ask(p.Regrade(ended.spec.id, start, again.reward, again.rewards))
    assert isinstance(outcome, p.Outcome)
    return GradeChange(ended.spec.id, ended.spec.task, ended.latest_reward, outcome.graded)


def _choose_episodes(
    state: LabState, names: Sequence[str], task: Task
) -> tuple[list[Try], Counter[str]]:
    """The last try of each episode to regrade, and how many are skipped for each reason."""
    chosen = list(dict.fromkeys(id_ for name in names for id_ in find_episodes(state, name)))
    tasks = sorted({state.specs[id_].task for id_ in chosen or state.specs})
    due, skipped = [], Counter[str]()
    # Episodes that the user names are taken as they are, if all are of one task.
    if not chosen or len(tasks) > 1:
        alike = [id_ for id_ in chosen or state.specs if state.specs[id_].task == task.name]
        if not alike:
            raise InputError(
                f"none of the tasks {listed(tasks)} is named {task.name}: give the fixed task's "
                "folder its old name, or name episodes of one task"
            )
        if len(chosen) > len(alike):
            skipped["were of other tasks"] = len(chosen) - len(alike)
        chosen = alike
    if all(state.specs[id_].evidence == "imported" for id_ in chosen):
        raise InputError(
            "an imported episode cannot be regraded, since the lab lacks what its agent left: "
            "run the task again, or `scoreledger exclude` the episode"
        )
    for id_ in chosen:
        if why := _why_skipped(episode := state.episodes[id_], task):
            skipped[why] += 1
        else:
            due.append(episode.current)
    if not due and not skipped[_UP_TO_DATE]:
        reasons = [f"{counted(count, 'episode')} {why}" for why, count in skipped.items()]
        raise InputError(
            f"nothing was regraded, since {listed(reasons)}: name finished episodes whose "
            f"scores {task.name} can give"
        )
    return due, skipped


def _why_skipped(episode: Episode, task: Task) -> str | None:
    if not episode.is_sealed:
        return "had not finished"
    ended = episode.current
    evidence, last = ended.spec.evidence, ended.regraded
    if evidence != ("judged" if task.rules else "reported"):
        return f"had {evidence} scores, which {task.name} cannot give"
    if not task.rules and ended.ending and ended.ending.cause in OUTAGES:
        return "had ended in an outage"
    if last and last.start.task_digest == task.digest and ended.latest_reward is not None:
        return _UP_TO_DATE
    return None
