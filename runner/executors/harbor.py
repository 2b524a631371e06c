"""Runs each episode as a Harbor trial, in a sandbox."""

import asyncio
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from scoreledger.files import remove_folder
from scoreledger.judge.protocol import Ending
from scoreledger.lab.masked_logs import copy_masked
from scoreledger.ledger.canonical_json import plain_json
from scoreledger.ledger.episode_spec import EpisodeSpec, Evidence, Limits
from scoreledger.runner.agents.from_settings import Agent, AgentLauncher, describe_agent
from scoreledger.runner.agents.secrets import Scrubber, fill_in
from scoreledger.runner.environments.docker import cleanup
from scoreledger.runner.environments.saved_system import folder_beside
from scoreledger.runner.episode.executor_interface import ExecutionContext, Executor
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.harbor import settings
from scoreledger.runner.harbor.host import supervisor
from scoreledger.runner.harbor.host.preflight import Preflight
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
        self._with_secrets = fill_in(self._given)
        self.settings = Scrubber(self._given).settings(self._given) or None
        self._preflight = Preflight(self.isolation, self._with_secrets.get("environment", {}))

    def overridden(self, overrides: Mapping[str, Any]) -> Executor:
        if not overrides:
            return self
        merged = self._given | dict(overrides)
        for key, value in overrides.items():
            if isinstance(value, dict) and isinstance(self._given.get(key), dict):
                merged[key] = self._given[key] | value
        return HarborExecutor(self.isolation, **merged)

    def describe(self, config: Mapping[str, Any], folder: Path) -> Agent:
        own = settings.agent_settings(plain_json(dict(config), "an agent's settings"), folder)
        return describe_agent(own, self.default_agent_name, folder, self._with_secrets)

    def agent_version(self, agent: Agent) -> None:
        return None

    def default_time_sec(self, task: Task, agent: Agent) -> float:
        """The agent's time for each step, as Harbor resolves it."""
        most = float(agent.launcher.config.get("max_timeout_sec") or "inf")
        factor = self._with_secrets.get(
            "agent_timeout_multiplier", self._with_secrets.get("timeout_multiplier", 1)
        )
        return float(sum(min(agent.time_sec or own, most) for own in task.step_times) * factor)

    def evidence(self, task: Task) -> Evidence:
        return "judged" if task.rules else "reported"

    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        self._preflight.check(task, agent, limits)

    def check_cap(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:
        self._preflight.check_cap(spec, launcher)

    def check_machine(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:
        self._preflight.check_machine(spec, launcher)

    async def run(self, context: ExecutionContext) -> Ending:
        ending = await supervisor.run_trial(context, self._with_secrets)
        if ending.detail or ending.cause == "agent_crash":
            await asyncio.to_thread(_keep_logs, context)
        await context.warn_if_unobserved(ending)
        ending = await context.with_trace(ending)
        return await context.with_artifact(ending, context.workspace.session / ARTIFACT)

    async def stop_leftovers(self, workspace: Workspace) -> None:
        await asyncio.to_thread(supervisor.stop_leftovers, workspace, self.isolation)

    async def forget(self, workspace: Workspace) -> None:
        await asyncio.to_thread(remove_folder, folder_beside(workspace.work))
        if self.isolation == "docker":
            with suppress(EngineError):  # the result is logged, and must not be taken for lost
                await asyncio.to_thread(cleanup.remove_saved_systems, owner_id(workspace.work))


def _keep_logs(context: ExecutionContext) -> None:
    """Copies the trial's folder to where the message of a failure points the user."""
    remove_folder(kept := context.logs / "trial")
    copy = partial(copy_masked, mask=context.launcher.mask)
    ignore = shutil.ignore_patterns("artifacts")
    for trial in (context.workspace.session / TRIALS).glob("*"):
        with suppress(OSError):
            shutil.copytree(trial, kept, symlinks=True, ignore=ignore, copy_function=copy)
