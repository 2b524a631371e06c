"""What a trial on Docker needs beyond Harbor: labels, quick snapshots and clean-up."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment

from scoreledger.ledger.host.docker_engine import OWNER_LABEL, engine
from scoreledger.runner.harbor.transfer import Transfer

_PROJECT, _SERVICE = "com.docker.compose.project", "com.docker.compose.service"


def compose_overlay(services: list[str], owner: str, episode_id: str) -> dict[str, Any]:
    labels = {OWNER_LABEL: owner, "scoreledger.episode": episode_id}
    overlay: dict[str, Any] = {name: {"labels": labels} for name in services}
    # Harbor's `sleep infinity` ignores SIGTERM as a first process, which costs 10 s at each stop.
    overlay["main"] = {"labels": labels, "init": True, "stop_grace_period": "1s"}
    return {"services": overlay}


def is_of_trial(labels: dict[str, str] | None, owner: str) -> bool:
    """Harbor gives a separate verifier no overlay. Its project is named after the trial, whose
    name ends with the owner."""
    labels = labels or {}
    return labels.get(OWNER_LABEL) == owner or f"__{owner}__" in labels.get(_PROJECT, "")


def remove_leftovers(owner: str) -> None:
    from docker.errors import NotFound

    with engine() as client:
        of_compose: dict[str, Any] = {"label": _PROJECT}
        for found in client.containers.list(all=True, filters=of_compose, sparse=True):
            if is_of_trial(found.attrs.get("Labels"), owner):
                with suppress(NotFound):
                    found.remove(force=True, v=True)
        others: list[Any] = [*client.networks.list(filters=of_compose), *client.volumes.list()]
        for other in others:
            if is_of_trial(other.attrs.get("Labels"), owner):
                with suppress(NotFound):
                    other.remove()


class EngineTransfer(Transfer):
    """Reads folders through the engine, which needs no command and no room in the container."""

    def __init__(
        self, environment: BaseEnvironment, scratch: Path, max_bytes: int, owner: str
    ) -> None:
        super().__init__(environment, scratch, max_bytes)
        self._owner = owner

    async def _fetch_archive(self, inside: str, archive: Path) -> bool:
        return await asyncio.to_thread(self._read, inside, archive)

    def _read(self, inside: str, archive: Path) -> bool:
        from docker.errors import NotFound

        with engine() as client, archive.open("wb") as file:
            labels = [f"{OWNER_LABEL}={self._owner}", f"{_SERVICE}=main"]
            [main] = client.containers.list(filters={"label": labels}, sparse=True)
            try:
                pieces, _ = main.get_archive(f"{inside}/.")
            except NotFound:
                return False
            for piece in pieces:
                file.write(piece)
                if file.tell() > 2 * self.max_bytes:  # the runner measures it without tar's padding
                    raise self.too_large(inside)
        return True
