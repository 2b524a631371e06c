import asyncio
import platform

import pytest

from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.ledger import events as ev

HALVES = "def grade(path): return {'reward': float(path.read_text()) / 2}"
RAISES = "def grade(path): raise KeyError"
NEGATES = "def grade(path): return {'reward': -float(path.read_text())}"

# The task, the submissions and the agent's ending; then the reward, its submission and category.
GRADES = {
    "best": ({}, [2, 7, 7, 3], "completed", (7, 1, None)),
    "last": ({"counts": "last"}, [7, 3], "completed", (3, 1, None)),
    "final scorer": ({"final": HALVES}, [8, 3], "completed", (4, 0, None)),
    "final scorer fails": ({"final": RAISES}, [8], "completed", (None, 0, "verifier")),
    "only null verdicts": ({"final": HALVES}, ["raise"], "completed", (None, 0, "verifier")),
    "below the threshold": ({"success_threshold": 5}, [4], "completed", (4, 0, "wrong_answer")),
    "invalid": ({}, ["invalid"], "completed", (0, 0, "invalid_submission")),
    "nothing submitted": ({}, [], "completed", (0, None, "no_submission")),
    "its own floor": ({"no_submission_reward": -9}, [], "timeout", (-9, None, "timeout")),
    "outage": ({}, [], "provider", (None, None, "provider")),
}


@pytest.mark.parametrize("name", GRADES)
async def test_a_grade_follows_from_the_verdicts(lab, name):
    task, submissions, cause, expected = GRADES[name]
    runner = await lab.run(**task)
    for content in submissions:
        await runner.submit(content)
    outcome = await runner.end(cause)

    [grade], [seal] = await runner.logged(ev.EpisodeGraded), await runner.logged(ev.EpisodeSealed)
    assert (grade.reward, grade.submission, seal.category) == expected
    assert (outcome.reward, outcome.category) == (grade.reward, seal.category)
    assert grade.runtime == f"python=={platform.python_version()}"
    assert not list(lab.folder.scorers.iterdir())
    assert await runner.end("agent_crash") == outcome


@pytest.mark.parametrize(
    ("reward", "category"), [(1, None), (0.5, "wrong_answer"), (None, "verifier")]
)
async def test_a_reported_reward_is_graded_as_it_is(lab, reward, category):
    runner = await lab.run(spec={"evidence": "reported", "rules": None})
    outcome = await runner.end(reward=reward)
    [grade] = await runner.logged(ev.EpisodeGraded)
    assert (outcome.reward, outcome.category, grade.runtime) == (reward, category, None)


@pytest.mark.parametrize(("submissions", "reward"), [([], 9), ([2], 2)])
async def test_the_artifact_counts_only_if_nothing_was_submitted(lab, submissions, reward):
    runner = await lab.run(artifact="/app/answer")
    for content in submissions:
        await runner.submit(content)
    outcome = await runner.end(artifact=await lab.store(b"9"))
    assert (outcome.reward, outcome.submissions) == (reward, 1)


async def test_a_grade_waits_for_every_verdict(lab):
    runner = await lab.run()
    async with runner.scorer_hung() as waiting:
        ending = asyncio.create_task(runner.end())
        await runner.wait_for(ev.AgentEnded)
        assert not await runner.logged(ev.EpisodeGraded)
    assert (await waiting).score == (await ending).reward == 1


async def regrade(lab, runner, **task):
    start = ev.Regrade(request="regrade", author="me", reason="a fix", **await lab.task(**task))
    return p.Regrade(runner.spec.id, start)


@pytest.mark.parametrize(("final", "reward"), [(None, -2), (HALVES, 1)])
async def test_a_regrade_scores_every_submission_again_and_once(lab, final, reward):
    runner = await lab.run()
    for content in (7, 2, 5):
        await runner.submit(content)
    request = await regrade(lab, runner, scorer=NEGATES, final=final)
    with pytest.raises(InputError, match="has not finished"):
        await lab.ask(request)
    await runner.end()

    assert [(await lab.ask(request)).reward for _ in range(2)] == [reward, reward]
    assert [one.score for one in await runner.logged(ev.RegradeVerdict)] == [-7, -2, -5]
    assert [one.submission for one in await runner.logged(ev.RegradeGraded)] == [1]


async def test_a_regrade_by_a_broken_scorer_logs_nothing(lab):
    runner = await lab.run()
    await runner.submit(7)
    await runner.end()
    with pytest.raises(InputError, match="fails on submission 0"):
        await lab.ask(await regrade(lab, runner, scorer=RAISES))
    assert not await runner.logged(ev.Regrade)
