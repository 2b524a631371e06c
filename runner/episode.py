"""Runs one epoch of an episode. Starting is resuming with nothing to restore."""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress

import msgspec

from scoreledger.judge import protocol as p
from scoreledger.ledger import commit_points
from scoreledger.ledger.errors import AFTER_FREEING_SPACE, InputError, ScoreledgerError, StoreError
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.spec import Pacing
from scoreledger.runner.agent.recovery import has_changed
from scoreledger.runner.agent.variables import agent_variables
from scoreledger.runner.epoch import Epoch
from scoreledger.runner.executors.base import Launch
from scoreledger.runner.plan import Job
from scoreledger.runner.progress import Progress
from scoreledger.runner.routes import EpisodeRoutes
from scoreledger.runner.session import Session
from scoreledger.runner.snapshots import Snapshotter
from scoreledger.runner.workspace import Workspace

_FULL_DISK_BYTES = 2**20
_WAIT_FOR_GRADE_SEC = 2.0  # when stopping; the next judge grades what this one could not


class EpisodeRun:
    def __init__(
        self,
        session: Session,
        job: Job,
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
            session, self._epoch, self._workspace, opened, pacing, self._warn
        )
        self._is_restored = False
        self._ending: p.Ending | None = None
        self._warned: set[str] = set()

    async def run(self) -> p.Outcome | p.Cancelled:
        self._progress.opened(self._opened, lambda: self._epoch.t)
        try:
            async with _alongside(self._epoch.keep_alive()):
                try:
                    await self._restore()
                    await self._run_agent()
                    return await self._close()
                except (asyncio.CancelledError, InputError, StoreError, OSError):
                    with suppress(ScoreledgerError, OSError):
                        await self._close(in_haste=True)
                    raise
        finally:
            self._progress.closed(self._job.spec)

    async def _restore(self) -> None:
        if self._opened.resumed:
            await self._job.executor.stop_leftovers(self._workspace.work)
        await self._workspace.restore()
        self._is_restored = True
        commit_points.reached("workspace.restored")

    async def _run_agent(self) -> None:
        epoch, spec, workspace = self._epoch, self._job.spec, self._workspace
        if epoch.standing.spent:
            self._ending = self._out_of_budget()
            return
        routes = EpisodeRoutes(
            self._session, epoch, self._snapshots, lambda one: self._progress.scored(spec, one)
        )
        with self._session.gateway.serving(routes) as url:
            env = agent_variables(
                self._opened, url, workspace.work, workspace.task, workspace.state
            )
            launch = Launch(spec, self._job.launcher, env, self._session.folder.logs(spec.id))
            await epoch.start_clock()
            commit_points.reached("agent.started")
            try:
                own_ending = await self._until_agent_ends(launch)
            finally:
                epoch.stop_clock()
            commit_points.reached("agent.exited")
        await routes.drained()
        await epoch.ask(p.Heartbeat)
        if epoch.error:
            raise epoch.error
        self._ending = self._judge_ending(own_ending)
        if self._ending and self._ending.exit_code:
            self._progress.agent_failed(spec, self._ending, launch.logs)
        await self._warn_of_changed_files()

    async def _until_agent_ends(self, launch: Launch) -> p.Ending | None:
        """None where the agent had to be stopped."""
        async with (
            _alongside(self._snapshots.take_periodically()),
            _alongside(self._epoch.until_stop()) as stop,
            _alongside(self._job.executor.run(launch)) as agent,
        ):
            await asyncio.wait([agent, stop], return_when=asyncio.FIRST_COMPLETED)
            return agent.result() if agent.done() else None

    def _judge_ending(self, own: p.Ending | None) -> p.Ending | None:
        standing = self._epoch.standing
        if own is None:
            return self._out_of_budget() if standing.spent else None
        if own.cause == "completed":
            return own
        if standing.spent in ("tokens", "cost"):
            return self._out_of_budget()
        if shutil.disk_usage(self._session.folder.root).free < _FULL_DISK_BYTES:
            raise StoreError(
                f"the agent failed with no room left in the lab: {AFTER_FREEING_SPACE}"
            )
        if own.cause != "environment":
            return own
        if standing.submissions > self._opened.standing.submissions:
            return msgspec.structs.replace(own, cause="agent_crash")  # it did start
        if self._opened.resumed and standing.submissions:
            # A retry would begin from nothing, and throw away what was paid for.
            raise InputError(
                f"the agent of episode {short(self._job.spec.id)} does not start ({own.detail}): "
                "mend that and run `scoreledger resume`"
            )
        return own

    def _out_of_budget(self) -> p.Ending:
        if self._epoch.standing.spent == "time":
            return p.Ending("timeout", exception_type="AgentTimeoutError")
        return p.Ending("budget_exhausted")

    async def _close(self, *, in_haste: bool = False) -> p.Outcome | p.Cancelled:
        """Logs a last snapshot with the agent's end or, where it has not ended, an interruption."""
        if self._epoch.error:
            raise self._epoch.error
        trees = await self._snapshots.store_last() if self._is_restored else None
        if (ending := self._ending) is None:
            await self._epoch.ask(lambda claim: p.Interrupt(claim, trees))
            return p.Cancelled()
        async with asyncio.timeout(_WAIT_FOR_GRADE_SEC if in_haste else None):
            outcome = await self._epoch.ask(lambda claim: p.End(claim, trees, ending))
        assert isinstance(outcome, p.Outcome)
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
            printable = text.encode(errors="replace").decode()
            await self._epoch.ask(
                lambda claim: p.Warn(claim, secrets.token_hex(16), code, printable)
            )
            self._progress.warned(self._job.spec, printable)


@asynccontextmanager
async def _alongside[T](work: Coroutine[None, None, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Runs `work` until the block ends, and sees its clean-up through even if cancelled then."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            await asyncio.wait([task])
