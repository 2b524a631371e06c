"""The first report, the rules for flags and a search on an imported job, beside reading its files.

python -m benchmarks.review [JOB] [--trials N] [--only-report]

It repeats the trials of JOB that have a trajectory. Without one it makes up trials of 40 turns.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

from benchmarks.machine import describe_machine, measured, measured_with_children
from tests.support.jobs import Job
from tests.support.trajectories import shell, trajectory

SCORELEDGER = (sys.executable, "-m", "scoreledger")
RUNS = 5
WORDS = [f"w{n}" for n in range(5000)]
PATTERN = "permission denied|git (log|show)"


def made_up(seed):
    draw = random.Random(seed)

    def words(count):
        return " ".join(draw.choices(WORDS, k=count))

    commands = (
        f"cd /app/src && grep -rn '{words(3)}' . | head; python {words(9)}" for _ in range(40)
    )
    return trajectory(*(shell(command, words(300)) for command in commands))


def write_job(folder, source, trials):
    real = sorted(Path(source).glob("*/agent/trajectory.json")) if source else [None]
    named = {"model": json.loads(real[0].read_bytes())["agent"]["model_name"]} if source else {}
    job = Job(folder, **named)
    for n, path in zip(range(trials), cycle(real), strict=False):
        files = {"agent/trajectory.json": path.read_bytes()} if path else made_up(n)
        job.trial(f"task-{n}", 1.0, files=files)
    return job.finish()


def parse_all(paths):
    began = time.perf_counter()
    for path in paths:
        json.loads(path.read_bytes())
    return time.perf_counter() - began


def time_report(lab):
    def report(which):
        done = measured_with_children(*SCORELEDGER, "report", "--lab", lab)
        print(f"first report, {which}: {done.seconds:.2f} s, {done.megabytes:.0f} MB", flush=True)

    report("after the import")
    shutil.rmtree(lab / "cache")
    report("with no cache")


def time_review(lab, job):
    def first_review():
        shutil.rmtree(lab / "cache", ignore_errors=True)
        return measured(*SCORELEDGER, "review", "--lab", lab)

    works = {
        "first review, with no cache": first_review,
        "review again": lambda: measured(*SCORELEDGER, "review", "--lab", lab),
        "search": lambda: measured(*SCORELEDGER, "search", PATTERN, "--lab", lab),
        "grep -rciE on the job": lambda: measured("grep", "-rciE", f"{PATTERN}|reward", job),
    }
    for name, work in works.items():
        runs = [work() for _ in range(RUNS)]
        seconds = statistics.median(one.seconds for one in runs)
        print(f"{name}: {seconds:.2f} s, {max(one.megabytes for one in runs):.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only-report", action="store_true")
    arguments = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        job = write_job(Path(scratch, "job"), arguments.job, arguments.trials)
        paths, lab = list(job.glob("*/agent/trajectory.json")), Path(scratch, "lab")
        print(f"{len(paths):,} trials, {sum(one.stat().st_size for one in paths) / 1e6:.0f} MB")
        done = measured_with_children(*SCORELEDGER, "import", job, "--lab", lab)
        print(f"import: {done.seconds:.1f} s, {done.megabytes:.0f} MB", flush=True)
        time_report(lab)
        if not arguments.only_report:
            time_review(lab, job)
        print(f"json.loads of each file: {parse_all(paths):.2f} s")


if __name__ == "__main__":
    main()
