"""Builds a recipe, once, on what stands in for its image, and gives each sandbox a copy."""

import asyncio
import os
import posixpath
import shlex
import shutil
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path

from harbor.environments.base import SandboxBuildFailedError
from harbor.environments.definition import environment_content_hash

from scoreledger.files import read_text, remove_folder
from scoreledger.runner.environments.bubblewrap import host_system
from scoreledger.runner.environments.bubblewrap.cache import cached
from scoreledger.runner.environments.bubblewrap.description import Description
from scoreledger.runner.environments.bubblewrap.dockerfile import Copy, Recipe, Run, Start
from scoreledger.runner.environments.bubblewrap.network import PROXY_VARIABLES, endpoints_in
from scoreledger.runner.environments.bubblewrap.sandbox import Sandbox, check_mount_points

_CONTEXT = "/run/context"
_TAIL_BYTES = 2000
# A build needs the site's mirror and proxy. An agent gets neither.
BUILD_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", *PROXY_VARIABLES)


@dataclass(frozen=True)
class StandIn:
    recipe: Recipe
    context: Path
    start: Start
    source: Path | None  # a folder or a tar file, unless it starts from the host
    hidden: list[Path]
    network: bool = True

    def mounts(self) -> list[str]:
        return host_system.mounts(self.hidden) if self.source is None else []

    def variables(self) -> dict[str, str]:
        return host_system.variables() if self.source is None else {}

    def substitution(self) -> str:
        stand_in = f"the root filesystem {self.source}" if self.source else host_system.describe()
        replaced = "the task's image" if self.start == "rootfs" else self.recipe.image
        return f"{stand_in} stands in for {replaced}; disk is not limited"

    def describe(self) -> Description:
        return Description(env=self.variables() | self.recipe.env, workdir=self.recipe.workdir)

    async def copy_to(self, root: Path, *, rebuild: bool) -> Description:
        built = await self._base()
        for steps, content in self._layers():
            inputs = [str(built), content, self._base_version()]
            make = partial(self._build, built, steps)
            built = await cached(inputs, make, rebuild=rebuild) / "root"
        await _copy(built, root)
        return self.describe()

    def _layers(self) -> list[tuple[list[Run | Copy], object]]:
        """Each layer with its inputs. Tasks that differ only in files share their packages."""
        steps = self.recipe.steps
        first = list(takewhile(lambda step: isinstance(step, Run), steps))
        commands = [(s.command, s.cwd, s.env) for s in first if isinstance(s, Run)]
        if not any("install" in command for command, _, _ in commands):
            first = []
        layers: list[tuple[list[Run | Copy], object]] = [(first, commands)] if first else []
        if rest := steps[len(first) :]:
            layers.append((rest, environment_content_hash(self.context)))
        return layers

    async def _base(self) -> Path:
        if self.source and self.source.is_dir():
            return self.source
        return await cached([str(self.source), self._base_version()], self._make_base) / "root"

    def _base_version(self) -> object:
        return self.source.stat().st_mtime_ns if self.source else host_system.fingerprint()

    async def _make_base(self, draft: Path) -> None:
        root = draft / "root"
        root.mkdir()
        if self.source:
            devices = ("--anchored", "--exclude=dev/*", "--exclude=./dev/*")
            await _run_on_host(
                "tar", "-x", "--no-same-owner", *devices, "-f", self.source, "-C", root
            )
        else:
            host_system.lay_out(root)
            await self._run_steps([Run(0, host_system.FINISH, "/", Recipe().env)], draft, [])

    async def _build(self, base: Path, steps: list[Run | Copy], draft: Path) -> None:
        await _copy(base, draft / "root")
        context = draft / "context"
        await asyncio.to_thread(_stage, self.context, context)
        commands = [_as_run(step, context) for step in steps]
        await self._run_steps(commands, draft, ["--ro-bind", str(context), _CONTEXT])
        remove_folder(context)

    async def _run_steps(self, steps: list[Run], draft: Path, mounts: list[str]) -> None:
        is_connected = self.network and any(step.needs_network for step in steps)
        mounts = [*self.mounts(), *mounts]
        check_mount_points(draft / "root", mounts)
        sandbox = Sandbox(draft, mounts, is_connected=is_connected)
        inherited = {name: os.environ[name] for name in BUILD_VARIABLES if name in os.environ}
        try:
            await sandbox.start()
            if is_connected:
                await sandbox.open_host_ports(endpoints_in(inherited))
            for step in steps:
                said, env = bytearray(), self.variables() | inherited | step.env
                command = f"/bin/sh -c {shlex.quote(step.command)}"
                if await sandbox.run(command, step.cwd, env, said.extend, said.extend):
                    tail = said[-_TAIL_BYTES:].decode(errors="replace").strip()
                    raise SandboxBuildFailedError(f"line {step.line} of the Dockerfile: {tail}")
        finally:
            await sandbox.stop()


def _stage(context: Path, staged: Path) -> None:
    """The files that Docker would see: all but those in .dockerignore."""
    kept = None
    if (ignored := context / ".dockerignore").is_file():
        from docker.utils.build import exclude_paths

        lines = map(str.strip, read_text(ignored, max_bytes=None, errors="replace").splitlines())
        kept = exclude_paths(str(context), [line for line in lines if line[:1] not in ("", "#")])

    def left_out(folder: str, names: list[str]) -> list[str]:
        if kept is None:
            return []
        files = [name for name in names if not Path(folder, name).is_dir()]
        return [name for name in files if os.path.relpath(Path(folder, name), context) not in kept]

    shutil.copytree(context, staged, symlinks=True, ignore=left_out)


def _as_run(step: Run | Copy, context: Path) -> Run:
    if isinstance(step, Run):
        return step
    target, commands = shlex.quote(step.target), []
    for source in step.sources:
        pattern = posixpath.normpath("/" + source).lstrip("/")
        matches = sorted(context.glob(pattern.replace("**", "*"))) if pattern else [context]
        if not matches and not set("*?[") & set(source):
            raise SandboxBuildFailedError(f"line {step.line} of the Dockerfile: no file {source}")
        for match in matches:
            inside = shlex.quote(f"{_CONTEXT}/{match.relative_to(context)}")
            folder = shlex.quote(posixpath.dirname(step.target))
            if match.is_dir():
                inside, folder = f"{inside}/.", target
            if step.mode:
                _set_mode(match, int(step.mode, 8))
            commands += [f"mkdir -p {folder}", f"cp -R --preserve=mode {inside} {target}"]
    return Run(step.line, " && ".join(commands) or ":", "/", Recipe().env)


def _set_mode(top: Path, mode: int) -> None:
    for path in (top, *top.rglob("*")):
        if path.is_file() and not path.is_symlink():
            path.chmod(mode)


async def _copy(source: Path, target: Path) -> None:
    await _run_on_host(
        "cp", "-a", "--reflink=auto", "--no-preserve=ownership", f"{source}/.", target
    )


async def _run_on_host(*command: str | Path) -> None:
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    _, said = await process.communicate()
    if process.returncode:
        raise SandboxBuildFailedError(said[-_TAIL_BYTES:].decode(errors="replace").strip())
