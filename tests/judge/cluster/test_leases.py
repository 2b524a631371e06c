from hypothesis import given
from hypothesis import strategies as st

from scoreledger.judge.cluster.partition_leases import PartitionTable
from scoreledger.ledger.store.names import PARTITIONS

STEPS = st.tuples(st.sampled_from("abcd"), st.sampled_from(["beat", "beat", "settle", "die"]))


@given(st.lists(STEPS, max_size=40))
def test_no_partition_is_ever_served_twice_and_in_the_end_all_are_shared_out(steps):
    table, serving = PartitionTable(), {}

    def take(judge, step):
        if step == "die":
            serving.pop(judge, None)
            table.evict(judge)
        elif step == "beat":
            table.beat(judge, serving.setdefault(judge, set()))
        elif judge in serving:
            serving[judge] = table.held_by(judge) & table.assigned_to(judge)
        partitions = [partition for own in serving.values() for partition in own]
        assert len(partitions) == len(set(partitions))

    for judge, step in [*steps, ("a", "beat")]:
        take(judge, step)
    for step in ("settle", "beat", "beat", "settle"):
        for judge in list(serving):
            take(judge, step)
    sizes = [len(own) for own in serving.values()]
    assert sum(sizes) == len(PARTITIONS) and max(sizes) - min(sizes) <= 1
