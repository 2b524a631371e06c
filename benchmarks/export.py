"""`export` of a whole lab, beside `verify` of it:  python -m benchmarks.export [EPISODES]"""

import asyncio
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.large_lab import write_lab
from benchmarks.machine import describe_machine, measured, measured_with_children
from benchmarks.speed.rows import HEADER, SCORELEDGER, Row, in_turns
from scoreledger.lab.folder import LabFolder

SAMPLES = 3
SUBMISSIONS = 10  # in each episode


def seconds(*words):
    return measured(SCORELEDGER, *words, stderr=subprocess.DEVNULL).seconds


def main(episodes=10_000):
    print(describe_machine(), HEADER, sep="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        lab, bundle = Path(folder, "lab"), Path(folder, "all.zip")
        asyncio.run(write_lab(LabFolder(lab), episodes, SUBMISSIONS))
        export = ("export", "--lab", lab, "--output", bundle)
        peak = measured_with_children(SCORELEDGER, *export).megabytes
        commands = (export, ("verify", bundle), ("verify", lab))
        ours, of_bundle, of_lab = in_turns(SAMPLES, *(partial(seconds, *one) for one in commands))
    work = f"`export` of {episodes:,} episodes ({peak:.0f} MB with its server), beside `verify`"
    print(Row(f"{work} of the bundle", ours, of_bundle, "s", at_most=1.5))
    print(Row(f"{work} of the lab", ours, of_lab, "s", at_most=1.5))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
