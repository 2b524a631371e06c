"""Which judge holds which partition. They agree by compare-and-set on one shared value.

Nothing here keeps the log sound: each chain's own compare-and-set does. It keeps judges out of
each other's way. No two machines' clocks are compared.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Container
from typing import Final

import msgspec

from scoreledger.errors import ScoreledgerError
from scoreledger.judge.writer import WriteLease
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.key_value import compare_and_set, read_value
from scoreledger.ledger.store.names import PARTITIONS

_SHARED_NAME: Final = "roster"
RENEW_EVERY_SEC = 0.5
_LEASE_SEC = 4.0
_MISSED_RENEWALS = 12  # longer than a lease, and counted only while the table can be written


class EvictedError(ScoreledgerError):
    """The other judges took this one for dead."""


class PartitionTable(msgspec.Struct):
    beats: dict[str, int] = {}  # each judge's count of renewals, in the order of joining
    holders: dict[str, str] = {}  # by partition

    def assigned_to(self, judge: str) -> set[str]:
        return set(PARTITIONS[list(self.beats).index(judge) :: len(self.beats)])

    def held_by(self, judge: str) -> set[str]:
        return {partition for partition, holder in self.holders.items() if holder == judge}

    def evict(self, judge: str) -> None:
        self.beats.pop(judge, None)
        for partition in self.held_by(judge):
            del self.holders[partition]

    def beat(self, judge: str, in_use: Container[str]) -> None:
        """A partition changes hands only once its holder has released it, or has been evicted."""
        self.beats[judge] = self.beats.get(judge, 0) + 1
        assigned = self.assigned_to(judge)
        for partition in self.held_by(judge) - assigned:
            if partition not in in_use:
                del self.holders[partition]
        for partition in assigned:
            self.holders.setdefault(partition, judge)


class ClusterLease(WriteLease):
    """A lease that runs out before the other judges would take this judge's partitions."""

    def __init__(self) -> None:
        self._until = float("inf")  # a judge with no partitions yet is in nobody's way
        self._lapsed = 0.0
        self._renewed = asyncio.Event()

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._until

    def uptime(self) -> float:
        return min(time.monotonic(), self._until) - self._lapsed

    async def held(self) -> None:
        while not self.is_held:
            self._renewed.clear()
            await self._renewed.wait()

    def renew(self, asked_at: float) -> None:
        before, self._until = self.uptime(), asked_at + _LEASE_SEC
        self._lapsed += self.uptime() - before
        self._renewed.set()


class Membership:
    def __init__(self, connection: NatsConnection, name: str, lease: ClusterLease) -> None:
        self.partitions: set[str] = set()  # those that it should be serving
        self.judges: list[str] = []
        self._connection = connection
        self._name = name
        self._lease = lease
        self._seen: dict[str, int] = {}
        self._missed: Counter[str] = Counter()

    async def renew(self, in_use: Container[str]) -> bool:
        """Returns False if it must be tried again."""
        asked_at, posted = time.monotonic(), await read_value(self._connection, _SHARED_NAME)
        table = (
            msgspec.json.decode(posted.data, type=PartitionTable) if posted else PartitionTable()
        )
        if self.judges and self._name not in table.beats:
            raise EvictedError(
                "the other judges assumed that this one was dead, and took its seats"
            )
        beats = dict(table.beats)
        silent = [judge for judge, beat in beats.items() if beat == self._seen.get(judge)]
        for judge in silent:
            if self._missed[judge] >= _MISSED_RENEWALS:
                table.evict(judge)
        table.beat(self._name, in_use)
        partitions = table.held_by(self._name) & table.assigned_to(self._name)
        self.partitions &= partitions  # so that none is taken up while it is being given away
        if not await compare_and_set(
            self._connection, _SHARED_NAME, msgspec.json.encode(table), posted
        ):
            return False
        self._lease.renew(asked_at)
        self.partitions, self.judges = partitions, list(table.beats)
        self._seen, self._missed = beats, Counter({one: self._missed[one] + 1 for one in silent})
        return True

    async def leave(self) -> None:
        while posted := await read_value(self._connection, _SHARED_NAME):
            table = msgspec.json.decode(posted.data, type=PartitionTable)
            table.evict(self._name)
            if await compare_and_set(
                self._connection, _SHARED_NAME, msgspec.json.encode(table), posted
            ):
                return
