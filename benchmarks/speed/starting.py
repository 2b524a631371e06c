"""What it costs to start a command and an episode."""

import itertools
import shlex
import subprocess
import sys
import time
from functools import partial

from benchmarks.machine import measured
from benchmarks.speed.rows import SCORELEDGER, Row, in_turns
from benchmarks.speed.submitting import SOLUTION
from tests.support import tide

EPISODES = 200
_SUBMIT = f"curl -sf --noproxy '*' -d {shlex.quote(SOLUTION.decode())} \"$JUDGE_URL/submit\""
_labs = itertools.count()


def run(tool, folder, *flags):
    """On a new lab. Gives the seconds until the first verdict, and until the command's end."""
    lab = folder / f"lab{next(_labs)}"
    verdicts = lab.with_suffix(".verdicts")
    agent = f"{_SUBMIT} >> {shlex.quote(str(verdicts))}"
    command = [tool, "run", tide.task_folder("circle-packing"), "--local", "--command", agent]
    began = time.time()
    seconds = measured(*command, "--lab", lab, *flags, stderr=subprocess.DEVNULL).seconds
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


def run_episodes(peer, folder):
    def per_episode(tool, concurrent):
        seconds = run(tool, folder, "--attempts", EPISODES, "--concurrent", concurrent)[1]
        return seconds * 1000 / EPISODES

    def agent_alone(concurrent):
        agents = f"seq {EPISODES} | xargs -P {concurrent} -n 1 sh -c 'curl -s file:///dev/null'"
        return measured("sh", "-c", agents).seconds * 1000 / EPISODES

    for concurrent in (1, 4):
        ours, theirs, floor = in_turns(
            3,
            partial(per_episode, SCORELEDGER, concurrent),
            partial(per_episode, peer.command, concurrent),
            partial(agent_alone, concurrent),
        )
        work = f"A local episode, over {EPISODES}, {concurrent} at a time"
        yield Row(work, ours, theirs, "ms", at_most=0.5)
        yield Row("Floor: the agent's own process", floor, theirs, "ms")
