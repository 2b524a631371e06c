"""Servers, judges and workers."""

from msgspec.structs import replace

from scoreledger.judge.cluster import work_dispatcher
from scoreledger.judge.cluster.partition_leases import PartitionTable
from scoreledger.lab.cluster_config import parse_nodes
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.ledger.fold.lab import LabState
from scoreledger.runner.workers.queue_sweep import parse_labels
from tests.limits.table import is_the_most, lower, row
from tests.support.logs import SPEC, Log


@row("Servers of `configure`")
def test_servers(limit):
    is_the_most(lambda count: parse_nodes([f"{n}.example" for n in range(count)]), limit)


@row("Judges that hold a seat")
def test_judges(limit):
    roster, judges = PartitionTable(), [f"judge-{n}" for n in range(limit + 1)]
    for judge in judges:
        roster.beat(judge, set())
    assert sorted(len(roster.assigned_to(judge)) for judge in judges) == [0] + [1] * limit


@row("Labels of a worker or a sweep")
def test_labels(limit):
    count, chars = limit
    is_the_most(lambda n: parse_labels(map(str, range(n))), count)
    is_the_most(lambda n: parse_labels(["x" * n]), chars)


@row("A sweep's episodes on the queue")
def test_queue(monkeypatch, limit):
    lower(monkeypatch, work_dispatcher, "_MOST_QUEUED", limit, 2)
    log, state = Log(), LabState()
    log.add("sweep.long", ev.SweepPlanned("long", 3, RetryPolicy(), Pacing()))
    for name in "abc":
        log.add("sweep.long", ev.SweepEpisode(replace(SPEC, id=name)))
    log.add("sweep.long", ev.SweepDetached(request=""))
    for record in log.records:
        state.apply(record.event())
    waiting = work_dispatcher._DetachedSweep(state, "long")
    assert (len(waiting.due(100)), waiting.schedule.left) == (2, 3)
