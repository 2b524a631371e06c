"""The fold of an episode's chain: its tries, and which runner may write to it."""

from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import Category, Cause
from scoreledger.ledger.episode_spec import RetryPolicy
from scoreledger.ledger.failures.categories import counts_against_agent
from scoreledger.ledger.fold.grading_rules import Regrading
from scoreledger.ledger.fold.require import require
from scoreledger.ledger.fold.tries import Try

type Status = Literal["planned", "running", "interrupted", "finished", "cancelled"]


class Result(NamedTuple):
    reward: float | None
    rewards: dict[str, float]  # all that a verifier gave
    cause: Cause
    category: Category | None


class LoggedCorrection(NamedTuple):
    chain_index: int
    body: ev.Correction
    reward_before: float | None
    regrading: Regrading | None  # the one that it began, if it is a regrade


@dataclass(slots=True)
class Episode:
    planned_at: float = 0.0  # by its first plan
    plan_rank: int = 0  # its place among all episodes, in the order of their first plans
    sweep_ids: tuple[str, ...] = ()  # every plan that lists it, in order
    tries: list[Try] = field(default_factory=list)
    epoch: int = -1
    token_hash: str | None = None
    epoch_is_open: bool = False
    agent_is_running: bool = False
    cancelled_at: float | None = None
    logged_corrections: tuple[LoggedCorrection, ...] = ()
    is_excluded: bool = False
    is_disputed: bool = False
    is_disqualified: bool = False
    retried_by_request: tuple[int, ...] = ()  # the numbers of those tries
    reviews: tuple[str, ...] = ()  # their requests
    dropped: tuple[int, ...] = ()  # snapshots, by their indexes in the chain
    opened_at: float = 0.0  # when its latest epoch began
    imported: ev.EpisodeImported | None = None
    sweep_id: str = ""  # of its latest epoch
    spent_usd: float = 0.0  # in all its tries, without what a fork inherits

    @property
    def current(self) -> Try:
        return self.tries[-1]

    @property
    def is_sealed(self) -> bool:
        return bool(self.tries) and self.current.seal is not None

    @property
    def status(self) -> Status:
        if self.tries and (seal := self.current.seal):
            return "cancelled" if seal.cause == "cancelled" else "finished"
        if self.imported:
            return "interrupted"
        if self.cancelled_at is not None:
            return "cancelled"
        if not self.tries:
            return "planned"
        return "running" if self.epoch_is_open else "interrupted"

    def shown_status(self, *, is_live: bool) -> Status:
        """`is_live` says whether any runner is at work. One that was killed logged nothing."""
        return "interrupted" if self.status == "running" and not is_live else self.status

    @property
    def corrections(self) -> list[ev.Correction]:
        return [one.body for one in self.logged_corrections]

    def result_of(self, ended: Try) -> Result:
        """The result of a sealed try, with its corrections."""
        outcome = ended.latest_outcome
        assert outcome and ended.ending
        rewards = ended.latest_rewards if ended.regraded else ended.ending.whole_rewards
        result = Result(ended.latest_reward, rewards, outcome.cause, outcome.category)
        # Format 1 sealed such a failure as the agent's.
        if ended.is_restored_in_part and result.category and counts_against_agent(result.category):
            result = result._replace(category="partial_restore")
        if self.is_disqualified and not self.is_excluded:
            return _as_failure(result, ended)
        is_void = self.is_excluded or result.category == "partial_restore"
        return result._replace(reward=None, rewards={}) if is_void else result

    def is_settled(self, policy: RetryPolicy) -> bool:
        """Whether a plan with this retry policy has nothing left to do here."""
        return self.is_sealed and not self._may_be_retried(policy)

    @property
    def awaits_retry(self) -> bool:
        """Whether a try was asked for after the last one ended, and has not begun."""
        return len(self.tries) - 1 in self.retried_by_request

    def _may_be_retried(self, policy: RetryPolicy) -> bool:
        return self.awaits_retry or self.current.may_be_retried(policy)

    def apply(self, event: ev.Event) -> None:
        match event.body:
            # Nearly every event is one of these two.
            case ev.Verdict() if self.tries:
                self.tries[-1].apply(event)
            case ev.Submission() if self.agent_is_running:
                self.tries[-1].apply(event)
            case ev.EpisodeCancelled():
                self.cancelled_at = event.time
            case ev.EpisodeRevived():
                self.cancelled_at = None
            case ev.EpisodeImported() as source:
                require(not self.tries, event, "an import comes before the try")
                self.imported = source
            case ev.EpisodeStarted() as start:
                has_result = self.imported is None or self.imported.has_result
                require(has_result, event, "an import without a result has no try")
                require(event.chain == ev.episode_chain(start.spec.id), event, "wrong episode")
                require(start.try_number == len(self.tries), event, "tries are numbered in order")
                allowed = not self.tries or self._may_be_retried(start.retry)
                require(allowed, event, "a retry needs a cause that its plan declares")
                self.tries.append(Try(start, event.index, event.time))
                self._open_epoch(event, start)
            case ev.EpisodeResumed() as resume:
                require(self.tries and not self.is_sealed, event, "only an unfinished try resumes")
                self.current.apply(event)
                self._open_epoch(event, resume)
            case ev.Correction() | ev.RegradeVerdict() | ev.RegradeGraded():
                require(self.is_sealed, event, "only a finished episode is corrected")
                self._correct(event)
            case ev.Review(request=request):
                require(self.is_sealed, event, "only a finished episode is reviewed")
                self.reviews += (request,)
            case ev.SnapshotsDropped(indexes=indexes):
                self.dropped += indexes
            case _:
                self._apply_to_try(event)

    def _correct(self, event: ev.Event) -> None:
        ended, body, regrading = self.current, event.body, None
        match body:
            case ev.Dispute():
                self.is_disputed = body.is_open
            case ev.Exclusion():
                self.is_excluded = body.excluded
            case ev.Disqualification():
                self.is_disqualified = body.disqualified
            case ev.Dismissal():
                pass  # flags are derived, and change no result
            case ev.Retry(try_number=number):
                require(number == ended.start.try_number, event, "only the last try is retried")
                require(not self.imported, event, "an import has one try")
                self.retried_by_request += (number,)
            case ev.Regrade():
                is_judged = ended.spec.evidence == "judged"
                require(
                    is_judged == bool(body.rules), event, "a regrade keeps the kind of evidence"
                )
                count, in_part = ended.submissions if is_judged else 0, ended.is_restored_in_part
                regrading = Regrading(body, event.index, count, is_restored_in_part=in_part)
                ended.regradings += (regrading,)
            case _:
                require(ended.regradings, event, "a regrade begins with its author and reason")
                ended.regradings[-1].apply(event)
        if isinstance(body, ev.Correction):
            logged = LoggedCorrection(event.index, body, ended.latest_reward, regrading)
            self.logged_corrections += (logged,)

    def _open_epoch(self, event: ev.Event, body: ev.EpisodeStarted | ev.EpisodeResumed) -> None:
        require(not self.epoch_is_open, event, "one epoch is open at a time")
        require(body.epoch == self.epoch + 1, event, "epochs are numbered in order")
        self.epoch, self.token_hash, self.sweep_id = body.epoch, body.token_hash, body.sweep
        self.epoch_is_open, self.opened_at, self.cancelled_at = True, event.time, None

    def _apply_to_try(self, event: ev.Event) -> None:
        body = event.body
        require(self.tries, event, "an episode begins with its start")
        is_artifact = isinstance(body, ev.Submission) and self.current.owes_artifact
        if isinstance(body, ev.Timed) and not is_artifact:
            require(self.epoch_is_open, event, "a runner writes only within its epoch")
            require(not isinstance(body, ev.Submission), event, "only a running agent submits")
        if isinstance(body, ev.ModelRequest):
            require(self.agent_is_running, event, "only a running agent calls a model")
        self.current.apply(event)
        match body:
            case ev.AgentStarted():
                self.agent_is_running = True
            case ev.AgentEnded():
                self.agent_is_running = False
            case ev.EpisodeInterrupted() | ev.EpisodeSealed():
                self.agent_is_running = self.epoch_is_open = False


def correction_kind(correction: ev.Correction) -> str:
    match correction:
        case ev.Dispute():
            return "disputed" if correction.is_open else "settled"
        case ev.Exclusion():
            return "excluded" if correction.excluded else "reinstated"
        case ev.Disqualification():
            return "disqualified" if correction.disqualified else "requalified"
        case ev.Dismissal():
            return "dismissed" if correction.dismissed else "reopened"
        case ev.Retry():
            return "retried"
    return "regraded"


def _as_failure(result: Result, ended: Try) -> Result:
    """It gets what an episode with nothing to show gets, and never more than it had."""
    given = ended.spec.rules.no_submission_reward if ended.spec.rules else None
    reward = min(given or 0.0, inf if result.reward is None else result.reward)
    others = {name: min(value, 0.0) for name, value in result.rewards.items()}
    rewards = others | {"reward": reward} if "reward" in others else others
    return result._replace(reward=reward, rewards=rewards, category="wrong_answer")
