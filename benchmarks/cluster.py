"""Many episodes on 3 servers, 2 judges and 3 workers:  python -m benchmarks.cluster

All share this machine, with TLS, 3 replicas and fsync. `wide` runs 200 local agents at once, beside
the same in a lab in a folder. Each submits 12 times, 5 s apart. `long` runs sweeps of 1,000 and
10,000 episodes, each on new servers. Its CPU times leave out agents and scorers.
"""

import argparse
import shutil
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.machine import describe_machine
from tests.support.cluster import Cluster, has_logged
from tests.support.project import Project

WIDE = 200
SUBMISSIONS, PAUSE_SEC = 12, 5
IDLE_SEC = 30
WIDE_AGENT = f"""
    submit(0)
    note(1, "ready")
    while not os.path.exists("go"):
        time.sleep(0.5)
    time.sleep(int(os.environ["SCORELEDGER_ATTEMPT"]) / {WIDE} * {PAUSE_SEC})
    for n in range({SUBMISSIONS}):
        began = time.monotonic()
        submit(n)
        note(time.monotonic() - began, "waits")
        time.sleep({PAUSE_SEC})
"""


@contextmanager
def new_project():
    project = Project(Path(tempfile.mkdtemp(prefix="cluster-")))
    try:
        yield project
    finally:
        project.stop_commands()
    shutil.rmtree(project.root)


@contextmanager
def staffed(project, slots):
    cluster = Cluster(project)
    try:
        judges = [cluster.judge(), cluster.judge()]
        workers = [cluster.worker("--slots", slots) for _ in range(3)]
        yield cluster, {"judge": judges, "worker": workers, "server": cluster.servers.values()}
    finally:
        project.stop_commands()
        cluster.stop()


def wait_for(condition):
    while not condition():
        time.sleep(0.25)


def is_sealed(staff):
    return any(has_logged(judge, "sealed") for judge in staff["judge"])


def cpu_sec(processes):
    """Leaves out the agents and scorers, which are children of the fork servers."""
    return sum(sum(psutil.Process(one.pid).cpu_times()[:4]) for one in processes)


def peak_mb(processes):
    texts = [Path(f"/proc/{one.pid}/status").read_text() for one in processes]
    return max(int(text.partition("VmHWM:")[2].split()[0]) for text in texts) / 1000


def until_all_run(project):
    began = time.monotonic()
    wait_for(lambda: len(project.notes("ready")) >= WIDE)
    return time.monotonic() - began


def idle_cores(staff):
    """What each role uses while all agents are thinking."""
    before = {role: cpu_sec(own) for role, own in staff.items()}
    time.sleep(IDLE_SEC)
    return {role: (cpu_sec(own) - before[role]) / IDLE_SEC for role, own in staff.items()}


def print_wide(name, project, start_sec, episodes):
    waits = statistics.quantiles(project.notes("waits"), n=100)
    whole = sum(row["reward"] == SUBMISSIONS - 1 and not row["resumes"] for row in episodes)
    median, worst = (f"{waits[n] * 1e3:.0f} ms" for n in (49, 98))
    print(f"| {name} | {start_sec:.0f} s | {median} | {worst} | {whole} |", flush=True)


def wide():
    print("| Lab | Until all run | Median wait | 99th percentile | Finished undisturbed |")
    with new_project() as project:
        flags = ("-n", WIDE, "--concurrent", WIDE, *project.local(WIDE_AGENT))
        command = project.start("run", project.task(), *flags)
        start_sec = until_all_run(project)
        (project.root / "go").touch()
        command.finish()
        print_wide("A folder", project, start_sec, project.sql("FROM episodes"))
    with new_project() as project, staffed(project, -(-WIDE // 3)) as (cluster, staff):
        flags = ("-n", WIDE, "--detach", *project.local(WIDE_AGENT))
        cluster.start("submitter", "run", project.task(), *flags)
        start_sec, cores = until_all_run(project), idle_cores(staff)
        (project.root / "go").touch()
        wait_for(lambda: is_sealed(staff))
        print_wide("The cluster", project, start_sec, cluster.sql("FROM episodes"))
        for role, own in staff.items():
            print(f"{role}s: {cores[role]:.2f} cores when idle, at most {peak_mb(own):.0f} MB each")


def long(episodes, is_judged):
    with new_project() as project, staffed(project, 4) as (cluster, staff):
        agent = project.local("submit(1)") if is_judged else ["--fake"]
        before, began = {role: cpu_sec(own) for role, own in staff.items()}, time.monotonic()
        cluster.cli("submitter", "run", project.task(), "-n", episodes, "--detach", *agent)
        wait_for(lambda: is_sealed(staff))
        seconds = [time.monotonic() - began, *(cpu_sec(staff[r]) - before[r] for r in staff)]
        cells = [f"{one / episodes * 1e3:.1f}" for one in seconds]
        cells += [f"{peak_mb(own):.0f}" for own in staff.values()]
        store = [
            path for path in (cluster.folder / "server-1").rglob("*.blk") if "streams" in path.parts
        ]
        cells.append(f"{sum(path.stat().st_size for path in store) / episodes / 1e3:.1f}")
        [done] = cluster.sql("SELECT count(reward) AS n, sum(resumes) AS resumes FROM episodes")
        assert done == {"n": episodes, "resumes": 0}, done
        print(f"| {episodes:,} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["wide", "long"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--fake", action="store_true", help="start no agents and no scorers")
    options = parser.parse_args()
    print(describe_machine())
    if "wide" in options.parts:
        wide()
    if "long" in options.parts:
        print("ms an episode: wall, CPU of judges, workers, servers; peak MB of one of each; kB")
        for episodes in options.sizes:
            long(episodes, not options.fake)


if __name__ == "__main__":
    main()
