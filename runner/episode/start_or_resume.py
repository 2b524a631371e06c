"""Starts or resumes an episode, and runs it until its try ends or is interrupted.

There is one path for both: starting is resuming with nothing to restore. A replay takes that path
too, with the log in the provider's place.
"""

import asyncio
import secrets
import shutil
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from scoreledger.errors import (
    AFTER_FREEING_SPACE,
    InputError,
    ScoreledgerError,
    StoreError,
)
from scoreledger.judge import protocol as p
from scoreledger.ledger import fault_injection
from scoreledger.ledger.end_causes import REPLAY_FAILED
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.ledger.events import ErrorPolicy, Usage
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.fold.schedule import retry_wait_sec
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.concurrency import in_background, run_unless
from scoreledger.runner.episode.executor_interface import (
    COULD_NOT_START,
    ExecutionContext,
    PlannedEpisode,
)
from scoreledger.runner.episode.failure_cause import ENDINGS_WITHOUT_ERROR, with_classified_cause
from scoreledger.runner.episode.posted_events import LiveTrace
from scoreledger.runner.episode.snapshots import Snapshotter
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.epoch_lease import Epoch, LapsedError, holding_epoch_lock
from scoreledger.runner.lab_session import Session
from scoreledger.runner.progress_listener import Progress

if TYPE_CHECKING:
    from scoreledger.runner.episode.catch_up import CatchUp
    from scoreledger.runner.episode.replay import Replay, Rerun

_DETAIL_CHARS = 2000
_FULL_DISK_BYTES = 2**20
_WAIT_FOR_GRADE_SEC = 2.0  # when stopping; the next judge grades what this one could not


class EpochResult(NamedTuple):
    status: Literal[
        "ended",  # its try ran to an end
        "cancelled",  # while it ran
        "at_cap",  # its sweep may cost no more, so it was interrupted or did not start
        "lapsed",  # the judge stopped waiting for this runner, and it can be resumed at once
        "busy",  # another runner has it
        "was_settled",  # so nothing ran
        "was_cancelled",  # likewise
    ]
    outcome: p.Outcome | None = None
    retry_in_sec: float | None = None  # where it ended, and its plan allows another try


async def start_or_resume(
    session: Session,
    episode: PlannedEpisode,
    sweep_id: str,
    retry: RetryPolicy,
    pacing: Pacing,
    progress: Progress,
    *,
    revive_before: float = 0.0,
    detachment: int | None = None,
    rerun: "Rerun | None" = None,
) -> EpochResult:
    """Asks the judge for the episode, and runs it if the judge opens an epoch.

    The judge decides by the log whether that is a start, a retry or a resume.
    """
    token = secrets.token_hex(16)
    request = p.Open(sweep_id, episode.spec.id, token, revive_before, detachment)
    opened = await session.judge.ask(request)
    if isinstance(opened, p.Outcome):
        return EpochResult("was_settled", opened)
    if isinstance(opened, p.AtCap):
        return EpochResult("at_cap")
    if not isinstance(opened, p.Opened):
        return EpochResult("busy" if isinstance(opened, p.Busy) else "was_cancelled")
    try:
        with holding_epoch_lock(session.folder, token):
            outcome = await EpisodeRun(session, episode, token, opened, pacing, progress).run(rerun)
    except LapsedError:
        return EpochResult("lapsed")
    if isinstance(outcome, p.Cancelled):
        return EpochResult("cancelled")
    if isinstance(outcome, p.AtCap):
        return EpochResult("at_cap")
    will_retry = retry.allows(outcome.cause, outcome.try_number, outcome.should_retry)
    progress.ended(episode.spec, outcome, will_retry=will_retry)
    wait = retry_wait_sec(outcome.cause, outcome.try_number, pacing) if will_retry else None
    return EpochResult("ended", outcome, wait)


