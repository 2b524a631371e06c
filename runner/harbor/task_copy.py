"""A task as its trial sees it: where our judge scores, the task's own `judge` service is gone."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from harbor.models.task.config import NetworkMode, TaskConfig
from pydantic import ValidationError

from scoreledger.errors import InputError
from scoreledger.files import decode_text, read_text
from scoreledger.ledger.task_toml import TaskToml
from scoreledger.runner.harbor.settings import first_problem

_JUDGE = "judge"
_ENTRY_FILES = (
    "task.toml",
    "instruction.md",
    "tests/test.sh",
    "solution/solve.sh",
    "workdir/setup.sh",
)
_COMPOSE = "environment/docker-compose.yaml"
_SET_BY_HARBOR = re.compile(r"CONTEXT_DIR|(HOST|ENV)_\w+_PATH")


def adapt(copy: Path, *, is_judged: bool) -> None:
    """Rewrites the copy in place. A task that Harbor verifies keeps its bytes, and so its digest,
    but for an encoding or line ends that would keep it from running."""
    for part in (copy, *copy.glob("steps/*")):
        for name in _ENTRY_FILES:
            if (path := part / name).is_file():
                clean = content = path.read_bytes()
                with suppress(UnicodeError):  # damaged UTF-16, in a file that may never be used
                    clean = decode_text(content, "surrogateescape").encode(errors="surrogateescape")
                if name.endswith(".sh") and clean.partition(b"\n")[0].endswith(b"\r"):
                    clean = clean.replace(b"\r\n", b"\n")
                if clean != content:
                    path.write_bytes(clean)
    (copy / "environment").mkdir(exist_ok=True)
    if not is_judged:
        return
    (copy / "task.toml").write_text(read_config(copy, is_judged=True).model_dump_toml(), "utf-8")
    (copy / "tests").mkdir(exist_ok=True)
    (copy / "tests" / "test.sh").touch()  # never run, but the oracle loads no task without one
    if (compose := read_compose(copy, is_judged=True)) is None:
        (copy / _COMPOSE).unlink(missing_ok=True)
    elif compose != read_compose(copy, is_judged=False):
        (copy / _COMPOSE).write_text(yaml.safe_dump(compose), "utf-8")


def read_config(folder: Path, *, is_judged: bool) -> TaskConfig:
    try:
        config = TaskConfig.model_validate(TaskToml.read(folder).data)
    except ValidationError as error:
        raise InputError(f"Harbor refuses its task.toml: {first_problem(error)}") from error
    for policy in network_policies(config) if is_judged else ():
        if _JUDGE in (policy.allowed_hosts or ()):
            policy.allowed_hosts = [host for host in policy.allowed_hosts if host != _JUDGE] or None
            if policy.allowed_hosts is None:
                policy.network_mode = NetworkMode.NO_NETWORK
    return config


def network_policies(config: TaskConfig) -> list[Any]:
    """The policies of the environment, and of each phase."""
    parts: list[Any] = [config, *(config.steps or ())]
    return [config.environment, *(phase for part in parts for phase in (part.agent, part.verifier))]


def read_compose(folder: Path, *, is_judged: bool) -> dict[str, Any] | None:
    """Returns None if the task needs none."""
    if not (folder / _COMPOSE).is_file():
        return None
    try:
        compose: dict[str, Any] = yaml.safe_load(read_text(folder / _COMPOSE, max_bytes=None))
        services = compose["services"]
        if not isinstance(services, dict):
            raise TypeError
        if not is_judged or _JUDGE not in services:
            return compose
        del services[_JUDGE]
        for service in filter(None, services.values()):
            _drop(service, "depends_on", _JUDGE)
            _drop(service, "environment", "JUDGE_URL")
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{_COMPOSE} is not valid YAML: {' '.join(str(error).split())}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{_COMPOSE} must have a table of services") from error
    return compose if any(services.values()) else None


def unset_mount_variables(folder: Path, *, is_judged: bool) -> list[str]:
    """Compose would mount an empty folder in their place, and the task would score 0."""
    services = (read_compose(folder, is_judged=is_judged) or {}).get("services", {}).values()
    mounts = [service.get("volumes") for service in services if isinstance(service, dict)]
    named = set(re.findall(r"(?<!\$)\$(?:\{(?=\w+\}))?([A-Za-z_]\w*)", str(mounts)))
    own = (folder / "task.toml", folder / "environment" / ".env")
    settings = "".join(read_text(path, errors="replace") for path in own if path.is_file())
    return sorted(
        name
        for name in named
        if not (os.environ.get(name) or _SET_BY_HARBOR.fullmatch(name))
        if not re.search(rf"(?m)^\s*(export\s+)?{name}\s*=", settings)
    )


def folder_name(task_name: str) -> str:
    """Harbor names a task, its trials and their containers after its folder."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", task_name).strip("-_") or "task"


def _drop(service: dict[str, Any], key: str, name: str) -> None:
    entries = service.pop(key, None) or []
    if isinstance(entries, dict):
        entries = {other: value for other, value in entries.items() if other != name}
    else:
        entries = [entry for entry in entries if entry.partition("=")[0] != name]
    if entries:
        service[key] = entries
