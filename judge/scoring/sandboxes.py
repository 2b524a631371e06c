"""Where a scorer's process runs: as the user, in bubblewrap, or in a Docker container."""

import asyncio
import os
import platform
import site
import sys
import tarfile
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from scoreledger.errors import StoreError
from scoreledger.files import remove_folder
from scoreledger.judge.scoring.docker_image import CONFINED, ScorerImage, scorer_image
from scoreledger.ledger.episode_spec import Rules
from scoreledger.system import bubblewrap, docker_engine
from scoreledger.system.docker_engine import OWNER_LABEL, TIMEOUT_SEC, EngineError, docker
from scoreledger.system.process_launcher import ForkServerClient

SCORER_PROCESS = Path(__file__).resolve().with_name("scorer_process.py")
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
# Libraries split a sum among as many threads as there are cores, which changes its last digits.
_CORE_COUNTS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "LOKY_MAX_CPU_COUNT"),
    "PYTHON_CPU_COUNT",
)
_REPEATABLE = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"} | dict.fromkeys(_CORE_COUNTS, "1")
_IN_CONTAINER = "/scoreledger/worker.py"
# For the container's other processes and the kernel. The scorer holds itself to the exact limit.
_SPARE_MB = 32

# With no home, its Python leaves the user's own site-packages out.
SCORERS = ForkServerClient(SCORER_PROCESS, _REPEATABLE | {"HOME": os.devnull})


def sandbox_for(isolation: str, folder: Path, rules: Rules, lab: Path) -> "Sandbox":
    """`isolation` is the agent's."""
    if isolation == "none":
        return NoSandbox(folder, rules)
    if _needs_docker(isolation):
        return DockerSandbox(folder, rules)
    if why := bubblewrap.why_unavailable():
        raise StoreError(f"the judge cannot sandbox a scorer: {why}")
    return BubblewrapSandbox(folder, rules, lab)


def why_no_sandbox(isolation: str) -> str | None:
    """Why this machine cannot give what `sandbox_for` would choose."""
    if isolation == "none":
        return None
    if _needs_docker(isolation):
        return docker_engine.why_unavailable(with_compose=False)
    return bubblewrap.why_unavailable()


def _needs_docker(isolation: str) -> bool:
    """After an agent in any other sandbox, the scorer uses whichever works here."""
    if isolation in ("docker", "bubblewrap"):
        return isolation == "docker"
    return bubblewrap.why_unavailable() is not None


class OtherPython(NamedTuple):
    """A Python that an audit provides in place of scoreledger's own. It may be as old as 3.8."""

    executable: Path
    prefix: Path
    packages: Path
    runtime: str


