"""The cost of snapshots:  python -m benchmarks.snapshots [FILES [BYTES_OF_EACH ...]]

By default it takes 10,000 files of 100 kB, and then as many of 1 kB.
The baseline is a plain copy of the folder, which is how tide keeps a stream's state.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.machine import describe_machine
from tests.support.processes import leftovers, processes_of, role_of
from tests.support.project import Project

FILES = 10_000
FILE_SIZES = (100_000, 1_000)
CHANGES = 9
# It rewrites a file all the time, and answers each line with its longest wait since the last.
BUSY = """
import os, select, sys, time
file, longest, last = os.open(sys.argv[1], os.O_WRONLY), 0, time.perf_counter()
while True:
    os.pwrite(file, os.urandom(8), 0)
    if select.select([0], [], [], 0.001)[0]:
        if not os.read(0, 1):
            break
        print(longest, flush=True)
        longest = 0
    longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
"""


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def used(project, agent):
    """The seconds of CPU so far of the lab's three processes, and the sum of their peaks in MB."""
    found = {role_of(one): one for one in processes_of(project.root)}
    processes = {"runner": psutil.Process(agent.command.pid)}
    processes |= {role: found[role] for role in ("server", "judge")}
    statuses = [Path(f"/proc/{one.pid}/status").read_text() for one in processes.values()]
    peaks = [int(status.partition("VmHWM:")[2].split()[0]) for status in statuses]
    seconds = {role: sum(one.cpu_times()[:2]) for role, one in processes.items()}
    return Counter(seconds), sum(peaks) / 1000


def beside(baseline, seconds, cpu, megabytes):
    shares = ", ".join(f"{role} {spent:.2f} s" for role, spent in cpu.items())
    return f"{seconds / baseline:.2f} times the copy, {megabytes:.0f} MB (CPU: {shares})"


def snapshot(project, agent):
    """Its seconds, and the bytes by which the store grew."""

    def stored():
        return sum(block.stat().st_size for block in project.lab.glob("store/**/msgs/*.blk"))

    before = stored()
    seconds, (_, answer) = timed(lambda: agent.call("/snapshot", b""))
    assert answer["warning"] is None, answer
    return seconds, stored() - before


def while_busy(project, agent, path):
    """The seconds of each snapshot, and those for which it held the agent up."""
    words, pipe = [sys.executable, "-c", BUSY, path], subprocess.PIPE
    with subprocess.Popen(words, env=agent.env, stdin=pipe, stdout=pipe, bufsize=0) as writer:

        def longest_wait():
            writer.stdin.write(b"\n")
            return float(writer.stdout.readline())

        longest_wait()
        return [(snapshot(project, agent)[0], longest_wait()) for _ in range(CHANGES)]


def measure(project, files, file_bytes):
    project.write(
        "sweep.toml",
        f"""
        local = true
        tasks = ["{project.task()}"]
        budgets = ["1h"]
        agents = [{{ command = '''{project.puppet_command()}''' }}]
        snapshots = {{ every = "1h" }}
        """,
    )
    agent = project.await_puppet(project.start("sweep", "sweep.toml"))
    paths = [agent.work / f"{number % 100}" / f"{number}.bin" for number in range(files)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(os.urandom(file_bytes))
    os.sync()

    copy, _ = timed(lambda: (shutil.copytree(agent.work, project.root / "copy"), os.sync()))
    print(f"a synced copy:    {copy:6.2f} s, {files * file_bytes:13,} bytes", flush=True)

    before, _ = used(project, agent)
    seconds, size = snapshot(project, agent)
    cpu, megabytes = used(project, agent)
    assert size > files * file_bytes
    ratio = beside(copy, seconds, cpu - before, megabytes)
    print(f"first snapshot:   {seconds:6.2f} s, {size:13,} bytes, {ratio}", flush=True)

    changes = []
    for path in paths[:: files // CHANGES][:CHANGES]:
        path.write_bytes(os.urandom(file_bytes))
        changes.append(snapshot(project, agent))
    times, sizes = zip(*changes, strict=True)
    print(
        f"one file changed: {statistics.median(times):6.2f} s, {statistics.median(sizes):13,} bytes"
        f" (median of {CHANGES}; slowest {max(times):.2f} s; the file has {file_bytes:,})",
        flush=True,
    )

    times, waits = map(statistics.median, zip(*while_busy(project, agent, paths[0]), strict=True))
    print(f"a busy agent:     {times:6.2f} s, of which it is paused for {waits:.2f} s", flush=True)

    agent.command.kill()
    assert not leftovers(project.root)  # so that the resume starts a server and a judge
    seconds, agent = timed(project.resume_puppet)
    ratio = beside(copy, seconds, *used(project, agent))
    assert len(list(agent.work.glob("*/*.bin"))) == files
    print(f"resume:           {seconds:6.2f} s until the agent runs again, {ratio}", flush=True)
    seconds, size = snapshot(project, agent)
    print(f"next snapshot:    {seconds:6.2f} s, {size:13,} bytes")
    agent.finish()


def main(files=FILES, *sizes):
    print(describe_machine())
    for file_bytes in sizes or FILE_SIZES:
        print(f"\n{files:,} files of {file_bytes:,} bytes")
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder))
            try:
                measure(project, files, file_bytes)
            finally:
                project.stop_commands()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
