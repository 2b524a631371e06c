"""The fold of one regrade: a new verdict for every submission, and then a new grade."""

from dataclasses import dataclass

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.rules import require
from scoreledger.ledger.fold.scores import Scores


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