class Sandbox(ABC):
    """`folder` holds the task's files under task/ and the submission under in/."""

    limits_memory = False  # if so, by killing the process; if not, the judge watches it

    def __init__(self, folder: Path, rules: Rules, python: OtherPython | None = None) -> None:
        self.folder = folder
        self.rules = rules
        self._python = python

    @abstractmethod
    async def command(self, script: str, submission: str) -> list[str]:
        """The command that starts `scorer_process.py` on these two files."""

    def environment(self) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        places = {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        places |= {"PYTHONPATH": str(self._python.packages)} if self._python else {}
        return inherited | _REPEATABLE | places

    async def wait_until_started(self, answers: asyncio.StreamReader) -> None:  # noqa: B027
        """Waits for a slow sandbox to start, so that the scorer is not charged for it."""

    def request_for(self, submission: str, content: bytes) -> bytes:
        """Returns the request that makes the process score the submission."""
        _write_alone(self.folder / "in" / submission, content)
        return b"\n"

    async def clean_up(self) -> None:  # noqa: B027
        """Ends what outlives the command's own process."""

    def runtime(self) -> str:
        """The interpreter, with its versions of the packages that the task names."""
        if self._python:
            return self._python.runtime
        parts = [f"python=={platform.python_version()}"]
        for requirement in self.rules.packages:
            from importlib import metadata

            name = requirement.partition("==")[0]
            with suppress(metadata.PackageNotFoundError):
                parts.append(f"{name}=={metadata.version(name)}")
        return " ".join(parts)


class NoSandbox(Sandbox):
    """Runs the scorer as the user, for an agent that also ran as the user."""

    async def command(self, script: str, submission: str) -> list[str]:
        paths = (SCORER_PROCESS, self.folder / "task" / script, self.folder / "in" / submission)
        interpreter = (self._python.executable, "-u") if self._python else ()
        return [*map(str, (*interpreter, *paths)), str(self.rules.scorer_memory_mb)]


class BubblewrapSandbox(Sandbox):
    """The host's system and the judge's own Python, or another, read-only."""

    def __init__(
        self, folder: Path, rules: Rules, lab: Path, python: OtherPython | None = None
    ) -> None:
        super().__init__(folder, rules, python)
        self._lab = lab

    async def command(self, script: str, submission: str) -> list[str]:
        interpreter, python, _ = bubblewrap.own_python()
        if other := self._python:
            interpreter = [str(other.executable)]
            python = bubblewrap.python_mounts([other.prefix], other.packages)
        mounts = bubblewrap.system_mounts() | python
        mounts |= {"/judge/scorer_process.py": SCORER_PROCESS, "/submission": self.folder / "in"}
        return [
            *bubblewrap.isolating_command(),
            *("--tmpfs", "/tmp", *bubblewrap.read_only(mounts, [self._lab])),
            *bubblewrap.kernel_mounts(),
            *("--bind", str(self.folder / "task"), "/task", "--chdir", "/task"),
            *interpreter,
            *("-u", "/judge/scorer_process.py", f"/task/{script}", f"/submission/{submission}"),
            *(str(self.rules.scorer_memory_mb), "sandboxed"),
        ]

    def environment(self) -> dict[str, str]:
        places = {"HOME": "/tmp", "TMPDIR": "/tmp", "PYTHONUSERBASE": site.getuserbase()}
        executable = self._python.executable if self._python else Path(sys.executable)
        return super().environment() | places | {"PATH": f"{executable.parent}:/usr/bin:/bin"}


class DockerSandbox(Sandbox):
    """It mounts nothing: an engine in a virtual machine may show a changed file late, and one on
    another machine not at all. The task is copied in, and submissions follow their requests."""

    limits_memory = True

    def __init__(
        self, folder: Path, rules: Rules, *, may_build: bool = True, must_build: bool = True
    ) -> None:
        super().__init__(folder, rules)
        self._may_build, self._must_build = may_build, must_build
        self._owner = docker_engine.owner_id(folder)
        self._image: ScorerImage | None = None

    async def command(self, script: str, submission: str) -> list[str]:
        await self.clean_up()
        self._image = await scorer_image(
            self.folder / "task", self.rules, may_build=self._may_build, must_build=self._must_build
        )
        memory = f"{self.rules.scorer_memory_mb + _SPARE_MB}m"
        container = await docker(
            *("create", "--interactive", "--init", "--workdir=/task", *CONFINED),
            *(f"--memory={memory}", f"--memory-swap={memory}"),
            *(f"--env={name}={value}" for name, value in _REPEATABLE.items()),
            *(f"--label={OWNER_LABEL}={self._owner}", self._image.id),
            *("-u", _IN_CONTAINER, f"/task/{script}", f"/submission/{submission}"),
            *(str(self.rules.scorer_memory_mb), "container"),
        )
        with TemporaryFile(dir=self.folder) as archive:
            await asyncio.to_thread(self._pack, archive)
            await docker("cp", "-", f"{container}:/", stdin=archive, timeout_sec=None)
        return ["docker", "start", "--attach", "--interactive", container]

    def environment(self) -> dict[str, str]:
        return dict(os.environ)  # for the client; the container inherits none of it

    async def wait_until_started(self, answers: asyncio.StreamReader) -> None:
        with suppress(TimeoutError, ConnectionError, ValueError):
            if await asyncio.wait_for(answers.readline(), TIMEOUT_SEC):
                return
        raise EngineError("its container did not start")

    def request_for(self, submission: str, content: bytes) -> bytes:
        return b"%d\n%s" % (len(content), content)

    async def clean_up(self) -> None:
        await asyncio.to_thread(self._remove_container)

    def runtime(self) -> str:
        return self._image.runtime if self._image else ""

    def _pack(self, archive: IO[bytes]) -> None:
        def for_any_user(member: tarfile.TarInfo) -> tarfile.TarInfo:
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            member.mode = 0o777 if member.mode & 0o100 else 0o666
            return member

        (empty := self.folder / "in").mkdir(exist_ok=True)
        parts = {"task": self.folder / "task", "submission": empty, _IN_CONTAINER: SCORER_PROCESS}
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for inside, path in parts.items():
                tar.add(path, inside, filter=for_any_user)
        archive.seek(0)

    def _remove_container(self) -> None:
        with docker_engine.engine() as client:
            docker_engine.remove_containers(client, self._owner)


def _write_alone(path: Path, content: bytes) -> None:
    """Leaves nothing else in its folder: bytecode cached there could stand in for the content."""
    with suppress(OSError):
        if os.listdir(path.parent) == [path.name]:
            # In place, because to make a file takes longer than a quick scorer does.
            with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file:
                file.write(content)
                file.truncate()
            return
    remove_folder(path.parent)
    path.parent.mkdir()
    path.write_bytes(content)
