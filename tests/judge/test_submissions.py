"""Admit, score while logging, log, reply."""

import asyncio

import pytest

from scoreledger.errors import StoreError
from scoreledger.judge import episode, submissions, writer
from scoreledger.judge import protocol as p
from scoreledger.judge.scoring.scorer import Scorer
from scoreledger.ledger import events as ev
from tests.support.judge import until


@pytest.fixture
def always_quick(monkeypatch):
    """However busy the machine is."""
    monkeypatch.setattr(submissions, "_QUICK_SEC", 3600)


async def test_a_submission_is_on_disk_while_it_is_scored_and_a_verdict_before_it_is_told(
    lab, always_quick
):
    runner = await lab.run(limits={"submissions": 3})
    async with runner.scorer_hung() as waiting:
        assert len(await runner.logged(ev.Submission)) == 1
        assert not await runner.logged(ev.Verdict)
    told = await waiting
    assert (told.n, told.score, told.best, told.remaining) == (0, 1, 1, 2)
    assert [verdict.score for verdict in await runner.logged(ev.Verdict)] == [1]


async def test_a_quick_verdict_shares_the_append_of_its_submission(lab, always_quick):
    runner = await lab.run()
    await runner.submit(1)
    await runner.submit(2)
    (submission, one), (verdict, other) = (await lab.on_disk(runner.spec.id))[-2:]
    assert (submission.type, verdict.type, one) == ("submission", "verdict", other)


async def test_a_submission_does_not_wait_for_a_quick_scorer_that_turns_slow(lab, monkeypatch):
    runner = await lab.run()
    with monkeypatch.context() as patch:
        patch.setattr(submissions, "_QUICK_SEC", 3600)
        await runner.submit(1)
    async with runner.scorer_hung():
        assert len(await runner.logged(ev.Submission)) == 2


async def test_a_submission_is_logged_though_its_scorer_cannot_run(lab, always_quick, monkeypatch):
    async def fail(*_):
        raise StoreError("no engine")

    runner = await lab.run()
    await runner.submit(1)
    monkeypatch.setattr(Scorer, "judge", fail)
    with pytest.raises(StoreError, match="no engine"):
        await runner.submit(2)
    assert len(await runner.logged(ev.Submission)) == 2


async def test_a_verdict_is_not_told_while_the_append_of_its_submission_waits(lab, monkeypatch):
    async def is_scored():
        return lab.judge._log.state.episodes[runner.spec.id].current.best

    runner, may_write = await lab.run(), asyncio.Event()
    monkeypatch.setattr(writer.WriteLease, "held", lambda _: may_write.wait())
    waiting = asyncio.create_task(runner.submit(1))
    await until(is_scored)
    assert not await runner.logged(ev.Submission) and not waiting.done()
    may_write.set()
    assert (await waiting).score == 1
    assert len(await runner.logged(ev.Submission | ev.Verdict)) == 2


async def test_a_runner_whose_epoch_is_over_submits_nothing(lab, monkeypatch):
    first = await lab.run()
    await first.ask(p.Interrupt, None)
    assert await first.submit(1) == p.Stale(replaced=False)

    second = await first.rival().start()
    assert await first.submit(2) == p.Stale(replaced=True)

    monkeypatch.setattr(episode, "_TAKEOVER_AFTER_SEC", 0)
    third = await second.rival().start()
    assert await second.submit(3) == p.Stale(replaced=True)
    assert (await third.submit(4)).n == 0
    assert len(await third.logged(ev.Submission)) == 1


async def test_an_epoch_that_ends_while_a_blob_is_fetched_admits_nothing(lab):
    runner = await lab.run()
    stored = await lab.store(b"1")
    refused, _ = await asyncio.gather(runner.submit(stored), runner.ask(p.Interrupt, None))
    assert refused == p.Stale(replaced=False)
    assert not await runner.logged(ev.Submission)


