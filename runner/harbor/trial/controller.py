"""Runs one Harbor trial on the episode's budget, from its last snapshot."""

import asyncio
import gc
import os
import secrets
import shutil
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.environments.base import BaseEnvironment
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import StepResult
from harbor.trial.errors import AgentTimeoutError
from harbor.trial.trial import Trial
from msgspec.structs import replace

from scoreledger.files import remove_folder
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.events import Setup, Usage
from scoreledger.runner.agents.environment_variables import URL
from scoreledger.runner.agents.steady import options as steady
from scoreledger.runner.environments.bubblewrap.environment import (
    BubblewrapEnvironment,
    FolderStore,
)
from scoreledger.runner.environments.bubblewrap.network import endpoints_in
from scoreledger.runner.environments.docker.compose_overlay import SOCKET_FOLDER
from scoreledger.runner.environments.docker.environment import (
    EngineTransfer,
    ImageStore,
    ManagedDockerEnvironment,
    register_as_docker,
)
from scoreledger.runner.environments.saved_system import SavedSystem, SystemStore, folder_beside
from scoreledger.runner.environments.transfer import Transfer
from scoreledger.runner.environments.tunnel import Tunnel
from scoreledger.runner.harbor import endings, internals, task_copy
from scoreledger.runner.harbor import protocol as m
from scoreledger.runner.harbor.protocol import Channel, ChannelClosedError, TrialRequest
from scoreledger.runner.harbor.results import reported_submissions
from scoreledger.runner.harbor.settings import environment_class
from scoreledger.runner.harbor.trial import agent_cancellation
from scoreledger.runner.harbor.trial.agent_phase import AgentHandle, AgentPhase
from scoreledger.runner.harbor.trial.progress import StepProgress, TrialProgress
from scoreledger.runner.harbor.trial.sandbox_folders import STATE_DIR, SandboxFolders, as_bubblewrap
from scoreledger.runner.harbor.trial.usage import SessionRecords, keeps_session_records
from scoreledger.runner.tasks.task_toml import DEFAULT_TIME_SEC
from scoreledger.runner.traces.exceptions import agent_ending
from scoreledger.runner.traces.files import TRIALS
from scoreledger.system.docker_engine import OWNER_LABEL


def prepare(order: TrialRequest, bookmark: TrialProgress) -> TrialConfig:
    spec, is_judged = order.spec, order.spec.evidence == "judged"
    task = Path(order.scratch, "task", task_copy.folder_name(spec.task))
    if not task.exists():
        task.parent.mkdir()
        shutil.move(order.task, task)
        task_copy.adapt(task, is_judged=is_judged)
    trials = Path(order.session, TRIALS)
    _take_over(trials, order.trial_name, bookmark)
    # Our clock ends the agent. The oracle would also hand the task's own limit to its command.
    agent = order.agent | {"override_timeout_sec": 2 * spec.limits.time_sec + 60}
    return TrialConfig.model_validate(
        order.settings
        | {
            "task": {"path": task},
            "trial_name": order.trial_name,
            "trials_dir": trials,
            "agent": agent | {"max_timeout_sec": None},
            "agent_timeout_multiplier": 1,
            "environment": _environment(order),
            "verifier": order.settings.get("verifier", {}) | {"disable": is_judged},
        }
    )


def _environment(order: TrialRequest) -> dict[str, Any]:
    name = order.spec.isolation
    config: dict[str, Any] = order.settings.get("environment", {}) | environment_class(name)
    if name == "bubblewrap":
        config["kwargs"] = config.get("kwargs", {}) | {
            "scratch": order.scratch,
            "hide": [order.lab],
        }
    return config


def _take_over(trials: Path, name: str, bookmark: TrialProgress) -> None:
    """Of an earlier epoch's folder, keeps the agent's logs and the steps that were verified."""
    for earlier in list(trials.glob("*")):
        earlier.rename(trials / name)
    verified = [f"steps/{step}" for step, state in bookmark.steps.items() if state.result]
    for path in (*trials.glob(f"{name}/*"), *trials.glob(f"{name}/steps/*")):
        if path.relative_to(trials / name).as_posix() in ("agent", "steps", "trial.log", *verified):
            continue
        if path.is_dir():
            remove_folder(path)
        else:
            path.unlink()


