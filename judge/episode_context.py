"""What all requests about one episode work with: its fold, its chain, its clock and its blobs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from scoreledger.judge import outcomes
from scoreledger.judge import protocol as p
from scoreledger.judge.scoring.sandboxes import sandbox_for
from scoreledger.judge.scoring.scorer import Judgement, Scorer, open_scorer
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import EpisodeSpec, Place
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.records import Record
from scoreledger.ledger.salted_payloads import Blob, PayloadReader
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.trees.task_from_trees import TaskFiles
from scoreledger.system import locks

_decode_notes = msgspec.json.Decoder(ev.Notes).decode


class EpisodeContext:
    def __init__(self, log: LogWriter, episode_id: str, folder: LabFolder) -> None:
        self.id = episode_id
        self.log = log
        self.episode = log.state.episodes[episode_id]
        self.blobs = BlobStore(log.connection)
        self.hidden = BlobStore(log.connection, names.HIDDEN)
        self._folder = folder
        self._chain = ev.episode_chain(episode_id)
        self._index: TryIndex | None = None
        self._loading = asyncio.Lock()
        self.reset_clock()

    @property
    def index(self) -> "TryIndex":
        """The current try's index. Call `load` first."""
        assert self._index is not None
        return self._index

    @property
    def sweep(self) -> Sweep:
        """The sweep of the latest epoch."""
        return self.log.state.sweeps[self.episode.sweep_id]

    async def load(self) -> None:
        """Reads the current try back from the log, once."""
        if self._index is None:
            async with self._loading:
                if self._index is None:
                    self._index = await _read_index(self.log, self.id, None)

    def start_try(self, start: ev.EpisodeStarted, index: "TryIndex") -> None:
        self._index = index
        self.stage(start)

    def stage(self, body: ev.Body, *payloads: Blob) -> None:
        event = self.log.stage(self._chain, body, *payloads)
        if self._index is not None:
            self._index.note(event, self.episode.current)

    def stage_once(self, request: str, body: ev.Body, *payloads: Blob) -> None:
        """Does nothing for a request that is on the log already."""
        if (body.TYPE, request) not in self.index.other_requests:
            self.stage(body, *payloads)

    async def flush(self, through_index: int | None = None) -> None:
        await self.log.flush(self._chain, through_index)

    async def check_in(self, fence: p.FencingToken) -> p.Stale | None:
        """The first step of every request within an epoch. It moves the clock, unless the
        request's epoch is over."""
        if self._index is None and self.staleness(fence) is None:
            await self.load()
        if stale := self.staleness(fence):
            return stale
        self.clock.hear(fence, agent_has_started=self.episode.agent_is_running)
        return None

    def staleness(self, fence: p.FencingToken) -> p.Stale | None:
        """Check again after each wait, since another runner may have taken the episode."""
        if self.episode.token_hash != p.hash_token(fence.token):
            return p.Stale(replaced=True)
        if self.episode.epoch_is_open or self.episode.current.ending:
            return None
        return p.Stale(replaced=False)

    def reset_clock(self) -> None:
        """Sets the clock to the last reading on the log."""
        tries = self.episode.tries
        t, limit = (tries[-1].t, tries[-1].spec.limits.time_sec) if tries else (0.0, 0.0)
        self.clock = _EpochClock(self.log.lease.uptime, t, limit)

    def has_dead_runner(self) -> bool:
        """Whether the open epoch's runner has left its lock behind."""
        return self._epoch_lock.exists() and locks.is_free(self._epoch_lock)

    def interrupt(self, reason: Literal["silent", "stopped"]) -> None:
        if self.episode.epoch_is_open:
            self.stage(ev.EpisodeInterrupted(self.clock.t, reason))
            with suppress(OSError):
                self._epoch_lock.unlink()

    @property
    def _epoch_lock(self) -> Path:
        return self._folder.epoch_lock(self.episode.token_hash or "")

    @asynccontextmanager
    async def open_scorer(self, task: ev.TaskVersion, script: str) -> AsyncIterator[Scorer]:
        assert task.rules is not None
        # No ref counts as redacted: a later plan may have stored the file again.
        files = await TaskFiles.of(
            task, PayloadReader(self.blobs, {}), PayloadReader(self.hidden, {})
        )
        isolation, folder = self.episode.current.spec.isolation, self._folder
        sandbox = sandbox_for(isolation, folder.scorers / self.id, task.rules, folder.root)
        output = folder.logs(self.id) / "scorer.log"
        async with open_scorer(files, sandbox, script, output) as scorer:
            yield scorer

    async def score(self, scorer: Scorer, submission: "IndexedSubmission") -> Judgement:
        ref = submission.content_ref
        if submission.content is not None:
            return await scorer.judge(submission.content)
        if ref in self.log.state.redacted and not await self.blobs.has(ref):
            return outcomes.REDACTED
        return await scorer.judge(await self.blobs.get(ref))