@pytest.mark.parametrize(
    ("why", "limits", "usage", "t"),
    [
        ("quota", {"submissions": 1}, ev.Usage(), 0),
        ("time", {"time_sec": 300}, ev.Usage(), 300),
        ("tokens", {"tokens": 10}, ev.Usage(n_input_tokens=6, n_output_tokens=4), 0),
        ("cost", {"cost_usd": 0.5}, ev.Usage(cost_usd=0.5), 0),
    ],
)
async def test_a_spent_budget_refuses(lab, why, limits, usage, t):
    runner = await lab.run(limits=limits)
    assert (await runner.submit(1)).score == 1
    await runner.ask(p.ReportUsage, "usage", usage)
    runner.t = t
    assert await runner.submit(2) == p.Refused(why, used=1)
    assert await runner.submit(p.Stored("0" * 64)) == p.Refused(why, used=1)  # never stored
    assert len(await runner.logged(ev.Submission)) == 1


async def test_a_submission_that_comes_too_soon_is_told_how_long_to_wait(lab):
    runner = await lab.run(min_interval_sec=200)
    await runner.submit(1)
    refused = await runner.submit(2)
    assert refused.why == "too_soon" and 0 < refused.retry_after_sec <= 200
    runner.t = 400
    assert (await runner.submit(3)).n == 1


@pytest.mark.parametrize("plan", [{"feedback": False}, {"spec": {"evidence": "reported"}}])
async def test_a_task_that_gives_no_feedback_refuses(lab, plan):
    runner = await lab.run(**plan)
    assert await runner.submit(1) == p.Refused("no_feedback", used=0)


async def test_only_a_running_agent_submits(lab):
    runner = await lab.plan()
    await runner.open()
    assert await runner.submit(1) == p.Refused("ended", used=0)
    await runner.ask(p.Begin)
    told = await runner.submit(2, "early")
    await runner.end()
    assert await runner.submit(3) == p.Refused("ended", used=1)
    assert await runner.submit(2, "early") == told


async def test_the_size_on_the_log_is_the_one_that_the_judge_measured(lab):
    runner, large = await lab.run(), b"size " + bytes(3 * 2**20)
    assert (await runner.submit(await lab.store(large))).score == len(large)
    await runner.submit("12345")
    assert [one.size for one in await runner.logged(ev.Submission)] == [len(large), 5]


async def test_a_repeated_request_has_its_effect_once(lab):
    runner = await lab.run(limits={"submissions": 2})
    first, *others = await asyncio.gather(*(runner.submit(5, "same") for _ in range(3)))
    assert others == [first, first]
    assert await runner.submit(6, "same") == p.Refused("key_reused", used=1)
    async with runner.scorer_hung() as waiting:
        # With the quota spent and the scorer busy.
        assert await asyncio.wait_for(runner.submit(5, "same"), 30) == first
    await waiting
    assert [verdict.score for verdict in await runner.logged(ev.Verdict)] == [5, 1]


async def test_concurrent_submissions_get_their_own_verdicts_in_order_and_share_appends(lab):
    runner, scores = await lab.run(limits={"submissions": 40}), range(50, 0, -1)
    replies = await asyncio.gather(*map(runner.submit, scores))

    assert [(told.n, told.score) for told in replies[:40]] == list(enumerate(scores[:40]))
    assert replies[40:] == [p.Refused("quota", used=40)] * 10
    assert [verdict.n for verdict in await runner.logged(ev.Verdict)] == list(range(40))
    events = await lab.on_disk(runner.spec.id)
    assert len({append for event, append in events if event.type == ev.Submission.TYPE}) < 10


@pytest.mark.parametrize(
    ("content", "error", "rules"),
    [
        ("raise", "exception", {}),
        ("nan", "bad_result", {}),
        ("exit", "crash", {}),
        ("hoard", "memory", {"scorer_memory_mb": 256}),
        ("return time.sleep(600)", "timeout", {"scorer_timeout_sec": 2}),
    ],
)
async def test_a_scorer_that_fails_gives_no_score_and_scores_the_next(lab, content, error, rules):
    runner = await lab.run(**rules)
    failed, told = await asyncio.gather(runner.submit(content), runner.submit(3))
    assert (failed.score, failed.best, told.score) == (None, None, 3)
    assert failed.reason.startswith("not scored") and "42" not in failed.reason
    assert [verdict.error for verdict in await runner.logged(ev.Verdict)] == [error, None]
