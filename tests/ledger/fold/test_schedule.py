import pytest
from msgspec.structs import replace

from scoreledger.ledger.episode_spec import EpisodeSpec, Limits, Pacing
from scoreledger.ledger.events import SweepPaused
from scoreledger.ledger.fold.schedule import Schedule, retry_wait_sec

SPEC = EpisodeSpec(
    id="",
    task="t",
    task_digest="",
    agent="a",
    agent_digest="",
    limits=Limits(1.0),
    executor="fake",
    isolation="none",
    evidence="simulated",
    agent_ref="",
)


def schedule_of(*streams, pause_after=5, **options):
    """Each letter is an episode, and the letters of one word are the steps of a stream."""
    specs = [
        replace(SPEC, id=step, predecessor=before)
        for stream in streams
        for before, step in zip((None, *stream), stream, strict=False)
    ]
    return Schedule(specs, pause_after, **options)


def start_due(schedule, most=100):
    due = schedule.due(most)
    for episode_id in due:
        schedule.start(episode_id)
    return "".join(due)


def settle(schedule, episode_id, cause="completed"):
    schedule.update(episode_id, cause, is_cancelled=False)


def test_episodes_start_in_the_plan_s_order_within_the_concurrency():
    schedule = schedule_of(*"abcd", concurrency=3)
    assert [start_due(schedule, 2), start_due(schedule), start_due(schedule)] == ["ab", "c", ""]
    settle(schedule, "b")
    assert (start_due(schedule), schedule.left) == ("d", 3)


@pytest.mark.parametrize("cause", ["completed", "timeout", "agent_crash", "verifier"])
def test_a_step_starts_when_the_one_before_is_settled(cause):
    schedule = schedule_of("abc", "xy")
    assert start_due(schedule) == "ax"
    settle(schedule, "a", cause)
    assert (start_due(schedule), schedule.lost_steps()) == ("b", [])
    assert [schedule.is_blocked(step) for step in "bcy"] == [False, True, True]


@pytest.mark.parametrize("cause", ["provider", "environment"])
def test_a_stream_stops_at_an_outage_until_a_later_try_finishes(cause):
    schedule = schedule_of("ab", "x")
    for episode_id in start_due(schedule):
        settle(schedule, episode_id, cause)
    assert (schedule.left, schedule.is_blocked("b"), schedule.lost_steps()) == (0, True, [cause])
    settle(schedule, "a")
    assert (start_due(schedule), schedule.lost_steps()) == ("b", [])


def test_a_fork_does_not_wait_for_a_step_of_another_sweep():
    assert Schedule([replace(SPEC, id="b", predecessor="a")], 5).due(1) == ["b"]


def test_a_retry_goes_to_the_back_and_keeps_its_stream_waiting():
    schedule = schedule_of("ab", "x", "y")
    assert start_due(schedule, 1) == "a"
    schedule.requeue("a")
    assert start_due(schedule) == "xya"


def test_news_of_an_active_episode_does_not_start_it_twice():
    schedule = schedule_of("a")
    start_due(schedule)
    schedule.update("a", None, is_cancelled=False)
    assert (start_due(schedule), schedule.left) == ("", 1)


def test_a_cancelled_episode_frees_its_place_and_can_be_revived():
    schedule = schedule_of("ab", "x", concurrency=1)
    assert start_due(schedule) == "a"
    schedule.update("a", None, is_cancelled=True)
    assert (start_due(schedule), schedule.left) == ("x", 1)
    settle(schedule, "x")
    schedule.update("a", None, is_cancelled=False)
    assert start_due(schedule) == "a"


def test_it_goes_on_from_what_the_log_has():
    settled = {"a": "completed", "p": "provider"}
    assert start_due(schedule_of("abc", "pq", "xy", "z", settled=settled, cancelled="x")) == "bz"


def test_only_outages_in_a_row_pause_the_sweep_and_the_first_pause_stands():
    schedule = schedule_of("a", pause_after=2)
    for cause in ("provider", "agent_crash", "provider"):
        schedule.count_try(cause)
    assert (schedule.pause, schedule.due(1)) == (None, ["a"])
    for cause in ("environment", "provider", "completed"):
        schedule.count_try(cause)
    assert (schedule.pause, schedule.due(1)) == (SweepPaused("environment", 2), [])


def test_only_a_provider_s_failure_waits_and_the_wait_doubles_up_to_ten_minutes():
    pacing = Pacing(retry_wait_sec=5)
    assert [retry_wait_sec("provider", n, pacing) for n in (0, 1, 2, 100)] == [5, 10, 20, 600]
    assert retry_wait_sec("environment", 3, pacing) == 0
