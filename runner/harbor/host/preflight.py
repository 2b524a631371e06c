"""Refuses, before anything is logged or paid for, a task, environment or agent that cannot run."""

import importlib
import json
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from harbor.environments.definition import has_agent_environment_definition
from harbor.models.task.config import NetworkMode, StepConfig, TaskConfig, TaskOS
from harbor.models.task.paths import TaskPaths
from harbor.models.task.verifier_mode import resolve_verifier_environment_definition

from scoreledger.errors import InputError
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits
from scoreledger.runner.agents.environment_variables import inherited_variables
from scoreledger.runner.agents.from_settings import Agent, AgentLauncher
from scoreledger.runner.agents.steady import options as steady
from scoreledger.runner.environments.bubblewrap import network
from scoreledger.runner.environments.bubblewrap.dockerfile import NO_SERVICES
from scoreledger.runner.environments.bubblewrap.environment import BubblewrapEnvironment
from scoreledger.runner.environments.bubblewrap.image import (
    USER_OPTIONS,
    BubblewrapOptions,
    plan_image,
)
from scoreledger.runner.environments.bubblewrap.real_image import Source, check_user
from scoreledger.runner.gateway.upstream import Upstream
from scoreledger.runner.harbor import private_api, task_copy
from scoreledger.runner.harbor.protocol import MODEL_FREE, AgentProbe, child_command
from scoreledger.runner.tasks.task import Task
from scoreledger.system import bubblewrap, docker_engine

_PROBE_TIMEOUT_SEC = 300


class TaskNeeds(NamedTuple):
    """What a valid task still needs from the agent and the machine."""

    unset_variables: list[str]  # by which its Compose file mounts folders
    agent_is_offline: bool = False  # on bubblewrap, which cannot let a provider's host through
    needs_slirp: bool = False  # bubblewrap gives the network to its build, or to some phase
    real_images: tuple[Source, ...] = ()  # that bubblewrap must build


