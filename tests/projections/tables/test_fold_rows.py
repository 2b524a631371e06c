"""The tables show what the fold decided, also where events alone would suggest otherwise."""

import pytest
from msgspec.structs import replace

from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import Pacing, Place, RetryPolicy
from tests.support.logs import NOTES, SPEC, Log, graded, started, submission, verdict
from tests.support.tables import database_of

BEGUN = [started(), ev.AgentStarted(0)]
SCORED = [submission(0, 1), verdict(0, 5), submission(1, 2), verdict(1, 3)]
SEALED = [ev.AgentEnded(3, "completed"), graded(5, 0), ev.EpisodeSealed("completed", None)]


def regrade(version, *scores, counted=None):
    yield ev.Regrade("", "Ana", version, task_digest=version, rules=SPEC.rules)
    for n, score in enumerate(scores):
        yield ev.RegradeVerdict(n, score, True, None, NOTES.ref)
    if counted is not None:
        outcome = {"notes_ref": NOTES.ref, "cause": "completed", "category": None}
        yield ev.RegradeGraded(reward=scores[counted], submission=counted, valid=True, **outcome)


def plan(log, spec):
    log.add(f"sweep.{spec.id}", ev.SweepPlanned(spec.id, 1, RetryPolicy(), Pacing()))
    log.add(f"sweep.{spec.id}", ev.SweepEpisode(spec))


def test_only_the_last_finished_regrade_counts():
    regrades = [*regrade("a", 7, 6, counted=0), *regrade("b", 1, 2, counted=1), *regrade("c", 9)]
    rows = database_of(Log(*BEGUN, *SCORED, *SEALED, *regrades)).rows
    query = "SELECT reward, original_reward, regrades, regraded_by FROM episodes"
    assert rows(query).values == [(2, 5, 2, "b")]
    assert rows("SELECT score, original_score FROM submissions").values == [(1, 5), (2, 3)]
    assert rows("SELECT kind, grade_before, grade_after FROM corrections").values == [
        ("regraded", 5, 7),
        ("regraded", 7, 2),
        ("regrade unfinished", 2, 2),
    ]


def test_a_fork_has_the_submissions_of_the_try_that_it_came_from():
    snapshot = ev.Snapshot(1, 0, "", None, None, None, 0, 0)
    cut_off = [ev.AgentEnded(3, "provider"), graded(5, 0), ev.EpisodeSealed("provider", "provider")]
    retry = [started(1, 1), ev.AgentStarted(0), submission(0, 1), verdict(0, 99)]
    log = Log(*BEGUN, *SCORED[:2], snapshot, *SCORED[2:], *cut_off, *retry)
    plan(log, fork := replace(SPEC, id="fork", fork=Place("e", 4)))
    [origin] = database_of(log).state.origins(fork)
    start = replace(started(spec=fork), sweep="fork", origin=origin)
    for body in (start, ev.AgentStarted(1), submission(1, 2), verdict(1, 4)):
        log.add("episode.fork", body)
    found = database_of(log).rows("SELECT episode_id, score, inherited FROM submissions")
    assert found.values == [("e", 99, False), ("fork", 5, True), ("fork", 4, False)]


@pytest.mark.parametrize("is_after_resume", [False, True])
def test_files_are_lost_only_by_a_resume(is_after_resume):
    resume = [ev.EpisodeInterrupted(0, "stopped"), ev.EpisodeResumed("s", 1, "")]
    warning = ev.WarningLogged(0, "", "sidecars_restarted", NOTES.ref)
    log = Log(*BEGUN, *([*resume, warning] if is_after_resume else [warning, *resume]))
    found = database_of(log).rows("SELECT restored_in_part FROM episodes")
    assert found.values == [(is_after_resume,)]


@pytest.mark.parametrize(("is_live", "status"), [(True, "running"), (False, "interrupted")])
def test_each_episode_has_the_status_that_the_fold_gives_it(is_live, status):
    plan(log := Log(*BEGUN), replace(SPEC, id="imported", evidence="imported"))
    log.add("episode.imported", ev.EpisodeImported(tool="harbor", trial="t", has_result=False))
    log.add("episode.imported", ev.EpisodeCancelled())
    database = database_of(log, is_live=is_live)
    folded = [one.shown_status(is_live=is_live) for one in database.state.episodes.values()]
    shown = [one for (one,) in database.rows("SELECT status FROM episodes").values]
    assert shown == folded == [status, "interrupted"]
