import msgspec
import pytest

from scoreledger.errors import VerificationError
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import Limits, Pacing, Place, RetryPolicy
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import sweep_groups
from tests.support.logs import NOTES, SPEC, Log, graded, started, submission, verdict

BEGUN = [started(), ev.AgentStarted(0)]
SCORED = [*BEGUN, submission(0, 1), verdict(0, 5), submission(1, 2), verdict(1, 3)]
ENDED = [*SCORED, ev.AgentEnded(3, "completed")]
LEFT_ARTIFACT = [*BEGUN, ev.AgentEnded(60, "timeout", artifact_ref="the artifact")]
INTERRUPTED = [*SCORED, ev.EpisodeInterrupted(9, "silent")]
RESUMED = [*INTERRUPTED, ev.EpisodeResumed("s", 1, "")]


def fold(bodies):
    state = LabState()
    for record in Log(*bodies).records:
        state.apply(record.event())
    return state.episodes["e"]


def sealed(cause):
    return [*ENDED, graded(5, 0), ev.EpisodeSealed(cause, None)]


REGRADING = [
    *sealed("completed"),
    ev.Regrade("", "Ana", "why", task_digest="", rules=SPEC.rules),
    ev.RegradeVerdict(0, 1, True, None, NOTES.ref),
]
RICH = ev.Origin(source=Place("e", 0), best=ev.Scored(0, 99, True))


def regraded(reward, n):
    return ev.RegradeGraded(
        reward=reward, submission=n, notes_ref=NOTES.ref, cause="completed", category=None
    )


def test_a_resumed_try_keeps_its_clock_quota_and_best():
    current = fold(RESUMED).current
    assert (current.t, current.best.score, current.refusal(10)) == (9, 5, "quota")


def test_a_retry_starts_afresh_and_keeps_the_try_before():
    first, second = fold([*sealed("provider"), started(1, 1)]).tries
    assert (first.grade.reward, second.submissions, second.t) == (5, 0, 0)


@pytest.mark.parametrize(
    ("bodies", "rule"),
    [
        ([*SCORED, submission(2, 9)], "quota"),
        ([*BEGUN, submission(0, 1), submission(1, 1.5)], "too_soon"),
        ([*BEGUN, submission(0, 60)], "time"),
        ([*BEGUN, ev.UsageReported(1, "", ev.Usage(100)), submission(0, 2)], "tokens"),
        ([*SCORED, verdict(1, 9)], "one verdict"),
        ([*RESUMED, ev.Clock(8)], "never runs backwards"),
        ([*INTERRUPTED, ev.Clock(10)], "only within its epoch"),
        ([*SCORED, ev.EpisodeResumed("s", 1, "")], "one epoch is open"),
        ([*ENDED, graded(99, 0)], "that submission's score"),
        ([*ENDED, graded(3, 1)], "the submission that counts"),
        ([*BEGUN, ev.AgentEnded(1, "completed"), graded(1, None)], "without a submission"),
        ([*SCORED, ev.AgentEnded(3, "timeout", artifact_ref="a")], "where nothing was submitted"),
        ([*BEGUN, ev.AgentEnded(1, "completed"), submission(0, 1)], "only a running agent"),
        ([*LEFT_ARTIFACT, submission(0, 60)], "only its artifact"),
        ([*LEFT_ARTIFACT, graded(0, None)], "waits for every verdict"),
        ([*sealed("completed"), started(1, 1)], "a cause that its plan declares"),
        ([*sealed("completed"), graded(5, 0)], "takes no more events"),
        ([*SCORED, ev.Exclusion("", "Ana", "why", True)], "only a finished episode"),
        ([*sealed("completed"), ev.Redaction("", "Ana", "why", (), ())], "another chain"),
        ([*REGRADING, regraded(1, 0)], "waits for every verdict"),
        (
            [*REGRADING, ev.RegradeVerdict(1, 2, True, None, NOTES.ref), regraded(1, 0)],
            "that counts",
        ),
        ([msgspec.structs.replace(started(), origin=RICH)], "only what its source had"),
        ([started(spec=msgspec.structs.replace(SPEC, limits=Limits(9999)))], "not as planned"),
    ],
)
def test_even_a_signed_event_must_keep_the_rules(bodies, rule):
    fold(bodies[:-1])
    with pytest.raises(VerificationError, match=rule):
        fold(bodies)


def test_sweeps_are_grouped_once_until_a_plan_changes():
    log, state = Log(*BEGUN), LabState()
    edited = msgspec.structs.replace(SPEC, id="edited", task_digest="new")
    log.add("sweep.t", ev.SweepPlanned("sweep", 1, RetryPolicy(), Pacing()))
    log.add("sweep.t", ev.SweepEpisode(edited))
    log.add("lab", ev.SweepRepeated("s"))
    seen = []
    for record in log.records:
        state.apply(record.event())
        seen.append(sweep_groups(state))
    assert seen[2] is seen[4], "the episode's events change no group"
    assert [group.superseded for (group,) in seen[4:]] == [set(), set(), {"e"}, {"edited"}]
