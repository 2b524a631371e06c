"""What it costs to start a command and an episode."""

import itertools
import shlex
import subprocess
import sys
import time

from benchmarks.machine import measured
from benchmarks.speed.memory import peak_megabytes
from benchmarks.speed.rows import SCORELEDGER, Row, in_turns
from benchmarks.speed.submitting import SOLUTION
from tests.support import tide

EPISODES = 200
_SUBMIT = f"curl -sf --noproxy '*' -d {shlex.quote(SOLUTION.decode())} \"$JUDGE_URL/submit\""
_labs = itertools.count()


def _command(tool, folder):
    """On a new lab. Gives the file that the agents' verdicts go to, too."""
    lab = folder / f"lab{next(_labs)}"
    verdicts = lab.with_suffix(".verdicts")
    agent = ("--local", "--command", f"{_SUBMIT} >> {shlex.quote(str(verdicts))}")
    return [tool, "run", tide.task_folder("circle-packing"), *agent, "--lab", lab], verdicts


def run(tool, folder, *flags):
    """Gives the seconds until the first verdict, and until the command's end."""
    command, verdicts = _command(tool, folder)
    began = time.time()
    seconds = measured(*command, *flags, stderr=subprocess.DEVNULL).seconds
    assert verdicts.read_text().count('"score"') == (EPISODES if flags else 1)
    return verdicts.stat().st_mtime - began, seconds


def show_help(peer, folder):
    ours, theirs, floor = in_turns(
        21,
        lambda: measured(SCORELEDGER, "--help").seconds,
        lambda: measured(peer.command, "--help").seconds,
        lambda: measured(sys.executable, "-c", "").seconds,
    )
    yield Row("`--help`", ours, theirs, "s", at_most=0.4)
    yield Row("Floor: Python starts", floor, theirs, "s")


def _start_two_pythons():
    """The judge starts once the command has checked its input."""
    libraries = (
        "typer, asyncio, msgspec",
        "sys; sys.modules['aiohttp'] = None; import nats, msgspec",
    )
    return sum(measured(sys.executable, "-c", f"import {one}").seconds for one in libraries)


def launch(peer, folder):
    def until(moment, tool):
        return lambda: run(tool, folder)[moment]

    tools = (SCORELEDGER, peer.command)
    *scored, floor = in_turns(21, *(until(0, tool) for tool in tools), _start_two_pythons)
    yield Row("Launch to first score, new lab", *scored, "s", at_most=1.0)
    yield Row("Floor: two Pythons load their libraries in turn", floor, scored[1], "s")
    ended = in_turns(11, *(until(1, tool) for tool in tools))
    yield Row("Launch to the command's end, new lab", *ended, "s")


def run_episodes(peer, folder, concurrent):
    flags = ("--attempts", EPISODES, "--concurrent", concurrent)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    megabytes = peak_megabytes([*_command(SCORELEDGER, folder)[0], *flags], **quiet)
    agents = f"seq {EPISODES} | xargs -P {concurrent} -n 1 sh -c 'curl -s file:///dev/null'"
    seconds = in_turns(
        3,
        lambda: run(SCORELEDGER, folder, *flags)[1],
        lambda: run(peer.command, folder, *flags)[1],
        lambda: measured("sh", "-c", agents).seconds,
    )
    ours, theirs, floor = (one * 1000 / EPISODES for one in seconds)
    work = f"A local episode, over {EPISODES}, {concurrent} at a time"
    yield Row(work, ours, theirs, "ms", at_most=0.5, megabytes=megabytes)
    yield Row("Floor: the agent's own process", floor, theirs, "ms")
