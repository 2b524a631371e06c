"""Builds each image once. Its name is a hash of its sources, so no task gets another's."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from scoreledger.ledger.host import locks
from scoreledger.ledger.host.docker_engine import EngineError, docker
from scoreledger.ledger.host.user_folders import user_cache

REPOSITORY = "scoreledger-task"
MAX_KEPT = 64
_POLL_SEC = 0.1


@dataclass(frozen=True)
class Recipe:
    context: Path
    dockerfile: Path
    options: tuple[str, ...] = ()

    @classmethod
    def of_service(cls, service: Mapping[str, Any], folder: Path) -> "Recipe | None":
        """For a service of the Compose file in `folder`. None unless the task's own files and
        plain values say all about its build."""
        build = service.get("build")
        build = {"context": build} if isinstance(build, str) else build
        if not isinstance(build, dict) or build.keys() - {
            "context",
            "dockerfile",
            "args",
            "target",
        }:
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
    if path.is_symlink() or not path.is_file():
        return f"link {os.readlink(path)}" if path.is_symlink() else "folder"
    with path.open("rb") as file:
        return f"{path.stat().st_mode & 0o777:o} {file_digest(file, 'sha256').hexdigest()}"


async def kept(recipe: Recipe) -> str | None:
    name = await asyncio.to_thread(recipe.image_name)
    return name if await _mark_as_used(name) else None


async def built(recipe: Recipe, *, again: bool = False, timeout_sec: float | None = None) -> str:
    name = await asyncio.to_thread(recipe.image_name)
    async with _alone_with(name):
        if not again and await _mark_as_used(name):
            return name
        files = (f"--file={recipe.dockerfile}", str(recipe.context))
        command = ("build", "--force-rm", f"--tag={name}", *recipe.options, *files)
        await docker(*command, timeout_sec=timeout_sec)
        await _mark_as_used(name)  # BuildKit notes no time
    with suppress(EngineError):  # another process may be at it too
        await _drop_least_used()
    return name


async def image_id(name: str) -> str | None:
    """None where the engine lacks it."""
    with suppress(EngineError):
        return await docker("image", "inspect", "--format={{.Id}}", "--", name)
    return None


async def _mark_as_used(name: str) -> bool:
    """The engine notes when an image was last given a name."""
    with suppress(EngineError):
        await docker("tag", name, name)
        return True
    return False


async def _drop_least_used() -> None:
    names = (await docker("images", "--format={{.Repository}}:{{.Tag}}", REPOSITORY)).split()
    if len(names) <= MAX_KEPT:
        return
    times = await docker("image", "inspect", "--format={{json .Metadata.LastTagTime}}", *names)
    used_at = [datetime.fromisoformat(json.loads(line)) for line in times.splitlines()]
    by_use = [name for _, name in sorted(zip(used_at, names, strict=True))]
    await docker("rmi", *by_use[:-MAX_KEPT])  # it refuses one that a container has


@asynccontextmanager
async def _alone_with(name: str) -> AsyncIterator[None]:
    """Episodes that start together, and their scorers, would each build it."""
    lock = None
    with suppress(OSError):  # with nowhere to keep a lock, they do
        (folder := user_cache() / "builds").mkdir(parents=True, exist_ok=True)
        while (lock := locks.acquire(folder / name.partition(":")[2], wait=False)) is None:
            await asyncio.sleep(_POLL_SEC)
    try:
        yield
    finally:
        if lock is not None:
            os.close(lock)
