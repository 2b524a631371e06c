"""python -m tests.fuzz TARGET [libFuzzer flags]

It needs `pip install atheris`. The corpus and the findings are kept in runs/fuzz/TARGET, or under
$SCORELEDGER_FUZZ_DIR. A finding is an exception that is not one of ours, or a changed input that
still verifies. It continues after one, and keeps one input for each place that raised. libFuzzer
itself stops at a hang, or at too much memory.
"""

import os
import random
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["scoreledger", "zipfile"]):
    from tests.fuzz.mutations import mutated
    from tests.fuzz.targets import TARGETS

DEFAULT_FLAGS = ("-max_total_time=240", "-timeout=20", "-rss_limit_mb=2048", "-mutate_depth=2")


def fuzz(name, flags):
    target = TARGETS[name]
    home = Path(os.environ.get("SCORELEDGER_FUZZ_DIR", "runs/fuzz"), name)
    (corpus := home / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds := target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    places = set()

    def run(data):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                target.accepts(data, Path(scratch))
            except Exception as error:
                if (place := place_of(error)) not in places:
                    places.add(place)
                    (path := home / f"finding-{place}").write_bytes(data)
                    print(f"FINDING {path}\n{traceback.format_exc(-4)}", file=sys.stderr)

    def mutate(data, most_bytes, seed):
        chance = random.Random(seed)
        if target.is_json and chance.random() < 0.75:
            # Most of a corpus is refused early, and a seed is not.
            return mutated(chance.choice([data, chance.choice(seeds)]), chance)[:most_bytes]
        return atheris.Mutate(data, most_bytes)

    own = [f"-artifact_prefix={home}/", f"-max_len={max(map(len, seeds)) + target.headroom}"]
    atheris.Setup([name, *DEFAULT_FLAGS, *own, *flags, str(corpus)], run, custom_mutator=mutate)
    atheris.Fuzz()


def place_of(error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if "/scoreledger/" in frame.filename]
    frame = (ours or frames)[-1]
    return f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"


if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nTARGET is one of {', '.join(TARGETS)}")
fuzz(sys.argv[1], sys.argv[2:])
