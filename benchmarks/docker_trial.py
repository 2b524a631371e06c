"""A trivial trial on Docker, beside stock Harbor's.

    TIDE_CHECKOUT=CLONE python -m benchmarks.docker_trial

Each side runs `oracle` as a whole command on a new lab or job, in turns, once the images are built.
tide's task runs without its allowlist, so that Harbor needs no firewall image. Harbor gives each
container 10 s to stop and waits for the sidecar's health check, which is most of the difference.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.machine import describe_machine, measured
from benchmarks.speed.rows import HEADER, SCORELEDGER, Row, in_turns
from scoreledger.system import docker_engine
from tests.support import tide

RUNS = 5
_folders = itertools.count()


def ours(task, folder):
    flags = ("--agent", "oracle", "--lab", folder / str(next(_folders)), "--format", "json")
    run = measured(SCORELEDGER, "run", task, *flags, stderr=subprocess.DEVNULL)
    return run.seconds, json.loads(run.printed)[0]["mean"]


def harbor_s(task, folder):
    jobs = folder / str(next(_folders))
    flags = ("--path", task, "--agent", "oracle", "--jobs-dir", jobs, "--quiet")
    run = measured(SCORELEDGER.with_name("harbor"), "run", *flags, stderr=subprocess.DEVNULL)
    [result] = jobs.glob("*/*/result.json")
    return run.seconds, json.loads(result.read_text())["verifier_result"]["rewards"]["reward"]


def compare(task, folder):
    def timed(tool):
        seconds, reward = tool(task, folder)
        assert reward == 0.75, (tool, reward)
        return seconds

    for tool in (ours, harbor_s):
        timed(tool)  # builds the images
    return in_turns(RUNS, lambda: timed(ours), lambda: timed(harbor_s))


def main():
    if obstacle := docker_engine.why_unavailable() or (not tide.CHECKOUT and tide.WHEN_ABSENT):
        sys.exit(obstacle)
    os.environ["HARBOR_TELEMETRY"] = "0"
    engine = measured("docker", "version", "--format={{.Server.Version}}").printed.strip()
    print(f"{describe_machine()}, Docker {engine}", HEADER, sep="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        task = tide.without_allowlist(tide.task_folder("circle-packing"), folder / "circle-packing")
        print(Row("tide's `circle-packing`", *compare(task, folder), "s", at_most=0.33), flush=True)
        built_in = Path(__file__).parents[1] / "tasks" / "circle-packing"
        print(Row("Our `circle-packing`, which has no sidecar", *compare(built_in, folder), "s"))


if __name__ == "__main__":
    main()
