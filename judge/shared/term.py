"""A judge's time in office: from a replay of the log until it leaves, or its fold is in doubt."""

import asyncio
import os
import random
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from scoreledger.judge.chores import Chores
from scoreledger.judge.reception import TICK_SEC
from scoreledger.judge.shared.archive import Archive
from scoreledger.judge.shared.following import Follower
from scoreledger.judge.shared.home import Home
from scoreledger.judge.shared.journal import note
from scoreledger.judge.shared.monitoring import Monitor, Vitals
from scoreledger.judge.shared.roster import BEAT_EVERY_SEC, Lease, Membership
from scoreledger.judge.shared.seat import Chambers, LabSeat, Seat
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger.errors import StoreError
from scoreledger.ledger.events import EpisodeSealed
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.append import ConflictError
from scoreledger.ledger.store.jetstream import last_sequence
from scoreledger.ledger.store.link import Link
from scoreledger.ledger.store.notices import ensure_notices, posted_checkpoint
from scoreledger.ledger.store.queue import ensure_queues

_FOLLOW_EVERY_SEC = 0.2
_RETRY_EVERY_SEC = 1.0
_FAREWELL_SEC = 5.0


class Term:
    def __init__(self, home: Home, link: Link, monitor: Monitor) -> None:
        self.name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"
        self._home = home
        self._link = link
        self._monitor = monitor
        self._lease = Lease()
        self._membership = Membership(link, self.name, self._lease)
        self._seats: dict[str, Seat] = {}
        self._chores = Chores(self._end)
        self._archive = Archive(home.run)
        self._sealed_at_desks: set[str] = set()

    def close(self) -> None:
        self._archive.close()

    async def open(self) -> None:
        link = self._link
        key = self._home.key(log_has_begun=bool(await last_sequence(link)))
        await ensure_notices(link)
        await ensure_queues(link)
        self._log = LogWriter(link, key, self._lease)
        self._follower = Follower(self._home, self._log, await posted_checkpoint(link), self._hear)
        await self._follower.open_log()
        note("replayed", judge=self.name, key=str(self._log.key.public), events=self._follower.size)

    async def serve(self) -> None:
        """Until it is cancelled, or raises what ended it."""
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._monitor.look_at(self._vitals)
        for chore in (self._beat, self._take_seats, self._follow, self._sign, self._watch):
            self._chores.spawn(self._repeat(chore))
        try:
            await self._ended
        finally:
            self._monitor.look_at(None)
            await self._chores.stop()
            for seat in self._seats.values():
                await seat.get_up()
            with suppress(TimeoutError, StoreError, ConflictError):
                await asyncio.wait_for(self._take_leave(), _FAREWELL_SEC)

    async def _take_leave(self) -> None:
        if self._log.failure is None and self._lease.is_held:
            await self._log.flush_all()
            await self._follower.refresh()
        await self._membership.leave()

    async def _repeat(self, chore: Callable[[], Awaitable[float]]) -> None:
        """A chore gives the pause before its next turn. Servers that are away are waited for."""
        while True:
            try:
                pause = await chore()
            except StoreError as error:
                note("waiting for the servers", error)
                pause = _RETRY_EVERY_SEC
            await asyncio.sleep(pause)

    async def _beat(self) -> float:
        return BEAT_EVERY_SEC if await self._membership.beat(self._seats) else random.random() / 20

    async def _take_seats(self) -> float:
        before = self._seats.keys() | ()
        for name in before - self._membership.seats:
            await self._seats[name].get_up()
            await self._log.flush_all()
            del self._seats[name]
        if free := self._membership.seats - self._seats.keys():
            await self._follower.follow()
        chambers = Chambers(
            self._home, self._log, self._follower, self._membership, self._monitor, self._end
        )
        for name in free:
            if name in self._membership.seats:
                seat = LabSeat(chambers) if name == names.LAB_SEAT else Seat(name, chambers)
                self._seats[name] = seat
                try:
                    await seat.take()
                except StoreError as error:
                    self._end(error)
        if before != self._seats.keys():
            note("seated", seats=[name for name in names.SEATS if name in self._seats])
        return TICK_SEC

    async def _follow(self) -> float:
        await self._follower.follow()
        for episode_id in list(self._sealed_at_desks):
            self._put_away(episode_id)
        return _FOLLOW_EVERY_SEC

    async def _sign(self) -> float:
        await self._follower.refresh()
        return self._follower.pause_sec

    async def _watch(self) -> float:
        if self._log.failure:
            self._end(self._log.failure)
        for seat in list(self._seats.values()):
            await seat.reception.keep_callers_waiting()
        return TICK_SEC

    def _hear(self, record: Record, is_foreign: bool) -> None:
        chain = record.envelope.chain
        if episode_id := chain.partition("episode.")[2]:
            if is_foreign and self._has_desk(episode_id):
                raise ConflictError(chain)
            if record.envelope.type == EpisodeSealed.TYPE:
                self._put_away(episode_id)
        if isinstance(seat := self._seats.get(names.LAB_SEAT), LabSeat):
            seat.dispatcher.hear(record)

    def _has_desk(self, episode_id: str) -> bool:
        seat = self._seats.get(names.seat_of(episode_id))
        return seat is not None and seat.court.has_desk(episode_id)

    def _put_away(self, episode_id: str) -> None:
        if self._has_desk(episode_id):
            self._sealed_at_desks.add(episode_id)
        else:
            self._sealed_at_desks.discard(episode_id)
            self._archive.take(self._log.state.episodes[episode_id])

    def _end(self, error: BaseException) -> None:
        if not self._ended.done():
            self._ended.set_exception(error)

    def _vitals(self) -> Vitals:
        lab = self._seats.get(names.LAB_SEAT)
        return Vitals(
            is_serving=bool(self._membership.judges) and self._lease.is_held,
            judges=len(self._membership.judges),
            seats=len(self._seats),
            events=self._follower.size,
            open_epochs=sum(seat.court.open_epochs for seat in self._seats.values()),
            queued=lab.dispatcher.left if isinstance(lab, LabSeat) else 0,
            workers=lab.attendance.present() if isinstance(lab, LabSeat) else [],
        )
