"""A try's model calls, in the form in which a replay needs them. It is a fold over its events.

A try that was resumed by replay had one unbroken conversation. Each resume from a snapshot begins
a new segment.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.tries import Try

# Some agents take a snapshot just before each call. It is then no snapshot of a running command.
_BEFORE_CALL_SEC = 1.0
_RECORDED = (
    *(ev.EpisodeStarted, ev.EpisodeResumed, ev.TrialStarted, ev.Replayed),
    *(ev.ModelRequest, ev.ModelReply, ev.Submission, ev.Snapshot, ev.AgentEnded),
)


class Start(msgspec.Struct, frozen=True, kw_only=True):
    """What an agent was started with."""

    snapshot_of: str | None  # the episode from whose snapshot it continues
    work_tree: str | None
    state_tree: str | None
    session_tree: str | None
    partial: tuple[ev.Folder, ...]
    t: float
    submissions: int
    best: float | None
    usage: ev.Usage
    reported: ev.Usage


class RecordedCall(msgspec.Struct):
    request: ev.ModelRequest
    base: int | None  # the position in `Recording.calls` of the request that this one patches
    follows_replay: bool  # so its history has that replay's times and temporary names
    reply: ev.ModelReply | None = None
    is_inherited: bool = False  # by a fork, which may have another model or budget

    @property
    def is_answered(self) -> bool:
        """Whether the agent got a whole reply, and no error."""
        reply = self.reply
        return bool(reply and not reply.unread and reply.fault in (None, "unmetered"))


class Segment(msgspec.Struct):
    """Calls are given by their positions in `Recording.calls`."""

    start: Start
    calls: list[int] = []
    # Made between the snapshot and the crash. An agent with a journal of its own remembers them.
    spare: list[int] = []
    stopped_at: float | None = None  # where its last snapshot was taken during a command


class Recording(msgspec.Struct):
    calls: list[RecordedCall] = []
    segments: list[Segment] = []
    submissions: list[ev.Submission] = []
    setup: ev.Setup | None = None
    ending: ev.AgentEnded | None = None
    was_resumed_at_end: bool = False  # so its verifier found none of its programs running
    reported: ev.Usage = ev.Usage()  # by the agent, when its latest epoch began


class Entry(NamedTuple):
    """One event that a recording is made from."""

    chain_index: int
    body: ev.Body
    start: Start | None


def entry_of(event: ev.Event, state: Try) -> Entry | None:
    """`state` has already taken in the event."""
    if not isinstance(event.body, _RECORDED):
        return None
    start = None
    if isinstance(event.body, ev.EpisodeStarted | ev.EpisodeResumed):
        source = state.spec.fork.episode if state.spec.fork else None
        start = Start(
            snapshot_of=state.spec.id if state.snapshots else source,
            work_tree=state.work_tree,
            state_tree=state.state_tree,
            session_tree=state.session_tree,
            partial=state.partial,
            t=state.t,
            submissions=state.submissions,
            best=state.best.score if state.best else None,
            usage=state.usage,
            reported=state.metering.reported,
        )
    return Entry(event.index, event.body, start)


def lineage(
    state: LabState, one: Try, until: int | None = None
) -> Iterator[tuple[Try, int | None]]:
    """The tries whose entries make up its recording, each with the index of the last that counts.

    A fork at a call begins with its source's.
    """
    if call := one.forked_call:
        yield from lineage(state, state.try_at(call), call.index)
    yield one, until


def build(entries: Iterable[Entry]) -> Recording:
    builder = _Builder()
    for entry in entries:
        builder.add(entry)
    if builder.resumed_with:
        builder.deliver_last_replies()
    _drop_silent_end(builder.recording)
    return builder.recording


def _drop_silent_end(recording: Recording) -> None:
    """Where the last epoch made no call, the agent had done all its work before."""
    if recording.ending and len(recording.segments) > 1 and not recording.segments[-1].calls:
        silent, last = recording.segments.pop(), recording.segments[-1]
        last.calls += silent.spare if recording.ending.cause == "completed" else []
        last.stopped_at, recording.was_resumed_at_end = None, True


class _Builder:
    def __init__(self) -> None:
        self.recording = Recording()
        self.resumed_with: Start | None = None  # until it shows whether that was by replay
        self._first = 0  # the position of the try's call 0
        self._last_replies: list[RecordedCall] = []  # since the last request
        self._follows_replay = False
        self._snapshot: ev.Snapshot | None = None  # the last of this segment
        self._replies = self._replies_at_snapshot = 0
        self._reply_order: dict[int, int] = {}  # by position
        self._was_in_command = False

    def add(self, entry: Entry) -> None:
        recording, body = self.recording, entry.body
        if entry.start:
            recording.reported = entry.start.reported
        if self.resumed_with and isinstance(body, ev.ModelRequest | ev.Snapshot | ev.AgentEnded):
            self._begin_segment(self.resumed_with)
        match body:
            case ev.EpisodeStarted() if entry.start and not recording.segments:
                recording.segments.append(Segment(entry.start))
            case ev.EpisodeStarted():
                self._first = len(recording.calls)
                for call in recording.calls:
                    call.is_inherited = True
            case ev.EpisodeResumed():
                self.resumed_with = entry.start
            case ev.TrialStarted():
                recording.setup = body.setup
            case ev.Replayed(caught_up=True):
                self._go_on_after_replay()
            case ev.ModelRequest():
                self._add_request(body)
            case ev.ModelReply():
                self._add_reply(body)
            case ev.Submission():
                recording.submissions.append(body)
            case ev.Snapshot():
                self._snapshot, self._replies_at_snapshot = body, self._replies
                self._was_in_command = any(call.is_answered for call in self._last_replies)
            case ev.AgentEnded():
                recording.ending = body
                if body.cause == "budget_exhausted":  # it is stopped as that reply is logged
                    self._mark_last_replies(unread=True)

    def deliver_last_replies(self) -> None:
        """Replies that came while the agent was being interrupted are paid for."""
        self._mark_last_replies(unread=False)

    def _mark_last_replies(self, *, unread: bool) -> None:
        for call in self._last_replies:
            call.reply = call.reply and replace(call.reply, unread=unread)

    def _add_request(self, request: ev.ModelRequest) -> None:
        calls, base = self.recording.calls, request.base
        self.recording.segments[-1].calls.append(len(calls))
        position = None if base is None else self._first + base
        calls.append(RecordedCall(request, position, self._follows_replay))
        self._last_replies, self._follows_replay = [], False
        if self._snapshot and self._replies == self._replies_at_snapshot:
            self._was_in_command &= request.t - self._snapshot.t > _BEFORE_CALL_SEC

    def _add_reply(self, reply: ev.ModelReply) -> None:
        call = self.recording.calls[position := self._first + reply.n]
        call.reply, self._reply_order[position] = reply, self._replies
        self._replies += 1
        self._last_replies.append(call)

    def _go_on_after_replay(self) -> None:
        """A call that was cut off is now made again."""
        if self.resumed_with:
            self.deliver_last_replies()
        calls, segment = self.recording.calls, self.recording.segments[-1]
        segment.calls = [at for at in segment.calls if calls[at].reply]
        self._drop_trailing_failures(segment.calls)
        self.resumed_with, self._follows_replay = None, True

    def _drop_trailing_failures(self, positions: list[int]) -> None:
        while positions and not self.recording.calls[positions[-1]].is_answered:
            positions.pop()

    def _begin_segment(self, start: Start) -> None:
        """The one before now ends at the snapshot from which this one starts."""
        segments, order = self.recording.segments, self._reply_order
        ended, replies = segments[-1], self._replies_at_snapshot if self._snapshot else 0
        kept = [at for at in ended.calls if order.get(at, replies) < replies]
        self._drop_trailing_failures(kept)
        later = sorted({*ended.calls} - {*kept})
        spare = [at for at in later if self.recording.calls[at].is_answered]
        if kept and self._snapshot:
            ended.calls = kept
            ended.stopped_at = self._snapshot.t if self._was_in_command else None
            segments.append(Segment(start, spare=spare))
        else:  # the snapshot holds nothing that a call led to
            used = {"t": start.t, "usage": start.usage, "reported": start.reported}
            judged = {"submissions": start.submissions, "best": start.best}
            again = replace(ended.start, **used, **judged)
            segments[-1] = Segment(again, spare=ended.spare + spare)
        self.resumed_with = self._snapshot = None
        self._last_replies = []
