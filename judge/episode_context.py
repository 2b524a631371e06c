"""What the handlers of one episode share."""

import asyncio
from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec

from scoreledger.judge import protocol as p
from scoreledger.judge.protocol import Scored
from scoreledger.judge.scoring.sandboxes import sandbox_for
from scoreledger.judge.scoring.scorer import Scorer, open_scorer
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.payloads import Blob, PayloadReader
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.log import read_chain
from scoreledger.ledger.trees.task_files import TaskFiles
from scoreledger.ledger.verifier import ChainVerifier

_decode_notes = msgspec.json.Decoder(ev.Notes).decode


@dataclass(slots=True)
class IndexedSubmission:
    n: int
    t: float
    index: int
    content_ref: str
    content: bytes | None  # None where it is a blob, or can no longer count
    notes: ev.Notes | None = None  # likewise
    verdict: Scored | None = None


class TryIndex:
    def __init__(self) -> None:
        self.entries: list[IndexedSubmission] = []
        self.by_request: dict[str, IndexedSubmission] = {}
        self.other_requests: set[tuple[str, str]] = set()  # event type and request
        self.trace: list[str] = []  # the refs of its batches
        self._may_count: set[int] = set()

    def note(self, event: ev.Event, state: Try) -> None:
        """`state` has already taken in the event."""
        match body := event.body:
            case ev.Submission():
                content = event.payloads.get(body.content_ref)
                entry = IndexedSubmission(body.n, body.t, event.index, body.content_ref, content)
                self.entries.append(entry)
                self.by_request[body.request] = entry
            case ev.Verdict():
                notes = event.payloads.get(body.notes_ref, b"{}")  # it may have been redacted
                self._note_verdict(body, _decode_notes(notes), state)
            case ev.Trace():
                self.trace.append(body.entries_ref)
                self.other_requests.add((body.TYPE, body.request))
            case _ if request := getattr(body, "request", None):
                self.other_requests.add((body.TYPE, request))

    def for_fork(self) -> "TryIndex":
        """A fork inherits submissions and usage, and begins a trace of its own."""
        self.trace = []
        self.other_requests = {one for one in self.other_requests if one[0] != ev.Trace.TYPE}
        return self

    def _note_verdict(self, verdict: ev.Verdict, notes: ev.Notes, state: Try) -> None:
        entry = self.entries[verdict.n]
        best = state.best.score if state.best else None
        remaining = state.remaining_after(verdict.n + 1)
        entry.verdict = Scored(verdict.n, entry.t, verdict.score, notes.reason, best, remaining)
        entry.notes = notes
        may_count = {scored.n for scored in (state.best, state.last) if scored}
        for n in self._may_count - may_count:
            self.entries[n].content = self.entries[n].notes = None
        self._may_count = may_count


async def replay_try(log: LogWriter, episode_id: str, until: int | None) -> TryIndex:
    """The last try, or the one that holds the event `until` as it stood there.

    Verdicts that were still to come at that event are included.
    """
    tries = log.state.episodes[episode_id].tries
    live = [try_ for try_ in tries if until is None or try_.start_index <= until][-1]
    state = Try(live.start, live.start_index, live.started_at)
    transcript = TryIndex()
    if fork := live.spec.fork:
        transcript = (await replay_try(log, fork.episode, fork.index)).for_fork()

    def visit(record: Record, _: int) -> None:
        if record.envelope.index <= state.start_index or state.seal:
            return
        event = record.event()
        is_owed = isinstance(event.body, ev.Verdict) and event.body.n in state.unscored
        if (until is None or event.index <= until or is_owed) and not isinstance(
            event.body, ev.EpisodeCancelled | ev.EpisodeRevived
        ):
            state.apply(event)
            transcript.note(event, state)

    chain = ev.episode_chain(episode_id)
    await log.flush(chain)
    verifier = ChainVerifier(log.keys, log.ledger, every_signature=False)
    await read_chain(log.link, verifier, chain, visit)
    return transcript


