"""How the servers that hold the log are doing."""

from typing import NamedTuple

from scoreledger.ledger.store import names
from scoreledger.ledger.store.jetstream import NANOSECONDS, stream_info
from scoreledger.ledger.store.link import Link

_SILENT_AFTER_SEC = 3  # a leader hears from each replica once a second


class Replicas(NamedTuple):
    wanted: int
    away: list[str]
    behind: list[str]


async def replicas_of_log(link: Link) -> Replicas:
    info = await stream_info(link, names.EVENTS)
    away, behind = [], []
    for peer in info.cluster.replicas if info.cluster else ():
        if peer.offline or not 0 < peer.active <= _SILENT_AFTER_SEC * NANOSECONDS:
            away.append(peer.name)
        elif not peer.current:
            behind.append(peer.name)
    return Replicas(info.config.get("num_replicas", 1), sorted(away), sorted(behind))
