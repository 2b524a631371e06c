"""Submissions per second. Both judges score the same bytes with the same scorer, for one client."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psutil

from benchmarks.speed import floors
from benchmarks.speed.memory import megabytes_of
from benchmarks.speed.rows import SCORELEDGER, Row, in_turns
from scoreledger.cli.signals import INTERRUPTED
from tests.support import kit, tide
from tests.support.processes import until

SOLUTION = b'{"circles": [[0.25, 0.25, 0.25], [0.75, 0.25, 0.25], [0.25, 0.75, 0.25]]}'
LONG_EPISODE = 20_000
EPISODES_AT_ONCE = 16
SAMPLES = 7
SAMPLE_SIZE = 400
_CLIENTS_TO_FILL = 8
_IDLE_AGENT = 'echo "$JUDGE_URL" >> urls; exec sleep 86400'


def submit(url, count):
    """Like the usual agent, it opens a connection for each. It is lean, since it shares the CPU."""
    while count:
        answer = kit.call("/submit", SOLUTION, url=url)[1]
        if answer.get("error") != "too soon":  # tide says so at times, with no interval set
            assert answer["score"] == 0.75
            count -= 1


def ask_status(url, count):
    """It takes a submission's way to the judge and back, but nothing is scored or logged."""
    for _ in range(count):
        assert kit.call("/status", url=url)[0] == 200


def rate(urls, count, client=submit):
    """With a client for each URL."""
    began = time.perf_counter()
    with ThreadPoolExecutor(len(urls)) as pool:
        list(pool.map(client, urls, [count // len(urls)] * len(urls)))
    return count / (time.perf_counter() - began)


class Judges(NamedTuple):
    """Each has a URL for each of its episodes."""

    ours: list[str]
    theirs: list[str]
    run: psutil.Process

    def compare(self, work, count, clients=1, at_least=None):
        """Our memory is looked at after each sample."""
        megabytes = []

        def our_rate():
            found = rate(self.ours * clients, count)
            megabytes.append(megabytes_of(self.run))
            return found

        rates = in_turns(SAMPLES, our_rate, lambda: rate(self.theirs * clients, count))
        return Row(work, *rates, "/s", at_least=at_least, megabytes=max(megabytes))


@contextmanager
def episodes(folder, count=1):
    """So many new ones, at each of the two judges."""
    task = shutil.copytree(tide.task_folder("circle-packing"), folder / "task")
    (task / "environment" / "judge_config.json").write_text("{}")
    (urls := folder / "urls").touch()
    command = [SCORELEDGER, "run", task, "--local", "--command", _IDLE_AGENT, "--lab", "lab"]
    command += ["--budget", "1d", "--attempts", str(count), "--concurrent", str(count)]
    with ExitStack() as stack:
        run = stack.enter_context(psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))
        stack.callback(run.terminate)
        until(lambda: urls.read_text().count("\n") == count)
        theirs = [stack.enter_context(tide.judge_of(task, folder / f"{n}")) for n in range(count)]
        yield Judges(urls.read_text().split(), [judge.url for judge in theirs], run)
    assert run.returncode == INTERRUPTED


def to_one_episode(peer, folder, clients, at_least):
    with episodes(folder) as judges:
        sent = 0
        for length, target in ((104, None), (LONG_EPISODE, at_least)):
            for urls in (judges.ours, judges.theirs):
                rate(urls * _CLIENTS_TO_FILL, length - sent)
            work = f"Submissions after {length:,}, {clients} at a time"
            yield (row := judges.compare(work, SAMPLE_SIZE, clients, target))
            sent = length + SAMPLES * SAMPLE_SIZE
        if clients == 1:
            rates = in_turns(
                3,
                lambda: rate(judges.ours, SAMPLE_SIZE, ask_status),
                lambda: floors.synced_appends_per_second(folder / "syncs", SAMPLE_SIZE),
                lambda: floors.signatures_per_second() / 2,
            )
            floor = 1 / sum(1 / one for one in rates)
            work = "Floor: a trip to the judge, one sync, two signatures"
            yield Row(work, floor, row.theirs, "/s")


def to_many_episodes(peer, folder):
    count = SAMPLE_SIZE * 4
    with episodes(folder, EPISODES_AT_ONCE) as judges:
        work = f"Submissions over {EPISODES_AT_ONCE} episodes"
        yield (row := judges.compare(work, count, at_least=1.0))
        [floor] = in_turns(3, lambda: rate(judges.ours, count, ask_status))
    yield Row("Floor: trips to the judge, with nothing scored or logged", floor, row.theirs, "/s")
