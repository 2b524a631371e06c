"""Runs each episode as a Harbor trial, in a sandbox."""

import asyncio
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.files import remove_folder
from scoreledger.judge.protocol import Ending
from scoreledger.lab.masked_logs import copy_masked
from scoreledger.ledger.canonical_json import digest, plain_json
from scoreledger.ledger.spec import EpisodeSpec, Evidence, Limits
from scoreledger.runner.agents.description import Agent, AgentLauncher, describe_agent
from scoreledger.runner.agents.secrets import Scrubber, fill_in
from scoreledger.runner.environments.bubblewrap import network
from scoreledger.runner.environments.docker import cleanup as on_engine
from scoreledger.runner.environments.saved_system import folder_beside
from scoreledger.runner.episode.executor import ExecutionContext, Executor
from scoreledger.runner.episode.processes import kill_processes_working_in
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.harbor import protocol, settings, task_copy
from scoreledger.runner.harbor.host import preflight
from scoreledger.runner.harbor.host.preflight import probe_agent
from scoreledger.runner.harbor.host.supervisor import Supervisor, report_late_usage
from scoreledger.runner.harbor.protocol import AgentProbe
from scoreledger.runner.tasks.task import Task
from scoreledger.runner.traces.files import ARTIFACT, TRIALS
from scoreledger.system.docker_engine import EngineError, owner_id


