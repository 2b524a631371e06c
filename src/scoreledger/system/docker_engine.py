"""The Docker engine that the `docker` command would use, and the labels of our containers."""

import asyncio
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from shutil import which
from typing import IO, TYPE_CHECKING

from scoreledger.errors import StoreError

if TYPE_CHECKING:
    from docker import DockerClient

OWNER_LABEL = "scoreledger.owner"
NO_ENGINE = "no Docker engine answers"
TIMEOUT_SEC = 60
_PING_SEC = 20
_LINES_OF_FAILURE = 20
_CHARS_OF_FAILURE = 900

_helps: dict[str, str] = {}  # the --help of each verb


class EngineError(StoreError):
    """The Docker engine cannot be reached, or has refused."""

    exit_code: int | None = None  # of the `docker` command, if it ran to its end


def owner_id(folder: Path) -> str:
    """Marks containers by the lab folder that they serve, since labs may share an episode's id."""
    return sha256(bytes(folder)).hexdigest()[:16]


def why_unavailable(*, with_compose: bool = True) -> str | None:
    """Returns None if Docker can be used. A trial needs Compose, and a scorer does not."""
    if not which("docker"):
        return "Docker is not installed"
    if (stderr := _error_of("version")) is not None:
        is_denied = "permission denied" in stderr.lower()
        return "this user may not use the Docker engine" if is_denied else NO_ENGINE
    if with_compose and _error_of("compose", "version") is not None:
        return "Docker lacks its Compose plugin"
    return None


def _error_of(*arguments: str) -> str | None:
    """What a `docker` command says as it fails, or None if it succeeds."""
    try:
        done = subprocess.run(["docker", *arguments], capture_output=True, timeout=_PING_SEC)
    except subprocess.TimeoutExpired:
        return ""
    return done.stderr.decode(errors="replace") if done.returncode else None


async def docker(
    *arguments: str, stdin: IO[bytes] | None = None, timeout_sec: float | None = TIMEOUT_SEC
) -> str:
    """Returns what the command prints. Unlike a call through `engine`, it ends when cancelled."""
    pipe = subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            "docker", *arguments, stdin=stdin or subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        raise EngineError(f"docker cannot be run: {error.strerror}") from error
    try:
        async with asyncio.timeout(timeout_sec):
            printed, stderr = await process.communicate()
    except TimeoutError:
        raise EngineError(f"docker {arguments[0]} took over {timeout_sec:g} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.terminate()  # and not killed, so that it stops its plugin
    if process.returncode:
        summary = failure_summary((printed + stderr).decode(errors="replace"))
        failure = EngineError(f"docker {arguments[0]} failed: {summary}")
        failure.exit_code = process.returncode
        raise failure
    return printed.decode(errors="replace").strip()


async def has_option(verb: str, option: str) -> bool:
    """The answer depends on the client's version, and for `build` on its plugins and settings."""
    if verb not in _helps:
        _helps[verb] = await docker(verb, "--help")
    return option in _helps[verb].split()


async def no_pause_option() -> str:
    """The option for `commit`. Client 29 added the first and deprecated the second."""
    return "--no-pause" if await has_option("commit", "--no-pause") else "--pause=false"


def failure_summary(output: str) -> str:
    """Docker's last line says what failed, and a display may show only the first."""
    *before, last = [line.rstrip() for line in output.splitlines() if line.strip()] or [""]
    context = "\n".join(before[-_LINES_OF_FAILURE:])[-_CHARS_OF_FAILURE:]
    return f"{last.strip()[:_CHARS_OF_FAILURE]}\n{context}".rstrip()


@contextmanager
def engine() -> "Iterator[DockerClient]":
    """A client of the engine's API, whose failures become EngineErrors."""
    import requests
    from docker import errors, from_env

    try:
        client = from_env()
    except errors.DockerException as error:
        raise EngineError(NO_ENGINE if why_unavailable() else f"Docker failed: {error}") from error
    try:
        yield client
    except (errors.DockerException, requests.RequestException) as error:
        raise EngineError(f"Docker failed: {error}") from error
    finally:
        client.close()


def remove_containers(client: "DockerClient", owner: str) -> None:
    from docker.errors import APIError, NotFound

    for found in client.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={owner}"}):
        with suppress(NotFound):
            try:
                client.api.remove_container(found["Id"], force=True, v=True)
            except APIError as error:
                if "already in progress" not in str(error):
                    raise
                client.api.wait(found["Id"], TIMEOUT_SEC, condition="removed")
