"""What the fold decided about each episode, as rows for DuckDB's schema `fold`.

This is where the tables learn an episode's status, which try, verdict and grade count, and what
was used. The SQL joins these rows with the events that they point to, and derives none of it again.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.end_causes import OUTAGES, PASS_MARK, passes
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.fold.episodes import Episode, LoggedCorrection, correction_kind
from scoreledger.ledger.fold.grading_rules import is_success, is_valid_reward
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.tries import Try
from scoreledger.projections.tables.lazy_tables import Queries
from scoreledger.projections.tables.row_files import RowFile


class _EpisodeRow(msgspec.Struct, kw_only=True):
    episode_id: str
    plan_rank: int
    planned_at: float
    sweep_ids: tuple[str, ...]
    spec: EpisodeSpec
    imported: ev.EpisodeImported | None
    status: str
    status_if_not_live: str
    tries: int
    regraded_by: str | None
    excluded: bool
    disputed: bool
    disqualified: bool


class _Grading(msgspec.Struct, kw_only=True):
    """The grade that counts, and what grades.sql needs to grade by another of its rewards."""

    submission: int | None
    score: float | None
    is_valid: bool
    category: str | None
    # For a Harbor verifier's rewards. One that a trial lacks counts as 0.
    passing_rewards: list[float]
    zero_is_valid: bool
    all_pass: bool
    any_passes: bool
    is_void: bool


class _TryRow(msgspec.Struct, kw_only=True):
    episode_id: str
    try_number: int
    sweep_id: str
    started_at: float
    finished_at: float | None
    resumes: int
    restored_in_part: bool
    used_sec: float
    used_n_submissions: int
    usage: ev.Usage
    used_n_total_tokens: int | None
    usage_evidence: str | None
    model_calls: int
    unmetered_calls: int
    reported_n_total_tokens: int | None
    reported_cost_usd: float | None
    served_models: tuple[str, ...] | None
    best: float | None
    ending: ev.AgentEnded | None
    original_reward: float | None
    regrades: int
    # The rest is by the grade that counts, which is that of the last finished regrade if any.
    reward: float | None
    rewards: dict[str, float]
    cause: str | None
    category: str | None
    scorer_error: str | None
    grading: _Grading
    # Events of the episode's chain. The regrade's verdicts lie between the last two.
    ending_index: int | None
    regrade_index: int | None
    grade_index: int | None


class _CorrectionRow(msgspec.Struct):
    episode_id: str
    index: int
    kind: str
    grade_before: float | None
    grade_after: float | None


class _SourceRow(msgspec.Struct):
    episode_id: str
    made_by: str
    try_number: int
    below: int | None


@contextmanager
def fold_rows(state: LabState, only: Iterable[str] | None = None) -> Iterator[Queries]:
    """Yields queries for the episodes' rows as they are now. They last as long as the block."""
    with (
        RowFile(_EpisodeRow) as episodes,
        RowFile(_TryRow) as tries,
        RowFile(_CorrectionRow) as corrections,
        RowFile(_SourceRow) as sources,
    ):
        for id_ in state.episodes if only is None else sorted(only):
            episode = state.episodes[id_]
            episodes.append(_episode_row(state.specs[id_], episode))
            for one in episode.tries:
                tries.append(_try_row(one))
            for correction in episode.logged_corrections:
                corrections.append(_correction_row(id_, correction))
            for source in state.submission_sources(id_) if episode.tries else ():
                sources.append(_SourceRow(id_, *source))
        yield {
            "episodes": episodes.query(),
            "tries": tries.query(),
            "corrections": corrections.query(),
            "submission_sources": sources.query(),
        }


def _episode_row(spec: EpisodeSpec, episode: Episode) -> _EpisodeRow:
    regraded = episode.current.regraded if episode.tries else None
    return _EpisodeRow(
        episode_id=spec.id,
        plan_rank=episode.plan_rank,
        planned_at=episode.planned_at,
        sweep_ids=episode.sweep_ids,
        spec=spec,
        imported=episode.imported,
        status=episode.shown_status(is_live=True),
        status_if_not_live=episode.shown_status(is_live=False),
        tries=len(episode.tries),
        regraded_by=regraded.start.task_digest if regraded else None,
        excluded=episode.is_excluded,
        disputed=episode.is_disputed,
        disqualified=episode.is_disqualified,
    )