def make_way(environment: BaseEnvironment, order: TrialRequest) -> None:
    """Before the sandbox starts."""
    if isinstance(environment, ManagedDockerEnvironment) and order.spec.rules:
        environment.overlay.socket_folder = folder = Path(order.scratch, "route")
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def route_for(environment: BaseEnvironment, order: TrialRequest) -> Tunnel:
    shared = None
    if isinstance(environment, ManagedDockerEnvironment) and (
        folder := environment.overlay.socket_folder
    ):
        shared = (folder, SOCKET_FOLDER)
    return Tunnel(environment, order.variables["JUDGE_URL"], shared)


_MAX_NAME_CHARS = 200


class BudgetExhaustedError(Exception):
    """Harbor records it, and grades the agent's work as after a timeout."""


class TrialController:
    def __init__(self, runner: Channel[m.ToTrial]) -> None:
        self._runner = runner
        self._halted: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._turn: AgentPhase | None = None  # while the agent is at work
        self._gathering = asyncio.Lock()
        self._is_set_up = self._got_ready = self._is_playing = False
        self._route: Tunnel | None = None

    async def run(self) -> None:
        self._order = order = await self._runner.ask(m.GetRequest(os.getpid()), m.TrialRequest)
        self._session = Path(order.session)
        self._bookmark = TrialProgress.load(self._session)
        if order.begins_fork:
            self._bookmark.reopen()
        if order.halted:
            self.halt(order.halted)
        try:
            with _importing():
                await self._create()
        except Exception as error:
            ending = Ending("environment", None, type(error).__name__, str(error))
            await self._runner.tell(m.Ended(ending, []))
            return
        result, folder = await self._trial.run(), self._trial.paths.trial_dir
        turns = [step.ending for step in self._bookmark.steps.values() if step.ending]
        ending = endings.trial_ending(result, turns, folder, got_ready=self._got_ready)
        blames_system = self._system.is_restored and not self._is_set_up
        await self._runner.tell(m.Ended(ending, reported_submissions(folder), blames_system))

    def halt(self, ending: Ending) -> None:
        if not self._halted.done():
            self._halted.set_result(ending)

    @property
    def folders(self) -> SandboxFolders | None:
        """While the agent is at work."""
        return self._folders if self._turn else None

    async def gather(self, *, with_system: bool = True) -> bool:
        async with self._gathering:
            if self._turn is None:
                return False
            try:
                saving = [self._system.keep_up()] if with_system and self._is_playing else []
                await asyncio.gather(self._folders.gather(), *saving)
            except Exception as error:  # each environment fails in its own way
                await self._warn("sandbox_snapshot_skipped", f"no snapshot of the sandbox: {error}")
                return False
            # A resume takes the calls in a snapshot's records as paid for.
            with suppress(ChannelClosedError):
                await self._turn.read_meter()
            self._bookmark.save(self._session)
            return True

    async def _create(self) -> None:
        order, scratch = self._order, Path(self._order.scratch)
        register_as_docker({OWNER_LABEL: order.owner, "scoreledger.episode": order.spec.id})
        self._trial = trial = await Trial.create(prepare(order, self._bookmark))
        environment, agent = trial.agent_environment, trial.agent
        transfer = Transfer(environment, scratch, order.max_folder_bytes)
        if isinstance(environment, ManagedDockerEnvironment):
            transfer = EngineTransfer(environment, scratch, order.max_folder_bytes)
        await self._restore_system(environment)
        make_way(environment, order)
        agent_cancellation.install(
            environment, kills_cancelled_commands=bool(as_bubblewrap(environment))
        )
        self._folders = SandboxFolders(order, transfer, self._bookmark)
        self._folders.mount()
        records = None
        if isinstance(agent, BaseInstalledAgent) and keeps_session_records(type(agent)):
            records = SessionRecords(agent, transfer, scratch)
            self._folders.records = records.folder
        terminus = internals.TerminusAdapter(agent) if internals.is_terminus(type(agent)) else None
        self._player = AgentHandle(agent, terminus, records)
        internals.install_hooks(trial, self)

    async def _restore_system(self, environment: BaseEnvironment) -> None:
        order, sandbox = self._order, as_bubblewrap(environment)
        folder = folder_beside(Path(order.work))
        store = FolderStore(sandbox, folder) if sandbox else SystemStore(environment)
        if isinstance(environment, ManagedDockerEnvironment):
            store = ImageStore(environment)
        elif self._bookmark.has_files and not self._bookmark.lists_systems:
            self._bookmark.systems.append("never saved")
        self._bookmark.lists_systems = True
        self._system = SavedSystem(store, folder, order.owner, self._bookmark.systems, self._warn)
        if isinstance(environment, ManagedDockerEnvironment | BubblewrapEnvironment):
            environment.before_stop = self._system.finish
        if order.restores_system:
            await self._system.restore()

    async def set_up_agent(self, set_up: Callable[[], Awaitable[None]]) -> None:
        await self._folders.restore()
        await self._warn_of_new_sidecars()
        variables = await self._variables()
        internals.add_variables(self._trial.agent, variables)
        await self._open_agent_s_endpoints()
        os.environ |= variables | {URL: self._order.variables[URL]}  # for a loop that runs here
        await set_up()
        self._is_set_up = True
        rules = self._order.spec.rules
        kept = (self._folders.work, STATE_DIR, self._folders.records, rules and rules.artifact)
        await self._system.watch([path for path in kept if path])
        if obstacle := await self._runner.ask(m.Ready(self._setup()), str):
            raise RuntimeError(f"the task's scorer cannot start: {obstacle}")
        self._got_ready = True

    async def run_phase(self, phase: internals.Phase) -> None:
        is_resumed = self.has_begun(phase.step)
        if not is_resumed:
            if phase.step:
                await self._system.save()  # its setup.sh is not run again
            now = await self._runner.ask(m.Clock(run=None), m.ClockReading)
            self._bookmark.steps[phase.step] = StepProgress(began_at=now.t)
        step = self._bookmark.steps[phase.step]
        if step.ending is None:
            await self._play(phase, step, is_resumed)
        if sandbox := as_bubblewrap(self._trial.agent_environment):
            sandbox.end_agent_phase()
        if step.ending and step.ending.cause == "timeout":
            raise AgentTimeoutError("the agent's time ran out")
        if step.ending and step.ending.cause == "budget_exhausted":
            raise BudgetExhaustedError("the agent's tokens or dollars ran out")

    def has_begun(self, step: str) -> bool:
        return step in self._bookmark.steps

    def result_of(self, step: str) -> StepResult | None:
        result = self._bookmark.steps[step].result if self.has_begun(step) else None
        return StepResult.model_validate_json(result) if result else None

    async def step_verified(self, result: StepResult) -> None:
        if self.has_begun(result.step_name):
            self._bookmark.steps[result.step_name].result = result.model_dump_json()
            self._bookmark.save(self._session)
            await self._runner.tell(m.TakeSnapshot())

    async def _play(self, phase: internals.Phase, step: StepProgress, is_resumed: bool) -> None:
        turn = AgentPhase(self._runner, self._player, phase, step, self._halted, self._report)
        ending = self._halted.result() if self._halted.done() else None
        self._turn = turn
        try:
            if ending is None:
                await self._runner.tell(m.TakeSnapshot())
                self._is_playing = True
                allowance = self._allowance(phase.step)
                ending = await turn.play(allowance, is_resumed=is_resumed) or Ending("completed")
        except ChannelClosedError:
            raise asyncio.CancelledError from None  # the runner is gone, so nothing is to be graded
        except Exception as error:
            ending = agent_ending(type(error).__name__, str(error))
            raise
        finally:
            with suppress(ChannelClosedError):
                await self._close_turn(turn, phase, step, ending)

    async def _close_turn(
        self, turn: AgentPhase, phase: internals.Phase, step: StepProgress, ending: Ending | None
    ) -> None:
        """With no ending, the turn was interrupted."""
        self._is_playing = False
        await turn.settle()
        is_last = phase.step == next(reversed(self._step_times()), "")
        # Once the agent of a judged task has ended, nothing more runs in its sandbox.
        if not (ending and is_last and self._order.spec.rules):
            # With the runner gone, this raises: what the agent did since is not paid for.
            await self._runner.ask(m.Clock(run=None), m.ClockReading)
            await (self._system.save() if ending else self._system.keep_up(may_rest=False))
        if ending:
            with suppress(Exception):  # the sandbox may be gone
                await self._folders.gather_artifact()
            if ending.cause == "completed" and self._order.spec.agent == "oracle":
                ending = endings.oracle_ending(self._trial.paths.agent_dir)
            models = endings.models_in(phase.context())
            async with self._gathering:
                step.ending = replace(ending, models=models)
        await self._runner.tell(m.TakeSnapshot())
        async with self._gathering:
            self._turn = None
        if self._route and (is_last or ending is None):
            await self._route.close()

    async def _report(self, usage: Usage) -> None:
        used = m.ReportUsage(secrets.token_hex(16), usage)
        try:
            reading = await self._runner.ask(used, m.ClockReading)
        except (ChannelClosedError, asyncio.CancelledError):
            with open(self._order.unreported, "ab") as file:
                file.write(msgspec.json.encode(used) + b"\n")
            raise
        if reading.spent:
            self.halt(reading.spent)

    def _step_times(self) -> dict[str, float]:
        config = self._trial.task.config
        default = config.agent.timeout_sec or DEFAULT_TIME_SEC
        return {step.name: step.agent.timeout_sec or default for step in config.steps or ()}

    def _allowance(self, step: str) -> float | None:
        """Steps share the episode's time in the ratio of their own timeouts."""
        times = self._step_times()
        return (
            self._order.spec.limits.time_sec * times[step] / sum(times.values()) if step else None
        )

    async def _variables(self) -> dict[str, str]:
        order = self._order
        inside = {order.work: self._folders.work, order.state: STATE_DIR}
        variables = {name: inside.get(value, value) for name, value in order.variables.items()}
        del variables["SCORELEDGER_TASK_DIR"], variables[URL]
        # A task that Harbor verifies may have a $JUDGE_URL of its own.
        if order.spec.rules is None or not await self._open_route():
            del variables["JUDGE_URL"]
        else:
            await internals.exempt_gateway(self._trial)
        return variables

    async def _open_agent_s_endpoints(self) -> None:
        """An agent may pass them on in a file or an argument, where bubblewrap sees no variable."""
        agent, settings = self._trial.agent, self._order.agent
        is_on_host = self._player.terminus or settings.get("import_path") == steady.IMPORT_PATH
        environment = as_bubblewrap(self._trial.agent_environment)
        if environment and environment.sandbox.is_connected and not is_on_host:
            given = [settings, agent.model_connection.execution_base_url]
            await environment.sandbox.open_host_ports(endpoints_in(given))

    async def _open_route(self) -> bool:
        if environment := as_bubblewrap(self._trial.agent_environment):
            gateway = endpoints_in(self._order.variables["JUDGE_URL"])
            await environment.sandbox.open_host_ports(gateway)
            return True
        self._route = route_for(self._trial.agent_environment, self._order)
        if (obstacle := await self._route.open()) is None:
            return True
        problem = f"$JUDGE_URL needs python3 in the task's image ({obstacle})"
        if not (self._order.spec.rules and self._order.spec.rules.artifact):
            raise RuntimeError(problem)
        await self._warn("no_judge_url", f"{problem}, so only the artifact is graded")
        return False

    def _setup(self) -> Setup:
        trial, spec = self._trial, self._order.spec
        sandbox = as_bubblewrap(trial.agent_environment)
        resources = trial.agent_environment.task_env_config
        held = sandbox.sandbox.held._asdict() if sandbox else {}
        is_whole = spec.evidence != "judged"  # Harbor's copy of a judged task lacks its tests
        return Setup(
            harbor_version=version("harbor"),
            harbor_digest=internals.task_digest(trial) if is_whole else None,
            agent=str(trial.agent.name())[:_MAX_NAME_CHARS],
            agent_version=str(trial.agent.version() or "")[:_MAX_NAME_CHARS] or None,
            resolved={
                "agent_timeout_sec": spec.limits.time_sec,
                "agent_setup_timeout_sec": trial.agent_setup_timeout_sec,
                "build_timeout_sec": trial.environment_build_timeout_sec,
                "verifier_timeout_sec": trial.verifier_timeout_sec if is_whole else None,
                **{name: getattr(resources, name) for name in ("cpus", "memory_mb", "gpus")},
                **{f"held_{name}": limit for name, limit in held.items()},
            },
            network=internals.agent_network(trial),
            substitution=sandbox.image.substitution() if sandbox else None,
        )

    async def _warn_of_new_sidecars(self) -> None:
        environment = self._trial.agent_environment
        if (
            self._bookmark.steps
            and isinstance(environment, ManagedDockerEnvironment)
            and environment.sidecars
        ):
            names = ", ".join(environment.sidecars)
            text = f"the task's other services ({names}) start afresh, which may change its reward"
            await self._warn("sidecars_restarted", text)

    async def _warn(self, code: str, text: str) -> None:
        with suppress(ChannelClosedError):
            await self._runner.tell(m.Warn(code, text))


@contextmanager
def _importing() -> Iterator[None]:
    """An agent's libraries stay for good, so the garbage collector need never look at them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
