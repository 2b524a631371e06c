"""An epoch whose agent gets its replies from the log.

A `CatchUp` continues with the provider where the recording ends, for a resume or a fork. A `Rerun`
stops there, for an audit or a regrade.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from scoreledger.judge import protocol as p
from scoreledger.ledger import events as ev
from scoreledger.ledger.recording import Recording, Segment
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.concurrency import run_unless
from scoreledger.runner.episode.posted_events import LiveTrace
from scoreledger.runner.episode.snapshots import Snapshotter
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.gateway.replay.player import NO_REPLY, POLL_SEC, Player
from scoreledger.runner.gateway.request import Call, refusal

_INTO_COMMAND_SEC = 0.5  # so that a command that had just ended by the snapshot ends here too
_FLUSH_SEC = 1.0  # an agent writes its conversation down a moment after it has sent the call
_ALL = ev.Usage(10**15, 10**15, 10**15, 1e15)


class Replay(ABC):
    def __init__(self, recording: Recording, segment: Segment, player: Player) -> None:
        self.recording = recording
        self.segment = segment
        self.player = player
        self.verifier_missed_network = False

    def begin(self, epoch: Epoch, mask: Mask, snapshots: Snapshotter, trace: LiveTrace) -> None:
        self._epoch = epoch
        snapshots.is_on = lambda: self.keeps_snapshots
        self.player.begin(epoch, self.segment.start.t, mask, _Background(snapshots, epoch).is_busy)

    def as_it_began(self, opened: p.Opened) -> p.Opened:
        """Returns the episode with the budget that was left at the first of these calls."""
        start, limit = self.segment.start, opened.spec.limits.submissions
        then = replace(opened.standing, t=start.t, usage=start.usage, best=start.best)
        left = limit and limit - start.submissions
        return replace(
            opened, standing=replace(then, submissions=start.submissions, remaining=left)
        )

    @property
    @abstractmethod
    def keeps_snapshots(self) -> bool: ...

    @abstractmethod
    async def answer(self, call: Call, is_unwanted: Callable[[], bool]) -> web.Response | None:
        """Returns None if the provider should be asked."""

    @abstractmethod
    async def watch(self, running: Coroutine[Any, Any, p.Ending]) -> p.Ending | None:
        """Runs the agent. Returns None if it was stopped, and has no result."""


class Rerun(Replay):
    """A replay that never asks a provider. Each segment but the last ends with a snapshot, as the
    original did, and the next epoch resumes from it."""

    ending: p.Ending | None = None  # as its executor gave it

    def begin(self, epoch: Epoch, mask: Mask, snapshots: Snapshotter, trace: LiveTrace) -> None:
        super().begin(epoch, mask, snapshots, trace)
        epoch.reported_already = _ALL  # the recording says where a limit stopped it
        self._is_last = self.segment is self.recording.segments[-1]

    @property
    def keeps_snapshots(self) -> bool:
        return not self._is_last or self._epoch.spec.stream is not None

    async def answer(self, call: Call, is_unwanted: Callable[[], bool]) -> web.Response:
        player, ending = self.player, self.recording.ending
        if (response := await player.answer(call, is_unwanted)) is not None:
            return response
        if player.is_side(call):
            raise refusal(400, NO_REPLY)
        if not self._is_last:
            await asyncio.sleep(_FLUSH_SEC)
            self._epoch.must_leave.set()
        elif ending and ending.cause in ("timeout", "budget_exhausted"):
            self._epoch.halt(p.Ending(ending.cause, exception_type=ending.exception_type))
        elif player.has_unrecorded_call:
            player.diverge("the log ends before")
            self._stop_and_grade()
        else:  # it had given up on this one
            raise refusal(400, NO_REPLY)
        return await hold(is_unwanted)

    async def watch(self, running: Coroutine[Any, Any, p.Ending]) -> p.Ending | None:
        self.ending = await run_unless(self._until_its_snapshot(), running)
        self.player.is_closed = True
        if self.ending and not (self.player.is_at_end and self._is_last):
            self.player.diverge("the agent ended before")
        return self.ending

    async def _until_its_snapshot(self) -> None:
        stopped_at = self.segment.stopped_at
        while not (
            stopped_at is not None
            and self.player.is_at_end
            and self._epoch.t > stopped_at + _INTO_COMMAND_SEC
        ):
            await asyncio.sleep(POLL_SEC)
            if self.player.check_for_stall():
                self._stop_and_grade()

    def _stop_and_grade(self) -> None:
        self._epoch.halt(p.Ending("budget_exhausted"))


class _Background:
    """Tells whether an agent has left a program running. If not, nothing changes while it waits."""

    def __init__(self, snapshots: Snapshotter, epoch: Epoch) -> None:
        self._snapshots = snapshots
        self._epoch = epoch
        self._own: dict[int, set[int]] = {}  # by step: the processes at the agent's first call
        self._left_running: set[int] = set()

    async def is_busy(self) -> bool:
        sandbox = self._snapshots.sandbox
        if sandbox is None or (running := await sandbox.list_processes()) is None:
            return True
        own = self._own.setdefault(self._epoch.steps, running - self._left_running)
        self._left_running = running - own
        return bool(self._left_running)


async def hold(is_unwanted: Callable[[], bool]) -> web.Response:
    """Holds the reply. If the agent got it now, it might end by itself before it is stopped."""
    while not is_unwanted():
        await asyncio.sleep(POLL_SEC)
    raise refusal(429, NO_REPLY)