def _try_row(one: Try) -> _TryRow:
    regraded, grade, outcome = one.regraded, one.latest_grade, one.latest_outcome
    counted, metering = regraded or one, one.metering
    claimed_models = one.ending.models if one.ending else None
    bests = (one.best.score if one.best else None, one.best_reported)
    error = grade.error if grade and grade.error else counted.last_error
    return _TryRow(
        episode_id=one.spec.id,
        try_number=one.start.try_number,
        sweep_id=one.start.sweep,
        started_at=one.started_at,
        finished_at=one.sealed_at,
        resumes=one.resumes,
        restored_in_part=one.is_restored_in_part,
        used_sec=one.t,
        used_n_submissions=one.submissions + one.reported_points,
        usage=metering.total,
        used_n_total_tokens=one.usage.n_total_tokens,
        usage_evidence=metering.evidence,
        model_calls=metering.calls,
        unmetered_calls=metering.unmetered_calls,
        reported_n_total_tokens=metering.own_count.n_total_tokens,
        reported_cost_usd=metering.own_count.cost_usd,
        served_models=metering.models if metering.calls else claimed_models,
        best=max((score for score in bests if score is not None), default=None),
        ending=one.ending,
        original_reward=one.grade.reward if one.grade else None,
        regrades=sum(regrading.grade is not None for regrading in one.regradings),
        reward=one.latest_reward,
        rewards=one.latest_rewards,
        cause=outcome.cause if outcome else None,
        category=outcome.category if outcome else None,
        scorer_error=error if one.latest_reward is None else None,
        grading=_grading(one),
        ending_index=one.ending_index,
        regrade_index=regraded.start_index if regraded else None,
        grade_index=counted.grade_index,
    )


def _grading(one: Try) -> _Grading:
    rules, grade, rewards = one.spec.rules, one.latest_grade, one.latest_rewards
    score, is_valid, category = _corrected_grade(one)
    return _Grading(
        submission=grade.submission if grade else None,
        score=score,
        is_valid=is_valid,
        category=category,
        passing_rewards=[
            reward
            for reward in sorted({0.0, *rewards.values()})
            if is_success(reward, is_valid_reward(reward, rules), rules)
        ],
        zero_is_valid=is_valid_reward(0.0, rules),
        all_pass=passes(rewards),
        any_passes=any(reward >= PASS_MARK for reward in rewards.values()),
        is_void=_is_void(one),
    )


def _corrected_grade(one: Try) -> tuple[float | None, bool, str | None]:
    """The score, whether it is valid, and the category, put right where a 0 meant no result."""
    rules, grade, outcome = one.spec.rules, one.latest_grade, one.latest_outcome
    category = outcome.category if outcome else None
    if grade is None or grade.reward != 0 or grade.valid:
        return one.latest_reward, bool(grade and grade.valid), category
    # The judge takes the highest score, so the 0 of an invalid submission beats a negative one.
    takes_highest = rules and rules.counts == "best" and rules.final_scorer is None
    if takes_highest and not one.regraded and (score := one.best_negative) is not None:
        return score, True, None if is_success(score, True, rules) else category
    # Format 1 logged this 0 as a success where the threshold is negative.
    if one.spec.evidence == "judged" and category is None:
        category = "invalid_submission" if one.submissions else "no_submission"
    return grade.reward, False, category


def _is_void(one: Try) -> bool:
    """Whether a Harbor verifier's rewards say nothing of the agent."""
    if (ending := one.ending) is None:
        return False
    # A live trial that is cut off is tried again whatever it scored.
    if one.spec.evidence == "reported" and ending.cause in OUTAGES:
        return True
    return not one.regraded and (bool(ending.unverified_step) or ending.cause == "verifier")


def _correction_row(episode_id: str, correction: LoggedCorrection) -> _CorrectionRow:
    before = after = correction.reward_before
    kind = correction_kind(correction.body)
    if correction.regrading and (grade := correction.regrading.grade):
        after = grade.reward
    elif correction.regrading:
        kind = "regrade unfinished"
    return _CorrectionRow(episode_id, correction.chain_index, kind, before, after)
