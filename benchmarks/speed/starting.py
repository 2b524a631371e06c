"""What it costs to start a command and an episode."""

import itertools
import shlex
import subprocess
import sys
import time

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


def launch(peer, folder):
    for moment, work, target in ((0, "first score", 1.0), (1, "the command's end", None)):
        ours, theirs = in_turns(
            11,
            *(
                lambda tool=tool, moment=moment: run(tool, folder)[moment]
                for tool in (SCORELEDGER, peer.command)
            ),
        )
        yield Row(f"Launch to {work}, new lab", ours, theirs, "s", at_most=target)


def run_episodes(peer, folder):
    def per_episode(tool, concurrent):
        seconds = run(tool, folder, "--attempts", EPISODES, "--concurrent", concurrent)[1]
        return seconds * 1000 / EPISODES

    for concurrent in (1, 4):
        ours, theirs = in_turns(
            3,
            *(
                lambda tool=tool, concurrent=concurrent: per_episode(tool, concurrent)
                for tool in (SCORELEDGER, peer.command)
            ),
        )
        work = f"A local episode, over {EPISODES}, {concurrent} at a time"
        yield Row(work, ours, theirs, "ms", at_most=0.5)
