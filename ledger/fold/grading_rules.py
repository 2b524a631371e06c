"""Which verdict counts, which grade may follow from it, and whether that is a success."""

from dataclasses import dataclass

from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import PASS_MARK
from scoreledger.ledger.episode_spec import Rules
from scoreledger.ledger.fold.require import require


def is_success(score: float | None, valid: bool, rules: Rules | None) -> bool:
    threshold = rules.success_threshold if rules else PASS_MARK
    if score is None:
        return False
    if threshold is None:
        return valid
    # The zero for no result is no success, even where the threshold is negative.
    return (valid or score > 0) and score >= threshold


def is_valid_reward(reward: float | None, rules: Rules | None) -> bool:
    """For a Harbor verifier's reward. With no threshold, 0 means that nothing was made."""
    is_open_ended = rules is not None and rules.success_threshold is None
    return reward is not None and not (is_open_ended and reward == 0)


@dataclass(slots=True, kw_only=True)
class Scores:
    """What one series of verdicts came to: a try's own, or those of a regrade."""

    best: ev.Scored | None = None
    last: ev.Scored | None = None
    last_error: ev.ScorerError | None = None
    any_valid: bool = False
    best_negative: float | None = None  # of the valid scores
    grade_index: int | None = None  # in the episode's chain
    is_restored_in_part: bool = False  # so a failure is not the agent's

    def take(self, verdict: ev.Verdict | ev.RegradeVerdict) -> None:
        self.last = ev.Scored(verdict.n, verdict.score, verdict.valid)
        self.last_error = verdict.error
        self.any_valid |= verdict.valid
        if verdict.valid and verdict.score is not None and verdict.score < 0:
            self.best_negative = max(self.best_negative or verdict.score, verdict.score)
        best = self.best.score if self.best else None
        if verdict.score is not None and (best is None or verdict.score > best):
            self.best = self.last

    def counted_under(self, rules: Rules | None) -> ev.Scored | None:
        return self.last if rules and rules.counts == "last" else self.best or self.last

    def take_grade(
        self, event: ev.Event, grade: ev.Grade, rules: Rules | None, *, is_judged: bool
    ) -> None:
        counted = self.counted_under(rules)
        number = counted.n if counted else None
        require(grade.submission == number, event, "the grade is on the submission that counts")
        if counted and rules and (rules.final_scorer is None or counted.score is None):
            require(grade.reward == counted.score, event, "the reward is that submission's score")
        if counted is None and is_judged:
            due = (None, (rules and rules.no_submission_reward) or 0)
            require(grade.reward in due, event, "nothing is earned without a submission")
        self.grade_index = event.index


@dataclass(slots=True)
class Regrading(Scores):
    """A new verdict for every submission, and then a new grade.

    One that was cut off has no grade, and changes nothing.
    """

    start: ev.Regrade
    start_index: int
    submissions: int
    verdicts: int = 0
    grade: ev.RegradeGraded | None = None

    def apply(self, event: ev.Event) -> None:
        require(self.grade is None, event, "a regrade ends with its grade")
        match body := event.body:
            case ev.RegradeVerdict():
                is_next = body.n == self.verdicts < self.submissions
                require(is_next, event, "each submission gets one verdict, in order")
                self.take(body)
                self.verdicts += 1
            case ev.RegradeGraded():
                require(self.verdicts == self.submissions, event, "grading waits for every verdict")
                self.take_grade(event, body, self.start.rules, is_judged=bool(self.start.rules))
                self.grade = body
