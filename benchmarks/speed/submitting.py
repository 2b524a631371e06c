"""Submissions per second. Both judges score the same bytes with the same scorer, for one client."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from benchmarks.speed import floors
from benchmarks.speed.rows import Row, in_turns
from scoreledger.cli.signals import INTERRUPTED
from tests.support import kit, tide
from tests.support.processes import until
from tests.support.project import Project

SOLUTION = b'{"circles": [[0.25, 0.25, 0.25], [0.75, 0.25, 0.25], [0.25, 0.75, 0.25]]}'
LONG_EPISODE = 20_000
EPISODES_AT_ONCE = 16
SAMPLES = 7
SAMPLE_SIZE = 400
EVENTS_PER_SUBMISSION = 2  # the submission, and then its verdict
_IDLE_AGENT = """
    note(os.environ["JUDGE_URL"])
    time.sleep(86400)
"""


def submit(url, count):
    """Like the usual agent, it opens a connection for each. It is lean, since it shares the CPU."""
    while count:
        answer = kit.call("/submit", SOLUTION, url=url)[1]
        if answer.get("error") != "too soon":  # tide says so at times, with no interval set
            assert answer["score"] == 0.75
            count -= 1


def rate(urls, count):
    """With a client for each URL."""
    began = time.perf_counter()
    with ThreadPoolExecutor(len(urls)) as pool:
        list(pool.map(submit, urls, [count // len(urls)] * len(urls)))
    return count / (time.perf_counter() - began)


@contextmanager
def episodes(folder, count=1):
    """The URLs of so many new episodes, at each of the two judges."""
    task = shutil.copytree(tide.task_folder("circle-packing"), folder / "task")
    (task / "environment" / "judge_config.json").write_text("{}")
    project = Project(folder)
    with ExitStack() as stack:
        stack.callback(project.stop_commands)
        flags = ("--budget", "1d", "--attempts", count, "--concurrent", count)
        run = project.start("run", task, *flags, *project.local(_IDLE_AGENT))
        until(lambda: len(project.notes()) == count)
        theirs = [stack.enter_context(tide.judge_of(task, folder / f"{n}")) for n in range(count)]
        yield project.notes(), [judge.url for judge in theirs]
        run.send_signal(signal.SIGTERM)
        run.finish(INTERRUPTED)


def to_one_episode(peer, folder):
    for clients, target in ((1, 1.0), (8, 2.0)):
        with episodes(folder / f"clients{clients}") as judges:
            ours, theirs = (urls * clients for urls in judges)
            sent = 0
            for length in (104, LONG_EPISODE):
                for urls in (ours, theirs):
                    rate(urls, length - sent)
                rates = in_turns(
                    SAMPLES, *(lambda urls=urls: rate(urls, SAMPLE_SIZE) for urls in (ours, theirs))
                )
                sent = length + SAMPLES * SAMPLE_SIZE
                work = f"Submissions after {length:,}, {clients} at a time"
                yield Row(work, *rates, "/s", at_least=target if length == LONG_EPISODE else None)
            if clients == 1:
                [floor] = in_turns(SAMPLES, lambda url=ours[0]: _without_work(url, folder))
                yield Row(
                    "Floor: a trip to the judge, two syncs, two signatures", floor, rates[1], "/s"
                )


def _without_work(url, folder):
    """Submissions per second for one client, if to admit, score and fold took no time."""
    began = time.perf_counter()
    for _ in range(SAMPLE_SIZE):
        kit.call("/status", url=url)
    trip = (time.perf_counter() - began) / SAMPLE_SIZE
    sync = 1 / floors.synced_appends_per_second(folder / "syncs", 1, SAMPLE_SIZE)
    return 1 / (trip + EVENTS_PER_SUBMISSION * (sync + 1 / floors.signatures_per_second()))


def to_many_episodes(peer, folder):
    with episodes(folder / "many", EPISODES_AT_ONCE) as (our_urls, their_urls):
        count = SAMPLE_SIZE * 4
        ours, theirs, syncs = in_turns(
            SAMPLES,
            lambda: rate(our_urls, count),
            lambda: rate(their_urls, count),
            lambda: floors.synced_appends_per_second(folder / "syncs", EPISODES_AT_ONCE, count),
        )
    work = f"Submissions over {EPISODES_AT_ONCE} episodes"
    allowed = syncs / EVENTS_PER_SUBMISSION
    yield Row(f"{work}, beside what the server's fsync allows", ours, allowed, "/s", at_least=0.5)
    yield Row(f"{work}, beside tide", ours, theirs, "/s")
