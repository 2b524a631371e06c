"""How fast `verify` checks a large bundle, and in how much memory.

python -m benchmarks.verification [EVENTS [SUBMISSIONS_PER_EPISODE]]
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from benchmarks.machine import describe_machine
from benchmarks.synthetic import AGENT, EVENTS_BESIDE_SUBMISSIONS, KEY, SyntheticLog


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
    messages = [os.urandom(400) for _ in range(50_000)]
    signatures, began = list(map(KEY.sign, messages)), time.process_time()
    assert all(map(KEY.public.signed, messages, signatures))
    return len(messages) / (time.process_time() - began)


def measured(*arguments):
    """The command's seconds of CPU, and its peak memory in MB."""
    command = [sys.executable, "-m", "scoreledger", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main(events=1_000_000, submissions=50):
    print(describe_machine())
    episodes = -(-events // (2 * submissions + EVENTS_BESIDE_SUBMISSIONS))
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, "large.zip")
        events = write_bundle(bundle, episodes, submissions)
        print(f"{events:,} events of {episodes:,} episodes, {bundle.stat().st_size / 1e6:.0f} MB")
        print(f"baseline, signatures alone: {signatures_per_second():,.0f}/s", flush=True)
        seconds, megabytes = measured("verify", bundle, "--key", KEY.public)
        print(f"verify: {events / seconds:,.0f} events/s of CPU, {megabytes:.0f} MB")
        print(f"baseline again: {signatures_per_second():,.0f}/s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
