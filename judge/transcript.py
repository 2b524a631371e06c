"""What the judge remembers of a try beyond the fold: answers to repeat, and bytes to grade."""

from dataclasses import dataclass

import msgspec

from scoreledger.judge.protocol import Scored
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.records import Record
from scoreledger.ledger.store.reading import read_chain
from scoreledger.ledger.verifier import ChainVerifier

_decode_notes = msgspec.json.Decoder(ev.Notes).decode


@dataclass(slots=True)
class Entry:
    n: int
    t: float
    index: int
    content_ref: str
    content: bytes | None  # None where it is a blob, or can no longer count
    notes: ev.Notes | None = None  # likewise
    verdict: Scored | None = None


class Transcript:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.by_request: dict[str, Entry] = {}
        self.other_requests: set[tuple[str, str]] = set()  # event type and request
        self.trace: list[str] = []  # the refs of its batches
        self._may_count: set[int] = set()

    def note(self, event: ev.Event, state: Try) -> None:
        """`state` has already taken in the event."""
        match body := event.body:
            case ev.Submission():
                content = event.payloads.get(body.content_ref)
                entry = Entry(body.n, body.t, event.index, body.content_ref, content)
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

    def for_fork(self) -> "Transcript":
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


async def replay_try(log: LogWriter, episode_id: str, until: int | None) -> Transcript:
    """The last try, or the one that holds the event `until` as it stood there.

    Verdicts that were still to come at that event are included.
    """
    tries = log.state.episodes[episode_id].tries
    live = [try_ for try_ in tries if until is None or try_.start_index <= until][-1]
    state = Try(live.start, live.start_index, live.started_at)
    transcript = Transcript()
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
