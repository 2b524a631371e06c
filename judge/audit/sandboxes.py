"""Where an audit runs the scorers that it finds on a log, and with which Python and packages."""

import asyncio
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple, Self

from msgspec.structs import replace

from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.files import remove_folder, user_cache
from scoreledger.judge.scoring.sandboxes import (
    BubblewrapSandbox,
    DockerSandbox,
    NoSandbox,
    OtherPython,
    Sandbox,
)
from scoreledger.ledger.episode_spec import PACKAGE_PATTERN, PYTHON_PATTERN, Rules
from scoreledger.system import bubblewrap, docker_engine

# uv would take other words for options, paths or URLs.
_PYTHON = re.compile(r"python==(3\.(?:[89]|[1-9]\d))(\.\w{1,12}\+?)?", re.ASCII)
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*==\d[\w.+!]*", re.ASCII)
_ARCHIVE = re.compile(r"(?i)\.(whl|zip|tar|t[a-z]*z\w*|gz|bz2|xz|lz|lzma|zst)$")
_OUR_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_DESCRIBE = (
    "import json, platform, sys; print(json.dumps([sys.base_prefix, platform.python_version()]))"
)
_UV_TIMEOUT_SEC = 600


@dataclass(frozen=True)
class AuditSandboxes:
    hidden_folder: Path  # the lab, which no sandbox is to see
    is_own_lab: bool
    unsafe_no_sandbox: bool
    allow_network: bool
    runtimes: "Runtimes"

    async def sandbox_for(
        self, isolation: str, folder: Path, rules: Rules, runtime: "Runtime | None"
    ) -> Sandbox:
        """With no `runtime`, it has this machine's Python and packages."""

        async def python() -> OtherPython | None:
            return await self.runtimes.provide(runtime) if runtime else None

        if self.unsafe_no_sandbox:
            return NoSandbox(folder, rules, await python())
        obstacle = bubblewrap.why_unavailable()
        if (obstacle or isolation == "docker") and _can_build(rules) and _has_docker():
            may_build = self.is_own_lab or self.allow_network
            if runtime:
                rules = replace(rules, python=runtime.python, packages=runtime.packages)
            return DockerSandbox(folder, rules, may_build=may_build, must_build=False)
        if obstacle is None:
            return BubblewrapSandbox(folder, rules, self.hidden_folder, await python())
        if self.is_own_lab and isolation == "none":
            return NoSandbox(folder, rules, await python())  # as it ran the first time
        raise InputError(
            f"an audit runs someone else's code, so it needs a sandbox, and {obstacle}: fix that, "
            "or start Docker. `verify` runs no code, and --unsafe-no-sandbox runs it as you"
        )


def _can_build(rules: Rules) -> bool:
    """The Python and the packages go into a Dockerfile, so they must be plain words."""
    is_python = rules.python is None or re.match(PYTHON_PATTERN, rules.python)
    return bool(is_python) and all(re.match(PACKAGE_PATTERN, name) for name in rules.packages)


@cache
def _has_docker() -> bool:
    return docker_engine.why_unavailable(with_compose=False) is None


class RuntimeUnavailableError(ScoreledgerError):
    """The logged runtime cannot be had on this machine."""


class Runtime(NamedTuple):
    """The Python and the packages that the judge scored with."""

    python: str | None  # a minor version
    packages: tuple[str, ...]

    @classmethod
    def parse(cls, logged: str, rules: Rules) -> Self:
        """The words may be a stranger's. A package that the task does not declare could stand in
        for the scorer, and give any score."""
        python, pins = None, {pin.partition("==")[0]: pin for pin in rules.packages}
        for word in logged.split():
            if version := _PYTHON.fullmatch(word):
                python = version[1]
            elif (name := word.partition("==")[0]) in pins:
                pins[name] = word
            else:
                raise RuntimeUnavailableError(
                    f"{word!r} is neither Python 3.8 or later nor a package of the task"
                )
        for pin in pins.values():
            if not _PIN.fullmatch(pin) or _ARCHIVE.search(pin):
                raise RuntimeUnavailableError(f"{pin!r} is not a plain name and version")
        return cls(python, tuple(pins.values()))


class Runtimes:
    """Installs each with uv, once for an audit. uv's own cache makes the next audit's quick."""

    def __init__(self) -> None:
        self._made: dict[Runtime, asyncio.Future[OtherPython]] = {}
        self._folders: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for folder in self._folders:
            remove_folder(folder)

    async def provide(self, runtime: Runtime) -> OtherPython:
        if runtime not in self._made:
            self._made[runtime] = asyncio.ensure_future(asyncio.to_thread(self._make, runtime))
        return await self._made[runtime]

    def _make(self, runtime: Runtime) -> OtherPython:
        if not shutil.which("uv"):
            raise RuntimeUnavailableError("install uv, and the audit provides it")
        try:
            # Not under /tmp: uv obeys a uv.toml above its folder, and anyone can put one there.
            user_cache().mkdir(parents=True, exist_ok=True)
            self._folders.append(folder := Path(mkdtemp(prefix="runtime-", dir=user_cache())))
            return _install(runtime, folder)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RuntimeUnavailableError(f"uv cannot provide it: {error}") from error


def _install(runtime: Runtime, folder: Path) -> OtherPython:
    """Installs only wheels, into a folder that no Python reads outside the scorer's sandbox."""
    wanted = sys.executable if runtime.python in (None, _OUR_PYTHON) else runtime.python
    # Unlike `uv python find`, it downloads a Python that the machine lacks.
    _output(folder, "uv", "venv", "--quiet", "--no-project", f"--python={wanted}", "venv")
    executable = (folder / "venv" / "bin" / "python").resolve()
    prefix, version = json.loads(_output(folder, str(executable), "-I", "-c", _DESCRIBE))
    (packages := folder / "packages").mkdir()
    if runtime.packages:
        options = ("--quiet", "--only-binary=:all:", "--python=venv", "--target=packages")
        _output(folder, "uv", "pip", "install", *options, "--", *runtime.packages)
    described = " ".join([f"python=={version}", *runtime.packages])
    return OtherPython(executable, Path(prefix), packages, described)


def _output(folder: Path, *command: str) -> str:
    done = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_UV_TIMEOUT_SEC,
    )
    if done.returncode:
        said = " ".join(done.stderr.partition("\n\n")[0].split()).removeprefix("error: ")
        raise RuntimeUnavailableError(f"uv cannot provide it: {said[:300]}")
    return done.stdout
