"""One seat while this judge holds it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from scoreledger.judge import protocol as p
from scoreledger.judge.chores import Chores
from scoreledger.judge.court import Court
from scoreledger.judge.reception import Reception, as_failure
from scoreledger.judge.shared.attendance import Attendance
from scoreledger.judge.shared.dispatcher import Dispatcher
from scoreledger.judge.shared.following import Follower
from scoreledger.judge.shared.home import Home
from scoreledger.judge.shared.journal import note
from scoreledger.judge.shared.monitoring import Monitor
from scoreledger.judge.shared.roster import Membership
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger.store import names
from scoreledger.ledger.store.append import ConflictError


@dataclass(frozen=True)
class Chambers:
    """What all of a judge's seats share."""

    home: Home
    log: LogWriter
    follower: Follower
    membership: Membership
    monitor: Monitor
    end_term: Callable[[BaseException], None]


class Seat:
    """A request that fails does not stop the others."""

    def __init__(self, name: str, chambers: Chambers) -> None:
        self._name = name
        self._chambers = chambers
        self._log = log = chambers.log
        self._chores = Chores(lambda error: note("cannot grade", error, seat=name))
        self.court = Court(chambers.home, log, chambers.follower, self._chores.spawn)
        self.reception = Reception(log.link, self._answer, self._chores.spawn)

    async def take(self) -> None:
        """The fold must hold all that the judge before wrote."""
        self.court.open(self._name)
        await self._log.link.serve(names.judge_subject("*", self._name), self.reception.receive)

    async def get_up(self) -> None:
        """Its epochs stay open, for the next judge."""
        await self._log.link.stop_serving(names.judge_subject("*", self._name))
        await self._chores.stop()

    async def _answer(self, request: p.Request) -> p.Reply:
        began, kind = time.monotonic(), type(request).__name__
        reply: p.Reply
        try:
            if self._rests_on_other_seats(request):
                await self._chambers.follower.follow()
            reply = await self._decide(request)
        except ConflictError:
            reply = p.Pending()  # this term is over, and the seat's next holder will answer
        except Exception as error:
            note("refused", error, request=kind, seat=self._name)
            reply = as_failure(error, "its log")
        self._chambers.monitor.answered(kind, type(reply).__name__, time.monotonic() - began)
        return reply

    async def _decide(self, request: p.Request) -> p.Reply:
        return await self.court.answer(request)

    def _rests_on_other_seats(self, request: p.Request) -> bool:
        if isinstance(request, p.Open) and (sweep := self._log.state.sweeps.get(request.sweep)):
            spec = sweep.specs.get(request.episode)
            is_known = sweep.is_planned and request.detachment in (None, sweep.detachments)
            return not (is_known and spec and spec.source is None)
        return not isinstance(request, p.Claimed | p.Hello | p.Attend | p.Census)


class LabSeat(Seat):
    """It also deals with the workers."""

    def __init__(self, chambers: Chambers) -> None:
        super().__init__(names.LAB_SEAT, chambers)
        self.dispatcher = Dispatcher(chambers.log, chambers.follower)
        self.attendance = Attendance()
        self._dispatching = Chores(chambers.end_term)

    async def take(self) -> None:
        self._dispatching.spawn(self.dispatcher.work())
        await super().take()

    async def get_up(self) -> None:
        await super().get_up()
        await self._dispatching.stop()

    async def _decide(self, request: p.Request) -> p.Reply:
        match request:
            case p.Attend():
                self.attendance.hear(request.worker)
                return p.Queues(self.dispatcher.needs)
            case p.Census():
                judges = self._chambers.membership.judges
                return p.Staff(judges, self.attendance.present(), self.dispatcher.needs)
        return await super()._decide(request)
