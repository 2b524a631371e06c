"""Grades a finished episode with a fixed Harbor verifier, in the cheapest way that is sound."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from scoreledger.api.replay.recordings import Recordings
from scoreledger.api.replay.scratch_lab import ScratchLab, scratch_lab
from scoreledger.errors import InputError
from scoreledger.judge.audit.findings import Rewards
from scoreledger.judge.protocol import Ending
from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import lacks_primary, passes
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.trees.task_from_trees import TaskFiles
from scoreledger.runner.harbor.host import regrade as harbor
from scoreledger.runner.harbor.protocol import CodeAccess
from scoreledger.runner.tasks.task import Task

_OWN = CodeAccess(as_logged=True)

type Graded = tuple[Ending, str]  # with words for how


@asynccontextmanager
async def mended_verifier(
    log: Replay, recordings: Recordings, task: Task
) -> AsyncIterator[Callable[[Try, ev.Regrade], Awaitable[Graded]]]:
    """It raises InputError with the reason why an episode has to keep its grade."""
    async with scratch_lab(log, recordings, _OWN) as lab:
        yield partial(_grade, log, lab, task)


async def _grade(log: Replay, lab: ScratchLab, task: Task, ended: Try, start: ev.Regrade) -> Graded:
    files = await TaskFiles.of(start, log.blobs, log.hidden)
    if await harbor.has_separate_verifier(files):
        return _with_reward(await harbor.verify_again(log, ended, files, _OWN)), ""
    try:
        on_snapshot, why_not = await _on_snapshot(log, ended, files), ""
    except InputError as error:
        on_snapshot, why_not = None, str(error)
    # The new tests may look for what a snapshot lacks, such as a server. So a failure is replayed.
    if not (on_snapshot and passes(on_snapshot.rewards)):
        try:
            return await _by_replay(lab, task, ended), " by replay"
        except InputError as error:
            if on_snapshot is None:
                raise InputError(f"{why_not}, and {error}") from error
    assert on_snapshot is not None
    return on_snapshot, " from its last snapshot"


async def _on_snapshot(log: Replay, ended: Try, mended: TaskFiles) -> Ending:
    assert ended.grade is not None
    old_files = await TaskFiles.of(ended.spec, log.blobs, log.hidden)
    old = await harbor.verify_snapshot(log, ended, old_files)
    if Rewards.of(ended, ended.grade, None).differing(old.reward, old.rewards):
        raise InputError("its last snapshot does not give the old reward under the old verifier")
    return _with_reward(await harbor.verify_snapshot(log, ended, mended))


async def _by_replay(lab: ScratchLab, task: Task, ended: Try) -> Ending:
    replayed = await lab.run_with_care(await lab.prepare(ended, task, is_own_task=True))
    if replayed.divergence:
        raise InputError(f"its replay diverges: {replayed.divergence.in_one_line}")
    return Ending("completed", reward=replayed.reward, rewards=replayed.rewards)


def _with_reward(again: Ending) -> Ending:
    if again.reward is None and not lacks_primary(again.rewards):
        raise InputError(f"the verifier gave no reward ({again.detail})")
    return again
