"""Starts a trial's process, answers its messages, and stops it when its budget is spent.

In its own process, an agent that blocks, leaks or ignores its deadline holds up no other episode.
"""

import asyncio
import os
import signal
import socket
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from scoreledger.judge.protocol import Ending
from scoreledger.lab.masked_logs import masked_log
from scoreledger.ledger.end_causes import Cause
from scoreledger.ledger.recording import Recording
from scoreledger.runner.agents.environment_variables import WORK_DIR
from scoreledger.runner.agents.from_settings import AgentRecord
from scoreledger.runner.concurrency import in_background, run_unless
from scoreledger.runner.environments.docker import cleanup
from scoreledger.runner.episode.executor_interface import ExecutionContext
from scoreledger.runner.episode.pause_and_kill import kill_processes_working_in
from scoreledger.runner.episode.snapshot_source import CopyReport
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.epoch_lease import RestartError
from scoreledger.runner.harbor import protocol, task_copy
from scoreledger.runner.harbor.host.code_access import variables_for
from scoreledger.runner.harbor.protocol import Channel, ChannelClosedError
from scoreledger.runner.traces.files import tail_of
from scoreledger.system.docker_engine import EngineError, owner_id
from scoreledger.system.process_launcher import FORK_SERVER

_PING_SEC = 5.0
_INTERRUPT_EVERY_SEC = 0.25
_STOP_SEC = 10.0  # for an agent to stop once it has been told to
_SHUTDOWN_SEC = 60.0  # for a last snapshot, and for the sandbox to be taken down
_PROCESSES: type[set[int]] = set[int] | None  # type: ignore[assignment]
_COPY_REPORT: type[CopyReport] = CopyReport | None  # type: ignore[assignment]


async def run_trial(
    context: ExecutionContext,
    settings: dict[str, Any],
    rerun_access: protocol.CodeAccess | None = None,
    confined_agent: AgentRecord | None = None,
) -> Ending:
    """`settings` are those of Harbor's TrialConfig, with their secrets."""
    await _report_late_usage(context)
    request = _request(context, settings, rerun_access, confined_agent)
    ending, was_cut_short = await _run_on_usable_system(context, request)
    if was_cut_short:  # a second process grades what the agent left
        request = replace(request, halted=ending, begins_fork=False)
        ending, _ = await _run_on_usable_system(context, request)
    return ending


def stop_leftovers(workspace: Workspace, isolation: str) -> None:
    kill_processes_working_in(workspace.work)
    try:
        if isolation == "docker":
            cleanup.remove_sandboxes(owner_id(workspace.work))
    except EngineError as error:
        raise EngineError(f"{error}: fix that and run `scoreledger resume`") from error


async def _run_on_usable_system(
    context: ExecutionContext, request: protocol.TrialRequest
) -> tuple[Ending, bool]:
    """Returns how the trial ended, and whether it was cut short."""
    ending = await (supervisor := _Supervisor(context, request)).run()
    if supervisor.blames_system:
        await context.warn(
            "saved_system_unusable",
            f"the agent does not start on what it had installed ({ending.detail}), so it "
            "resumes with only its folders",
        )
        supervisor = _Supervisor(context, replace(request, restores_system=False))
        ending = await supervisor.run()
    return ending, supervisor.was_cut_short


