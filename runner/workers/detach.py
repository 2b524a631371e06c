"""Leaves a logged sweep to the workers."""

import secrets
from collections.abc import Collection
from typing import NamedTuple

from scoreledger.judge import protocol as p
from scoreledger.ledger.events import SweepDetached
from scoreledger.ledger.spec import EpisodeSpec
from scoreledger.runner.cancellation import revive
from scoreledger.runner.lab_session import Session
from scoreledger.runner.workers.labels import gpu_tasks


class Queued(NamedTuple):
    episodes: int
    needs: set[tuple[str, ...]]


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
        gpu_tasks=await gpu_tasks(session.blobs, specs),
        concurrency=concurrency,
    )
    reply = await session.judge.ask(p.Detach(sweep_id, detachment))
    assert isinstance(reply, p.Detached)
    return Queued(reply.left, set(map(detachment.needs, specs)))


def unmet(needs: Collection[tuple[str, ...]], staff: p.ClusterStatus) -> list[tuple[str, ...]]:
    """The sets of labels that no worker has."""
    offers = [set(worker.labels) for worker in staff.workers if worker.status == "working"]
    return sorted(need for need in needs if not any(offer.issuperset(need) for offer in offers))
