"""Where a scorer's process runs: as the user, or in a sandbox whenever the agent was in one."""

import asyncio
import io
import os
import platform
import shlex
import site
import sys
from contextlib import suppress
from pathlib import Path

from scoreledger.ledger.errors import StoreError
from scoreledger.ledger.host import bubblewrap, docker_engine
from scoreledger.ledger.host.nursery import Nursery
from scoreledger.ledger.spec import Rules

_WORKER = Path(__file__).with_name("worker.py").resolve()
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
_REPEATABLE = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}
_DEFAULT_PYTHON = "3.12"

# With no home, its Python leaves the user's own site-packages out.
SCORERS = Nursery(_WORKER, _REPEATABLE | {"HOME": os.devnull})


class Cell:
    """No sandbox. `folder` holds the task's files under task/ and the submission under in/."""

    def __init__(self, folder: Path, rules: Rules) -> None:
        self.folder = folder
        self.rules = rules

    async def command(self, script: str, submission: str) -> list[str]:
        paths = (_WORKER, self.folder / "task" / script, self.folder / "in" / submission)
        return [*map(str, paths), str(self.rules.scorer_memory_mb)]

    def environment(self) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        return inherited | _REPEATABLE | {"HOME": str(self.folder), "TMPDIR": str(self.folder)}

    async def clear(self) -> None:
        """Ends what outlives the command's own process."""

    def runtime(self) -> str:
        """The interpreter, with its versions of the packages that the task names."""
        parts = [f"python=={platform.python_version()}"]
        for requirement in self.rules.packages:
            from importlib import metadata

            name = requirement.partition("==")[0]
            with suppress(metadata.PackageNotFoundError):
                parts.append(f"{name}=={metadata.version(name)}")
        return " ".join(parts)

    def _sandboxed_worker(self, script: str, submission: str) -> list[str]:
        paths = ("/judge/worker.py", f"/task/{script}", f"/submission/{submission}")
        return ["-P", "-u", *paths, str(self.rules.scorer_memory_mb), "sandboxed"]


class BubblewrapCell(Cell):
    """The host's system and the judge's own Python, read-only."""

    def __init__(self, folder: Path, rules: Rules, lab: Path) -> None:
        super().__init__(folder, rules)
        self._lab = lab

    async def command(self, script: str, submission: str) -> list[str]:
        python = [
            Path(prefix, part)
            for prefix in (sys.base_prefix, sys.prefix)
            for part in ("bin", "lib", "lib64", "pyvenv.cfg")
        ]
        python += [Path(site.getusersitepackages()), Path("/etc/ld.so.cache")]
        mounts = bubblewrap.system_mounts() | {str(path): path for path in python if path.exists()}
        mounts |= {"/judge/worker.py": _WORKER, "/submission": self.folder / "in"}
        # A venv's python may lead through links in folders that are not mounted.
        interpreter = Path(sys.executable).resolve()
        return [
            *bubblewrap.isolating_command(network=False),
            *("--tmpfs", "/tmp", *bubblewrap.read_only(mounts, [self._lab])),
            *bubblewrap.kernel_mounts(),
            *("--bind", str(self.folder / "task"), "/task", "--chdir", "/task"),
            *("--setenv", "__PYVENV_LAUNCHER__", sys.executable, str(interpreter)),
            *self._sandboxed_worker(script, submission),
        ]

    def environment(self) -> dict[str, str]:
        places = {"HOME": "/tmp", "TMPDIR": "/tmp", "PYTHONUSERBASE": site.getuserbase()}
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        return super().environment() | places | {"PATH": path}


class DockerCell(Cell):
    """The official image of the task's Python, with the packages that the task pins."""

    async def command(self, script: str, submission: str) -> list[str]:
        mounts = {"/judge/worker.py:ro": _WORKER, "/submission:ro": self.folder / "in"}
        mounts["/task"] = self.folder / "task"
        variables = _REPEATABLE | {"HOME": "/tmp"}
        await self.clear()
        return [
            *("docker", "run", "--rm", "--interactive", "--init", "--network=none"),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--workdir=/task"),
            *(f"--user={os.getuid()}:{os.getgid()}", f"--label={self._label}"),
            *(f"--volume={source}:{inside}" for inside, source in mounts.items()),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *(await asyncio.to_thread(self._build), "python"),
            *self._sandboxed_worker(script, submission),
        ]

    def environment(self) -> dict[str, str]:
        return dict(os.environ)  # for the client; the container inherits none of it

    async def clear(self) -> None:
        await asyncio.to_thread(self._remove_containers)

    def runtime(self) -> str:
        return " ".join([f"python=={self.rules.python or _DEFAULT_PYTHON}", *self.rules.packages])

    @property
    def _label(self) -> str:
        return f"{docker_engine.OWNER_LABEL}={docker_engine.owner_of(self.folder)}"

    def _build(self) -> str:
        lines = [f"FROM python:{self.rules.python or _DEFAULT_PYTHON}-slim"]
        if self.rules.packages:
            lines.append(f"RUN pip install --no-cache-dir {shlex.join(self.rules.packages)}")
        with docker_engine.engine() as client:
            image, _ = client.images.build(fileobj=io.BytesIO("\n".join(lines).encode()), rm=True)
            return str(image.id)

    def _remove_containers(self) -> None:
        from docker.errors import APIError

        with docker_engine.engine() as client:
            for container in client.containers.list(filters={"label": self._label}, sparse=True):
                with suppress(APIError):  # --rm is at it too
                    container.remove(force=True)


def obstacle_to_cell(isolation: str) -> str | None:
    if isolation == "none" or (isolation != "docker" and bubblewrap.obstacle() is None):
        return None
    return bubblewrap.obstacle() if isolation == "bubblewrap" else docker_engine.obstacle()


def cell_for(isolation: str, folder: Path, rules: Rules, lab: Path) -> Cell:
    if isolation == "none":
        return Cell(folder, rules)
    if isolation == "docker":
        return DockerCell(folder, rules)
    if (obstacle := bubblewrap.obstacle()) is None:
        return BubblewrapCell(folder, rules, lab)
    if isolation == "bubblewrap":
        raise StoreError(f"the judge cannot sandbox a scorer: {obstacle}")
    return DockerCell(folder, rules)
