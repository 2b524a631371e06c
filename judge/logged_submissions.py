"""Every submission and verdict of some episodes, for scoring them again."""

import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.payload_spool import PayloadSpool, Span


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
    span: Span | None  # of its content in the spool, unless it is a blob
    verdict: LoggedScore | None = None


@dataclass(slots=True)
class TryHistory:
    submissions: list[LoggedSubmission] = field(default_factory=list)
    regraded: list[list[LoggedScore]] = field(default_factory=list)  # for each of its regrades
    grades: dict[int, LoggedScore] = field(default_factory=dict)  # by the regrade, 0 for the first


class History:
    """Keeps the content on disk, since an episode may have sent gigabytes."""

    def __init__(self) -> None:
        self.corrections: defaultdict[str, list[ev.Event]] = defaultdict(list)
        self._tries: defaultdict[str, list[TryHistory]] = defaultdict(list)

    def __enter__(self) -> Self:
        self._spool = PayloadSpool()
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def note(self, event: ev.Event) -> None:
        """Call it after the event has passed the fold's rules."""
        episode_id, body = event.chain.removeprefix("episode."), event.body
        if isinstance(body, ev.EpisodeStarted):
            self._tries[episode_id].append(TryHistory())
        if episode_id not in self._tries:
            return
        current = self._tries[episode_id][-1]
        match body:
            case ev.Submission(content_ref=ref):
                span = self._spool.add(event.payloads[ref]) if ref in event.payloads else None
                current.submissions.append(LoggedSubmission(body.n, body.t, ref, span))
            case ev.Verdict():
                scored = current.submissions[body.n - current.submissions[0].n]
                scored.verdict = _logged_score(event, body.score, body)
            case ev.Regrade():
                current.regraded.append([])
            case ev.RegradeVerdict():
                current.regraded[-1].append(_logged_score(event, body.score, body))
            case ev.EpisodeGraded() | ev.RegradeGraded():
                current.grades[len(current.regraded)] = _logged_score(event, body.reward, body)
        if isinstance(body, ev.Correction):
            self.corrections[episode_id].append(event)

    def of_try(self, one: Try) -> TryHistory:
        return self._tries[one.spec.id][one.start.try_number]

    def submissions(self, state: LabState, one: Try) -> list[LoggedSubmission]:
        """Starts at number 0, so a fork's list begins with the submissions that it inherits."""
        sent: list[LoggedSubmission] = []
        sources = state.submission_sources(one.spec.id, one.start.try_number)
        for episode_id, number, below in sources:
            made = self._tries[episode_id][number].submissions
            sent = [each for each in made if below is None or each.n < below] + sent
        return sent

    async def content(
        self, sent: LoggedSubmission, get: Callable[[str], Awaitable[bytes]]
    ) -> bytes:
        if sent.span is None:
            return await get(sent.ref)
        return self._spool.read(sent.span)


def _logged_score(
    event: ev.Event, score: float | None, of: ev.Verdict | ev.RegradeVerdict | ev.Grade
) -> LoggedScore:
    return LoggedScore(sys.intern(event.chain), event.index, score, of.valid, of.error)
