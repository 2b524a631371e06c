"""A judge's start, its failures and its end, and what the next judge makes of the log."""

import asyncio
import threading

import pytest

from scoreledger.errors import InputError, StoreError, VerificationError
from scoreledger.judge import checkpointer, episode
from scoreledger.judge import protocol as p
from scoreledger.lab.trusted_folders import is_trusted
from scoreledger.ledger import events as ev
from tests.support.judge import until

HALVES = "def grade(path): return {'reward': float(path.read_text()) / 2}"
STAGES = ["started", "one logged", "two logged", "one scored", "both scored", "ended", "graded"]


async def die_at(lab, runner, stage):
    """Leaves the log as a judge would that died then. The agent submits 8 and 6."""
    await lab.kill_judge()
    log = await lab.writer()
    eight, six, notes = log.salted(b"8"), log.salted(b"6"), log.salted(b"{}")
    events = [
        (ev.Submission(1, 0, "first", 1, eight.ref), eight),
        (ev.Submission(2, 1, "second", 1, six.ref), six),
        (ev.Verdict(0, 8, True, None, notes.ref), notes),
        (ev.Verdict(1, 6, True, None, notes.ref), notes),
        (ev.AgentEnded(3, "completed"),),
        (ev.EpisodeGraded(reward=4, submission=0, valid=True, notes_ref=notes.ref), notes),
    ]
    for event in events[: STAGES.index(stage)]:
        log.stage(ev.episode_chain(runner.spec.id), *event)
    await log.flush_all()


@pytest.mark.parametrize("stage", STAGES)
async def test_a_runner_that_repeats_its_requests_notices_no_new_judge(lab, stage):
    runner = await lab.run(final=HALVES)
    await die_at(lab, runner, stage)
    await lab.start_judge()

    told = await asyncio.gather(runner.submit(8, "first"), runner.submit(6, "second"))
    assert [(one.n, one.score, one.best) for one in told] == [(0, 8, 8), (1, 6, 8)]
    outcome = await runner.end()
    assert (outcome.reward, outcome.submissions, outcome.category) == (4, 2, None)


async def test_a_new_judge_scores_what_was_logged_with_no_runner_asking(lab):
    runner = await lab.run()
    await die_at(lab, runner, "two logged")
    await lab.start_judge()
    assert [one.score for one in await runner.wait_for(ev.Verdict, 2)] == [8, 6]


@pytest.mark.parametrize("stage", ["ended", "graded"])
async def test_a_new_judge_seals_what_had_ended_with_no_runner_asking(lab, stage):
    runner = await lab.run(final=HALVES)
    await die_at(lab, runner, stage)
    await lab.start_judge()
    assert await runner.wait_for(ev.EpisodeSealed) == [ev.EpisodeSealed("completed", None)]
    assert (await runner.rival().open()).reward == 4


async def test_a_new_judge_scores_the_artifact_that_an_ending_names(lab):
    runner = await lab.run(artifact="/app/answer")
    artifact = await lab.store(b"9")
    await lab.kill_judge()
    log = await lab.writer()
    ended = ev.AgentEnded(1, "completed", artifact_ref=artifact.ref, artifact_size=1)
    log.stage(ev.episode_chain(runner.spec.id), ended)
    await log.flush_all()
    await lab.start_judge()
    assert [one.reward for one in await runner.wait_for(ev.EpisodeGraded)] == [9]


async def test_a_new_judge_that_has_nothing_left_to_score_still_names_the_runtime(lab):
    runner = await lab.run()
    await die_at(lab, runner, "ended")
    await lab.start_judge()
    [grade] = await runner.wait_for(ev.EpisodeGraded)
    assert grade.reward == 8 and grade.runtime.startswith("python==")


async def test_a_lab_that_is_not_trusted_runs_no_scorer_until_a_runner_asks(
    lab, monkeypatch, tmp_path
):
    runner = await lab.run()
    await die_at(lab, runner, "one logged")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    assert not is_trusted(lab.folder)
    await lab.start_judge()
    dispute = ev.Dispute("dispute", "me", "a doubt", is_open=True)
    with pytest.raises(InputError, match="has not finished"):
        await lab.ask(p.Mark(runner.spec.id, dispute))

    await (await lab.run()).end()  # by which time a recovery would have begun
    assert not (lab.folder.scorers / runner.spec.id).exists()
    assert not await runner.logged(ev.Verdict)
    assert (await runner.submit(8, "first")).score == 8


