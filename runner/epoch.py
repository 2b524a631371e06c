"""A runner's hold on an episode: its token, its clock and its heartbeat."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from scoreledger.judge import protocol as p
from scoreledger.ledger.errors import ScoreledgerError, system_error
from scoreledger.ledger.fold.lookup import short
from scoreledger.runner.session import Session


class ReplacedError(ScoreledgerError):
    """Another runner has taken the episode."""


class LapsedError(ScoreledgerError):
    """The judge heard nothing for too long. The episode can be opened again."""


class Epoch:
    def __init__(self, session: Session, token: str, opened: p.Opened) -> None:
        self.spec = opened.spec
        self.standing = opened.standing
        self.must_stop = asyncio.Event()
        self.error: ScoreledgerError | None = None
        self._judge = session.judge
        self._now = session.link.uptime
        self._token = token
        self._t = opened.standing.t
        self._running_since: float | None = None
        self._has_ended = False

    @property
    def t(self) -> float:
        running = 0.0 if self._running_since is None else self._now() - self._running_since
        return min(self._t + running, self.spec.limits.time_sec)

    @property
    def time_left(self) -> float:
        return self.spec.limits.time_sec - self.t

    async def start_clock(self) -> None:
        await self.ask(p.Begin)
        self._running_since = self._now()

    def stop_clock(self) -> None:
        self._t, self._running_since, self._has_ended = self.t, None, True

    async def ask(self, request: Callable[[p.Claim], p.EpochRequest]) -> p.Reply:
        claim = p.Claim(self.spec.id, self._token, self.t, self._has_ended)
        try:
            reply = await self._judge.ask(request(claim))
        except (ScoreledgerError, OSError) as error:
            raise self.fail(error) from error
        if isinstance(reply, p.Stale):
            raise self.fail(self._lost(reply))
        if isinstance(reply, p.Standing):
            self.standing = reply
            if reply.spent or reply.cancelled:
                self.must_stop.set()
        return reply

    def fail(self, error: ScoreledgerError | OSError) -> ScoreledgerError:
        """Stops the agent for a fault that is not its own."""
        self.error = self.error or (system_error(error) if isinstance(error, OSError) else error)
        self.must_stop.set()
        return self.error

    async def keep_alive(self) -> None:
        with suppress(ScoreledgerError):  # kept in `error`
            while True:
                await asyncio.sleep(p.HEARTBEAT_SEC)
                await self.ask(p.Heartbeat)

    async def until_stop(self) -> None:
        # The clock stands still while the server is away, so the deadline can move.
        while self.time_left > 0 and not self.must_stop.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.must_stop.wait(), self.time_left)

    def _lost(self, stale: p.Stale) -> ScoreledgerError:
        if stale.replaced:
            return ReplacedError(
                f"another runner took over episode {short(self.spec.id)} while this one was not "
                "responding, so this one has stopped: `scoreledger status` shows how it goes"
            )
        return LapsedError()
