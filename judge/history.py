"""Every submission and verdict of some episodes, for scoring them again."""

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.tries import Try


class LoggedScore(NamedTuple):
    """A verdict or a grade, with its place on the log."""

    chain: str
    chain_index: int
    score: float | None
    valid: bool
    error: ev.ScorerError | None


@dataclass(slots=True)
class LoggedSubmission:
    n: int
    t: float
    ref: str
    span: tuple[int, int] | None  # of its content in the spool, unless it is a blob
    mark: LoggedScore | None = None


@dataclass(slots=True)
class TryHistory:
    """Of one try."""

    sent: list[LoggedSubmission] = field(default_factory=list)
    regraded: list[list[LoggedScore]] = field(default_factory=list)  # for each of its regrades
    grades: dict[int, LoggedScore] = field(default_factory=dict)  # by the regrade, 0 for the first


class History:
    """Content is kept on disk, since an episode may have sent gigabytes."""

    def __init__(self) -> None:
        self.corrections: defaultdict[str, list[ev.Event]] = defaultdict(list)
        self._pasts: defaultdict[str, list[TryHistory]] = defaultdict(list)

    def __enter__(self) -> Self:
        self._spool = tempfile.TemporaryFile(buffering=0)
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def note(self, event: ev.Event) -> None:
        """The event has passed the fold's rules."""
        episode_id, body = event.chain.removeprefix("episode."), event.body
        if isinstance(body, ev.EpisodeStarted):
            self._pasts[episode_id].append(TryHistory())
        if episode_id not in self._pasts:
            return
        past = self._pasts[episode_id][-1]
        match body:
            case ev.Submission(content_ref=ref):
                past.sent.append(
                    LoggedSubmission(body.n, body.t, ref, self._keep(event.payloads.get(ref)))
                )
            case ev.Verdict():
                past.sent[body.n - past.sent[0].n].mark = _mark(event, body.score, body)
            case ev.Regrade():
                past.regraded.append([])
            case ev.RegradeVerdict():
                past.regraded[-1].append(_mark(event, body.score, body))
            case ev.EpisodeGraded() | ev.RegradeGraded():
                past.grades[len(past.regraded)] = _mark(event, body.reward, body)
        if isinstance(body, ev.Correction):
            self.corrections[episode_id].append(event)

    def past(self, one: Try) -> TryHistory:
        return self._pasts[one.spec.id][one.start.try_number]

    def submissions(self, state: LabState, one: Try) -> list[LoggedSubmission]:
        """From number 0, so a fork's begin with those that it inherits."""
        sent = self.past(one).sent
        while (fork := one.spec.fork) and (origin := one.start.origin):
            tries = state.episodes[fork.episode].tries
            one = [source for source in tries if source.start_index <= fork.index][-1]
            sent = [early for early in self.past(one).sent if early.n < origin.submissions] + sent
        return sent

    async def content(
        self, sent: LoggedSubmission, get: Callable[[str], Awaitable[bytes]]
    ) -> bytes:
        if sent.span is None:
            return await get(sent.ref)
        return os.pread(self._spool.fileno(), sent.span[1], sent.span[0])

    def _keep(self, content: bytes | None) -> tuple[int, int] | None:
        if content is None:
            return None
        start = self._spool.tell()
        self._spool.write(content)
        return start, len(content)


def _mark(
    event: ev.Event, score: float | None, of: ev.Verdict | ev.RegradeVerdict | ev.Grade
) -> LoggedScore:
    return LoggedScore(sys.intern(event.chain), event.index, score, of.valid, of.error)
