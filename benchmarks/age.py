"""What one command costs in a large lab, beside the same in a new one.

python -m benchmarks.age [--sweeps N] [--keep FOLDER]
"""

import argparse
import asyncio
import itertools
import secrets
import sys
import tempfile
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from benchmarks import synthetic
from benchmarks.large_lab import HastyServer
from benchmarks.machine import describe_machine, measured, measured_with_children
from benchmarks.speed.rows import HEADER, SCORELEDGER, Row, in_turns
from scoreledger.judge import protocol as p
from scoreledger.judge import sweeps
from scoreledger.judge.checkpointer import Checkpointer
from scoreledger.judge.key import load_key
from scoreledger.judge.writer import LogWriter
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import trust
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.store.blobs import BlobStore

EPISODES_PER_SWEEP = 1000
SAMPLES = 5
# It prints the id of a new episode.
ONE_RUN = """
import asyncio, sys, scoreledger
with scoreledger.Lab(sys.argv[1], executor=scoreledger.LocalExecutor()) as lab:
    row = asyncio.run(lab.run("circle-packing", {"command": "true"}, key=sys.argv[2]))
print(row.episode_id)
"""
ITS_EVENTS = "import sys, scoreledger; assert scoreledger.Lab(sys.argv[1]).events(sys.argv[2])"


async def write_lab(folder, count):
    """Writes it with the judge's own code, and no agents. Each episode has one submission."""
    trust(folder)
    with (server := HastyServer(folder)).in_use():
        async with server.connect("judge") as connection:
            log = LogWriter(connection, load_key(folder))
            checkpointer = Checkpointer(folder, log)
            await checkpointer.open_log()
            await BlobStore(connection).put(synthetic.AGENT)
            for number in range(count):
                await _write_sweep(log, number)
                await checkpointer.log_checkpoint()
    trust(folder)


async def _write_sweep(log, number):
    sweep_id, first = secrets.token_hex(16), number * EPISODES_PER_SWEEP
    specs = [
        replace(synthetic.planned(first + n), model=f"model-{number}", attempt=n // synthetic.TASKS)
        for n in range(EPISODES_PER_SWEEP)
    ]
    header = ev.SweepPlanned(f"sweep-{number}", len(specs), RetryPolicy(), Pacing())
    await sweeps.plan(log, p.Plan(sweep_id, header, specs))
    await asyncio.gather(*(_write_episode(log, sweep_id, spec) for spec in specs))
    await sweeps.seal_if_settled(log, sweep_id)


async def _write_episode(log, sweep_id, spec):
    chain, notes = ev.episode_chain(spec.id), synthetic.NOTES
    start = {"try_number": 0, "epoch": 0, "token_hash": "3" * 64, "retry": RetryPolicy()}
    content = Blob.salted(spec.id.encode(), log.key.salt_key)
    log.stage(chain, ev.EpisodeStarted(sweep=sweep_id, spec=spec, **start))
    log.stage(chain, ev.AgentStarted(0))
    await log.flush(chain)
    log.stage(chain, ev.Submission(1, 0, spec.id, len(content.content), content.ref), content)
    log.stage(chain, ev.Verdict(0, 0.5, True, None, notes.ref), notes)
    await log.flush(chain)
    log.stage(chain, ev.AgentEnded(2, "completed"))
    log.stage(chain, ev.EpisodeGraded(reward=0.5, submission=0, notes_ref=notes.ref), notes)
    log.stage(chain, ev.EpisodeSealed("completed", None))
    await log.flush(chain)


def measure(old, folder):
    labs, new_labs, peaks = [old, folder / "new"], itertools.count(), {}

    def seconds(work, *command):
        taken = measured_with_children(*command)
        peaks[work] = max(peaks.get(work, 0), taken.megabytes)
        return taken.seconds

    def run(lab):
        return sys.executable, "-c", ONE_RUN, lab, secrets.token_hex(8)

    def status(lab):
        measured(*run(lab))  # so that there is something new to read
        return SCORELEDGER, "status", "--lab", lab

    def events(lab):
        return sys.executable, "-c", ITS_EVENTS, lab, measured(*run(lab)).printed.strip()

    def export(lab):
        episode, path = measured(*run(lab)).printed.strip(), folder / f"{next(new_labs)}.zip"
        return SCORELEDGER, "export", episode, "--lab", lab, "--output", path

    commands = {
        "A program with one `lab.run`": run,
        "`status`": status,
        "`lab.events` of one episode": events,
        "`export` of one episode": export,
    }
    for work, command in commands.items():
        timed = lambda lab, work=work, command=command: seconds(work, *command(lab))  # noqa: E731
        ours, theirs = in_turns(SAMPLES, *(partial(timed, lab) for lab in labs))
        yield Row(f"{work} ({peaks[work]:.0f} MB)", ours, theirs, "s", at_most=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=100, help="of 1,000 episodes each")
    parser.add_argument("--keep", type=Path, help="where to keep the large lab for the next run")
    options = parser.parse_args()
    print(describe_machine(), HEADER, sep="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        old = LabFolder.at(options.keep or Path(folder, "old"))
        if not old.exists():
            asyncio.run(write_lab(old, options.sweeps))
        measured(SCORELEDGER, "report", "--lab", old.root)  # its tables are current, as after a run
        for row in measure(old.root, Path(folder)):
            print(row, flush=True)


if __name__ == "__main__":
    main()
