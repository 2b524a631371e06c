"""Runs OpenEvolve as an agent. It needs the pinned package in this Python."""

import argparse
from pathlib import Path

from examples.adapters import episode

PIN = "0.4.1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    seed = Path(__file__).with_name("seed.py")
    parser.add_argument("--program", type=Path, default=seed, help="the program to start from")
    parser.add_argument("--config", default="{}", help="OpenEvolve's settings, as a JSON object")
    parser.add_argument("--check", action="store_true", help="only check the set-up")
    given = parser.parse_args()
    episode.require_package("openevolve", PIN)
    episode.require_settings()
    if not given.program.is_file():
        episode.leave(f"there is no program {given.program}")

    # These import the package, which is now known to be there.
    from examples.adapters.openevolve.evolution import evolve
    from examples.adapters.openevolve.settings import read_settings

    config = read_settings(given.config)
    if not given.check:
        evolve(given.program, config)


if __name__ == "__main__":
    main()