class _Supervisor:
    """Runs one trial process to its end. It is also the sandbox that snapshots talk to."""

    def __init__(self, context: ExecutionContext, request: protocol.TrialRequest) -> None:
        self.blames_system = False
        self._context = context
        self._epoch = context.epoch
        self._request = request
        self._ending: Ending | None = None
        self._has_started_agent = False
        self._ignored_budget = False
        self._agent_stopped = asyncio.Event()

    @property
    def was_cut_short(self) -> bool:
        """Whether the agent took its trial down with it, so that its work is yet to be graded."""
        return self._has_started_agent and self._ending is None

    async def run(self) -> Ending:
        ours, theirs = socket.socketpair()
        self._channel: Channel[protocol.ToRunner] = await Channel.over(ours, protocol.ToRunner)
        self._context.snapshots.sandbox = self
        log, isolation = self._context.logs / "stderr.log", self._request.spec.isolation
        async with masked_log(log, self._context.launcher.mask) as output:
            with theirs:
                tree = FORK_SERVER.start(
                    protocol.child_command("trial"),
                    _SHUTDOWN_SEC,
                    leads=True,  # its sandbox must last until the agent's final usage is read
                    stdin=theirs,
                    stdout=output,
                    stderr=output,
                    cwd=self._context.launcher.folder,
                    env=variables_for(self._request.rerun_access) | {WORK_DIR: self._request.work},
                )
            try:
                await self._watch()
            finally:
                self._context.stop_clock()
                if not self._ignored_budget:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(tree.wait(), _PING_SEC)
                # Nothing that is still there has any work left to save.
                await asyncio.to_thread(stop_leftovers, self._context.workspace, isolation)
                exit_code = await tree.stop()
        can_go_on = self._has_started_agent and not self._epoch.spent()
        if can_go_on and self._ending and self._ending.exception_type == "SandboxError":
            raise RestartError("a sandbox was killed, perhaps for want of memory")
        if self._ending:
            return self._ending
        if self._ignored_budget:
            return self._epoch.out_of_budget()
        if exit_code == 128 + signal.SIGKILL and not self._epoch.spent():
            raise RestartError("a trial's process was killed, perhaps for want of memory")
        cause: Cause = "agent_crash" if self._has_started_agent else "environment"
        return Ending(cause, exit_code, "TrialProcessError", tail_of(log) or None)

    async def _watch(self) -> None:
        async with in_background(self._channel.serve(self._answer)) as self._serving:
            try:
                await run_unless(self._enforce_budget(), _result_of(self._serving))
            except asyncio.CancelledError:
                await self._shut_down()
                raise

    async def _enforce_budget(self) -> None:
        """Returns only if the agent will not stop when its budget is spent."""
        await self._epoch.until_spent()
        if self._epoch.clock_is_running:
            self._agent_stopped.clear()
            try:
                async with asyncio.timeout(_STOP_SEC), in_background(self._keep_interrupting()):
                    with suppress(ChannelClosedError):
                        await self._channel.tell(protocol.BudgetSpent(self._epoch.out_of_budget()))
                    await self._agent_stopped.wait()
            except TimeoutError:
                self._ignored_budget = True
                return
        await asyncio.Future()

    async def _keep_interrupting(self) -> None:
        while not self._serving.done():
            await asyncio.sleep(_INTERRUPT_EVERY_SEC)
            with suppress(ProcessLookupError):
                os.kill(self._pid, protocol.INTERRUPT)

    async def _shut_down(self) -> None:
        with suppress(ChannelClosedError, TimeoutError):
            await asyncio.wait_for(self._channel.tell(protocol.Shutdown()), _PING_SEC)
            await asyncio.wait([self._serving], timeout=_SHUTDOWN_SEC)

    async def gather(self, *, pauses: bool) -> CopyReport | None:
        try:
            # An agent that blocks its process may be waiting for this very snapshot.
            await asyncio.wait_for(self._channel.tell(protocol.Ping()), _PING_SEC)
            return await self._channel.ask(protocol.CopyFolders(pauses), _COPY_REPORT)
        except (ChannelClosedError, TimeoutError):
            return None

    async def end_pause(self) -> None:
        with suppress(ChannelClosedError, TimeoutError):
            await asyncio.wait_for(self._channel.tell(protocol.EndPause()), _PING_SEC)

    async def list_processes(self) -> set[int] | None:
        with suppress(ChannelClosedError, TimeoutError):
            asking = self._channel.ask(protocol.ListProcesses(), _PROCESSES)
            return await asyncio.wait_for(asking, _PING_SEC)
        return None

    async def _answer(self, message: protocol.ToRunner) -> object:
        context = self._context
        match message:
            case protocol.GetRequest():
                self._pid = message.pid
                return self._request
            case protocol.OpenGateway():
                return await context.open_gateway(message.upstream)
            case protocol.Ready():
                await context.log_setup(message.setup)
                return await context.obstacle_to_scorer() or ""
            case protocol.Clock():
                if message.action == "start" and not self._epoch.spent():
                    await context.start_clock()
                    self._has_started_agent = True
                elif message.action == "stop":
                    context.stop_clock()
                    self._agent_stopped.set()
                return self._reading()
            case protocol.ReportUsage():
                await context.epoch.report_usage(message.request, message.usage)
                return self._reading()
            case protocol.TakeSnapshot():
                await context.snapshots.take(only_if_changed=True)
            case protocol.Warn():
                await context.warn(message.code, message.text)
            case protocol.Ended():
                await context.report_submissions(message.submissions)
                self._ending, self.blames_system = message.ending, message.blames_system
                if context.replay:
                    context.replay.verifier_missed_network = message.missed_network
        return None

    def _reading(self) -> protocol.ClockReading:
        epoch = self._epoch
        has_called = epoch.standing.calls > epoch.opened.standing.calls
        is_replay, is_on = self._context.replay is not None, self._context.snapshots.is_on()
        return protocol.ClockReading(
            epoch.t, epoch.spent(), has_called or is_replay, is_replay, is_on
        )


def _request(
    context: ExecutionContext,
    settings: dict[str, Any],
    rerun_access: protocol.CodeAccess | None,
    confined_agent: AgentRecord | None,
) -> protocol.TrialRequest:
    spec, workspace = context.spec, context.workspace
    recording = context.replay.recording if context.replay else Recording()
    owner = owner_id(workspace.work)
    return protocol.TrialRequest(
        spec=spec,
        trial_name=cleanup.trial_name(task_copy.folder_name(spec.task), owner),
        owner=owner,
        agent=context.launcher.config,
        settings=settings,
        variables=context.variables,
        lab=str(context.lab),
        task=str(workspace.task),
        work=str(workspace.work),
        state=str(workspace.state) if workspace.state else None,
        session=str(workspace.session),
        scratch=str(workspace.scratch),
        unreported=str(workspace.unreported),
        max_folder_bytes=context.snapshots.max_bytes,
        begins_fork=bool(spec.fork) and not context.epoch.opened.standing.snapshots,
        agent_version=recording.setup.agent_version if recording.setup else None,
        base_images=(recording.setup and recording.setup.base_images) or {},
        provider_host=recording.calls[0].request.host if recording.calls else None,
        rerun_access=rerun_access,
        confined_agent=confined_agent,
        halted=context.epoch.spent(),
    )


async def _report_late_usage(context: ExecutionContext) -> None:
    """Logs the usage that a trial metered after its runner had died. Each report counts once."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        for line in context.workspace.unreported.read_bytes().splitlines():
            used = msgspec.json.decode(line, type=protocol.ReportUsage)
            await context.epoch.report_usage(used.request, used.usage)


async def _result_of(task: asyncio.Task[None]) -> None:
    await asyncio.shield(task)