async def test_a_judge_that_leaves_closes_epochs_stops_scorers_and_signs_the_whole_log(lab):
    runner = await lab.run()
    await runner.submit(1)
    await lab.stop_judge()
    [*_, (last, _)] = events = await lab.on_disk(runner.spec.id)
    assert isinstance(last.body, ev.EpisodeInterrupted)
    assert not list(lab.folder.scorers.iterdir())
    before = 4  # the lab's creation and series key, and the plan with its episode
    assert lab.folder.read_checkpoint().checkpoint.size == before + len(events)


async def test_a_silent_runner_loses_its_epoch_and_its_scorer(lab, monkeypatch):
    runner = await lab.run()
    await runner.submit(1)
    assert await runner.rival().open() == p.Busy()
    monkeypatch.setattr(episode, "_ABANDONED_AFTER_SEC", 0)
    await runner.wait_for(ev.EpisodeInterrupted)
    await until(lambda: asyncio.to_thread(lambda: not list(lab.folder.scorers.iterdir())))
    assert await runner.ask(p.Heartbeat) == p.Stale(replaced=False)


async def test_a_request_that_fails_stops_no_other_episode(lab):
    broken, sound = await lab.run(), await lab.run()
    with pytest.raises(VerificationError):
        await broken.submit(p.Stored("0" * 64))
    assert (await sound.submit(1)).score == 1


async def test_a_judge_whose_write_lost_to_another_only_repeats_that_failure(lab):
    runner, other = await lab.run(), await lab.run()
    rival = await lab.writer()
    rival.stage(ev.episode_chain(runner.spec.id), ev.Clock(5))
    await rival.flush_all()
    for one in (runner, other):
        with pytest.raises(StoreError, match="ConflictError"):
            await one.submit(1)

    await lab.stop_judge()
    await lab.start_judge()
    assert (await runner.submit(2)).n == 0


async def test_a_judge_that_cannot_open_the_log_tells_its_callers_why(lab):
    await lab.stop_judge()
    lab.folder.private_key.write_text("not a key")
    with pytest.raises(VerificationError, match="missing or damaged"):
        await lab.start_judge()


async def test_a_checkpoint_whose_writing_was_cancelled_does_not_replace_a_later_one(
    lab, monkeypatch
):
    await lab.kill_judge()
    log, write = await lab.writer(), checkpointer.replace_file
    await (keeper := checkpointer.Checkpointer(lab.folder, log)).open_log()
    begun, overtaken, ended = (threading.Event() for _ in range(3))

    def slow_at_first(*arguments):
        if begun.is_set():
            write(*arguments)
            overtaken.set()
        else:
            begun.set()
            overtaken.wait(0.5)
            write(*arguments)
            ended.set()

    async def log_and_refresh():
        log.stage(ev.LAB_CHAIN, ev.Reveal(()))
        await log.flush_all()
        await keeper.refresh()

    monkeypatch.setattr(checkpointer, "replace_file", slow_at_first)
    size = lab.folder.read_checkpoint().checkpoint.size
    first = asyncio.create_task(log_and_refresh())
    await asyncio.to_thread(begun.wait, 30)
    first.cancel()
    await log_and_refresh()
    await asyncio.to_thread(ended.wait, 30)
    assert lab.folder.read_checkpoint().checkpoint.size == size + 2


async def test_a_receipt_is_logged_once_and_only_for_a_checkpoint_that_binds_heads(lab):
    unbound = lab.folder.read_checkpoint().text
    receipt = ev.Receipt((await lab.ask(p.GetCheckpoint())).text, (b"a timestamp",), ())
    with pytest.raises(InputError, match="not for a checkpoint of this lab"):
        await lab.ask(p.LogReceipt(ev.Receipt(unbound, (), ())))
    await lab.ask(p.LogReceipt(receipt))
    await lab.kill_judge()
    await lab.start_judge()
    await lab.ask(p.LogReceipt(receipt))
    assert len((await lab.writer()).state.receipts) == 1
