"""Runs one Harbor trial on the episode's budget, from its last snapshot.

Harbor drives the trial, and calls the hooks here: `set_up_agent` once, and then `run_phase` for
the task or for each of its steps. Meanwhile `_answer` serves the runner's messages.
"""

import asyncio
import gc
import os
import secrets
import shutil
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import msgspec
from harbor.agents.base import BaseAgent
from harbor.agents.oracle import OracleAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import StepResult
from harbor.trial.errors import AgentTimeoutError
from harbor.trial.trial import Trial

from scoreledger.foreign_json import MAX_NAME_CHARS
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.events import Setup, Usage
from scoreledger.ledger.task_toml import TaskToml
from scoreledger.runner.agents.environment_variables import URL
from scoreledger.runner.agents.prompts import PROMPT
from scoreledger.runner.agents.steady import options as steady
from scoreledger.runner.environments.bubblewrap.environment import BubblewrapEnvironment
from scoreledger.runner.environments.docker.environment import register_as_docker
from scoreledger.runner.episode.snapshot_source import CopyReport
from scoreledger.runner.gateway.upstream import Access, Upstream
from scoreledger.runner.harbor import private_api, protocol, results, task_copy
from scoreledger.runner.harbor.protocol import Channel, ChannelClosedError
from scoreledger.runner.harbor.settings import environment_config
from scoreledger.runner.harbor.trial import gateway_route
from scoreledger.runner.harbor.trial.agent_handle import AgentHandle, Installer, pinned
from scoreledger.runner.harbor.trial.agent_phase import AgentPhase
from scoreledger.runner.harbor.trial.confined import stand_in
from scoreledger.runner.harbor.trial.confined.protocol import Load
from scoreledger.runner.harbor.trial.confined.sandbox import AgentSandbox
from scoreledger.runner.harbor.trial.resume_state import StepProgress, TrialProgress
from scoreledger.runner.harbor.trial.sandbox import STATE_DIR, SandboxFolders, TrialSandbox
from scoreledger.runner.harbor.trial.uploads import UploadWatcher
from scoreledger.runner.traces.files import TRIALS
from scoreledger.system.docker_engine import OWNER_LABEL


class BudgetExhaustedError(Exception):
    """Harbor records it, and grades the agent's work as after a timeout."""


