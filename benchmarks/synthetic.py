"""A synthetic log of any size, signed as a judge would sign it."""

import os
import random
import time
from collections import defaultdict

import msgspec

from scoreledger.judge.key import JudgeKey
from scoreledger.ledger import events as ev
from scoreledger.ledger.checkpoints import Checkpoint
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits, Pacing, RetryPolicy, Rules
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.records import Head, sign_record
from scoreledger.ledger.salted_payloads import Blob

KEY = JudgeKey(bytes(32))
LEDGER = "b" * 32
AGENT = Blob.salted(b'{"config":{},"folder":"","files":[],"needs":[]}', KEY.salt_key)
NOTES = Blob.salted(msgspec.json.encode(ev.Notes("ok")), KEY.salt_key)
EVENTS_BESIDE_SUBMISSIONS = 6
TASKS = 100


def planned(number):
    attempt, task = divmod(number, TASKS)
    return EpisodeSpec(
        id=random.Random(number).randbytes(16).hex(),
        task=f"task-{task}",
        task_digest=f"{task:064x}",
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


def scores(number, submissions):
    draw = random.Random(number).random
    return [draw() for _ in range(submissions)]


def _episode(number, submissions):
    start = {"try_number": 0, "epoch": 0, "token_hash": "3" * 64, "retry": RetryPolicy()}
    yield ev.EpisodeStarted(sweep="s", spec=planned(number), **start), ()
    yield ev.AgentStarted(0), ()
    for n, score in enumerate(given := scores(number, submissions)):
        content = Blob.salted(os.urandom(100).hex().encode(), KEY.salt_key)
        yield ev.Submission(n, n, os.urandom(16).hex(), 200, content.ref), [content]
        yield ev.Verdict(n, score, True, None, NOTES.ref), [NOTES]
    best = given.index(max(given))
    yield ev.AgentEnded(submissions, "completed"), ()
    yield ev.EpisodeGraded(reward=given[best], submission=best, notes_ref=NOTES.ref), [NOTES]
    yield ev.EpisodeSealed("completed", None), ()


class SyntheticLog:
    def __init__(self):
        self._heads, self._tree = defaultdict(Head), MerkleTree()

    def records(self, episodes, submissions):
        yield self.signed("lab", ev.LabCreated(str(KEY.public)))
        yield self.signed("sweep.s", ev.SweepPlanned("large", episodes, RetryPolicy(), Pacing()))
        for number in range(episodes):
            yield self.signed("sweep.s", ev.SweepEpisode(planned(number)))
        for number in range(episodes):
            chain = ev.episode_chain(planned(number).id)
            for body, payloads in _episode(number, submissions):
                yield self.signed(chain, body, payloads)
        yield self.signed("sweep.s", ev.SweepSealed())

    def checkpoint(self):
        return Checkpoint(LEDGER, self._tree.size, self._tree.root())

    def signed(self, chain, body, payloads=(), at=None):
        at = time.time() if at is None else at
        record = sign_record(KEY, LEDGER, chain, self._heads[chain], at, body, payloads)
        self._heads[chain] = record.head
        self._tree.append(record.hash)
        return record
