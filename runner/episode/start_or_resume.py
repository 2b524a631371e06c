"""Runs one epoch of an episode. Starting is resuming with nothing to restore."""

import asyncio
import secrets
import shutil
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from scoreledger.errors import AFTER_FREEING_SPACE, InputError, ScoreledgerError, StoreError
from scoreledger.judge import protocol as p
from scoreledger.ledger import commit_points
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.spec import Pacing
from scoreledger.runner.agents.from_log import has_changed
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.concurrency import in_background, run_unless
from scoreledger.runner.episode.agent_api import AgentApi
from scoreledger.runner.episode.epoch import Epoch
from scoreledger.runner.episode.executor import COULD_NOT_START, ExecutionContext, PlannedEpisode
from scoreledger.runner.episode.failure_cause import with_classified_cause
from scoreledger.runner.episode.live_trace import LiveTrace
from scoreledger.runner.episode.snapshots import Snapshotter
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.lab_session import Session
from scoreledger.runner.progress import Progress

_DETAIL_CHARS = 2000
_FULL_DISK_BYTES = 2**20
_WAIT_FOR_GRADE_SEC = 2.0  # when stopping; the next judge grades what this one could not


class EpisodeRun:
    def __init__(
        self,
        session: Session,
        job: PlannedEpisode,
        token: str,
        opened: p.Opened,
        pacing: Pacing,
        progress: Progress,
    ) -> None:
        self._session = session
        self._job = job
        self._opened = opened
        self._progress = progress
        self._epoch = Epoch(session, token, opened)
        self._workspace = Workspace(session, opened)
        self._snapshots = Snapshotter(
            session, self._epoch, self._workspace, job.launcher.mask, pacing, self._warn
        )
        self._is_restored = False
        self._ending: p.Ending | None = None
        self._warned: set[str] = set()

    async def run(self) -> p.Outcome | p.Cancelled:
        self._progress.opened(self._opened, lambda: self._epoch.t)
        try:
            async with in_background(self._epoch.keep_alive()):
                try:
                    await self._restore()
                    await self._run_agent()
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
            self._workspace.release()
            self._progress.closed(self._job.spec)

    async def _restore(self) -> None:
        if self._opened.resumed:
            await self._job.executor.stop_leftovers(self._workspace)
        if loss := await self._workspace.restore():
            await self._warn(*loss)
        self._is_restored = True
        commit_points.reached("workspace.restored")

    async def _run_agent(self) -> None:
        session, epoch, job = self._session, self._epoch, self._job
        trace = LiveTrace(session, epoch)
        routes = AgentApi(
            session,
            epoch,
            self._snapshots,
            trace,
            job.launcher.mask,
            partial(self._progress.scored, job.spec),
        )
        with session.gateway.serving(routes) as url:
            launch = ExecutionContext(
                session,
                epoch,
                self._workspace,
                self._snapshots,
                trace,
                job.launcher,
                url,
                self._warn,
            )
            try:
                async with in_background(self._snapshots.take_periodically()):
                    own_ending = await run_unless(epoch.must_leave.wait(), job.executor.run(launch))
            finally:
                epoch.stop_clock()
        await routes.drained()
        await epoch.ask(p.Heartbeat)
        if epoch.error:
            raise epoch.error
        if own_ending:
            ending = self._judge_ending(self._without_secrets(own_ending))
            self._ending = ending  # in case of Ctrl-C before its fault is known
            posted = await trace.batches() if epoch.standing.trace_entries else []
            batches = [*posted, *(ref for ref, _ in ending.trace)]
            ending = await with_classified_cause(
                ending, job.spec, epoch.standing, batches, session.blobs
            )
            self._ending = ending
            if ending.detail or ending.cause == "agent_crash":
                self._progress.agent_failed(job.spec, ending, launch.logs)
        await self._warn_of_changed_files()

    def _is_disk_full(self) -> bool:
        return shutil.disk_usage(self._session.folder.root).free < _FULL_DISK_BYTES

    def _without_secrets(self, ending: p.Ending) -> p.Ending:
        launcher = self._job.launcher
        text = launcher.mask.for_records.over_text(
            Scrubber(launcher.config).text(ending.detail or "")
        )
        return replace(ending, detail=text[-_DETAIL_CHARS:] or None)

    def _judge_ending(self, own: p.Ending) -> p.Ending:
        standing, before = self._epoch.standing, self._opened.standing
        if own.cause in ("completed", "timeout", "budget_exhausted"):
            return own
        if standing.spent in ("tokens", "cost") and own.cause != "environment":
            return replace(
                own, cause="budget_exhausted", exit_code=None, exception_type=None, detail=None
            )
        if self._is_disk_full():
            raise StoreError(
                f"the agent failed with no room left in the lab: {AFTER_FREEING_SPACE}"
            )
        if own.cause != "environment" or own.error_policy:
            return own
        if standing.submissions > before.submissions:  # it did start
            # A shell gives 126 and 127 for any command that it cannot run, not only the first.
            return replace(own, cause="agent_crash") if own.exit_code in COULD_NOT_START else own
        has_worked = standing.submissions or (self._opened.session_tree and before.t)
        if self._opened.resumed and has_worked:
            # A retry would begin from nothing, and throw away what was paid for.
            raise InputError(
                f"the agent of episode {short(self._job.spec.id)} does not start ({own.detail}): "
                "mend that and run `scoreledger resume`"
            )
        return own

    async def _close(self, *, in_haste: bool = False) -> p.Outcome | p.Cancelled:
        """Logs a last snapshot with the agent's end or, where it has not ended, an interruption."""
        if self._epoch.error:
            raise self._epoch.error
        trees = await self._snapshots.store_last() if self._is_restored else None
        if (ending := self._ending) is None:
            await self._epoch.ask(lambda claim: p.Interrupt(claim, trees))
            await self._workspace.remove_restorable()
            return p.Cancelled()
        async with asyncio.timeout(_WAIT_FOR_GRADE_SEC if in_haste else None):
            outcome = await self._epoch.ask(lambda claim: p.End(claim, trees, ending))
        assert isinstance(outcome, p.Outcome)
        await self._job.executor.forget(self._workspace)
        await self._workspace.remove()
        return outcome

    async def _warn_of_changed_files(self) -> None:
        changed = await asyncio.to_thread(lambda: list(filter(has_changed, self._job.files)))
        if changed:
            await self._warn(
                "agent_files_changed",
                f"{changed[0].word} changed during the run, so the same command now names another "
                "agent and will run afresh: have the agent write under $SCORELEDGER_WORK_DIR",
            )

    async def _warn(self, code: str, text: str) -> None:
        if code not in self._warned:
            self._warned.add(code)
            printable = self._job.launcher.mask.for_records.over_text(text)
            await self._epoch.ask(
                lambda claim: p.Warn(claim, secrets.token_hex(16), code, printable)
            )
            self._progress.warned(self._job.spec, printable)