class TrialController:
    def __init__(self, runner: Channel[protocol.ToTrial]) -> None:
        self._runner = runner
        self._halted: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._phase: AgentPhase | None = None  # from its first snapshot to its last
        self._copying = asyncio.Lock()
        self._is_installed = self._is_ready = self._is_agent_running = False
        self._has_gateway = False  # false where the agent reaches its model by itself
        self._missed_network = False

    async def run(self) -> None:
        """Runs until the trial ends, or the runner goes away or tells it to shut down."""
        self._work = asyncio.create_task(self._run_trial())
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._shut_down)
        serving = asyncio.create_task(self._serve())
        with suppress(asyncio.CancelledError, ChannelClosedError):
            await self._work
        if serving.done():
            serving.result()

    async def _run_trial(self) -> None:
        request = await self._runner.ask(protocol.GetRequest(os.getpid()), protocol.TrialRequest)
        self._request = request
        self._session = Path(request.session)
        self._progress = TrialProgress.load(self._session)
        if request.begins_fork:
            self._progress.reopen_last_step()
        if request.halted:
            self._halt(request.halted)
        try:
            with _without_garbage_collection():
                await self._create_trial()
        except Exception as error:
            ending = Ending("environment", None, type(error).__name__, str(error))
            await self._runner.tell(protocol.Ended(ending, []))
            return
        result, folder = await self._trial.run(), self._trial.paths.trial_dir
        of_agent = [step.ending for step in self._progress.steps.values() if step.ending]
        ending = results.trial_ending(result, of_agent, folder, was_set_up=self._is_ready)
        blames_system = self._sandbox.system.is_restored and not self._is_installed
        submissions = results.reported_submissions(folder)
        await self._runner.tell(
            protocol.Ended(ending, submissions, blames_system, self._missed_network)
        )

    async def _create_trial(self) -> None:
        request, progress = self._request, self._progress
        register_as_docker({OWNER_LABEL: request.owner, "scoreledger.episode": request.spec.id})
        progress.reuse_trial_folder(self._session / TRIALS / request.trial_name)
        settings = await (self._confine_agent() if request.confined_agent else self._route_agent())
        self._trial = trial = await Trial.create(_trial_config(request, settings))
        self._step_seconds = _step_seconds(trial, request.spec.limits.time_sec)
        self._sandbox = TrialSandbox(
            trial.agent_environment,
            request,
            progress,
            self._warn,
            calls_runner=bool(request.spec.rules or self._has_gateway),
        )
        if request.restores_system:
            await self._sandbox.system.restore()
        if isinstance(trial.agent, stand_in.StandInAgent):
            self._agent = agent = await trial.agent.handle(trial.agent_environment)
        else:
            self._agent = agent = AgentHandle.of(trial.agent, self._sandbox.transfer, request.agent)
        records = agent.records.folder if agent.records else None
        self._folders = SandboxFolders(self._sandbox, request, progress, records)
        self._folders.mount()
        self._uploads = UploadWatcher(trial.agent_environment, trial.task.task_dir, self._warn)
        private_api.install_hooks(trial, self)

    async def _route_agent(self) -> dict[str, Any]:
        """Points the agent at the gateway, if it can use it. Returns the agent's settings."""
        request = self._request
        settings = pinned(request.agent, request.agent_version)
        if request.rerun_access:
            settings = gateway_route.with_stand_in_provider(settings, request.provider_host)
        find = (
            gateway_route.required_upstream if request.rerun_access else gateway_route.upstream_of
        )
        self._upstream = upstream = find(settings)
        if upstream:
            access = await self._open_gateway(upstream)
            private_api.change_agent_config(
                lambda config: gateway_route.through_gateway(config, upstream, access)
            )
        return settings

    async def _confine_agent(self) -> dict[str, Any]:
        """Loads the agent in a sandbox of its own. Returns the settings of its stand-in."""
        request, connection = self._request, stand_in.AgentConnection(self._open_gateway)
        assert request.confined_agent is not None
        self._agent_sandbox = AgentSandbox()
        await self._agent_sandbox.start()
        await self._agent_sandbox.open_port_of(request.variables[URL])
        load = Load(request.confined_agent, request.agent_version, request.provider_host)
        await connection.load(self._agent_sandbox, load)
        config = request.confined_agent.config
        settings = {name: config[name] for name in stand_in.TRIAL_SETTINGS if name in config}
        return settings | {"import_path": stand_in.StandInAgent.for_connection(connection)}

    async def _open_gateway(self, upstream: Upstream) -> Access:
        access = await self._runner.ask(protocol.OpenGateway(upstream), Access)
        self._has_gateway = True
        return access

    # The runner's messages

    async def _serve(self) -> None:
        try:
            await self._runner.serve(self._answer)
        finally:
            self._shut_down()
            await self._end_pause()

    async def _answer(self, message: protocol.ToTrial) -> object:
        match message:
            case protocol.CopyFolders() if self._phase:
                if message.pauses:
                    await self._sandbox.pause.begin()
                return await self._copy_folders(with_system=not message.pauses)
            case protocol.EndPause():
                await self._end_pause()
            case protocol.ListProcesses() if self._phase:
                return await self._sandbox.list_processes()
            case protocol.BudgetSpent():
                self._halt(message.ending)
            case protocol.Shutdown():
                self._shut_down()
        return None

    async def _copy_folders(self, *, with_system: bool) -> CopyReport | None:
        async with self._copying:
            if self._phase is None:
                return None
            try:
                saves = with_system and self._is_agent_running
                saving = [self._sandbox.system.save_if_due()] if saves else []
                report, *_ = await asyncio.gather(self._folders.copy_out(), *saving)
            except Exception as error:  # each environment fails in its own way
                await self._warn("sandbox_snapshot_skipped", f"no snapshot of the sandbox: {error}")
                return None
            # A resume takes the calls in a snapshot's records as paid for, so charge them now.
            with suppress(ChannelClosedError):
                await self._phase.read_meter()
            self._progress.save(self._session)
            return report

    async def _end_pause(self) -> None:
        if hasattr(self, "_sandbox"):
            await self._sandbox.pause.end()

    def _halt(self, ending: Ending) -> None:
        """Stops the agent. Its work is still graded."""
        if not self._halted.done():
            self._halted.set_result(ending)

    def _shut_down(self) -> None:
        if not self._work.cancelling():
            self._work.cancel()

    # Harbor's hooks

    async def set_up_agent(self, set_up: Callable[[], Awaitable[None]]) -> None:
        request, agent = self._request, self._trial.agent
        await self._folders.restore()
        if self._progress.steps and (names := ", ".join(self._sandbox.sidecars)):
            text = f"the task's other services ({names}) start afresh, which may change its reward"
            await self._warn("sidecars_restarted", text)
        variables = await self._agent_variables()
        private_api.add_variables(agent, variables)
        # Those two call their model from this process, and others from the sandbox.
        calls_from_here = (
            self._agent.terminus or request.agent.get("import_path") == steady.IMPORT_PATH
        )
        if not (calls_from_here or request.confined_agent):
            await self._open_named_ports()
        if self._has_gateway:
            self._agent.wrap_installer(self._install)
        os.environ |= variables | {URL: request.variables[URL]}  # for a loop that runs here
        await self._uploads.check(self._trial.config.agent.skills)
        with self._watching_uploads():
            await set_up()
        if (version := _version_of(agent)) != (request.agent_version or version):
            raise RuntimeError(
                f"the log has version {request.agent_version} of the agent, and this is "
                f"{version or 'an unknown one'}"
            )
        if self._has_gateway and not calls_from_here:
            await self._open_gateway_in_sandbox(request.variables[URL])
        self._is_installed = True
        await self._sandbox.system.watch(ignored=self._folders.paths)
        if obstacle := await self._runner.ask(protocol.Ready(self._setup()), str):
            raise RuntimeError(f"the task's scorer cannot start: {obstacle}")
        self._is_ready = True

    def _watching_uploads(self) -> AbstractContextManager[None]:
        """The oracle is meant to upload the solution."""
        is_oracle = isinstance(self._trial.agent, OracleAgent)
        return nullcontext() if is_oracle else self._uploads.watching()

    async def _install(self, installer: Installer) -> None:
        """The installer gets the network even if the task has none. A saved system does not: it has
        the agent already, and may hold programs that the model wrote."""
        if self._sandbox.is_offline and self._sandbox.system.is_restored:
            return
        async with self._sandbox.network_for_installer():
            await installer(not self._sandbox.bubblewrap)  # the relay needs python3

    async def _open_gateway_in_sandbox(self, url: str) -> None:
        obstacle = None if self._sandbox.reaches_runner else await self._open_runner_url(url)
        if obstacle and self._agent.is_installed:  # any other may call it from this process
            raise RuntimeError(
                f"the gateway needs python3 in the task's image ({obstacle}): add it, or "
                "give --agent-arg gateway=false"
            )

    async def _open_named_ports(self) -> None:
        """A provider on the host's loopback stays closed to an agent that has the gateway."""
        url = self._trial.agent.model_connection.execution_base_url
        closed = self._upstream.url if self._upstream else None
        await self._sandbox.open_endpoints([self._request.agent, url], but=closed)

    async def _open_runner_url(self, url: str) -> str | None:
        """$JUDGE_URL and the gateway share one port. Returns the reason if it cannot be opened."""
        if (obstacle := await self._sandbox.open_host_url(url)) is None:
            await private_api.bypass_proxy_for_runner(self._trial)
        return obstacle

    async def run_phase(self, phase: private_api.HarborPhase) -> None:
        is_resumed = self.has_begun(phase.step)
        if not is_resumed:
            now = await self._runner.ask(protocol.Clock("read"), protocol.ClockReading)
            if phase.step and now.keeps_snapshots:
                await self._sandbox.system.save()  # the step's setup.sh is not run again
            self._progress.steps[phase.step] = StepProgress(began_at=now.t)
        step = self._progress.steps[phase.step]
        if step.ending is None:
            await self._run_agent(phase, step, is_resumed)
        if bubblewrap := self._sandbox.bubblewrap:
            bubblewrap.end_agent_phase()
        if step.ending and step.ending.cause == "timeout":
            raise AgentTimeoutError("the agent's time ran out")
        if step.ending and step.ending.cause == "budget_exhausted":
            raise BudgetExhaustedError("the agent's tokens or dollars ran out")

    def has_begun(self, step: str) -> bool:
        return step in self._progress.steps

    def result_of(self, step: str) -> StepResult | None:
        result = self._progress.steps[step].result if self.has_begun(step) else None
        return StepResult.model_validate_json(result) if result else None

    async def step_verified(self, result: StepResult) -> None:
        if self.has_begun(result.step_name):
            self._progress.steps[result.step_name].result = result.model_dump_json()
            self._progress.save(self._session)
            await self._runner.tell(protocol.TakeSnapshot())

    @contextmanager
    def verifying(self, environment: BaseEnvironment) -> Iterator[None]:
        ours = environment if isinstance(environment, BubblewrapEnvironment) else None
        before = ours.denied_connections() if ours else 0
        try:
            yield
        finally:
            self._missed_network |= bool(ours and ours.denied_connections() > before)

    async def _run_agent(
        self, phase: private_api.HarborPhase, step: StepProgress, is_resumed: bool
    ) -> None:
        ending = self._halted.result() if self._halted.done() else None
        self._phase = AgentPhase(self._runner, self._agent, phase, step, self._halted, self._charge)
        try:
            if ending is None:
                await self._runner.tell(protocol.TakeSnapshot())
                self._is_agent_running = True
                seconds = self._step_seconds.get(phase.step)
                with self._watching_uploads():
                    ending = await self._phase.run(
                        seconds, self._request.agent.get(PROMPT), is_resumed=is_resumed
                    )
        except ChannelClosedError:
            raise asyncio.CancelledError from None  # the runner is gone, so nothing is to be graded
        except Exception as error:
            ending = results.agent_ending(type(error).__name__, str(error))
            raise
        finally:
            self._is_agent_running = False
            with suppress(ChannelClosedError):
                await self._phase.charge_rest()
                await self._end_phase(phase, step, ending)

    async def _end_phase(
        self, phase: private_api.HarborPhase, step: StepProgress, ending: Ending | None
    ) -> None:
        """Saves what a resume needs. With no ending, the agent was only interrupted."""
        system, is_last = self._sandbox.system, phase.step == next(reversed(self._step_seconds), "")
        # Once the agent of a judged task has ended, nothing more runs in its sandbox.
        if not (ending and is_last and self._request.spec.rules):
            # With the runner gone this raises, and unpaid work is not saved.
            now = await self._runner.ask(protocol.Clock("read"), protocol.ClockReading)
            if now.keeps_snapshots:
                await (system.save() if ending else system.save_if_due(may_skip=False))
        if ending:
            with suppress(Exception):  # the sandbox may be gone
                await self._folders.copy_artifact_out()
            if ending.cause == "completed" and self._request.spec.agent == "oracle":
                ending = results.oracle_ending(self._trial.paths.agent_dir)
            ending = results.with_models(ending, phase.context())
            async with self._copying:
                step.ending = ending
        await self._runner.tell(protocol.TakeSnapshot())
        async with self._copying:
            self._phase = None
        if is_last or ending is None:
            await self._sandbox.close_tunnel()

    async def _charge(self, usage: Usage) -> None:
        report = protocol.ReportUsage(secrets.token_hex(16), usage)
        try:
            reading = await self._runner.ask(report, protocol.ClockReading)
        except (ChannelClosedError, asyncio.CancelledError):
            with open(self._request.unreported, "ab") as file:
                file.write(msgspec.json.encode(report) + b"\n")
            raise
        if reading.spent:
            self._halt(reading.spent)

    async def _agent_variables(self) -> dict[str, str]:
        """With the sandbox's paths in place of the host's, and $JUDGE_URL only if it works."""
        request, rules = self._request, self._request.spec.rules
        inside = {request.work: self._folders.work, request.state: STATE_DIR}
        variables = {name: inside.get(value, value) for name, value in request.variables.items()}
        del variables["SCORELEDGER_TASK_DIR"], variables[URL]
        url = variables.pop("JUDGE_URL")
        if rules is None:  # a task that Harbor verifies may have a $JUDGE_URL of its own
            return variables
        if (obstacle := await self._open_runner_url(url)) is None:
            return {"JUDGE_URL": url} | variables
        problem = f"$JUDGE_URL needs python3 in the task's image ({obstacle})"
        if not rules.artifact:
            raise RuntimeError(problem)
        await self._warn("no_judge_url", f"{problem}, so only the artifact is graded")
        return variables

    def _setup(self) -> Setup:
        trial, spec, bubblewrap = self._trial, self._request.spec, self._sandbox.bubblewrap
        resources = trial.agent_environment.task_env_config
        held = bubblewrap.sandbox.held._asdict() if bubblewrap else {}
        image = bubblewrap.description if bubblewrap else None
        is_whole = spec.evidence != "judged"  # Harbor's copy of a judged task lacks its tests
        return Setup(
            harbor_version=version("harbor"),
            harbor_digest=private_api.task_digest(trial) if is_whole else None,
            agent=str(trial.agent.name())[:MAX_NAME_CHARS],
            agent_version=_version_of(trial.agent),
            resolved={
                "agent_timeout_sec": spec.limits.time_sec,
                "agent_setup_timeout_sec": trial.agent_setup_timeout_sec,
                "build_timeout_sec": trial.environment_build_timeout_sec,
                "verifier_timeout_sec": trial.verifier_timeout_sec if is_whole else None,
                **{name: getattr(resources, name) for name in ("cpus", "memory_mb", "gpus")},
                **{f"held_{name}": limit for name, limit in held.items()},
            },
            network=private_api.agent_network(trial),
            substitution=bubblewrap.image.substitution() if bubblewrap else None,
            image=image.digest if image and image.digest else msgspec.UNSET,
            base_images=image.bases if image and image.digest else msgspec.UNSET,
            resumes_by=self._resumes_by(),
        )

    def _resumes_by(self) -> Literal["snapshot", "replay", "journal"]:
        # A replay runs the agent's commands again, which must then reach nothing outside.
        if self._agent.loses_conversation and private_api.agent_is_offline(self._trial):
            return "replay"
        return "journal" if self._agent.uses_ledger else "snapshot"

    async def _warn(self, code: str, text: str) -> None:
        with suppress(ChannelClosedError):
            await self._runner.tell(protocol.Warn(code, text))


