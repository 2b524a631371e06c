"""Finds the image that a task has for its scorer."""

import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from scoreledger.ledger.host.docker_images import BUILD_SETTINGS, Recipe
from scoreledger.ledger.spec import Rules

_BUILD_SEC = 600.0  # Harbor's default
_IMAGE_NAME = re.compile(r"\w[\w./:@-]{0,400}", re.ASCII)


class TaskImage(NamedTuple):
    source: Recipe | str | None  # how to build it, or its name
    timeout_sec: float


def task_image(task: Path, rules: Rules) -> TaskImage:
    """The files may be a stranger's, so whatever is odd in them counts as absent."""
    settings = None
    with suppress(OSError, ValueError, RecursionError):
        settings = tomllib.loads((task / "task.toml").read_text("utf-8-sig"))
    environment, tests = task / "environment", task / "tests"
    judge = _of_service("judge", environment) if rules.scorer.startswith("environment/") else ()
    sources = (
        *judge,
        _named(_at(settings, "verifier", "environment", "docker_image")),
        Recipe.of_service({"build": "."}, tests),
        _named(_at(settings, "environment", "docker_image")),
        *_of_service("main", environment)[:1],
        Recipe.of_service({"build": "."}, environment),
    )
    seconds = _at(settings, "environment", "build_timeout_sec")
    is_longer = isinstance(seconds, int | float) and _BUILD_SEC < seconds < 1e9
    return TaskImage(next(filter(None, sources), None), seconds if is_longer else _BUILD_SEC)


def _of_service(name: str, folder: Path) -> list[Recipe | str | None]:
    """Its build, without the settings that reach beyond the task, and then its image."""
    import yaml

    with suppress(OSError, ValueError, TypeError, RecursionError, yaml.YAMLError):
        text = (folder / "docker-compose.yaml").read_text("utf-8-sig")
        compose = yaml.safe_load(re.sub(r"\$\{?CONTEXT_DIR\}?", ".", text))
        if isinstance(service := _at(compose, "services", name), dict):
            if isinstance(build := service.get("build"), dict):
                service["build"] = {key: build[key] for key in BUILD_SETTINGS & build.keys()}
            return [Recipe.of_service(service, folder), _named(service.get("image"))]
    return []


def _named(value: object) -> str | None:
    return value if isinstance(value, str) and _IMAGE_NAME.fullmatch(value) else None


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
