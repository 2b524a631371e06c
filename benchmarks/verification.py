"""How fast `verify` checks a large bundle, and in how much memory.

    python -m benchmarks.verification [EVENTS [SUBMISSIONS_PER_EPISODE]]

It signs a synthetic bundle, and measures the wall time of `scoreledger verify` and the peak memory
of its processes. The baseline checks signatures alone, on one core, before and after.
"""

import os
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from benchmarks.machine import describe_machine, measured_with_children
from benchmarks.synthetic import AGENT, EVENTS_BESIDE_SUBMISSIONS, KEY, SyntheticLog

TARGET = 4  # times the rate of signatures alone


def write_bundle(path, episodes, submissions):
    log = SyntheticLog()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
        with bundle.open("events.jsonl", "w", force_zip64=True) as lines:
            for record in log.records(episodes, submissions):
                lines.write(record.line())
        bundle.writestr("checkpoint", log.checkpoint().signed_by(KEY))
        bundle.writestr("bundle.json", '{"format":1,"excerpt":null}')
        bundle.writestr(f"blobs/{AGENT.ref}", AGENT.data)
    return log.checkpoint().size


def signatures_per_second():
    """On one core."""
    messages = [os.urandom(400) for _ in range(20_000)]
    signatures, began = list(map(KEY.sign, messages)), time.process_time()
    assert all(map(KEY.public.signed, messages, signatures))
    return len(messages) / (time.process_time() - began)


def main(events=1_000_000, submissions=50):
    print(describe_machine())
    episodes = -(-events // (2 * submissions + EVENTS_BESIDE_SUBMISSIONS))
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "large.zip")
        events = write_bundle(bundle, episodes, submissions)
        print(f"{events:,} events of {episodes:,} episodes, {bundle.stat().st_size / 1e6:.0f} MB")
        before = signatures_per_second()
        done = measured_with_children(
            sys.executable, "-m", "scoreledger", "verify", bundle, "--key", KEY.public
        )
        after = signatures_per_second()
    assert f"{events:,} events" in done.printed
    rate = events / done.seconds
    print(f"baseline, signatures alone: {before:,.0f}/s before, and {after:,.0f}/s after")
    print(f"verify: {done.seconds:.1f} s, {rate:,.0f} events/s, {done.megabytes:.0f} MB")
    print(f"ratio to the faster baseline: {rate / max(before, after):.2f}, target {TARGET}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
