"""Refuses, before anything is logged or paid for, a task, environment or agent that cannot run."""

import importlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import msgspec
from harbor.environments.definition import has_agent_environment_definition
from harbor.models.task.config import NetworkMode, StepConfig, TaskConfig, TaskOS
from harbor.models.task.paths import TaskPaths
from harbor.models.task.verifier_mode import resolve_verifier_environment_definition

from scoreledger.errors import InputError
from scoreledger.runner.agents.description import AgentLauncher
from scoreledger.runner.agents.environment_variables import inherited_variables
from scoreledger.runner.agents.steady import options as steady
from scoreledger.runner.environments.bubblewrap.dockerfile import (
    NO_SERVICES,
    Recipe,
    is_root,
    read_recipe,
)
from scoreledger.runner.environments.bubblewrap.environment import (
    BubblewrapEnvironment,
    BubblewrapOptions,
)
from scoreledger.runner.harbor import internals, task_copy
from scoreledger.runner.harbor.protocol import MODEL_FREE, AgentProbe, child_command
from scoreledger.runner.tasks.task import Task
from scoreledger.system import bubblewrap, docker_engine

_PROBE_TIMEOUT_SEC = 300


def check_task(task: Task, environment: str, options: dict[str, Any]) -> TaskConfig:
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
            internals.check_files(config, paths)
        elif not (config.steps or paths.instruction_path.is_file()):
            raise InputError("it has no instruction.md: add one")
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(str(error)) from error
    if environment == "bubblewrap":
        if compose:
            raise InputError(NO_SERVICES)
        _check_for_bubblewrap(config, paths, options, is_judged=is_judged)
    return config


def agent_networks(config: TaskConfig) -> set[bool]:
    """Whether the agent may use the whole network, at each step."""
    default = config.agent.network_mode or config.environment.network_mode
    modes = [step.agent.network_mode or default for step in config.steps or ()] or [default]
    return {mode == NetworkMode.PUBLIC for mode in modes}


def needs_slirp(task: Task, config: TaskConfig, options: dict[str, Any]) -> bool:
    """Whether bubblewrap gives the network to a build of the task, or to any of its phases."""
    recipes = _recipes(config, TaskPaths(task.folder), options, is_judged=task.rules is not None)
    modes = [policy.network_mode for policy in task_copy.network_policies(config)]
    return NetworkMode.PUBLIC in modes or any(recipe.needs_network for recipe in recipes)


def check_environment(name: str, options: dict[str, Any], folder: Path) -> None:
    """There is no fallback to another one, which would isolate less than the user asked for."""
    if name == "docker" and (obstacle := docker_engine.why_unavailable()):
        remedy = "start one" if obstacle == docker_engine.NO_ENGINE else "mend that"
        raise InputError(
            f"{obstacle}: {remedy}, or choose another way. --env bubblewrap is a sandbox that "
            "needs no engine, --env also takes Harbor's cloud sandboxes, and --local runs a "
            "--command with no sandbox"
        )
    if name == "docker":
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
        is_path = ":" in name
        kind, path = (None, name) if is_path else (EnvironmentType(name), None)
        EnvironmentFactory.run_preflight(kind, path, options)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot use {name}: {' '.join(str(error).split())}") from error
    finally:
        sys.path.remove(str(folder))


def check_scorer_sandbox() -> None:
    """For an environment that is not on this machine, where the judge is."""
    if (obstacle := bubblewrap.why_unavailable()) and docker_engine.why_unavailable(
        with_compose=False
    ):
        raise InputError(
            f"the scorer needs a sandbox here, and {obstacle}: mend that, or start Docker"
        )


def probe_agent(launcher: AgentLauncher, *, with_price: bool) -> AgentProbe:
    """Loading the agent runs the user's code, so that happens in a child process. A model's price
    is looked up only on request, since it takes seconds to load LiteLLM."""
    config = launcher.config
    if config.get("name") in MODEL_FREE and config.keys() <= {"name", "env", "model_name"}:
        return AgentProbe()
    if _is_steady_on_own_server(config):
        has_price = "output_cost_per_token" in config.get("kwargs", {}).get("model_info", ())
        if has_price or not with_price:
            return AgentProbe(price_is_unchecked=not has_price)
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
        raise InputError("the agent's module hangs or exits when imported: mend that") from error


def _check_for_bubblewrap(
    config: TaskConfig, paths: TaskPaths, options: dict[str, Any], *, is_judged: bool
) -> None:
    _recipes(config, paths, options, is_judged=is_judged)
    environment, *phases = task_copy.network_policies(config)
    lacks = {
        "a GPU": environment.gpus,
        "a network allowlist": any(policy.allowed_hosts for policy in (environment, *phases)),
        "a network that changes between the agent's steps": len(agent_networks(config)) > 1,
        "a user other than root": not all(is_root(phase.user) for phase in phases),
    }
    for what, is_needed in lacks.items():
        if is_needed:
            raise InputError(f"bubblewrap cannot provide {what}: use Docker")


def _recipes(
    config: TaskConfig, paths: TaskPaths, options: dict[str, Any], *, is_judged: bool
) -> list[Recipe]:
    start, _ = _bubblewrap_options(options).source()
    recipes = [read_recipe(paths.environment_dir, config.environment.docker_image, start)]
    steps: list[StepConfig | None] = [*(config.steps or ())] or [None]
    for step in [] if is_judged else steps:
        if separate := resolve_verifier_environment_definition(config, paths, step):
            recipes.append(read_recipe(separate.directory, separate.config.docker_image, start))
    return recipes


def _bubblewrap_options(options: dict[str, Any]) -> BubblewrapOptions:
    if others := options.keys() - {"rootfs", "base"}:
        raise InputError(f"bubblewrap has no option {min(others)!r}: it takes rootfs or base")
    parsed = BubblewrapEnvironment.parse_options(options)
    assert isinstance(parsed, BubblewrapOptions)
    return parsed


def _is_steady_on_own_server(config: dict[str, Any]) -> bool:
    """A server of the user's own, in OpenAI's protocol, has no credentials to miss."""
    is_plain = config.keys() <= {"name", "import_path", "model_name", "base_url", "kwargs", "env"}
    is_served = "base_url" in config and config.get("model_name", "").startswith("openai/")
    return config.get("import_path") == steady.IMPORT_PATH and is_plain and is_served
