"""Submissions per second, beside tide's judge:  python -m benchmarks.submissions

Both judges score the same bytes with the same scorer, and the same client drives both.
"""

import argparse
import http.client
import json
import os
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.machine import describe_machine
from tests.support import tide
from tests.support.project import REPOSITORY, Project

SOLUTION = b'{"circles": [[0.25, 0.25, 0.25], [0.75, 0.25, 0.25], [0.25, 0.75, 0.25]]}'
SAMPLES = 5
SAMPLE_SIZE = 200


def submit(url, count):
    """Like the usual agent, it opens a connection for each submission."""
    parts = urlsplit(url)
    while count:
        connection = http.client.HTTPConnection(parts.netloc)
        connection.request("POST", f"{parts.path}/submit", SOLUTION)
        answer = json.load(connection.getresponse())
        connection.close()
        if answer.get("error") != "too soon":  # tide says so at times, with no interval set
            assert answer["score"] == 0.75
            count -= 1


def rate(url, clients, count):
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(submit, [url] * clients, [count // clients] * clients))
    return count / (time.perf_counter() - started)


def unlimited_task(folder):
    if tide.CHECKOUT:
        task = shutil.copytree(tide.task_folder("circle-packing"), folder / "task")
        (task / "environment" / "judge_config.json").write_text("{}")
    else:
        task = shutil.copytree(REPOSITORY / "tasks" / "circle-packing", folder / "task")
        (task / "task.toml").write_text("[metadata.scoreledger]\n")
    return task


@contextmanager
def judges(folder):
    """The URL of a new episode at each judge."""
    task, project = unlimited_task(folder), Project(folder)
    with ExitStack() as stack:
        stack.callback(project.stop_commands)
        urls = {"scoreledger": stack.enter_context(project.puppet(task, "--budget", "1d")).url}
        if tide.CHECKOUT:
            urls["tide"] = stack.enter_context(tide.judge_of(task, folder / "tide")).url
        yield urls


def measure(clients, length):
    with tempfile.TemporaryDirectory() as folder, judges(Path(folder)) as urls:
        sent = 0
        for before in (104, length):
            samples = {name: [] for name in urls}
            for url in urls.values():
                rate(url, clients, before - sent)
            for _ in range(SAMPLES):  # in turns, so that a busy moment slows both
                for name, url in urls.items():
                    samples[name].append(rate(url, clients, SAMPLE_SIZE))
            sent = before + SAMPLES * SAMPLE_SIZE
            cells = (f"{name} {statistics.median(rates):5.0f}/s" for name, rates in samples.items())
            print(f"{clients} at a time, after {before:6,}:  {'   '.join(cells)}", flush=True)


def synced_appends_per_second():
    with tempfile.TemporaryFile() as file:
        started = time.perf_counter()
        for _ in range(1000):
            os.write(file.fileno(), bytes(1000))
            os.fsync(file.fileno())
        return 1000 / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=20_000, help="of the long episode")
    length = parser.parse_args().length
    if length < 2000:
        parser.error("--length must be at least 2000")
    print(describe_machine())
    print(f"the disk syncs {synced_appends_per_second():,.0f} appends/s; a submission needs two")
    if not tide.CHECKOUT:
        print(f"tide is left out: {tide.WHEN_ABSENT}")
    for clients in (1, 8):
        measure(clients, length)


if __name__ == "__main__":
    main()
