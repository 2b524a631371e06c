"""Derives a try's grade from its verdicts, and then its cause and category."""

from collections.abc import Mapping

from scoreledger.judge.scoring.scorer import Judgement
from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import OUTAGES, Category, Cause, lacks_primary
from scoreledger.ledger.episode_spec import Rules
from scoreledger.ledger.fold.grading_rules import Scores, is_success, is_valid_reward

REDACTED = Judgement(None, False, "redacted", ev.Notes("not scored: it was redacted"))


def as_reported(reward: float | None, rules: Rules | None) -> Judgement:
    return Judgement(reward, is_valid_reward(reward, rules), None, ev.Notes())


def without_submissions(ending: Cause, rules: Rules) -> Judgement:
    reward = None if ending in OUTAGES else rules.no_submission_reward or 0.0
    return Judgement(reward, False, None, ev.Notes("no submissions"))


def classify(
    ending: Cause,
    final: Judgement,
    scores: Scores,
    rules: Rules | None,
    *,
    is_judged: bool,
    rewards: Mapping[str, float],
    was_verified: bool = True,
) -> tuple[Cause, Category | None]:
    """`rewards` are a Harbor verifier's, where it gave them for the whole task."""
    has_submitted = scores.last is not None
    is_cut_off = ending in (*OUTAGES, "cancelled")
    if lacks_primary(rewards) and not is_cut_off and ending != "verifier":
        return ending, None  # the tables decide, by the reward that their reader chooses
    is_reward_due = not is_cut_off and (was_verified or ending == "completed")
    lacks_score = final.score is None and (has_submitted if is_judged else is_reward_due)
    scorer_failed = lacks_score or ending == "verifier"
    cause = "verifier" if scorer_failed and not is_cut_off else ending
    if is_success(final.score, final.valid, rules):
        return cause, None
    lacks_submission = is_judged and not has_submitted
    candidates: list[tuple[Category, bool]] = [  # the first that fits
        ("cancelled", ending == "cancelled"),
        ("environment", ending == "environment"),
        ("verifier", scorer_failed),
        ("provider", ending == "provider"),
        ("partial_restore", scores.is_restored_in_part),
        ("timeout", ending == "timeout"),
        ("budget_exhausted", ending == "budget_exhausted" and lacks_submission),
        ("agent_crash", ending == "agent_crash"),
        ("no_submission", lacks_submission),
        ("invalid_submission", not (scores.any_valid or final.valid)),
    ]
    return cause, next((category for category, fits in candidates if fits), "wrong_answer")