class Preflight:
    """The checks for one environment. Each task, agent and machine is checked only once."""

    def __init__(self, environment: str, config: dict[str, Any]) -> None:
        """`config` is the user's part of Harbor's EnvironmentConfig."""
        self._environment = environment
        self._options = config.get("kwargs", {})
        self._variables = config.get("env", {})
        self._force_build = bool(config.get("force_build"))
        self._needs: dict[str, TaskNeeds] = {}  # by the task's digest
        self._probes: dict[str, AgentProbe] = {}
        self._probing = threading.Lock()
        self._machine_suits: set[bool] = set()  # by whether a task is judged

    def check(self, task: Task, agent: Agent, limits: Limits) -> None:
        if task.digest not in self._needs:
            try:
                needs = check_task(
                    task, self._environment, self._options, force_build=self._force_build
                )
            except InputError as error:
                raise InputError(f"cannot run {task.name}: {error}") from error
            if self._environment != "docker":
                task.check_scorer_packages()
            self._needs[task.digest] = needs
        if agent.name == "oracle" and not any("solution/solve." in path for path in task.hashes):
            raise InputError(f"{task.name} has no solution/solve.sh for the oracle: add one")
        if limits.submissions and task.rules is None:
            raise InputError(
                f"--max-evals cannot be enforced for {task.name}, so leave it out: it has no scorer"
            )
        probe = self._probe(agent.name, agent.launcher, with_price=bool(limits.cost_usd))
        _check_limits(probe, agent.name, agent.launcher, limits)
        is_offline = self._needs[task.digest].agent_is_offline
        if is_offline and probe.runs_in_sandbox and not (probe.upstream or probe.no_credentials):
            raise InputError(
                f"{task.name} allows no network, and {agent.name} cannot use the gateway as it is "
                "set up: give it an API key, or use Docker, which can let its provider through"
            )

    def check_cap(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:
        probe = self._probe(spec.agent, launcher, with_price=True)
        _refuse_limit("--max-total-cost", spec.agent, _why_no_cost_limit(probe, launcher))

    def check_machine(self, spec: EpisodeSpec, launcher: AgentLauncher) -> None:
        needs = self._needs.get(spec.task_digest, TaskNeeds([]))  # a resume has checked no task
        if unset := [name for name in needs.unset_variables if name not in self._variables]:
            raise InputError(
                f"cannot start {spec.task}: its docker-compose.yaml mounts a folder by "
                f"${unset[0]}, which is not set: set it"
            )
        if (is_judged := spec.evidence == "judged") not in self._machine_suits:
            _check_environment(self._environment, self._options, launcher.folder)
            if is_judged and self._environment not in ("docker", "bubblewrap"):
                _check_scorer_sandbox()
            self._machine_suits.add(is_judged)
        if needs.needs_slirp and (obstacle := network.why_unavailable()):
            raise InputError(f"cannot start {spec.task}: {obstacle}")
        for source in needs.real_images:
            if obstacle := source.why_unbuildable():
                raise InputError(f"cannot start {spec.task}: {obstacle}")
        probe = self._probe(spec.agent, launcher, with_price=bool(spec.limits.cost_usd))
        if problem := probe.no_credentials:
            self._probes.clear()  # it may be fixed before the next call
            raise InputError(f"cannot start {spec.agent}: {problem}")
        _check_limits(probe, spec.agent, launcher, spec.limits)  # it may sign in another way here

    def _probe(self, name: str, launcher: AgentLauncher, *, with_price: bool) -> AgentProbe:
        key = digest([launcher.config, str(launcher.folder)])
        with self._probing:
            probe = self._probes.get(key)
            if probe is None or (with_price and probe.price_is_unchecked):
                probe = probe_agent(launcher, with_price=with_price)
            if probe.unusable:
                raise InputError(f"cannot use the agent {name}: {probe.unusable}")
            self._probes[key] = probe
        return probe


def _check_limits(probe: AgentProbe, name: str, launcher: AgentLauncher, limits: Limits) -> None:
    if limits.tokens:
        _refuse_limit("--max-tokens", name, probe.no_token_limit)
    if limits.cost_usd:
        _refuse_limit("--max-cost", name, _why_no_cost_limit(probe, launcher))


def _why_no_cost_limit(probe: AgentProbe, launcher: AgentLauncher) -> str | None:
    if probe.upstream:
        return probe.upstream.why_unpriced(launcher.config.get("model_name"), launcher.config)
    return probe.no_cost_limit


def _refuse_limit(flag: str, agent: str, obstacle: str | None) -> None:
    if obstacle:
        raise InputError(f"{flag} cannot be enforced for {agent}: {obstacle}")


def check_task(
    task: Task, environment: str, options: dict[str, Any], *, force_build: bool = False
) -> TaskNeeds:
    is_judged, paths = task.rules is not None, TaskPaths(task.folder)
    config = task_copy.read_config(task.folder, is_judged=is_judged)
    compose = task_copy.read_compose(task.folder, is_judged=is_judged)
    image = config.environment.docker_image
    if not has_agent_environment_definition(paths.environment_dir, docker_image=image):
        raise InputError("it has no environment/Dockerfile: add one, such as FROM python:3.12-slim")
    if config.environment.os == TaskOS.WINDOWS:
        raise InputError("it needs Windows containers: use plain Harbor with --plugin scoreledger")
    try:
        if not is_judged:
            private_api.check_files(config, paths)
        elif not (config.steps or paths.instruction_path.is_file()):
            raise InputError("it has no instruction.md: add one")
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(str(error)) from error
    unset = task_copy.unset_mount_variables(task.folder, is_judged=is_judged)
    if environment != "bubblewrap":
        return TaskNeeds(unset)
    if compose:
        raise InputError(NO_SERVICES)
    return _check_for_bubblewrap(
        config, paths, _bubblewrap_options(options), is_judged=is_judged, force_build=force_build
    )


def _check_for_bubblewrap(
    config: TaskConfig,
    paths: TaskPaths,
    options: BubblewrapOptions,
    *,
    is_judged: bool,
    force_build: bool,
) -> TaskNeeds:
    image = config.environment.docker_image
    plans = [plan_image(paths.environment_dir, image, options, force_build=force_build)]
    steps: list[StepConfig | None] = [*(config.steps or ())] or [None]
    for step in [] if is_judged else steps:
        if separate := resolve_verifier_environment_definition(config, paths, step):
            image = separate.config.docker_image
            plans.append(plan_image(separate.directory, image, options, force_build=False))
    environment, *phases = policies = task_copy.network_policies(config)
    default = config.agent.network_mode or environment.network_mode
    modes = [(step and step.agent.network_mode) or default for step in steps]
    agent_is_online = {mode == NetworkMode.PUBLIC for mode in modes}
    lacks = {
        "a GPU": environment.gpus,
        "a network allowlist": any(policy.allowed_hosts for policy in policies),
        "a network that changes between the agent's steps": len(agent_is_online) > 1,
    }
    for what, is_needed in lacks.items():
        if is_needed:
            raise InputError(f"bubblewrap cannot provide {what}: use Docker")
    for phase in phases:
        check_user(phase.user, as_root=options.as_root)
    real = tuple(plan for plan in plans if isinstance(plan, Source))
    is_public = any(policy.network_mode == NetworkMode.PUBLIC for policy in policies)
    needs_slirp = is_public or any(isinstance(one, Source) or one.needs_network for one in plans)
    return TaskNeeds([], not all(agent_is_online), needs_slirp, real)


def _bubblewrap_options(options: dict[str, Any]) -> BubblewrapOptions:
    if others := options.keys() - USER_OPTIONS:
        known = ", ".join(USER_OPTIONS)
        raise InputError(f"bubblewrap has no option {min(others)!r}: it takes {known}")
    try:
        parsed = BubblewrapEnvironment.parse_options(options)
    except ValueError as error:
        raise InputError(" ".join(str(error).split())) from error
    assert isinstance(parsed, BubblewrapOptions)
    return parsed


def _check_environment(name: str, options: dict[str, Any], folder: Path) -> None:
    """Never falls back to another environment, which might isolate less than the user asked for."""
    if name == "docker":
        if obstacle := docker_engine.why_unavailable():
            remedy = "start one" if obstacle == docker_engine.NO_ENGINE else "fix that"
            raise InputError(
                f"{obstacle}: {remedy}, or run it another way. --env bubblewrap is a sandbox that "
                "needs no engine, --env also takes Harbor's cloud sandboxes, and --local runs a "
                "--command with no sandbox"
            )
        with docker_engine.engine():  # its library may lack what the command has, as for ssh://
            pass
    if name == "bubblewrap":
        if obstacle := bubblewrap.why_unavailable():
            raise InputError(obstacle)
        _bubblewrap_options(options).source()
        return
    from harbor.environments.factory import EnvironmentFactory
    from harbor.models.environment_type import EnvironmentType

    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        kind, path = (None, name) if ":" in name else (EnvironmentType(name), None)
        EnvironmentFactory.run_preflight(kind, path, options)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot use {name}: {' '.join(str(error).split())}") from error
    finally:
        sys.path.remove(str(folder))


def _check_scorer_sandbox() -> None:
    """With a remote environment, the scorer still needs a sandbox on this machine."""
    obstacle = bubblewrap.why_unavailable()
    if obstacle and docker_engine.why_unavailable(with_compose=False):
        raise InputError(
            f"the scorer needs a sandbox here, and {obstacle}: fix that, or start Docker"
        )


def probe_agent(launcher: AgentLauncher, *, with_price: bool = False) -> AgentProbe:
    """Loading the agent runs the user's code, so that happens in a child process. Without the
    gateway, a price is looked up only on request, since it takes seconds to load LiteLLM."""
    config = launcher.config
    if config.get("name") in MODEL_FREE and config.keys() <= {"name", "env", "model_name"}:
        return AgentProbe()
    if _is_steady_on_own_server(config):
        return AgentProbe(upstream=Upstream("openai", config["base_url"], None))
    try:
        done = subprocess.run(
            child_command("probe"),
            input=json.dumps({"config": config, "with_price": with_price}).encode(),
            capture_output=True,
            cwd=launcher.folder,
            env=inherited_variables(),
            timeout=_PROBE_TIMEOUT_SEC,
        )
        return msgspec.json.decode(launcher.mask.over(done.stdout), type=AgentProbe)
    except (subprocess.TimeoutExpired, msgspec.DecodeError) as error:
        raise InputError(
            "the agent's module hangs or exits when imported: fix the module"
        ) from error


def _is_steady_on_own_server(config: dict[str, Any]) -> bool:
    """The user's own OpenAI-compatible server needs no credentials."""
    is_plain = config.keys() <= {"name", "import_path", "model_name", "base_url", "kwargs", "env"}
    is_served = "base_url" in config and config.get("model_name", "").startswith("openai/")
    return config.get("import_path") == steady.IMPORT_PATH and is_plain and is_served
