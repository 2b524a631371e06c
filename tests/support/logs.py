"""Small signed logs, made in memory."""

from collections import defaultdict

from scoreledger.judge.key import JudgeKey
from scoreledger.ledger import events as ev
from scoreledger.ledger.bundle.excerpt_proofs import (
    ExcerptProver,
    ExcerptVerifier,
    LoggedCheckpoints,
)
from scoreledger.ledger.checkpoints import Checkpoint, Note, heads_root
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits, Pacing, RetryPolicy, Rules
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.records import Head, sign_record
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.verifier import LogVerifier

KEY = JudgeKey(bytes(32))
NOTES = Blob.salted(b"{}", b"salt")
SPEC = EpisodeSpec(
    id="e",
    task="task",
    task_digest="",
    agent="agent",
    agent_digest="",
    limits=Limits(time_sec=60, submissions=2, tokens=100),
    rules=Rules(scorer="score.py", artifact="answer", min_interval_sec=1),
    executor="local",
    isolation="none",
    evidence="judged",
    agent_ref="",
)


def started(try_number=0, epoch=0, spec=SPEC):
    return ev.EpisodeStarted(
        sweep="s", try_number=try_number, epoch=epoch, token_hash="", retry=RetryPolicy(), spec=spec
    )


def submission(n, t):
    return ev.Submission(t, n, f"request {n}", 1, "")


def verdict(n, score):
    return ev.Verdict(n, score, True, None, NOTES.ref)


def graded(reward, n):
    return ev.EpisodeGraded(reward=reward, submission=n, notes_ref=NOTES.ref)


class Log:
    """It begins with a lab and a plan of one episode."""

    def __init__(self, *episode_events, key=KEY, ledger="a" * 32):
        self.records = []
        self.key = key
        self._ledger = ledger
        self._heads = defaultdict(Head)
        self.add("lab", ev.LabCreated(str(key.public)))
        self.add("sweep.s", ev.SweepPlanned("sweep", 1, RetryPolicy(), Pacing()))
        self.add("sweep.s", ev.SweepEpisode(SPEC))
        for body in episode_events:
            self.add("episode.e", body)

    def add(self, chain, body):
        payloads = [NOTES] if hasattr(body, "notes_ref") else []
        record = sign_record(self.key, self._ledger, chain, self._heads[chain], 0, body, payloads)
        self._heads[chain] = record.head
        self.records.append(record)

    def lines(self):
        return [record.line() for record in self.records]

    def verifier(self):
        verifier = LogVerifier(self.key.public, [], "every")
        for line in self.lines():
            verifier.add(line, "the log")
        return verifier

    def checkpoint(self):
        return self.verifier().checkpoint()

    def with_heads(self):
        """A `checkpoint` event for the log as it is."""
        heads = heads_root({chain: self._heads[chain] for chain in self.verifier().changed})
        return ev.CheckpointLogged(self.checkpoint().signed_by(self.key), heads=heads)


def excerpt_of(records, episode_id):
    """The checkpoint and the proofs of a partial bundle."""
    root = MerkleTree(record.hash for record in records).root()
    anchor = Note(Checkpoint(records[0].envelope.ledger, len(records), root), "", "its end")
    checkpoints = LoggedCheckpoints((record.event() for record in records), anchor)
    leaves = ((r.envelope.chain, r.envelope.index, r.envelope.alias, r.hash) for r in records)
    return checkpoints.end, ExcerptProver(checkpoints, leaves).excerpt([], [episode_id])


def excerpt_with_receipts(count):
    """A verifier that has read a partial bundle, in which the episode went on while heads were
    being logged. Each of the receipts is for the checkpoint that binds those heads."""
    log = Log(started())
    heads = log.with_heads()
    log.add("episode.e", ev.AgentStarted(0))
    log.add("lab", heads)
    for receipt in [ev.Receipt(log.checkpoint().signed_by(KEY), (), ())] * count:
        log.add("lab", receipt)
    log.add("lab", log.with_heads())
    own, excerpt = excerpt_of(log.records, "e")
    verifier = ExcerptVerifier(KEY.public, own, [], excerpt)
    for line in log.lines():
        verifier.add(line, "the bundle")
    return verifier
