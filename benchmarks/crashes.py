"""The long crash test:  python -m benchmarks.crashes

It kills every victim at every commit point, and then at random times until there have been
enough kills. Each episode must end exactly as an undisturbed one does.
"""

import argparse
import itertools
import multiprocessing
import random
import shutil
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.machine import describe_machine
from tests.support import processes
from tests.support.crashes import POINTS, VICTIMS, Trial
from tests.support.project import Project

STEPS = 12
WORKERS = 4


def disturbed(expected, case):
    """The kills that were made, and whether the episode came through them."""
    project = Project(Path(tempfile.mkdtemp(prefix="crash-")))
    is_random = isinstance(case, int)
    trial = Trial(project, STEPS, pause_sec=0.4 if is_random else 0)
    try:
        if is_random:
            result = trial.killing_at_random(random.Random(case), 10, 3.0)
        else:
            result = trial.killing_at((*case, 1))
        assert result == expected, result
    except Exception:
        print(f"FAILED {case} after {trial.kills}, kept in {project.root}")
        traceback.print_exc()
        project.stop_commands()
        processes.leftovers(project.root)
        return trial.kills, False
    shutil.rmtree(project.root)
    return trial.kills, True


def summarise(label, outcomes):
    kills = Counter(victim for victims, _ in outcomes for victim in victims)
    hit = [is_equal for victims, is_equal in outcomes if victims or not is_equal]
    each = ", ".join(f"{victim} {kills[victim]}" for victim in VICTIMS)
    came_through = f"{sum(hit)} of {len(hit)} episodes as undisturbed"
    print(f"{label}: {kills.total()} kills ({each}); {came_through}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="at least this many in all")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(describe_machine())
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        run = partial(disturbed, Trial(Project(Path(folder)), STEPS).undisturbed())
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        at_points = list(pool.map(run, itertools.product(POINTS, VICTIMS)))
        summarise(f"at {len(POINTS)} commit points", at_points)
        at_random, seeds = [], itertools.count(options.seed)
        while sum(len(kills) for kills, _ in at_points + at_random) < options.kills:
            at_random += pool.map(run, itertools.islice(seeds, WORKERS))
        summarise("at random times", at_random)
    print(f"took {time.monotonic() - started:.0f} s")
    raise SystemExit(not all(is_equal for _, is_equal in at_points + at_random))


if __name__ == "__main__":
    main()
