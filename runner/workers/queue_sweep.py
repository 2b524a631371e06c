"""Leaves a logged sweep to the workers. Labels say what a worker has, and what an episode needs."""

import re
import secrets
from collections.abc import Collection, Iterable
from typing import NamedTuple

from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.events import SweepDetached
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.task_toml import TaskToml
from scoreledger.ledger.trees.file_names import decode_name
from scoreledger.ledger.trees.manifest import read_manifest
from scoreledger.runner.cancel_episodes import revive
from scoreledger.runner.lab_session import Session
from scoreledger.system import bubblewrap, docker_engine

_MAX_LABELS = 32
_LABEL = re.compile(r"[a-z0-9][a-z0-9_.=-]{0,62}")


class Queued(NamedTuple):
    episodes: int  # that are still to be run
    needs: set[tuple[str, ...]]  # each set of labels that one of them asks of its worker


async def detach(
    session: Session,
    sweep_id: str,
    specs: Collection[EpisodeSpec],
    labels: tuple[str, ...],
    concurrency: int | None,
    *,
    revive_cancelled: bool,
) -> Queued:
    if revive_cancelled:
        await revive(session, [spec.id for spec in specs])
    detachment = SweepDetached(
        request=secrets.token_hex(16),
        labels=labels,
        gpu_tasks=await gpu_task_digests(session.blobs, specs),
        concurrency=concurrency,
    )
    reply = await session.judge.ask(p.Detach(sweep_id, detachment))
    assert isinstance(reply, p.Detached)
    return Queued(reply.left, set(map(detachment.needs, specs)))


def unmet_needs(
    needs: Collection[tuple[str, ...]], status: p.ClusterStatus
) -> list[tuple[str, ...]]:
    """The sets of labels that no worker has."""
    offers = [set(worker.labels) for worker in status.workers if worker.status == "working"]
    return sorted(need for need in needs if not any(offer.issuperset(need) for offer in offers))


def parse_labels(given: Iterable[str] | None) -> tuple[str, ...]:
    labels = {part.strip().lower() for one in given or () for part in one.split(",")} - {""}
    if len(labels) > _MAX_LABELS:
        raise InputError(f"give at most {_MAX_LABELS} labels")
    for label in labels:
        if not _LABEL.fullmatch(label):
            raise InputError(
                f"{label[:70]!r} is not a valid label: "
                "use up to 63 letters, digits and _ . = -, such as gpu"
            )
    return tuple(sorted(labels))


def sandboxes_here() -> set[str]:
    """The labels that a worker finds by itself."""
    reasons = {
        "docker": docker_engine.why_unavailable(),
        "bubblewrap": bubblewrap.why_unavailable(),
    }
    return {name for name, reason in reasons.items() if reason is None}


async def gpu_task_digests(blobs: BlobStore, specs: Iterable[EpisodeSpec]) -> tuple[str, ...]:
    """The digests of the tasks whose container would ask the worker's Docker for a GPU."""
    tasks = {spec.task_digest: spec for spec in specs if spec.isolation == "docker"}
    return tuple([digest for digest, spec in sorted(tasks.items()) if await _gpus(blobs, spec)])


async def _gpus(blobs: BlobStore, spec: EpisodeSpec) -> object:
    if (override := (spec.settings or {}).get("environment", {}).get("override_gpus")) is not None:
        return override
    for entry in await read_manifest(spec.setup_tree, blobs.get):
        if decode_name(entry.path) == "task.toml":
            content = b"".join([await blobs.get(piece) for piece in entry.pieces])
            return TaskToml.parse(content).get("environment", "gpus")
    return None
