import asyncio
import shutil
import signal
import time
from contextlib import suppress

import pytest

from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NoAnswerError
from scoreledger.ledger.store.jetstream import ensure_stream, last_sequence, send
from scoreledger.ledger.store.log import append
from tests.support.cable import Cable
from tests.support.cluster import has_logged, http_get, seats_of
from tests.support.faults import STEADY_AGENT, check_log
from tests.support.processes import until


def detach(cluster, episodes):
    project = cluster.project
    flags = ("-n", episodes, "--detach", *project.local(STEADY_AGENT))
    cluster.cli("submitter", "run", task := project.task(), *flags)
    shutil.rmtree(project.root / task)


def told_since(project, moment):
    return {one["attempt"] for one in project.notes("told") if one["at"] > moment}


@pytest.mark.thorough
def test_a_sweep_outlives_the_leader_a_judge_and_a_worker(deploy, project):
    cluster = deploy(3)
    judges = [cluster.judge(), cluster.judge()]
    workers = [cluster.worker("--slots", 2) for _ in range(3)]
    detach(cluster, 9)
    until(lambda: len({one["attempt"] for one in project.notes("told") if one["n"]}) == 6)
    assert "lab" in seats_of(judges[0]) and seats_of(judges[1])
    stream = cluster.stream_info()
    assert stream["config"]["num_replicas"] == 3

    cluster.kill_server(stream["cluster"]["leader"])
    judges[0].kill()
    workers[0].kill()
    killed_at = time.time()
    until(lambda: len(told_since(project, killed_at + 1)) >= 4, 100)
    (project.root / "finish").touch()
    until(lambda: has_logged(judges[1], "sealed"), 100)

    check_log(cluster, 9)
    assert seats_of(judges[1]) == list(names.PARTITIONS)
    assert "one more failure stops" in cluster.cli("reader", "doctor", code=1).out
    starts = project.notes("starts")
    orphans = {one["attempt"] for one in starts if one["worker"].endswith("worker1")}
    moved = [one for one in starts if one["attempt"] in orphans and one["resumed"]]
    assert len(orphans) == 2 and {one["attempt"] for one in moved} == orphans
    assert all(one["step"] > 0 for one in moved)


@pytest.mark.thorough
async def test_only_a_leader_is_believed_on_where_the_log_ends(deploy):
    """A replica that was cut off answers too, with an end that would look like a lost tail."""

    async def answers_with_no_leader(link):
        with suppress(NoAnswerError):
            info = await send(link, f"$JS.API.STREAM.INFO.{names.EVENTS}", b"")
            return not info.cluster.leader

    cluster = deploy(3)
    async with cluster.link("judge") as link, asyncio.timeout(90):
        await ensure_stream(link, names.EVENTS)
        last = await append(link, "chain", b"first", 0)
        group = (await asyncio.to_thread(cluster.stream_info))["cluster"]
        cluster.kill_server(group["leader"])
        cluster.kill_server(group["replicas"][0]["name"])
        while not await answers_with_no_leader(link):
            await asyncio.sleep(0.1)

        asking = asyncio.create_task(last_sequence(link))
        await asyncio.sleep(0.5)
        assert not asking.done()
        cluster.start_server(group["leader"])
        assert await asking == last


@pytest.mark.thorough
def test_a_worker_that_was_cut_off_writes_nothing_stale(lab, project):
    with Cable(lab.ports) as cable:
        cut_off = lab.worker(SCORELEDGER_LAB=cable.url)
        detach(lab, 1)
        until(lambda: len(project.notes("told")) > 1)
        cable.cut()
        lab.worker()
        until(lambda: any(one["worker"].endswith("worker2") for one in project.notes("told")))
        cable.mend()
        until(lambda: "another worker has taken it over" in cut_off.err)
        (project.root / "finish").touch()
        until(lambda: has_logged(lab.first_judge, "sealed"))
        assert len(lab.rows("status", "--workers")) == 2

    events = check_log(lab, 1)
    assert [event["type"] for event in events].count("episode.resumed") == 1
    workers = [one["worker"] for one in project.notes("told")]
    assert workers == sorted(workers)  # the first was told nothing once the second had begun


@pytest.mark.thorough
def test_judges_come_go_and_freeze_without_an_agent_noticing(lab, project):
    first = lab.first_judge
    lab.worker()
    detach(lab, 4)
    until(lambda: len(told_since(project, 0)) == 4)
    second = lab.judge()
    until(lambda: sorted(seats_of(first) + seats_of(second)) == sorted(names.PARTITIONS))

    first.send_signal(signal.SIGSTOP)
    until(lambda: len(seats_of(second)) == len(names.PARTITIONS))
    first.send_signal(signal.SIGCONT)
    until(lambda: "scoreledger_replays_total 1.0" in http_get(first, "/metrics")[1])
    until(lambda: http_get(first, "/health")[0] == 200)
    second.send_signal(signal.SIGTERM)
    second.finish()
    left_at = time.time()
    until(lambda: len(told_since(project, left_at)) == 4)
    (project.root / "finish").touch()
    until(lambda: has_logged(first, "sealed"))

    check_log(lab, 4)
    assert len(project.notes("starts")) == 4