def _version_of(agent: BaseAgent) -> str | None:
    return str(agent.version() or "")[:MAX_NAME_CHARS] or None


def _trial_config(request: protocol.TrialRequest, agent: dict[str, Any]) -> TrialConfig:
    """It also puts the task's copy in place, unless an earlier trial of this epoch has."""
    spec, settings, is_judged = request.spec, request.settings, request.spec.evidence == "judged"
    task = Path(request.scratch, "task", task_copy.folder_name(spec.task))
    if not task.exists():
        task.parent.mkdir()
        shutil.move(request.task, task)
        task_copy.adapt(task, is_judged=is_judged)
    # Our clock ends the agent. The oracle would also hand the task's own limit to its command.
    timeouts = {"override_timeout_sec": 2 * spec.limits.time_sec + 60, "max_timeout_sec": None}
    is_offline = bool(request.rerun_access and not request.rerun_access.network)
    environment = environment_config(
        spec.isolation,
        settings,
        scratch=request.scratch,
        hide=[request.lab],
        offline=is_offline,
        anonymous=bool(request.rerun_access and not request.rerun_access.as_logged),
        base_images=request.base_images,
    )
    ours = {
        "task": {"path": task},
        "trial_name": request.trial_name,
        "trials_dir": Path(request.session, TRIALS),
        "agent": gateway_route.harbor_config(agent | timeouts),
        "agent_timeout_multiplier": 1,
        "environment": environment,
        "verifier": settings.get("verifier", {}) | {"disable": is_judged},
    }
    return TrialConfig.model_validate(settings | ours)


def _step_seconds(trial: Trial, total: float) -> dict[str, float]:
    """Steps share the episode's time in the ratio of their own timeouts. Most tasks have none."""
    steps, times = trial.task.config.steps or (), TaskToml.read(trial.task.task_dir).step_times()
    return {step.name: total * own / sum(times) for step, own in zip(steps, times, strict=False)}


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """An agent's libraries stay loaded, so the garbage collector need never scan them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
