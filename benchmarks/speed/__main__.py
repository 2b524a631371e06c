"""Speed beside tide-eval, with fsync and signing on.

TIDE_CHECKOUT=CLONE python -m benchmarks.speed VENV [PART...]
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.machine import describe_machine
from benchmarks.speed import reading, starting, submitting
from benchmarks.speed.rows import HEADER, Peer
from tests.support import tide

PARTS = {
    "help": starting.show_help,
    "launch": starting.launch,
    "one-episode": partial(starting.run_episodes, concurrent=1),
    "episodes": partial(starting.run_episodes, concurrent=4),
    "submissions": partial(submitting.to_one_episode, clients=1, at_least=1.5),
    "clients": partial(submitting.to_one_episode, clients=8, at_least=2.0),
    "many": submitting.to_many_episodes,
    "reading": reading.read,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path, help="one with tide-eval installed")
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="by default, all")
    arguments = parser.parse_args()
    if not (peer := Peer(arguments.venv.absolute())).command.exists():
        parser.error(f"there is no {peer.command}: install tide-eval in that venv")
    if not tide.CHECKOUT:
        parser.error(tide.WHEN_ABSENT)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print(describe_machine(), HEADER, sep="\n\n", flush=True)
    for part in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for row in PARTS[part](peer, Path(folder)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