class HarborExecutor(Executor):
    """`env` is "docker", "bubblewrap", another Harbor environment's name, or an import path.

    The overrides are fields of Harbor's TrialConfig, such as `timeout_multiplier=2`.
    """

    name = "harbor"
    default_agent_name = ""
    sets_up_sandboxes = True

    def __init__(self, env: str = "docker", **overrides: Any) -> None:
        given = plain_json(overrides, "Harbor's settings")
        if isinstance(environment := given.get("environment"), dict):
            env = environment.pop("import_path", None) or environment.pop("type", None) or env
        self.isolation = settings.check_environment_name(env)
        self._given = settings.trial_settings(given, Path.cwd())
        self._real = fill_in(self._given)
        self.settings = Scrubber(self._given).settings(self._given) or None
        self._options = self._real.get("environment", {}).get("kwargs", {})
        self._has_network: dict[str, bool] = {}  # by the digest of each task that passed
        self._unset: dict[str, list[str]] = {}  # likewise
        self._need_slirp: set[str] = set()  # those digests
        self._traits: dict[str, AgentProbe] = {}
        self._machine_is_fit: set[bool] = set()
        self._probing = threading.Lock()

    def overridden(self, overrides: Mapping[str, Any]) -> Executor:
        if not overrides:
            return self
        merged = self._given | dict(overrides)
        for key, value in overrides.items():
            if isinstance(value, dict) and isinstance(self._given.get(key), dict):
                merged[key] = self._given[key] | value
        return HarborExecutor(self.isolation, **merged)

    def describe(self, config: Mapping[str, Any], folder: Path) -> Agent:
        own = settings.agent_settings(plain_json(dict(config), "an agent's settings"))
        return describe_agent(own, self.default_agent_name, folder, self._real)

    def agent_version(self, agent: Agent) -> None:
        return None

    def default_time_sec(self, task: Task, agent: Agent) -> float:
        """As Harbor resolves it, for each step."""
        most = float(agent.launcher.config.get("max_timeout_sec") or "inf")
        factor = self._real.get("agent_timeout_multiplier", self._real.get("timeout_multiplier", 1))
        return float(sum(min(agent.time_sec or own, most) for own in task.step_times) * factor)

    def evidence(self, task: Task) -> Evidence:
        return "judged" if task.rules else "reported"

    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        if task.digest not in self._has_network:
            try:
                config = preflight.check_task(task, self.isolation, self._options)
            except InputError as error:
                raise InputError(f"cannot run {task.name}: {error}") from error
            if self.isolation != "docker":
                task.check_scorer_packages()
            self._has_network[task.digest] = all(preflight.agent_networks(config))
            if self.isolation == "bubblewrap" and preflight.needs_slirp(
                task, config, self._options
            ):
                self._need_slirp.add(task.digest)
            unset = task_copy.unset_mount_variables(task.folder, is_judged=bool(task.rules))
            given = self._real.get("environment", {}).get("env", {})
            self._unset[task.digest] = [name for name in unset if name not in given]
        if agent.name == "oracle" and not any("solution/solve." in path for path in task.hashes):
            raise InputError(f"{task.name} has no solution/solve.sh for the oracle: add one")
        if limits.submissions and task.rules is None:
            raise InputError(
                f"--max-evals cannot be enforced for {task.name}, so leave it out: it has no scorer"
            )
        traits = self._traits_of(agent.name, agent.launcher, with_price=bool(limits.cost_usd))
        for limit, flag, obstacle in (
            (limits.tokens, "--max-tokens", traits.no_token_limit),
            (limits.cost_usd, "--max-cost", traits.no_cost_limit),
        ):
            if limit and obstacle:
                raise InputError(
                    f"{flag} cannot be enforced for {agent.name}, so leave it out: {obstacle}"
                )
        is_cut_off = self.isolation == "bubblewrap" and not self._has_network[task.digest]
        if is_cut_off and traits.runs_in_sandbox:
            raise InputError(
                f"{agent.name} calls its model from inside the sandbox, and {task.name} allows no "
                "network: use Docker, which can let that one host through, or --agent steady"
            )

    def check_machine(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:
        if unset := self._unset.get(spec.task_digest):
            raise InputError(
                f"cannot start {spec.task}: its docker-compose.yaml mounts a folder by "
                f"${unset[0]}, which is not set: set it"
            )
        is_judged = spec.evidence == "judged"
        if is_judged not in self._machine_is_fit:
            preflight.check_environment(self.isolation, self._options, launcher.folder)
            if is_judged and self.isolation not in ("docker", "bubblewrap"):
                preflight.check_scorer_sandbox()
            self._machine_is_fit.add(is_judged)
        if spec.task_digest in self._need_slirp and (obstacle := network.why_unavailable()):
            raise InputError(f"cannot start {spec.task}: {obstacle}")
        if problem := self._traits_of(spec.agent, launcher).no_credentials:
            self._traits.clear()  # it may be mended before the next call
            raise InputError(f"cannot start {spec.agent}: {problem}")

    async def run(self, context: ExecutionContext) -> Ending:
        await report_late_usage(context)
        ending, was_cut_short = await self._run_trial(context, context.epoch.spent(), is_first=True)
        if was_cut_short:
            ending, _ = await self._run_trial(context, ending, is_first=False)
        if ending.detail or ending.cause == "agent_crash":
            await asyncio.to_thread(_keep_logs, context)
        await context.warn_if_unmetered()
        ending = await context.with_trace(ending)
        return await context.with_artifact(ending, context.workspace.session / ARTIFACT)

    async def stop_leftovers(self, workspace: Workspace) -> None:
        await asyncio.to_thread(self._stop_leftovers, workspace)

    async def forget(self, workspace: Workspace) -> None:
        await asyncio.to_thread(remove_folder, folder_beside(workspace.work))
        if self.isolation == "docker":
            with suppress(EngineError):  # the result is logged, and must not be taken for lost
                await asyncio.to_thread(on_engine.remove_saved_systems, owner_id(workspace.work))

    async def _run_trial(
        self, context: ExecutionContext, halted: Ending | None, *, is_first: bool
    ) -> tuple[Ending, bool]:
        """How it ended, and whether it was cut short."""
        order = self._order(context, halted, is_first=is_first)
        clear = partial(self._stop_leftovers, context.workspace)
        ending = await (supervisor := Supervisor(context, order, clear)).run()
        if supervisor.blames_system:
            await context.warn(
                "saved_system_unusable",
                f"the agent does not start on what it had installed ({ending.detail}), so it "
                "resumes with its folders alone",
            )
            supervisor = Supervisor(context, replace(order, restores_system=False), clear)
            ending = await supervisor.run()
        return ending, supervisor.was_cut_short

    def _stop_leftovers(self, workspace: Workspace) -> None:
        kill_processes_working_in(workspace.work)
        try:
            if self.isolation == "docker":
                on_engine.remove_sandboxes(owner_id(workspace.work))
        except EngineError as error:
            raise EngineError(f"{error}: mend that and run `scoreledger resume`") from error

    def _order(
        self, context: ExecutionContext, halted: Ending | None, *, is_first: bool
    ) -> protocol.TrialRequest:
        spec, workspace = context.spec, context.workspace
        owner = owner_id(workspace.work)
        return protocol.TrialRequest(
            spec=spec,
            trial_name=on_engine.trial_name(task_copy.folder_name(spec.task), owner),
            owner=owner,
            agent=context.launcher.config,
            settings=self._real,
            variables=context.variables,
            lab=str(context.lab),
            task=str(workspace.task),
            work=str(workspace.work),
            state=str(workspace.state) if workspace.state else None,
            session=str(workspace.session),
            scratch=str(workspace.scratch),
            unreported=str(workspace.unreported),
            max_folder_bytes=context.snapshots.max_bytes,
            begins_fork=is_first
            and bool(spec.fork)
            and not context.epoch.opened.standing.snapshots,
            restores_system=True,
            halted=halted,
        )

    def _traits_of(
        self, name: str, launcher: AgentLauncher, *, with_price: bool = False
    ) -> AgentProbe:
        key = digest([launcher.config, str(launcher.folder)])
        with self._probing:
            traits = self._traits.get(key)
            if traits is None or (with_price and traits.price_is_unchecked):
                traits = probe_agent(launcher, with_price=with_price)
            if traits.unusable:
                raise InputError(f"cannot use the agent {name}: {traits.unusable}")
            self._traits[key] = traits
        return traits


def _keep_logs(context: ExecutionContext) -> None:
    """Where the message of a failure points. They are on the log too, for `export`."""
    remove_folder(kept := context.logs / "trial")
    copy = partial(copy_masked, mask=context.launcher.mask)
    ignore = shutil.ignore_patterns("artifacts")
    for trial in (context.workspace.session / TRIALS).glob("*"):
        with suppress(OSError):
            shutil.copytree(trial, kept, symlinks=True, ignore=ignore, copy_function=copy)