class _EpochClock:
    """It moves only when the runner is heard from, so a dead runner's time is never charged.

    A runner's reading can push it forward, as after the judge's own restart, but never back.
    """

    def __init__(self, now: Callable[[], float], t: float, limit: float) -> None:
        self.t = t
        self._now = now
        self._limit = limit
        self._heard_at = now()
        self._has_stopped = self._was_paused = False

    @property
    def silence_sec(self) -> float:
        return self._now() - self._heard_at

    def resume(self) -> None:
        self._has_stopped = False

    def hear(self, fence: p.FencingToken, *, agent_has_started: bool) -> None:
        self._has_stopped |= fence.clock_has_stopped
        now = self._now()
        # Around a pause, only the runner knows how much of the time was the agent's.
        stands_still = self._has_stopped or self._was_paused or fence.clock_is_paused
        elapsed = now - self._heard_at if agent_has_started and not stands_still else 0.0
        self._heard_at, self._was_paused = now, fence.clock_is_paused
        self.t = max(self.t, min(round(max(self.t + elapsed, fence.t), 6), self._limit))


@dataclass(slots=True)
class IndexedSubmission:
    n: int
    t: float
    chain_index: int
    content_ref: str
    content: bytes | None  # None where it is a blob, or can no longer be the one that is graded
    notes: ev.Notes | None = None  # dropped with the content
    verdict: p.Scored | None = None


class TryIndex:
    """What the judge remembers of a try beyond the fold: answers to repeat, and bytes to grade."""

    def __init__(self) -> None:
        self.submissions: list[IndexedSubmission] = []
        self.by_request: dict[str, IndexedSubmission] = {}
        self.other_requests: set[tuple[str, str]] = set()  # event type and request
        self.calls: dict[str, int] = {}  # their numbers, by request
        self.trace: list[str] = []  # the refs of its batches
        self._may_count: set[int] = set()

    def note(self, event: ev.Event, state: Try) -> None:
        """Call it after `state` has folded the event."""
        match body := event.body:
            case ev.Submission(content_ref=ref):
                one = IndexedSubmission(body.n, body.t, event.index, ref, event.payloads.get(ref))
                self.submissions.append(one)
                self.by_request[body.request] = one
            case ev.Verdict():
                notes = event.payloads.get(body.notes_ref, b"{}")  # it may have been redacted
                self._note_verdict(body, _decode_notes(notes), state)
            case ev.ModelRequest():
                self.calls[body.request] = body.n
            case ev.Trace():
                self.trace.append(body.entries_ref)
                self.other_requests.add((body.TYPE, body.request))
            case _ if request := getattr(body, "request", None):
                self.other_requests.add((body.TYPE, request))

    def _note_verdict(self, verdict: ev.Verdict, notes: ev.Notes, state: Try) -> None:
        one = self.submissions[verdict.n]
        best = state.best.score if state.best else None
        remaining = state.remaining_after(verdict.n + 1)
        one.verdict = p.Scored(verdict.n, one.t, verdict.score, notes.reason, best, remaining)
        one.notes = notes
        may_count = {scored.n for scored in (state.best, state.last) if scored}
        for n in self._may_count - may_count:
            self.submissions[n].content = self.submissions[n].notes = None
        self._may_count = may_count


async def inherited_index(log: LogWriter, spec: EpisodeSpec) -> TryIndex:
    """What a try begins with. A fork inherits submissions and usage, but no trace."""
    if spec.fork is None:
        return TryIndex()
    index = await _read_index(log, spec.fork.episode, spec.fork.index)
    index.trace = []
    index.other_requests = {one for one in index.other_requests if one[0] != ev.Trace.TYPE}
    return index


async def _read_index(log: LogWriter, episode_id: str, until: int | None) -> TryIndex:
    """Indexes the last try, or the try that holds the event `until`, as it stood at that event."""
    tries = log.state.episodes[episode_id].tries
    live = tries[-1] if until is None else log.state.try_at(Place(episode_id, until))
    index = await inherited_index(log, live.spec)
    await read_try(log, live, until, index.note)
    return index


async def read_try(
    log: LogWriter, live: Try, until: int | None, note: Callable[[ev.Event, Try], None]
) -> None:
    """Calls `note` with each event of a try, and the try as it then stood. It includes verdicts
    that were still to come at the event `until`."""
    state = Try(live.start, live.start_index, live.started_at)

    def visit(record: Record, _: int) -> None:
        if record.envelope.index < state.start_index or state.seal:
            return
        event = record.event()
        is_owed = isinstance(event.body, ev.Verdict) and event.body.n in state.unscored
        is_of_try = not isinstance(event.body, ev.EpisodeCancelled | ev.EpisodeRevived)
        if is_of_try and (until is None or event.index <= until or is_owed):
            state.apply(event)
            note(event, state)

    await log.read_back(ev.episode_chain(live.spec.id), visit)
