"""An epoch is one runner's hold on an episode: its token, its clock and its heartbeat."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec.structs import astuple

from scoreledger.errors import ScoreledgerError, StoreError, system_error
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.ledger.events import Usage
from scoreledger.ledger.fold.lookup import short
from scoreledger.runner.lab_session import Session
from scoreledger.system import locks

_REPLAY_POLL_SEC = 0.1


class ReplacedError(ScoreledgerError):
    """Another runner has taken the episode."""


class LapsedError(ScoreledgerError):
    """The judge heard nothing for too long. The episode can be opened again."""


class RestartError(StoreError):
    """What ran the agent was killed from outside. The episode can be resumed at once."""


@contextmanager
def holding_epoch_lock(folder: LabFolder, token: str) -> Iterator[None]:
    """The kernel frees this lock if the runner is killed, so a judge on the same machine notices at
    once. Without the lock, the judge only waits longer."""
    lock = folder.epoch_lock(p.hash_token(token))
    with ExitStack() as stack:
        if not isinstance(folder, RemoteLab):
            with suppress(OSError):
                stack.enter_context(locks.holding(lock))
                stack.callback(lock.unlink, missing_ok=True)
        yield


class Epoch:
    def __init__(
        self, session: Session, token: str, opened: p.Opened, on_usage: Callable[[Usage], None]
    ) -> None:
        self.spec = opened.spec
        self.opened = opened
        self.standing = opened.standing
        self.must_leave = asyncio.Event()  # it was cancelled, or cannot be logged
        self.error: ScoreledgerError | None = None
        self.halted: p.Ending | None = None  # why the agent was stopped within its budget
        self.is_at_cap = False  # it is left since the sweep may cost no more
        self.steps = 0  # how often its clock was started
        self.reported_already = Usage()  # what a replayed agent will report a second time
        self._on_usage = on_usage
        self._judge = session.judge
        self._now = session.connection.uptime
        self._token = token
        self._t = opened.standing.t
        self._running_since: float | None = None
        self._paused_since: float | None = None
        self._paused_sec = 0.0
        self._has_stopped = False
        self._runs_until = math.inf
        self._logged_t: float | None = None  # where the judge's clock stood when this one was set
        self._is_spent = asyncio.Event()

    @property
    def t(self) -> float:
        """The seconds that the agent has used, in this epoch and the earlier ones of its try."""
        running = 0.0 if self._running_since is None else self._agent_time() - self._running_since
        return min(self._t + running, self._runs_until, self.spec.limits.time_sec)

    @property
    def paused_sec(self) -> float:
        return self._now() - self._agent_time()

    @property
    def time_left(self) -> float:
        return self.spec.limits.time_sec - self.t

    @property
    def clock_is_running(self) -> bool:
        return self._running_since is not None

    async def start_clock(self) -> None:
        await self.ask(p.Begin)
        self._running_since, self._has_stopped = self._agent_time(), False
        self.steps += 1

    def stop_clock(self) -> None:
        self._t, self._running_since, self._has_stopped = self.t, None, True

    def set_paused(self, is_paused: bool) -> None:
        """While the agent waits for us, it is not charged."""
        if is_paused and self._paused_since is None:
            self._paused_since = self._now()
        elif not is_paused and self._paused_since is not None:
            self._paused_sec += self._now() - self._paused_since
            self._paused_since = None

    def set_clock(self, t: float) -> None:
        """Sets the clock before a replay. The judge's clock waits until this one has passed it."""
        self._t, self._runs_until, self._logged_t = t, math.inf, self.standing.t

    def skip_clock(self, t: float, *, until: float = math.inf) -> None:
        """Moves the clock forward to `t`. It then runs as far as `until`, and waits there."""
        self._t = max(self.t, t)
        self._running_since = self._agent_time() if self.clock_is_running else None
        self._runs_until = max(until, self._t)

    def halt(self, ending: p.Ending) -> None:
        """Stops the agent as a spent budget would."""
        self.halted = self.halted or ending
        self._is_spent.set()

    def leave_at_cap(self) -> None:
        self.is_at_cap = True
        self.must_leave.set()

    async def ask(self, request: Callable[[p.FencingToken], p.EpochRequest]) -> p.Reply:
        """Asks the judge with this epoch's token. Any failure ends the epoch."""
        is_replayed = self._runs_until < math.inf or self.t < (self._logged_t or 0)
        is_paused = is_replayed or self._paused_since is not None
        fence = p.FencingToken(self.spec.id, self._token, self.t, self._has_stopped, is_paused)
        try:
            reply = await self._judge.ask(request(fence))
        except (ScoreledgerError, OSError) as error:
            raise self.fail(error) from error
        if isinstance(reply, p.Stale):
            raise self.fail(self._lost(reply))
        if isinstance(reply, p.Standing):
            self._take(reply)
        return reply

    async def report_usage(self, request: str, usage: Usage) -> None:
        new = usage.beyond(self.reported_already)
        self.reported_already = self.reported_already.beyond(usage)
        if new == usage or any(astuple(new)):
            await self.ask(lambda fence: p.ReportUsage(fence, request, new))

    async def refresh(self) -> p.Standing:
        await self.ask(p.Heartbeat)
        return self.standing

    def fail(self, error: ScoreledgerError | OSError) -> ScoreledgerError:
        """Stops the agent for a fault that is not its own."""
        self.error = self.error or (system_error(error) if isinstance(error, OSError) else error)
        self.must_leave.set()
        return self.error

    async def keep_alive(self) -> None:
        with suppress(ScoreledgerError):  # kept in `error`
            while True:
                await asyncio.sleep(p.HEARTBEAT_SEC)
                await self.ask(p.Heartbeat)

    async def until_spent(self) -> None:
        """Returns when a limit is reached."""
        # The clock stands still while the server is away, and jumps in a replay.
        while self.time_left > 0 and not (self.standing.spent or self._is_spent.is_set()):
            longest = math.inf if self._logged_t is None else _REPLAY_POLL_SEC
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_spent.wait(), min(self.time_left, longest))

    def spent(self) -> p.Ending | None:
        """The ending, if a limit has been reached."""
        is_over = self.halted or self.standing.spent or self.time_left <= 0
        return self.out_of_budget() if is_over else None

    def out_of_budget(self) -> p.Ending:
        if self.halted:
            return self.halted
        if self.standing.spent in ("tokens", "cost"):
            return p.Ending("budget_exhausted")
        return p.Ending("timeout", exception_type="AgentTimeoutError")

    def _agent_time(self) -> float:
        now = self._now() if self._paused_since is None else self._paused_since
        return now - self._paused_sec

    def _take(self, standing: p.Standing) -> None:
        has_used_more, self.standing = standing.usage != self.standing.usage, standing
        if has_used_more:
            self._on_usage(standing.usage)
        # The gateway stops an agent at its next call. Any other has to be stopped now.
        is_unchecked = not standing.calls and standing.usage.cost_usd and self.clock_is_running
        if standing.spent:
            self._is_spent.set()
        elif standing.cancelled:
            self.must_leave.set()
        elif standing.sweep_cap == "reached" and is_unchecked:
            self.leave_at_cap()

    def _lost(self, stale: p.Stale) -> ScoreledgerError:
        if stale.replaced:
            return ReplacedError(
                f"another runner took over episode {short(self.spec.id)} while this one was not "
                "responding, so this one has stopped: `scoreledger status` shows its progress"
            )
        return LapsedError()
