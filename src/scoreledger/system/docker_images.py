"""Builds each image once. Its name is a hash of its sources, so no task gets another's.

Images are named `scoreledger-task:HASH`, and shared between episodes, labs and scorers. Pulled
images and Docker's build cache are never removed, so watch `docker system df`. Each engine builds
for itself, so pin versions in a Dockerfile that workers share.

A newer base image changes no hash. To use it, pull it and remove the built images, or give
`--env-arg force_build=true`. Compose builds a service at every start if it names its own `image`,
reads files outside the task, or has build settings other than `context`, `dockerfile`, `args` and
`target`.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from scoreledger.files import user_cache
from scoreledger.system import locks
from scoreledger.system.docker_engine import EngineError, docker, has_option

REPOSITORY = "scoreledger-task"
MAX_KEPT = 64
BUILD_SETTINGS = {"context", "dockerfile", "args", "target"}


@dataclass(frozen=True)
class Recipe:
    """What `docker build` is given."""

    context: Path
    dockerfile: Path
    options: tuple[str, ...] = ()
    has_local_base: bool = False  # it starts from an image that only the engine has

    @classmethod
    def of_service(cls, service: Mapping[str, Any], folder: Path) -> "Recipe | None":
        """The recipe for a service of the Compose file in `folder`. Returns None unless the task's
        own files and plain values fully describe its build."""
        build = service.get("build")
        build = {"context": build} if isinstance(build, str) else build
        if not isinstance(build, dict) or build.keys() - BUILD_SETTINGS:
            return None
        context = (folder / str(build.get("context", "."))).resolve()
        dockerfile = (context / str(build.get("dockerfile", "Dockerfile"))).resolve()
        arguments = build.get("args") or []
        if isinstance(arguments, dict):
            arguments = [k if v is None else f"{k}={v}" for k, v in sorted(arguments.items())]
        options = [f"--build-arg={argument}" for argument in arguments]
        chosen = {"target": build.get("target"), "platform": service.get("platform")}
        options += [f"--{name}={value}" for name, value in chosen.items() if value]
        task = folder.resolve().parent
        is_inside = context.is_relative_to(task) and dockerfile.is_relative_to(task)
        # An argument with no value takes one from the environment.
        is_plain = all(option.count("=") > 1 for option in options[: len(arguments)])
        if is_inside and is_plain and dockerfile.is_file() and "$" not in str(options):
            return cls(context, dockerfile, tuple(options))
        return None

    def image_name(self) -> str:
        parts = [self.options, _fingerprint(self.dockerfile), self.dockerfile.name]
        for path in sorted(self.context.rglob("*")):
            parts += [str(path.relative_to(self.context)), _fingerprint(path)]
        return f"{REPOSITORY}:{sha256(json.dumps(parts).encode()).hexdigest()[:32]}"


def _fingerprint(path: Path) -> str:
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    if not path.is_file():
        return "folder"
    with path.open("rb") as file:
        return f"{path.stat().st_mode & 0o777:o} {file_digest(file, 'sha256').hexdigest()}"


async def cached_image(recipe: Recipe) -> str | None:
    name = await asyncio.to_thread(recipe.image_name)
    return name if await image_id(name) else None


async def build_image(
    recipe: Recipe, *, again: bool = False, timeout_sec: float | None = None
) -> str:
    name = await asyncio.to_thread(recipe.image_name)
    async with _build_lock(name):
        if not again and await image_id(name):
            return name
        files = (f"--file={recipe.dockerfile}", str(recipe.context))
        options = ("--force-rm", f"--tag={name}", *await _builder_options(recipe), *recipe.options)
        await docker("build", *options, *files, timeout_sec=timeout_sec)
    with suppress(EngineError, OSError):  # another process may be at it too
        await _drop_least_used()
    return name


async def _builder_options(recipe: Recipe) -> list[str]:
    """A builder other than the engine's own keeps its result unless told to load it, and does not
    see the engine's images. Without buildx there is no other, and neither option."""
    if not await has_option("build", "--load"):
        return []
    if not recipe.has_local_base:
        return ["--load"]
    return ["--load", f"--builder={await docker('context', 'inspect', '--format={{.Name}}')}"]


async def image_id(name: str) -> str | None:
    """Returns None if the engine lacks it."""
    with suppress(EngineError):
        return await docker("image", "inspect", "--format={{.Id}}", "--", name)
    return None


async def _drop_least_used() -> None:
    """Considers only the images that this user has asked for. Engines keep no time of last use."""
    names = (await docker("images", "--format={{.Repository}}:{{.Tag}}", REPOSITORY)).split()
    ours = [name for name in names if _lock_file(name).exists()]
    if surplus := sorted(ours, key=lambda name: _lock_file(name).stat().st_mtime_ns)[:-MAX_KEPT]:
        await docker("rmi", *surplus)  # it refuses one that a container has


def _lock_file(name: str) -> Path:
    """The lock on the image's build. Its modification time is the image's last use."""
    return user_cache() / "docker-images" / name.partition(":")[2]


@asynccontextmanager
async def _build_lock(name: str) -> AsyncIterator[None]:
    """Without it, episodes that start together, and their scorers, would each build the image."""
    lock = None
    with suppress(OSError):  # with nowhere to keep a lock, continue without one
        (path := _lock_file(name)).parent.mkdir(parents=True, exist_ok=True)
        lock = await locks.acquire_in_turn(path)
        path.touch()
    try:
        yield
    finally:
        if lock is not None:
            os.close(lock)