class EpisodeContext:
    def __init__(self, log: LogWriter, episode_id: str, folder: LabFolder) -> None:
        self.id = episode_id
        self.log = log
        self.episode = log.state.episodes[episode_id]
        self.blobs = BlobStore(log.link)
        self.hidden = BlobStore(log.link, names.HIDDEN)
        self._folder = folder
        self._chain = ev.episode_chain(episode_id)
        self._transcript: TryIndex | None = None
        self._loading = asyncio.Lock()

    @property
    def transcript(self) -> TryIndex:
        assert self._transcript is not None
        return self._transcript

    @transcript.setter
    def transcript(self, transcript: TryIndex) -> None:
        self._transcript = transcript

    async def load(self) -> None:
        """Reads the current try back from the log, once."""
        if self._transcript is None:
            async with self._loading:
                if self._transcript is None:
                    self._transcript = await replay_try(self.log, self.id, None)

    def stage(self, body: ev.Body, *payloads: Blob) -> None:
        event = self.log.stage(self._chain, body, *payloads)
        if self._transcript is not None:
            self._transcript.note(event, self.episode.current)

    def stage_once(self, request: str, body: ev.Body, *payloads: Blob) -> None:
        """Does nothing for a request that is on the log already."""
        if (body.TYPE, request) not in self.transcript.other_requests:
            self.stage(body, *payloads)

    async def flush(self, through_index: int | None = None) -> None:
        await self.log.flush(self._chain, through_index)

    @asynccontextmanager
    async def scorer(self, task: ev.TaskVersion, script: str) -> AsyncIterator[Scorer]:
        assert task.rules is not None
        # A redacted file is on the shelf again once a later plan has stored it.
        files = await TaskFiles.of(
            task, PayloadReader(self.blobs, {}), PayloadReader(self.hidden, {})
        )
        isolation, folder = self.episode.current.spec.isolation, self._folder
        cell = sandbox_for(isolation, folder.scorers / self.id, task.rules, folder.root)
        async with open_scorer(files, cell, script, folder.logs(self.id) / "scorer.log") as scorer:
            yield scorer


def stage_ending(
    log: LogWriter, current: Try, t: float, ending: p.Ending, artifact_size: int | None = None
) -> None:
    """`artifact_size` is None unless the artifact stands in for submissions."""
    chain, first = ev.episode_chain(current.spec.id), ending.trace_from
    for ref, count in ending.trace:
        if first == current.trace_entries:  # or else an earlier judge has logged it
            log.stage(chain, ev.Trace(t, str(first), first, count, ref))
        first += count
    details = [log.salted(ending.detail.encode())] if ending.detail else []
    has_artifact = artifact_size is not None and current.takes_artifact
    ended = ev.AgentEnded(
        t=t,
        cause=ending.cause,
        exit_code=ending.exit_code,
        exception_type=ending.exception_type,
        detail_ref=details[0].ref if details else None,
        models=ending.models,
        artifact_ref=ending.artifact.ref if ending.artifact and has_artifact else None,
        artifact_size=artifact_size,
        reward=ending.reward,
        rewards=ending.rewards,
        reward_valid=ending.reward_valid,
        unverified_step=ending.unverified_step,
        error_policy=ending.error_policy,
    )
    log.stage(chain, ended, *details)


_PAGE_CHARS = 100_000  # keeps a page within one message
_CHARS_PER_VERDICT = 100
_REFS_PER_PAGE = 1000


def standing(episode: Episode, t: float) -> p.Standing:
    current = episode.current
    return p.Standing(
        t=t,
        submissions=current.submissions,
        remaining=current.remaining_after(current.submissions),
        best=current.best.score if current.best else None,
        usage=current.usage,
        snapshots=len(current.snapshots),
        trace_entries=current.trace_entries,
        spent=current.spent(t),
        cancelled=episode.cancelled_at is not None,
    )


def opened(episode: Episode, t: float) -> p.Opened:
    current = episode.current
    return p.Opened(
        spec=current.spec,
        try_number=current.start.try_number,
        resumed=current.resumes > 0,
        standing=standing(episode, t),
        work_tree=current.work_tree,
        state_tree=current.state_tree,
        session_tree=current.session_tree,
        partial=current.partial,
    )


def outcome(episode: Episode, ended: Try) -> p.Outcome:
    assert ended.ending and ended.sealed_at
    return p.Outcome(
        **episode.result_of(ended)._asdict(),
        graded=ended.latest_reward,
        is_excluded=episode.is_excluded,
        exception_type=ended.ending.exception_type,
        should_retry=ended.should_retry,
        try_number=ended.start.try_number,
        submissions=ended.submissions,
        t=ended.t,
        usage=ended.usage,
        sealed_at=ended.sealed_at,
    )


def verdicts(transcript: TryIndex, start: int) -> p.Verdicts:
    page, size = [], 0
    for n in range(start, len(transcript.entries)):
        if (verdict := transcript.entries[n].verdict) is None or size > _PAGE_CHARS:
            break
        page.append(verdict)
        size += len(verdict.reason) + _CHARS_PER_VERDICT
    return p.Verdicts(page)


def trace_refs(transcript: TryIndex, redacted: Container[str], start: int) -> p.TraceRefs:
    refs = [ref for ref in transcript.trace if ref not in redacted]
    return p.TraceRefs(refs[start : start + _REFS_PER_PAGE])


def best(transcript: TryIndex, current: Try) -> p.Best:
    if current.best is None:
        return p.Best()
    entry = transcript.entries[current.best.n]
    content = p.Stored(entry.content_ref) if entry.content is None else entry.content
    return p.Best(entry.verdict, content)
