"""How fast `verify` checks a large bundle, and in how much memory.

python -m benchmarks.verification [EVENTS [SUBMISSIONS_PER_EPISODE]]
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from pathlib import Path

import msgspec

from benchmarks.machine import describe_machine
from scoreledger.judge.key import JudgeKey
from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import Checkpoint, heads_root
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.payloads import Blob
from scoreledger.ledger.records import Head, sign_record
from scoreledger.ledger.spec import EpisodeSpec, Limits, Pacing, RetryPolicy, Rules

KEY = JudgeKey(bytes(32))
LEDGER = "b" * 32
AGENT = Blob.salted(b"{}", KEY.salt_key)
NOTES = Blob.salted(msgspec.json.encode(ev.Notes("ok")), KEY.salt_key)
EVENTS_BESIDE_SUBMISSIONS = 6


def planned(attempt):
    return EpisodeSpec(
        id=f"{attempt:032x}",
        task="task",
        task_digest="1" * 64,
        agent="agent",
        agent_digest="2" * 64,
        attempt=attempt,
        limits=Limits(3600),
        rules=Rules(scorer="tests/score.py"),
        executor="local",
        isolation="none",
        evidence="judged",
        agent_ref=AGENT.ref,
    )


def episode(spec, submissions):
    start = {"try_number": 0, "epoch": 0, "token_hash": "3" * 64, "retry": RetryPolicy()}
    yield ev.EpisodeStarted(sweep="s", spec=spec, **start), ()
    yield ev.AgentStarted(0), ()
    for n in range(submissions):
        content = Blob.salted(os.urandom(100).hex().encode(), KEY.salt_key)
        yield ev.Submission(n, n, os.urandom(16).hex(), 200, content.ref), [content]
        yield ev.Verdict(n, n / 7, True, None, NOTES.ref), [NOTES]
    last = submissions - 1
    yield ev.AgentEnded(submissions, "completed"), ()
    yield ev.EpisodeGraded(reward=last / 7, submission=last, notes_ref=NOTES.ref), [NOTES]
    yield ev.EpisodeSealed("completed", None), ()


def write_bundle(path, episodes, submissions):
    heads, tree = defaultdict(Head), MerkleTree()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
        with bundle.open("events.jsonl", "w", force_zip64=True) as lines:

            def add(chain, body, payloads=()):
                record = sign_record(KEY, LEDGER, chain, heads[chain], time.time(), body, payloads)
                heads[chain] = record.head
                tree.append(record.hash)
                lines.write(record.line())

            add("lab", ev.LabCreated(str(KEY.public)))
            add("sweep.s", ev.SweepPlanned("large", episodes, RetryPolicy(), Pacing()))
            for spec in map(planned, range(episodes)):
                add("sweep.s", ev.SweepEpisode(spec))
            for spec in map(planned, range(episodes)):
                for body, payloads in episode(spec, submissions):
                    add(ev.episode_chain(spec.id), body, payloads)
            add("sweep.s", ev.SweepSealed())
        checkpoint = Checkpoint(LEDGER, tree.size, tree.root(), heads_root(heads))
        bundle.writestr("checkpoint", checkpoint.signed_by(KEY))
        bundle.writestr("bundle.json", '{"format":1,"excerpt":null}')
        bundle.writestr(f"blobs/{AGENT.ref}", AGENT.data)
    return tree.size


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
