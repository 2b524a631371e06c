"""A large lab, beside a tide-eval store with the same results.

`report` is timed as a whole command, and `df` once pandas and the package are imported.
"""

import asyncio
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

from benchmarks import synthetic
from benchmarks.large_lab import write_lab_and_bundle
from benchmarks.machine import measured, measured_with_children
from benchmarks.speed.rows import SCORELEDGER, Row, in_turns
from scoreledger.lab.folder import LabFolder

EPISODES, SUBMISSIONS = 10_000, 100
# pandas and the package are imported before the clock starts.
TRACE_FRAME = """
import sys, time, pandas, {0}
lab, began = {0}.Lab(sys.argv[1]), time.perf_counter()
rows = len(lab.df("trace"))
print(time.perf_counter() - began, rows)
"""
BARE_FRAME = f"""
import time, pandas
began = time.perf_counter()
import duckdb
columns = "'episode#t' || range AS key, range AS n, range / 2 AS t, range / 3 AS score"
duckdb.sql("SELECT " + columns + " FROM range({EPISODES * SUBMISSIONS})").df()
print(time.perf_counter() - began)
"""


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


def trace_frame(python, package, lab):
    seconds, rows = measured(python, "-c", TRACE_FRAME.format(package), lab).printed.split()
    assert int(rows) == EPISODES * SUBMISSIONS
    return float(seconds)


def read(peer, folder):
    lab, bundle, store = folder / "large", folder / "large.zip", folder / "tide"
    asyncio.run(write_lab_and_bundle(LabFolder(lab), bundle, EPISODES, SUBMISSIONS))
    write_tide_store(peer.python, store, EPISODES, SUBMISSIONS)
    own = measured_with_children(SCORELEDGER, "report", "--lab", lab)

    def report():
        done = measured(SCORELEDGER, "report", "--lab", lab)
        assert done.printed == own.printed
        return done.seconds

    def report_anew():
        for answer in LabFolder(lab).cache.glob("*.answer"):
            answer.unlink()
        return report()

    anew, warm, tide, floor = in_turns(
        5,
        report_anew,
        report,
        lambda: measured(peer.command, "report", "--lab", store).seconds,
        lambda: measured(sys.executable, "-c", "import duckdb, typer; duckdb.connect()").seconds,
    )

    def first_report(of, done, at_most=None):
        assert done.printed == own.printed
        work = f"The first `report` {of} ({done.megabytes:,.0f} MB)"
        return Row(work, done.seconds, tide, "s", at_most)

    yield first_report("on a lab of 1M submissions that this machine wrote", own, 0.25)
    yield Row("The same `report` again", warm, tide, "s", at_most=0.1)
    yield Row("A `report` whose rows are not in the cache yet", anew, tide, "s")
    yield Row("Floor: Python starts, and loads DuckDB and Typer", floor, tide, "s")
    ours, theirs, floor = in_turns(
        5,
        lambda: trace_frame(sys.executable, "scoreledger", lab),
        lambda: trace_frame(peer.python, "tide", store),
        lambda: float(measured(sys.executable, "-c", BARE_FRAME).printed),
    )
    yield Row('`df("trace")`, 1M submissions, warm', ours, theirs, "s", at_most=0.1)
    yield Row(
        "Floor: DuckDB loads, and gives pandas 1M keys with three numbers", floor, theirs, "s"
    )
    done = measured_with_children(SCORELEDGER, "report", "--lab", bundle)
    yield first_report("on a bundle of that lab", done, 3)
    shutil.rmtree(LabFolder(lab).cache)
    done = measured_with_children(SCORELEDGER, "report", "--lab", lab)
    yield first_report("once the lab's cache is deleted", done)
