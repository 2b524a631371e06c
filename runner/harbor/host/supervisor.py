"""The runner's side of a trial, which has a process of its own.

So an agent that blocks, leaks or ignores its deadline holds up no heartbeat and no other episode.
"""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import msgspec

from scoreledger.judge.protocol import Ending
from scoreledger.lab.masked_logs import masked_log
from scoreledger.ledger.causes import Cause
from scoreledger.runner.agents.environment_variables import WORK_DIR, inherited_variables
from scoreledger.runner.concurrency import in_background, run_unless
from scoreledger.runner.episode.epoch import RestartError
from scoreledger.runner.episode.executor import ExecutionContext
from scoreledger.runner.episode.sandbox import CopyReport
from scoreledger.runner.harbor import protocol as m
from scoreledger.runner.harbor.protocol import Channel, ChannelClosedError
from scoreledger.runner.traces.files import tail_of
from scoreledger.system.processes import FORK_SERVER

_PING_SEC = 5.0
_INTERRUPT_EVERY_SEC = 0.25
_YIELD_SEC = 10.0  # for an agent to stop once it has been told to
_LEAVE_SEC = 60.0  # for a last snapshot, and for the sandbox to be taken down
_GATHERED: type[CopyReport] = CopyReport | None  # type: ignore[assignment]


class Supervisor:
    def __init__(
        self, launch: ExecutionContext, order: m.TrialRequest, stop_leftovers: Callable[[], None]
    ) -> None:
        self.blames_system = False
        self._launch = launch
        self._epoch = launch.epoch
        self._order = order
        self._stop_leftovers = stop_leftovers
        self._ending: Ending | None = None
        self._has_started_agent = False
        self._is_unheeded = False
        self._is_gone = asyncio.Event()
        self._is_yielding = asyncio.Event()

    @property
    def was_cut_short(self) -> bool:
        """Whether the agent took its trial down with it, so that its work is yet to be graded."""
        return self._has_started_agent and self._ending is None

    async def run(self) -> Ending:
        ours, theirs = socket.socketpair()
        self._channel: Channel[m.ToRunner] = await Channel.over(ours, m.ToRunner)
        self._launch.snapshots.sandbox = self
        log = self._launch.logs / "stderr.log"
        async with masked_log(log, self._launch.launcher.mask) as output:
            with theirs:
                tree = FORK_SERVER.start(
                    [sys.executable, "-P", "-m", "scoreledger.runner.harbor.trial.main"],
                    _LEAVE_SEC,
                    leads=True,  # its sandbox must last until the agent's final usage is read
                    stdin=theirs,
                    stdout=output,
                    stderr=output,
                    cwd=self._launch.launcher.folder,
                    env=inherited_variables() | {WORK_DIR: self._order.work},
                )
            try:
                await self._watch()
            finally:
                self._launch.stop_clock()
                if not self._is_unheeded:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(tree.wait(), _PING_SEC)
                # Nothing that is still there has any work left to save.
                await asyncio.to_thread(self._stop_leftovers)
                exit_code = await tree.stop()
        if self._ending and self._ending.exception_type == "SandboxError" and self._can_go_on():
            raise RestartError("a sandbox was killed, perhaps for want of memory")
        if self._ending:
            return self._ending
        if self._is_unheeded:
            return self._epoch.out_of_budget()
        if exit_code == 128 + signal.SIGKILL and not self._epoch.spent():
            raise RestartError("a trial's process was killed, perhaps for want of memory")
        cause: Cause = "agent_crash" if self._has_started_agent else "environment"
        return Ending(cause, exit_code, "TrialProcessError", tail_of(log) or None)

    def _can_go_on(self) -> bool:
        return self._has_started_agent and not self._epoch.spent()

    async def _watch(self) -> None:
        async with in_background(self._serve()) as serving:
            try:
                await run_unless(self._enforce_budget(), _result_of(serving))
            except asyncio.CancelledError:
                await self._ask_to_leave()
                raise

    async def _serve(self) -> None:
        try:
            await self._channel.serve(self._answer)
        finally:
            self._is_gone.set()

    async def _enforce_budget(self) -> None:
        await self._epoch.until_spent()
        if self._epoch.clock_is_running:
            self._is_yielding.clear()
            try:
                async with asyncio.timeout(_YIELD_SEC), in_background(self._keep_interrupting()):
                    with suppress(ChannelClosedError):
                        await self._channel.tell(m.BudgetSpent(self._epoch.out_of_budget()))
                    await self._is_yielding.wait()
            except TimeoutError:
                self._is_unheeded = True
                return
        await asyncio.Future()

    async def _keep_interrupting(self) -> None:
        while not self._is_gone.is_set():
            await asyncio.sleep(_INTERRUPT_EVERY_SEC)
            with suppress(ProcessLookupError):
                os.kill(self._pid, m.INTERRUPT)

    async def _ask_to_leave(self) -> None:
        with suppress(ChannelClosedError, TimeoutError):
            await asyncio.wait_for(self._channel.tell(m.Shutdown()), _PING_SEC)
            await asyncio.wait_for(self._is_gone.wait(), _LEAVE_SEC)

    async def gather(self, *, pauses: bool) -> CopyReport | None:
        try:
            # An agent that blocks its process may be waiting for this very snapshot.
            await asyncio.wait_for(self._channel.tell(m.Ping()), _PING_SEC)
            return await self._channel.ask(m.CopyFolders(pauses), _GATHERED)
        except (ChannelClosedError, TimeoutError):
            return None

    async def end_pause(self) -> None:
        with suppress(ChannelClosedError, TimeoutError):
            await asyncio.wait_for(self._channel.tell(m.EndPause()), _PING_SEC)

    async def _answer(self, request: m.ToRunner) -> object:
        launch = self._launch
        match request:
            case m.GetRequest():
                self._pid = request.pid
                return self._order
            case m.Ready():
                await launch.log_setup(request.setup)
                return await launch.obstacle_to_scorer() or ""
            case m.Clock():
                await self._set_clock(request.run)
                return m.ClockReading(self._epoch.t, self._epoch.spent())
            case m.ReportUsage():
                await launch.report_usage(request.request, request.usage)
                return m.ClockReading(self._epoch.t, self._epoch.spent())
            case m.TakeSnapshot():
                await launch.snapshots.take(only_if_changed=True)
            case m.Warn():
                await launch.warn(request.code, request.text)
            case m.Ended():
                await launch.report_submissions(request.submissions)
                self._ending, self.blames_system = request.ending, request.blames_system
        return None

    async def _set_clock(self, run: bool | None) -> None:
        if run and not self._epoch.spent():
            await self._launch.start_clock()
            self._has_started_agent = True
        elif run is False:
            self._launch.stop_clock()
            self._is_yielding.set()


async def report_late_usage(launch: ExecutionContext) -> None:
    """What a trial read after its runner had died. Each report counts once, by its request."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        for line in launch.workspace.unreported.read_bytes().splitlines():
            used = msgspec.json.decode(line, type=m.ReportUsage)
            await launch.report_usage(used.request, used.usage)


async def _result_of(task: asyncio.Task[None]) -> None:
    await asyncio.shield(task)
