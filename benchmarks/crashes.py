"""The long crash test:  python -m benchmarks.crashes [PART...]

It kills processes, cuts the power and fills the disk while a lab is at work, and checks that
nothing is lost or doubled. docs/testing.md has the method.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import random
import shutil
import subprocess
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, get_args

from benchmarks.machine import describe_machine
from scoreledger.ledger.fault_injection import CallPoint, GcPoint, RedactPoint
from scoreledger.system import locks
from tests.support.crashes import commands
from tests.support.crashes.disk import NoDiskError
from tests.support.crashes.episodes import (
    POINTS_IN_TURN,
    Caller,
    LostEventsError,
    Submitter,
    slow_stream,
    turn_off_fsync,
)
from tests.support.crashes.trial import FULL, POWER, READER, VICTIMS, trial_in
from tests.support.project import Project
from tests.support.provider import provider

KILLS = 1000
COLUMNS = (*VICTIMS, "gateway", READER, POWER, FULL)
SERVICES = ("runner", "judge", "server")


class Run(NamedTuple):
    """One command in one lab, and the blows that it gets."""

    workload: str
    kinds: tuple[str, ...]
    points: tuple[str, ...] = ()  # one for each blow. Without them, blows come at random times.


class Outcome(NamedTuple):
    has_passed: bool
    blows: list


def at_points(workload, points, kinds):
    """Each kind meets each point once, in as many runs as there are kinds."""
    for shift in range(len(kinds)):
        blows = itertools.islice(itertools.cycle(kinds), shift, shift + len(points))
        yield Run(workload, tuple(blows), points)


def at_each_point(workload, points, kinds):
    return [Run(workload, (kind,), (point,)) for point in points for kind in kinds]


def plan(scale, rng):
    """The runs of each part."""

    def at_random(workload, kinds, blows, per_run):
        blows = math.ceil(blows * scale)
        cycle = itertools.cycle(rng.sample(kinds, len(kinds)))
        for batch in itertools.batched(itertools.islice(cycle, blows), per_run):
            yield Run(workload, tuple(rng.sample(batch, len(batch))))

    def at_commit_points(kinds):
        for points in POINTS_IN_TURN:
            yield from at_points("submitter", points, kinds)

    call_points, stopping = get_args(CallPoint), ("runner", POWER)
    return {
        "points": [*at_commit_points(VICTIMS)],
        "random": [*at_random("submitter", VICTIMS, 680, 40)],
        "gateway": [
            *at_random("caller", ("runner", *SERVICES), 200, 25),
            *at_points("caller", call_points, SERVICES),
        ],
        "power": [
            *at_commit_points((POWER,)),
            *at_points("caller", call_points, (POWER,)),
            *at_random("submitter", (POWER,), 24, 12),
            *at_random("submitter", ("server", "server", "judge", POWER), 64, 32),
            *at_random("caller", (POWER,), 16, 8),
        ],
        "no-fsync": [Run("no fsync", (POWER,) * 3)],
        "full-disk": [*at_random("submitter", (FULL,), 12, 3), *at_random("caller", (FULL,), 6, 3)],
        "large-lab": [*at_random("large", (*SERVICES, READER, POWER, POWER, FULL), 42, 14)],
        "regrade": [*at_random("regrade", (*VICTIMS, POWER), 25, 5)],
        "redact": [
            *at_each_point("redact", get_args(RedactPoint), stopping),
            *at_random("redact", (*SERVICES, POWER), 12, 2),
        ],
        "gc": [
            *at_each_point("gc", get_args(GcPoint), stopping),
            *at_random("gc", (*SERVICES, POWER), 16, 4),
        ],
        "format-1": [
            *at_points("upgrade", ("plan.logged", "checkpoint.logged"), (*SERVICES, POWER)),
            *at_random("upgrade", (*SERVICES, POWER), 16, 2),
        ],
    }


def workload_for(run, project, stack):
    steps = 12 if run.points else None
    match run.workload:
        case "submitter":
            return Submitter(project, steps=steps)
        case "no fsync":
            turn_off_fsync(project)
            return Submitter(project, steps=steps)
        case "caller":
            model = stack.enter_context(provider(slow_stream))
            return Caller(project, model, threads=1 if run.points else 3, steps=steps)
        case "upgrade":
            return commands.Upgrade(project, steps=steps)
        case "large":
            large = made_once(commands.make_large_lab, project)
            return commands.InLargeLab(project, large)
        case "regrade":
            return commands.Regrade(project, made_once(commands.make_finished_lab, project))
        case "redact":
            return commands.Redact(project, made_once(commands.make_finished_lab, project))
        case "gc":
            return commands.Gc(project, made_once(commands.make_redacted_lab, project))


def made_once(make, project):
    """A project that all runs copy from, beside this one."""
    root = project.root.with_name(make.__name__)
    with locks.holding(root.with_suffix(".lock")):
        if not root.exists():
            make(Project(root))
    return root


def attempt(name, run, folder, seed):
    project, blows, must_lose = Project(folder / name), [], run.workload == "no fsync"
    try:
        with ExitStack() as stack:
            has_disk = not {POWER, FULL}.isdisjoint(run.kinds)
            trial = stack.enter_context(trial_in(project, has_disk=has_disk))
            blows, workload = trial.blows, workload_for(run, project, stack)
            if run.points:
                trial.at_points(workload, zip(run.points, run.kinds, strict=True))
            else:
                trial.at_random(workload, run.kinds, random.Random(f"{seed} {name}"))
        assert not must_lose, "nothing was lost without fsync, so the power cuts prove nothing"
    except NoDiskError as error:
        print(f"FAILED {name}: {error}", flush=True)
        return Outcome(False, blows)
    except Exception as error:
        if not (must_lose and isinstance(error, LostEventsError)):
            after = ", ".join(blow.kind for blow in blows)
            print(f"FAILED {name} after {after}: see {project.root}\n{traceback.format_exc()}")
            return Outcome(False, blows)
        print(f"Without fsync, {error}.", flush=True)
    shutil.rmtree(project.root)
    if run.workload == "caller":
        blows = [one._replace(kind="gateway") if one.kind == "runner" else one for one in blows]
    return Outcome(True, blows)


def hide_mounts():
    """From other processes, so that the kernel unmounts them however this one ends."""
    with suppress(PermissionError):  # it then cannot mount either, and says so
        os.unshare(os.CLONE_NEWNS)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)


def count_kills(outcomes):
    return sum(blow.kind not in (POWER, FULL) for one in outcomes for blow in one.blows)


def row(part, outcomes):
    blows = [blow for outcome in outcomes for blow in outcome.blows]
    counts = Counter(blow.kind for blow in blows)
    at_work = f"{sum(blow.met_work for blow in blows) / len(blows):.0%}" if blows else ""
    passed = f"{sum(outcome.has_passed for outcome in outcomes)} of {len(outcomes)}"
    kills = count_kills(outcomes)
    figures = [f"{count:,}" if count else "" for count in (kills, *map(counts.get, COLUMNS))]
    return [part, *figures, at_work, passed]


def print_table(outcomes):
    """The runs without fsync are meant to lose events, so they are left out of the total."""
    names = [*(name.capitalize() for name in COLUMNS[:-2]), "Power cuts", "Full disks"]
    head = ["Part", "Kills", *names, "At work", "Runs that passed"]
    total = [one for part, each in outcomes.items() if part != "no-fsync" for one in each]
    rows = [row(f"`{part}`", each) for part, each in outcomes.items()]
    for cells in (head, ["---", *["---:"] * (len(head) - 1)], *rows, row("In all", total)):
        print(f"| {' | '.join(cells)} |")


def main():
    parts = list(plan(0, random.Random()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default {', '.join(parts)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the random blows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=3 * os.cpu_count())
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}: choose from {', '.join(parts)}")

    print(describe_machine(), flush=True)
    started, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="crashes-")).resolve()
    os.environ["XDG_DATA_HOME"] = str(folder / "data")  # where labs are marked as trusted
    runs = plan(options.scale, random.Random(options.seed))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, spawn, hide_mounts) as pool:
        pending = {
            part: [
                pool.submit(attempt, f"{part}-{n}", run, folder, options.seed)
                for n, run in enumerate(runs[part])
            ]
            for part in options.parts or parts
        }
        outcomes = {}
        for part, futures in pending.items():
            outcomes[part] = [future.result() for future in futures]
            print(f"{part} has ended, after {time.monotonic() - started:.0f} s", flush=True)
    print_table(outcomes)
    everything = [one for each in outcomes.values() for one in each]
    if not all(one.has_passed for one in everything):
        raise SystemExit(f"some runs failed: see {folder}")
    shutil.rmtree(folder)
    if missed := [part for part, each in outcomes.items() if not any(one.blows for one in each)]:
        raise SystemExit(f"no blow met {', '.join(missed)}: raise --scale")
    if not options.parts and count_kills(everything) < KILLS * options.scale:
        raise SystemExit("too many blows came after their command had ended")


if __name__ == "__main__":
    main()
