"""The Docker engine that the `docker` command would use, and the labels of our containers."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from shutil import which
from subprocess import TimeoutExpired, run
from typing import TYPE_CHECKING

from scoreledger.ledger.errors import StoreError

if TYPE_CHECKING:
    from docker import DockerClient

OWNER_LABEL = "scoreledger.owner"
_PATIENCE_SEC = 20


class EngineError(StoreError):
    """The Docker engine is away, or has refused."""


def owner_of(folder: Path) -> str:
    """Marks containers by the lab folder that they serve, since labs may share an episode's id."""
    return sha256(bytes(folder)).hexdigest()[:16]


def obstacle() -> str | None:
    if not which("docker"):
        return "Docker is not installed"
    try:
        is_up = run(["docker", "info"], capture_output=True, timeout=_PATIENCE_SEC).returncode == 0
    except TimeoutExpired:
        is_up = False
    return None if is_up else "no Docker engine answers"


@contextmanager
def engine() -> "Iterator[DockerClient]":
    import docker
    import requests

    try:
        client = docker.from_env()
        try:
            yield client
        finally:
            client.close()
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise EngineError(f"Docker failed: {error}") from error
