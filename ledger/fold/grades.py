"""Which verdict counts, which grade may follow from it, and the fold of a regrade."""

from dataclasses import dataclass

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.require import require
from scoreledger.ledger.spec import Rules


@dataclass(slots=True, kw_only=True)
class Scores:
    best: ev.Scored | None = None
    last: ev.Scored | None = None
    any_valid: bool = False
    is_restored_in_part: bool = False  # so a failure is not the agent's

    def take(self, verdict: ev.Verdict | ev.RegradeVerdict) -> None:
        self.last = ev.Scored(verdict.n, verdict.score, verdict.valid)
        self.any_valid |= verdict.valid
        best = self.best.score if self.best else None
        if verdict.score is not None and (best is None or verdict.score > best):
            self.best = self.last

    def counted_under(self, rules: Rules | None) -> ev.Scored | None:
        return self.last if rules and rules.counts == "last" else self.best or self.last

    def check_grade(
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


@dataclass(slots=True)
class Regrading(Scores):
    """One that was cut off has no grade, and changes nothing."""

    start: ev.Regrade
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
                self.check_grade(event, body, self.start.rules, is_judged=bool(self.start.rules))
                self.grade = body
