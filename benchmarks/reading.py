"""How fast a large lab is read, beside a tide-eval store with the same results.

python -m benchmarks.reading TIDE_PYTHON [EPISODES [SUBMISSIONS_PER_EPISODE]]
"""

import asyncio
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks import synthetic
from benchmarks.machine import describe_machine
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.server import EmbeddedServer
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.jetstream import ensure_stream

RUNS = 3
MESSAGES_IN_FLIGHT = 1000
# Both libraries are loaded before the clock starts.
TRACE_FRAME = """
import sys, time, pandas, {0}
lab, began = {0}.Lab(sys.argv[1]), time.perf_counter()
rows = len(lab.df("trace"))
print(time.perf_counter() - began, rows)
"""


class HastyServer(EmbeddedServer):
    def _settings(self):
        settings = super()._settings()
        del settings["jetstream"]["sync_interval"]
        return settings


async def write_lab(folder, episodes, submissions):
    """Each event is a message of its own, which is the slowest kind of log to read."""
    folder.create()
    log, last_messages = synthetic.SyntheticLog(), {}
    with (server := HastyServer(folder)).in_use():
        async with server.link("judge") as link:
            for stream in (names.EVENTS, *names.BLOB_STREAMS):
                await ensure_stream(link, stream)
            await BlobStore(link).put(synthetic.AGENT)
            client = await link.client()
            for number, record in enumerate(log.records(episodes, submissions), start=1):
                subject = names.chain_subject(record.envelope.chain)
                after = str(last_messages.get(subject, 0))
                headers = {"Nats-Expected-Last-Subject-Sequence": after}
                if number % MESSAGES_IN_FLIGHT and record.envelope.type != "sweep.sealed":
                    await client.publish(subject, record.line(), headers=headers)
                else:
                    await client.request(subject, record.line(), 60, headers=headers)
                last_messages[subject] = number
    folder.checkpoint.write_text(log.checkpoint().signed_by(synthetic.KEY))
    folder.public_key.write_text(f"{synthetic.KEY.public}\n")
    return number


def write_tide_store(python, folder, episodes, submissions):
    def rows():
        for number in range(episodes):
            spec, scores = synthetic.planned(number), synthetic.scores(number, submissions)
            tags = json.dumps({"attempt": spec.attempt, "budget": 1})
            reward = json.dumps({"reward": max(scores)})
            yield spec.id, "episode", spec.task, tags, reward, f"local://{spec.id}", time.time()
            for t, score in enumerate(scores):
                tags = json.dumps({"attempt": spec.attempt, "budget": 1, "t": t})
                reward = json.dumps({"score": score})
                yield f"{spec.id}#t{t}", "trace", spec.task, tags, reward, None, time.time()

    subprocess.run([python, "-c", "import sys, tide; tide.Lab(sys.argv[1])", folder], check=True)
    with closing(sqlite3.connect(folder / "results.sqlite")) as store, store:
        store.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?)", rows())


def measured(*command):
    """The command's seconds, its peak memory in MB, and what it printed."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1000, printed


def trace_frame(python, package, lab, rows):
    _, megabytes, printed = measured(python, "-c", TRACE_FRAME.format(package), lab)
    assert int(printed.split()[1]) == rows
    return float(printed.split()[0]), megabytes


def compare(name, ours, theirs):
    runs = [(ours()[:2], theirs()[:2]) for _ in range(RUNS)]
    seconds = [statistics.median(run[side][0] for run in runs) for side in (0, 1)]
    megabytes = [max(run[side][1] for run in runs) for side in (0, 1)]
    print(
        f"{name}: {seconds[0]:.2f} s and {megabytes[0]:.0f} MB; tide {seconds[1]:.2f} s and "
        f"{megabytes[1]:.0f} MB; ratio {seconds[0] / seconds[1]:.2f}",
        flush=True,
    )


def measure(tide_python, lab, store, rows):
    report = (sys.executable, "-m", "scoreledger", "report", "--lab", lab)
    shutil.rmtree(LabFolder(lab).cache, ignore_errors=True)
    seconds, megabytes, cold = measured(*report)
    print(f"cold rebuild: {seconds:.0f} s and {megabytes:.0f} MB", flush=True)
    assert measured(*report)[2] == cold
    compare(
        "report",
        lambda: measured(*report),
        lambda: measured(Path(tide_python).with_name("tide"), "report", "--lab", store),
    )
    compare(
        'df("trace")',
        lambda: trace_frame(sys.executable, "scoreledger", lab, rows),
        lambda: trace_frame(tide_python, "tide", store, rows),
    )


def main(tide_python, episodes=10_000, submissions=100):
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        lab, store = Path(folder, "lab"), Path(folder, "tide")
        events = asyncio.run(write_lab(LabFolder(lab), episodes, submissions))
        write_tide_store(tide_python, store, episodes, submissions)
        print(f"{episodes:,} episodes, {episodes * submissions:,} submissions, {events:,} events")
        measure(tide_python, lab, store, episodes * submissions)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
