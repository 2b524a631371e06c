"""The fold of one try: its clock, submissions, usage, snapshots and grade."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from scoreledger.ledger import events as ev
from scoreledger.ledger.causes import LOSS_CODES, RESTORED_IN_PART
from scoreledger.ledger.fold.grades import Regrading, Scores
from scoreledger.ledger.fold.require import require
from scoreledger.ledger.spec import EpisodeSpec, Place, RetryPolicy

type Spent = Literal["time", "tokens", "cost"]
type Refusal = Literal["ended", "no_feedback", "quota", "too_soon"] | Spent


class LoggedSnapshot(NamedTuple):
    """A snapshot, with its index in the chain and what had been used by then."""

    chain_index: int
    snapshot: ev.Snapshot
    submissions: int
    usage: ev.Usage
    follows_loss: bool


@dataclass(slots=True)
class Try(Scores):
    start: ev.EpisodeStarted
    start_index: int
    started_at: float
    t: float = 0.0
    resumes: int = 0
    submissions: int = 0
    last_submitted_t: float | None = None
    unscored: dict[int, ev.Submission] = field(default_factory=dict)
    usage: ev.Usage = field(default_factory=ev.Usage)
    reported_points: int = 0
    trace_entries: int = 0
    snapshots: list[LoggedSnapshot] = field(default_factory=list)
    # The best and last verdicts, by each number of submissions at which there is a snapshot.
    standings: dict[int, tuple[ev.Scored | None, ev.Scored | None] | None] = field(
        default_factory=dict
    )
    work_tree: str | None = None
    state_tree: str | None = None
    session_tree: str | None = None
    partial: tuple[ev.Folder, ...] = ()  # of those three trees
    follows_loss: bool = False  # its files lack something that an earlier snapshot left out
    ending: ev.AgentEnded | None = None
    grade: ev.EpisodeGraded | None = None
    seal: ev.EpisodeSealed | None = None
    sealed_at: float | None = None
    regradings: tuple[Regrading, ...] = ()

    def __post_init__(self) -> None:
        if origin := self.start.origin:
            self.t, self.submissions, self.usage = origin.t, origin.submissions, origin.usage
            self.best, self.last = origin.best, origin.last
            self.any_valid = any(scored and scored.valid for scored in (self.best, self.last))
            self.work_tree, self.state_tree = origin.work_tree, origin.state_tree
            self.session_tree, self.partial = origin.session_tree, origin.partial
            self.follows_loss = self.is_restored_in_part = origin.follows_loss

    @property
    def spec(self) -> EpisodeSpec:
        return self.start.spec

    @property
    def counted(self) -> ev.Scored | None:
        """The submission on which the try is graded."""
        return self.counted_under(self.spec.rules)

    @property
    def regraded(self) -> Regrading | None:
        """The last regrade that came to a grade."""
        return next((one for one in reversed(self.regradings) if one.grade), None)

    @property
    def latest_grade(self) -> ev.Grade | None:
        return regraded.grade if (regraded := self.regraded) else self.grade

    @property
    def latest_reward(self) -> float | None:
        return grade.reward if (grade := self.latest_grade) else None

    @property
    def takes_artifact(self) -> bool:
        """Whether the file that the agent leaves stands in for submissions."""
        rules, is_judged = self.spec.rules, self.spec.evidence == "judged"
        return bool(is_judged and rules and rules.artifact) and self.submissions == 0

    @property
    def owes_artifact(self) -> bool:
        return bool(self.ending and self.ending.artifact_ref) and self.submissions == 0

    def remaining_after(self, submissions: int) -> int | None:
        limit = self.spec.limits.submissions
        return None if limit is None else max(limit - submissions, 0)

    def spent(self, t: float) -> Spent | None:
        """The budget, if any, that ends the agent's work at time `t`."""
        limits = self.start.spec.limits
        return self.usage.spent(limits) or ("time" if t >= limits.time_sec else None)

    def wait_before_submitting(self, t: float) -> float:
        if self.last_submitted_t is None or self.spec.rules is None:
            return 0.0
        return max(self.last_submitted_t + self.spec.rules.min_interval_sec - t, 0.0)

    def refusal(self, t: float) -> Refusal | None:
        """Why a submission at time `t` may not be admitted."""
        if self.ending:
            return "ended"
        spec = self.start.spec
        if spec.rules is None or not spec.rules.feedback:
            return "no_feedback"
        if spec.limits.submissions is not None and self.submissions >= spec.limits.submissions:
            return "quota"
        is_early = spec.rules.min_interval_sec and self.wait_before_submitting(t)
        return self.spent(t) or ("too_soon" if is_early else None)

    @property
    def should_retry(self) -> bool | None:
        overridden = self.ending and self.ending.error_policy
        return overridden.should_retry if overridden else None

    def may_be_retried(self, policy: RetryPolicy) -> bool:
        seal, number = self.seal, self.start.try_number
        return seal is not None and policy.allows(seal.cause, number, self.should_retry)

    def fork_origin(self, index: int) -> ev.Origin | None:
        """None unless that event is a snapshot whose submissions all have their verdicts."""
        moment = next((one for one in self.snapshots if one.chain_index == index), None)
        if moment is None or (standing := self.standings[moment.submissions]) is None:
            return None
        return ev.Origin(
            source=Place(self.spec.id, index),
            work_tree=moment.snapshot.work_tree,
            state_tree=moment.snapshot.state_tree,
            session_tree=moment.snapshot.session_tree,
            t=moment.snapshot.t,
            submissions=moment.submissions,
            best=standing[0],
            last=standing[1],
            usage=moment.usage,
            partial=moment.snapshot.partial,
            follows_loss=moment.follows_loss,
        )

    def step_origin(self) -> ev.Origin | None:
        """What a stream's next step inherits. None until this try is sealed."""
        index = self.snapshots[-1].chain_index if self.snapshots else self.start_index
        origin = ev.Origin(
            source=Place(self.spec.id, index),
            state_tree=self.state_tree,
            partial=("state",) if "state" in self.partial else (),
        )
        return origin if self.seal else None

    def apply(self, event: ev.Event) -> None:
        body = event.body
        require(self.seal is None, event, "a sealed try takes no more events")
        if isinstance(body, ev.Timed):
            require(self.t <= body.t, event, "the clock never runs backwards")
            self.t = body.t
        match body:
            case ev.Submission():
                self._admit(event, body)
            case ev.Verdict():
                self._score(event, body)
            case ev.UsageReported():
                self.usage += body.usage
            case ev.SubmissionsReported():
                self.reported_points += len(body.points)
            case ev.Trace():
                is_next = body.first == self.trace_entries and body.count > 0
                require(is_next, event, "a trace's entries are numbered in order")
                self.trace_entries += body.count
            case ev.Snapshot():
                require(body.n == len(self.snapshots), event, "snapshots are numbered in order")
                used = (self.submissions, self.usage)
                self.snapshots.append(LoggedSnapshot(event.index, body, *used, self.follows_loss))
                self.standings[self.submissions] = None if self.unscored else (self.best, self.last)
                self.work_tree, self.state_tree = body.work_tree, body.state_tree
                self.session_tree, self.partial = body.session_tree, body.partial
            # Otherwise its agent has ended its own trial, which was started again to be graded.
            case ev.WarningLogged() if self.resumes or self.start.origin:
                self.is_restored_in_part |= body.code in LOSS_CODES
                self.follows_loss |= body.code == RESTORED_IN_PART
            case ev.AgentEnded():
                require(self.ending is None, event, "an agent ends once")
                is_due = self.takes_artifact or not body.artifact_ref
                require(is_due, event, "an artifact counts only where nothing was submitted")
                self.ending = body
            case ev.EpisodeGraded():
                self._grade(event, body)
            case ev.EpisodeSealed():
                require(self.grade, event, "a try is graded before it is sealed")
                self.seal, self.sealed_at = body, event.time

    def _admit(self, event: ev.Event, submission: ev.Submission) -> None:
        require(submission.n == self.submissions, event, "submissions are numbered in order")
        if self.ending and self.owes_artifact:
            is_artifact = submission.content_ref == self.ending.artifact_ref
            require(is_artifact, event, "after the agent's end only its artifact is submitted")
        elif refusal := self.refusal(submission.t):
            require(False, event, f"it had to be refused ({refusal})")
        self.submissions += 1
        self.last_submitted_t = submission.t
        self.unscored[submission.n] = submission

    def _score(self, event: ev.Event, verdict: ev.Verdict) -> None:
        is_next = verdict.n == self.submissions - len(self.unscored) and verdict.n in self.unscored
        require(is_next, event, "each submission gets one verdict, in order")
        del self.unscored[verdict.n]
        self.take(verdict)
        if verdict.n + 1 in self.standings:
            self.standings[verdict.n + 1] = (self.best, self.last)

    def _grade(self, event: ev.Event, grade: ev.EpisodeGraded) -> None:
        require(self.grade is None, event, "a try is graded once")
        is_owed = self.unscored or self.owes_artifact
        require(self.ending and not is_owed, event, "grading waits for every verdict")
        self.check_grade(event, grade, self.spec.rules, is_judged=self.spec.evidence == "judged")
        if self.ending and self.spec.evidence != "judged":
            require(grade.reward == self.ending.reward, event, "the reward is the one reported")
        self.grade = grade
