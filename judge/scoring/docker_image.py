"""Chooses and builds the image in which a scorer runs.

A scorer's container has no network, capabilities or mounts. Its image is the first of these:

1. In a tide task, that of the Compose service `judge`.
2. `docker_image` under `[verifier.environment]`, or `tests/Dockerfile`.
3. `docker_image` under `[environment]`, or the agent's Dockerfile.

pip adds the task's `packages`. If the image lacks a suitable Python, the scorer runs in
`python:3.12-slim`, or the version that the task declares. The agent starts only once that container
has, so a failed build costs no tokens.

The audit of a bundle builds a task's image only with `--allow-network`. Otherwise it uses the
engine's copy, or Python's image with the pinned packages.
"""

import json
import re
import shlex
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from scoreledger.errors import InputError
from scoreledger.files import read_text
from scoreledger.ledger.episode_spec import Rules
from scoreledger.ledger.task_toml import TaskToml
from scoreledger.system import docker_images
from scoreledger.system.docker_engine import EngineError, docker
from scoreledger.system.docker_images import BUILD_SETTINGS, Recipe

_BUILD_SEC = 600.0  # Harbor's default
_IMAGE_NAME = re.compile(r"\w[\w./:@-]{0,400}", re.ASCII)
CONFINED = (
    *("--rm", "--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    *("--no-healthcheck", "--log-driver=none", "--entrypoint=python3"),
)
_DEFAULT_PYTHON = "3.12"
_NO_USABLE_PYTHON = (1, 126, 127)  # the exit codes of the probe, and of Docker
# It fails before Python 3.8, as `scorer_process.py` would.
_PROBE = """
import platform, sys
from importlib import metadata
print("python==" + platform.python_version())
for name in sys.argv[1:]:
    try:
        print(name + "==" + metadata.version(name))
    except metadata.PackageNotFoundError:
        pass
"""
_VERSION = re.compile(r"(?m)^([\w.-]+)==([\w.+!-]{1,100})$")

_probed: dict[tuple[str, ...], dict[str, str]] = {}


class TaskImage(NamedTuple):
    source: Recipe | str | None  # how to build it, or its name
    timeout_sec: float


class ScorerImage(NamedTuple):
    id: str
    name: str
    versions: dict[str, str]  # of Python, of pip and of the pinned packages, as it has them
    runtime: str

    def has_python(self, wanted: str | None) -> bool:
        version = self.versions.get("python")
        return version is not None and f"{version}.".startswith(f"{wanted or 3}.")

    def has_packages(self, rules: Rules) -> bool:
        return {*rules.packages} <= {
            f"{name}=={version}" for name, version in self.versions.items()
        }


async def scorer_image(
    task: Path, rules: Rules, *, may_build: bool, must_build: bool
) -> ScorerImage:
    """A build runs the task's code with the network, and may need files that a bundle withholds.
    So an audit may not, or need not, have the task's own image."""
    own, image = task_image(task, rules), None
    try:
        image = await _own_image(own, rules, may_build)
    except EngineError:
        if must_build:
            raise
    can_pin = image and (image.has_packages(rules) or "pip" in image.versions)
    if not (image and image.has_python(rules.python) and can_pin):
        official = f"python:{rules.python or _DEFAULT_PYTHON}-slim"
        image = await _pulled(official, rules, own.timeout_sec)
    if image.has_packages(rules):
        return image
    pinned = await _with_packages(image, rules, own.timeout_sec, only_wheels=not may_build)
    return await _examined(pinned, rules)


async def _with_packages(
    image: ScorerImage, rules: Rules, timeout_sec: float, *, only_wheels: bool
) -> str:
    """Installs only wheels, which runs none of their code."""
    words = shlex.join([*(["--only-binary=:all:"] if only_wheels else ()), *rules.packages])
    config = await docker("image", "inspect", "--format={{json .Config}}", image.id)
    user = re.sub(r"[^\w.:-]", "", json.loads(config).get("User") or "") or "root"
    lines = (
        f"# On {image.id}",
        f"FROM {image.name}",
        "USER root",
        f"RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir {words}",
        f"USER {user}",
    )
    with TemporaryDirectory() as folder:
        (dockerfile := Path(folder, "Dockerfile")).write_text("\n".join(lines))
        recipe = Recipe(Path(folder), dockerfile, has_local_base=True)
        return await docker_images.build_image(recipe, timeout_sec=timeout_sec)


async def _own_image(own: TaskImage, rules: Rules, may_build: bool) -> ScorerImage | None:
    if own.source is None:
        return None
    if isinstance(own.source, str):
        if may_build:
            return await _pulled(own.source, rules, own.timeout_sec)
        return await _examined(own.source, rules)
    if may_build:
        name = await docker_images.build_image(own.source, timeout_sec=own.timeout_sec)
        return await _examined(name, rules)
    kept = await docker_images.cached_image(own.source)
    return await _examined(kept, rules) if kept else None


async def _pulled(name: str, rules: Rules, timeout_sec: float) -> ScorerImage:
    if await docker_images.image_id(name) is None:
        await docker("pull", "--quiet", "--", name, timeout_sec=timeout_sec)
    return await _examined(name, rules)


async def _examined(name: str, rules: Rules) -> ScorerImage:
    if (id_ := await docker_images.image_id(name)) is None:
        raise EngineError(f"the engine has no image {name}")
    packages = [pin.partition("==")[0] for pin in rules.packages]
    if (key := (id_, *packages)) not in _probed:
        printed = ""
        try:
            printed = await docker("run", *CONFINED, id_, "-c", _PROBE, "pip", *packages)
        except EngineError as error:
            if error.exit_code not in _NO_USABLE_PYTHON:
                raise
        _probed[key] = dict(_VERSION.findall(printed))
    versions = _probed[key]
    runtime = " ".join(
        f"{one}=={versions[one]}" for one in ("python", *packages) if one in versions
    )
    return ScorerImage(id_, name, versions, runtime)


def task_image(task: Path, rules: Rules) -> TaskImage:
    """Returns the task's own image. It may be a stranger's, so odd settings count as absent."""
    settings = None
    with suppress(InputError):
        settings = TaskToml.read(task).data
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
    """Returns the service's build, without settings that reach outside the task, and its image."""
    import yaml

    with suppress(InputError, ValueError, TypeError, RecursionError, yaml.YAMLError):
        text = read_text(folder / "docker-compose.yaml")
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
