"""How long the rules for flags and a search take on 1,000 trials, beside reading their files.

python -m benchmarks.review [JOB]

It repeats the trials of JOB that have a trajectory. Without one it makes up trials of 40 turns.
"""

import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

from benchmarks.machine import describe_machine, measured
from tests.support.jobs import Job
from tests.support.trajectories import shell, trajectory

SCORELEDGER = (sys.executable, "-m", "scoreledger")
TRIALS = 1000
RUNS = 5
PATTERN = "permission denied|git (log|show)"


def made_up(seed):
    draw = random.Random(seed)

    def words(count):
        return " ".join(f"w{draw.randrange(5000)}" for _ in range(count))

    commands = (
        f"cd /app/src && grep -rn '{words(3)}' . | head; python {words(9)}" for _ in range(40)
    )
    return trajectory(*(shell(command, words(300)) for command in commands))


def write_job(folder, source):
    real = sorted(Path(source).glob("*/agent/trajectory.json")) if source else [None]
    named = {"model": json.loads(real[0].read_bytes())["agent"]["model_name"]} if source else {}
    job = Job(folder, **named)
    for n, path in zip(range(TRIALS), cycle(real), strict=False):
        files = {"agent/trajectory.json": path.read_bytes()} if path else made_up(n)
        job.trial(f"task-{n}", 1.0, files=files)
    return job.finish()


def parse_all(paths):
    began = time.perf_counter()
    for path in paths:
        json.loads(path.read_bytes())
    return time.perf_counter() - began


def main(source=None):
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        job, lab = write_job(Path(scratch, "job"), source), Path(scratch, "lab")
        paths = list(job.glob("*/agent/trajectory.json"))
        print(f"{len(paths):,} trials, {sum(one.stat().st_size for one in paths) / 1e6:.0f} MB")
        measured(*SCORELEDGER, "import", job, "--lab", lab)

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
            print(
                f"{name}: {seconds:.2f} s, {max(one.megabytes for one in runs):.0f} MB", flush=True
            )
        print(f"json.loads of each file: {parse_all(paths):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
