"""A scorer is held to the memory that it uses, whatever the machine's number of cores."""

import pytest

from scoreledger.judge.scoring.sandboxes import NoSandbox
from scoreledger.judge.scoring.scorer import Scorer
from scoreledger.ledger.episode_spec import Rules
from tests.support.sandboxes import Ground, skip_unless_available

SCORER = """
    import mmap, os, time

    def hold(megabytes, seconds=0):
        held = b"x" * (megabytes * 2**20)
        time.sleep(seconds)
        return 1

    def reserve(megabytes):
        return len(mmap.mmap(-1, megabytes * 2**20, flags=mmap.MAP_PRIVATE)) // 2**20

    def share(megabytes):
        shared = mmap.mmap(-1, megabytes * 2**20)
        for _ in range(megabytes):
            shared.write(b"x" * 2**20)
        time.sleep(600)

    def in_children(count, work):
        for _ in range(count):
            if os.fork() == 0:
                work()
                os._exit(0)
        return sum(os.wait()[1] == 0 for _ in range(count))

    def forks_of(megabytes):
        held = b"x" * (megabytes * 2**20)
        return in_children(4, lambda: time.sleep(0.7))

    def threads_after_numpy():
        import numpy
        numpy.ones((300, 300)) @ numpy.ones((300, 300))
        return len(os.listdir("/proc/self/task"))

    def grade(path):
        return {"reward": eval(path.read_text())}
"""
CASES = {
    "reserve(1024)": (1024, None),  # as OpenBLAS does, for each core
    "hold(64)": (1, None),
    "hold(130)": (None, "memory"),  # too briefly for anyone to see it
    "share(256)": (None, "memory"),
    "in_children(1, lambda: hold(130))": (None, "memory"),
    "forks_of(64)": (4, None),
    "os.cpu_count()": (1, None),
}
# In a container the kernel ends one child, and the scorer goes on. Its image has no numpy.
ON_THE_HOST = {
    "in_children(4, lambda: hold(64, 600))": (None, "memory"),
    "threads_after_numpy()": (1, None),
}


@pytest.mark.parametrize("kind", ["local", "bubblewrap", "docker"])
def test_memory_counts_when_it_is_used_and_not_when_it_is_reserved(project, kind):
    cases = CASES if kind == "docker" else CASES | ON_THE_HOST
    agent, rules = f"for text in {list(cases)}: submit(text)", {"scorer_memory_mb": 128}
    if kind == "local":
        task, flags = project.task(**rules, scorer_timeout_sec=20), project.local(agent)
    else:
        skip_unless_available(kind)
        ground = Ground(project, kind)
        task, flags = ground.task(**rules, scorer_timeout_sec=20), ground.flags(agent)
    project.write(f"{task}/tests/score.py", SCORER)
    project.cli("run", task, *flags)
    rows = project.sql("SELECT score, error FROM submissions ORDER BY n")
    assert dict(zip(cases, (tuple(row.values()) for row in rows), strict=True)) == cases


async def test_a_scorer_that_its_container_kills_every_time_has_run_out_of_memory(project):
    class Limited(NoSandbox):
        limits_memory = True

    once = project.write("once", "")
    project.write("sandbox/task/score.py", SCORER)
    sandbox = Limited(project.root / "sandbox", Rules(scorer="score.py"))
    async with Scorer(sandbox, "score.py", project.root / "log") as scorer:
        texts = ("os.kill(os.getpid(), 9)", "os._exit(1)")
        texts += (f"2 if not os.path.exists('{once}') else os.remove('{once}') or {texts[0]}",)
        found = [await scorer.judge(text.encode()) for text in texts]
    assert [one.error or one.score for one in found] == ["memory", "crash", 2]
