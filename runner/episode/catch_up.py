"""Resumes or forks an episode by replay: its agent starts afresh, and is given its old replies.

Catching up costs no time or tokens, and a repeated submission gets its logged verdict. Any agent
that uses the gateway can resume this way, except steady, which resumes from its own events.

If the replay diverges, the episode resumes from its snapshot, with the warning `replay_diverged`.
It also uses the snapshot if it has resumed from one before, a call is redacted, its budget is
spent, or `work/` holds files that the snapshot left out.

`fork --at-call 12` replays calls 0 to 11, running their commands again, and asks the provider for
call 12. A new model must speak the same API. If that replay diverges, the fork ends with
`ReplayFailedError`, no reward and no paid call.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from scoreledger.errors import RedactedError
from scoreledger.judge import protocol as p
from scoreledger.ledger import events as ev
from scoreledger.ledger import fault_injection
from scoreledger.ledger.episode_spec import ResumeBy
from scoreledger.ledger.recording import Recording, Start
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.concurrency import run_unless
from scoreledger.runner.episode.posted_events import LiveTrace
from scoreledger.runner.episode.replay import Replay, hold
from scoreledger.runner.episode.snapshots import Snapshotter
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.gateway.replay.matching import GetPayload, expected_calls
from scoreledger.runner.gateway.replay.player import NO_REPLY, POLL_SEC, Player
from scoreledger.runner.gateway.request import Call, refusal
from scoreledger.runner.lab_session import Session


class NoReplayError(Exception):
    """Says why an episode cannot be replayed."""


async def plan_catch_up(
    session: Session, epoch: Epoch, resume_by: ResumeBy | None
) -> "CatchUp | None":
    """Returns None if a snapshot suits better. Raises NoReplayError."""
    opened = epoch.opened
    if not opened.needs_replay and (resume_by == "snapshot" or epoch.spent()):
        return None
    recording, get = await _read_recording(session, epoch)
    segment, suits = recording.segments[-1], recording.setup and recording.setup.resumes_by
    if not opened.needs_replay:
        if (resume_by or suits) != "replay" or not segment.calls:
            return None
        if suits == "journal":
            raise NoReplayError("its agent resumes from its own events")
        # To start from an older snapshot of its own would drop the system that the last one saved.
        if segment.start.snapshot_of == opened.spec.id or segment.start.partial:
            raise NoReplayError("it has already resumed from a snapshot once")
    try:
        expected = await expected_calls(recording, segment, get)
    except RedactedError as error:
        raise NoReplayError(error) from error
    return CatchUp(recording, Player(expected, get, is_paced=True))


class CatchUp(Replay):
    """A replay up to where the agent had got. Until then, nothing is logged or charged."""

    def __init__(self, recording: Recording, player: Player) -> None:
        super().__init__(recording, recording.segments[-1], player)
        self.has_caught_up = False
        self.submissions = RepeatedSubmissions(recording, self.segment.start)
        self._logging = asyncio.Lock()

    def begin(self, epoch: Epoch, mask: Mask, snapshots: Snapshotter, trace: LiveTrace) -> None:
        super().begin(epoch, mask, snapshots, trace)
        self._snapshots, self._trace = snapshots, trace
        trace.hold()
        epoch.reported_already = self.recording.reported.beyond(self.segment.start.reported)

    def as_it_began(self, opened: p.Opened) -> p.Opened:
        start = self.segment.start
        trees = {f"{name}_tree": getattr(start, f"{name}_tree") for name in ev.FOLDERS}
        return replace(super().as_it_began(opened), partial=start.partial, **trees)

    @property
    def keeps_snapshots(self) -> bool:
        return self.has_caught_up  # the last one stays, in case it diverges

    async def answer(self, call: Call, is_unwanted: Callable[[], bool]) -> web.Response | None:
        if not self.has_caught_up:
            response = await self.player.answer(call, is_unwanted, serves_last_error=False)
            fault_injection.reached("call.replayed")
            if self.player.divergence:
                await hold(is_unwanted)
            if self.player.is_at_end:
                await self._log_caught_up()
            if response is not None:
                return response
            if not self.has_caught_up:  # a side call
                raise refusal(400, NO_REPLY)
        self._epoch.skip_clock(self._epoch.opened.standing.t)
        return None

    async def watch(self, running: Coroutine[Any, Any, p.Ending]) -> p.Ending | None:
        ending = await run_unless(self._until_diverged(), running)
        self.player.is_closed = True
        if self.has_caught_up:
            return ending
        said = ((ending and ending.detail) or "").strip().rpartition("\n")[2]
        self.player.diverge(
            f"the agent ended ({said}) before" if said else "the agent ended before"
        )
        return None

    async def _until_diverged(self) -> None:
        while not self.player.divergence:
            await (asyncio.Future() if self.has_caught_up else asyncio.sleep(POLL_SEC))
            self.player.check_for_stall()

    async def log(self, *, caught_up: bool) -> None:
        event = ev.Replayed(0.0, secrets.token_hex(16), caught_up, self.player.served)
        await self._epoch.ask(lambda fence: p.LogReplay(fence, event))

    async def _log_caught_up(self) -> None:
        async with self._logging:
            if not self.has_caught_up:
                await self._trace.release()
                await self.log(caught_up=True)
                self.has_caught_up = True
                if self._epoch.opened.needs_replay:
                    await self._snapshots.take()


class RepeatedSubmissions:
    """The logged submissions that an agent is expected to make again, as it catches up."""

    def __init__(self, recording: Recording, start: Start) -> None:
        self.count, self.best_score = start.submissions, start.best
        self.best: tuple[p.Scored, bytes] | None = None
        self._left = [one for one in recording.submissions if one.n >= start.submissions]

    def take(self, content_ref: str) -> str | None:
        """Returns the logged request's id, by which the judge finds the logged verdict."""
        if logged := next((one for one in self._left if one.content_ref == content_ref), None):
            self._left.remove(logged)
        return logged.request if logged else None

    def note(self, verdict: p.Scored, content: bytes) -> None:
        if verdict.best != self.best_score:
            self.best = verdict, content
        self.count, self.best_score = max(self.count, verdict.n + 1), verdict.best


async def _read_recording(session: Session, epoch: Epoch) -> tuple[Recording, GetPayload]:
    """Reads the recording of the epoch's try, with the means to read its payloads."""
    packed = bytearray()
    while True:
        reply = await epoch.ask(partial(p.GetRecording, start=len(packed)))
        assert isinstance(reply, p.RecordingPage)
        if not reply.page:
            break
        packed += reply.page
    recording, inline = p.decode_recording(packed)

    async def get(ref: str) -> bytes:
        if ref in inline and inline[ref] is None:
            raise RedactedError("some of its model calls were redacted")
        return inline.get(ref) or await session.blobs.get(ref)

    return recording, get
