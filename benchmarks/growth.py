"""Time and memory at a usual size and at ten times that:  python -m benchmarks.growth

Each figure is from one run. Memory is the peak of a command and all its processes together.
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.large_lab import write_lab
from benchmarks.machine import describe_machine
from scoreledger.lab.folder import LabFolder
from tests.support.jobs import Job, turns
from tests.support.project import Project

SCORELEDGER = (sys.executable, "-m", "scoreledger")
ONE_BY_ONE = """
import asyncio, sys
from scoreledger import FakeExecutor, Lab

async def main(lab):
    for attempt in range(int(sys.argv[1])):
        await lab.run("numbers", {}, tags={"attempt": attempt})

with Lab("lab", executor=FakeExecutor()) as lab:
    asyncio.run(main(lab))
"""


def cost(project, *command):
    """Returns the command's seconds, and the peak MB of all its processes together."""
    with tempfile.TemporaryFile("w+") as output:
        began, peak = time.perf_counter(), 0
        options = {"cwd": project.root, "env": project.env, "stdout": output, "stderr": output}
        process = psutil.Popen(list(map(str, command)), **options)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.1)
        output.seek(0)
        assert process.returncode == 0, output.read()[-2000:]
    return time.perf_counter() - began, peak / 1e6


def local_episodes(project, size):
    agent = project.local("submit(1)")
    yield "`run`", cost(project, *SCORELEDGER, "run", project.task(), *agent, "-n", size)
    yield "`audit`", cost(project, *SCORELEDGER, "audit")


def simulated_episodes(project, size):
    yield "`run`", cost(project, *SCORELEDGER, "run", project.task(), "--fake", "-n", size)


def calls_of_lab_run(project, size):
    project.task()
    yield "A loop", cost(project, sys.executable, "-c", ONE_BY_ONE, size)


def steps_of_a_stream(project, size):
    steps = [project.task()] * size
    yield "`stream`", cost(project, *SCORELEDGER, "stream", "long", *steps, "--fake")


def submissions_in_an_episode(project, size):
    agent = project.local(f"for n in range({size}): submit(n)")
    yield "`run`", cost(project, *SCORELEDGER, "run", project.task(), *agent, "--budget", "1h")


def files_in_a_snapshot(project, size):
    write = "open(os.environ['SCORELEDGER_WORK_DIR'] + f'/{n}', 'wb').write(os.urandom(1000))"
    agent = project.local(f"for n in range({size}): {write}\nsubmit(1)")
    yield "`run`", cost(project, *SCORELEDGER, "run", project.task(), *agent)


def trials_of_a_job(project, size):
    job = Job(project.root / "job")
    for number in range(size):
        job.trial(f"task-{number}", number % 2, events=turns(10))
    yield "`import`", cost(project, *SCORELEDGER, "import", job.folder)
    yield "`failures`", cost(project, *SCORELEDGER, "failures")


def episodes_of_10_submissions(project, size):
    asyncio.run(write_lab(LabFolder(project.lab), size, 10))
    shutil.rmtree(LabFolder(project.lab).cache, ignore_errors=True)
    yield "A `report` with no cache", cost(project, *SCORELEDGER, "report")
    yield "`status --episodes`", cost(project, *SCORELEDGER, "status", "--episodes")
    yield "`export`", cost(project, *SCORELEDGER, "export", "--output", "all.zip")
    yield "`verify`", cost(project, *SCORELEDGER, "verify", "all.zip")


USUAL_SIZES = {
    local_episodes: 200,
    simulated_episodes: 2000,
    calls_of_lab_run: 100,
    steps_of_a_stream: 100,
    submissions_in_an_episode: 2000,
    files_in_a_snapshot: 1000,
    trials_of_a_job: 100,
    episodes_of_10_submissions: 1000,
}


def measure(work, size):
    with tempfile.TemporaryDirectory() as folder:
        return dict(work(Project(Path(folder)), size))


def main():
    print(describe_machine())
    print("\n| Work | Usual size | At that | At ten times | Time grew | Memory grew |")
    print("|---|---|---:|---:|---:|---:|")
    for work, size in USUAL_SIZES.items():
        usual, large = measure(work, size), measure(work, 10 * size)
        for name in usual:
            costs = (f"{seconds:.1f} s, {mb:.0f} MB" for seconds, mb in (usual[name], large[name]))
            growth = (f"{b / a:.1f}" for a, b in zip(usual[name], large[name], strict=True))
            cells = (name, f"{size:,} {work.__name__.replace('_', ' ')}", *costs, *growth)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