class EpisodeRun:
    """One opened epoch: restores the folders, runs the agent, and logs how it ended."""

    def __init__(
        self,
        session: Session,
        episode: PlannedEpisode,
        token: str,
        opened: p.Opened,
        pacing: Pacing,
        progress: Progress,
    ) -> None:
        self._session = session
        self._episode = episode
        self._opened = opened
        self._progress = progress
        self._epoch = Epoch(session, token, opened, partial(progress.used, episode.spec))
        self._pacing = pacing
        self._start_from(opened)
        self._ending: p.Ending | None = None
        self._warned: set[str] = set()

    async def run(self, rerun: "Rerun | None" = None) -> p.Outcome | p.Cancelled | p.AtCap:
        self._progress.opened(self._opened, lambda: self._epoch.t)
        try:
            async with in_background(self._epoch.keep_alive()):
                try:
                    if rerun or not await self._resume_by_replay():
                        await self._restore()
                        await self._run_agent(rerun)
                    return await self._close()
                except (asyncio.CancelledError, InputError, StoreError, OSError):
                    with suppress(ScoreledgerError, OSError):
                        await self._close(in_haste=True)
                    raise
        except StoreError as error:
            # The server may give no answer at all to what it has no room for.
            is_unexplained = AFTER_FREEING_SPACE not in str(error)
            if is_unexplained and self._session.folder.root.exists() and self._is_disk_full():
                raise StoreError(f"the lab's disk is full: {AFTER_FREEING_SPACE}") from error
            raise
        finally:
            self._leave_workspace()
            self._progress.closed(self._episode.spec)

    def _start_from(self, opened: p.Opened) -> None:
        mask, self._is_restored = self._episode.launcher.mask, False
        self._workspace = Workspace(self._session, opened)
        self._snapshots = Snapshotter(
            self._session, self._epoch, self._workspace, mask, self._pacing, self._warn
        )

    def _leave_workspace(self) -> None:
        self._snapshots.close()
        self._workspace.release()

    async def _resume_by_replay(self) -> bool:
        """Returns False if the agent has not run, and should continue from its last snapshot."""
        opened, epoch = self._opened, self._epoch
        if not opened.has_calls or self._workspace.fuller_than_snapshot():
            return False
        from scoreledger.runner.episode import catch_up  # it loads aiohttp

        try:
            replay = await catch_up.plan_catch_up(self._session, epoch, self._pacing.resume_by)
        except catch_up.NoReplayError as error:
            code, why = "replay_impossible", str(error)
        else:
            if replay is None:
                return False
            self._progress.catching_up(opened.spec, replay.player.replies)
            self._leave_workspace()
            self._start_from(replay.as_it_began(opened))
            await self._restore()
            await self._run_agent(replay, replay)
            divergence = replay.player.divergence
            if replay.has_caught_up or epoch.must_leave.is_set() or not divergence:
                return True
            code, why = "replay_diverged", divergence.in_one_line
            await replay.log(caught_up=False)
        if opened.needs_replay:
            policy = ErrorPolicy(should_retry=False, has_valid_reward=None)
            ending = p.Ending("environment", None, REPLAY_FAILED, why, error_policy=policy)
            self._ending = self._without_secrets(ending)
            self._progress.warned(opened.spec, f"it cannot be forked there: {self._ending.detail}")
            return True
        await self._warn(code, f"it resumes from its snapshot and not by replay, since {why}")
        epoch.set_clock(opened.standing.t)
        epoch.reported_already = Usage()
        self._leave_workspace()
        self._start_from(opened)
        return False

    async def _restore(self) -> None:
        if self._opened.resumed:
            await self._episode.executor.stop_leftovers(self._workspace)
        if loss := await self._workspace.restore():
            await self._warn(*loss)
        self._is_restored = True
        fault_injection.reached("workspace.restored")

    async def _run_agent(self, replay: "Replay | None", catch_up: "CatchUp | None" = None) -> None:
        """Sets `_ending`, unless the episode is cancelled or its replay is abandoned first."""
        from scoreledger.runner.agent_server import by_routes  # it loads aiohttp
        from scoreledger.runner.episode.agent_api import AgentApi

        session, epoch, episode = self._session, self._epoch, self._episode
        spec, launcher, snapshots = episode.spec, episode.launcher, self._snapshots
        trace, on_verdict = LiveTrace(session, epoch), partial(self._progress.scored, spec)
        api = AgentApi(session, epoch, snapshots, trace, launcher.mask, on_verdict, catch_up)
        if replay:
            replay.begin(epoch, launcher.mask, snapshots, trace)
        with session.agent_server.serving(by_routes(api.routes())) as url:
            context = ExecutionContext(
                session, epoch, self._workspace, snapshots, trace, launcher, url, self._warn, replay
            )
            async with context, in_background(snapshots.take_periodically()):
                running = episode.executor.run(context)
                ending = await run_unless(
                    epoch.must_leave.wait(), replay.watch(running) if replay else running
                )
        await api.drained()
        standing = await epoch.refresh()
        if epoch.error:
            raise epoch.error
        if ending:
            # Kept at once, in case of Ctrl-C before the classifier has run.
            self._ending = ending = self._checked_against_standing(self._without_secrets(ending))
            posted = await trace.batches() if standing.trace_entries else []
            batches = [*posted, *(ref for ref, _ in ending.trace)]
            failed = context.failed_calls.behind(ending, standing)
            ending = await with_classified_cause(ending, epoch, failed, batches, session.blobs)
            self._ending = ending
            if ending.detail or ending.cause == "agent_crash":
                self._progress.agent_failed(spec, ending, context.logs)
        await self._warn_of_changed_files()

    async def _close(self, *, in_haste: bool = False) -> p.Outcome | p.Cancelled | p.AtCap:
        """Logs a last snapshot, with the agent's ending or else with an interruption."""
        if self._epoch.error:
            raise self._epoch.error
        trees = await self._snapshots.store_last() if self._is_restored else None
        if (ending := self._ending) is None:
            await self._epoch.ask(lambda fence: p.Interrupt(fence, trees))
            await self._workspace.remove_restorable()
            return p.AtCap() if self._epoch.is_at_cap else p.Cancelled()
        async with asyncio.timeout(_WAIT_FOR_GRADE_SEC if in_haste else None):
            outcome = await self._epoch.ask(lambda fence: p.End(fence, trees, ending))
        assert isinstance(outcome, p.Outcome)
        await self._episode.executor.forget(self._workspace)
        await self._workspace.remove()
        return outcome

    def _without_secrets(self, ending: p.Ending) -> p.Ending:
        launcher = self._episode.launcher
        text = launcher.mask.for_records.over_text(
            Scrubber(launcher.config).text(ending.detail or "")
        )
        return replace(ending, detail=text[-_DETAIL_CHARS:] or None)

    def _checked_against_standing(self, ending: p.Ending) -> p.Ending:
        """Corrects an executor's failure by what the judge saw. Raises if the episode should be
        resumed and not ended."""
        standing, before = self._epoch.standing, self._opened.standing
        if halted := self._epoch.halted:
            kind, detail = halted.exception_type, halted.detail
            return replace(
                ending, cause=halted.cause, exit_code=None, exception_type=kind, detail=detail
            )
        if ending.cause in ENDINGS_WITHOUT_ERROR:
            return ending
        if standing.spent in ("tokens", "cost") and ending.cause != "environment":
            return replace(
                ending, cause="budget_exhausted", exit_code=None, exception_type=None, detail=None
            )
        if self._is_disk_full():
            raise StoreError(
                f"the agent failed with no room left in the lab: {AFTER_FREEING_SPACE}"
            )
        if ending.cause != "environment" or ending.error_policy:
            return ending
        if (standing.submissions, standing.calls) > (before.submissions, before.calls):  # it ran
            # A shell gives 126 and 127 for any command that it cannot run, not only the first.
            is_crash = ending.exit_code in COULD_NOT_START
            return replace(ending, cause="agent_crash") if is_crash else ending
        has_worked = standing.submissions or standing.calls
        has_worked = has_worked or bool(self._opened.session_tree and before.t)
        if self._opened.resumed and has_worked:
            # A retry would begin from nothing, and throw away what was paid for.
            raise InputError(
                f"the agent of episode {short(self._episode.spec.id)} does not start "
                f"({ending.detail}): fix that and run `scoreledger resume`"
            )
        return ending

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self._session.folder.root).free < _FULL_DISK_BYTES

    async def _warn_of_changed_files(self) -> None:
        files = self._episode.files
        changed = await asyncio.to_thread(lambda: [file for file in files if file.has_changed()])
        if changed:
            await self._warn(
                "agent_files_changed",
                f"{changed[0].word} changed during the run, so the same command now names another "
                "agent and will run afresh: have the agent write under $SCORELEDGER_WORK_DIR",
            )

    async def _warn(self, code: str, text: str) -> None:
        if code not in self._warned:
            self._warned.add(code)
            printable = self._episode.launcher.mask.for_records.over_text(text)
            await self._epoch.ask(
                lambda fence: p.Warn(fence, secrets.token_hex(16), code, printable)
            )
            self._progress.warned(self._episode.spec, printable)
