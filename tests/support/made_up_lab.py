"""A lab whose episodes are made up, and signed as a judge would. It keeps the facts of each, so
that a test can work out what the pages must show without the tables."""

from dataclasses import dataclass, field
from hashlib import sha256

from benchmarks.large_lab import store_log
from benchmarks.synthetic import AGENT, KEY, NOTES, SyntheticLog
from scoreledger.lab.folder import LabFolder
from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits, Pacing, RetryPolicy, Rules
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.runner.concurrency import run_blocking

RULES = Rules(scorer="score.py")
START = 1_780_000_000
_WHO = {"request": "", "author": "Ana", "reason": "a test"}


@dataclass
class Facts:
    """`fate` is "finished", "outage", "interrupted" or "planned"."""

    task: str
    agent: str
    scores: list = field(default_factory=list)  # pairs of a time and a score
    fate: str = "finished"
    attempt: int = 0
    tags: dict = field(default_factory=dict)
    budget: int = 60
    stream: str | None = None
    position: int | None = None
    after: "Facts | None" = None  # a stream's step before it
    regraded: list | None = None  # a new score for each
    excluded: bool = False
    disqualified: bool = False
    is_retried: bool = False
    usage: list = field(default_factory=list)  # tokens and dollars, reported before each score
    texts: list = field(default_factory=list)  # of its submissions
    # Filled in by the lab:
    sweeps: list = field(default_factory=list)
    spent: list = field(default_factory=list)  # a time of day, tokens and dollars, in any try
    superseded: bool = False

    @property
    def id(self):
        identity = self.task, self.agent, self.attempt, self.tags, self.budget, self.stream
        return sha256(ascii([identity, self.after and self.after.id]).encode()).hexdigest()[:32]

    @property
    def final_scores(self):
        scores = self.regraded or [score for _, score in self.scores]
        return [(t, score) for (t, _), score in zip(self.scores, scores, strict=True)]

    @property
    def used_sec(self):
        return round(max((t for t, _ in self.scores), default=0) + 1, 6)

    @property
    def reward(self):
        if self.fate == "finished" and not self.excluded and not self.superseded:
            scores = [] if self.disqualified else self.final_scores
            return max((score for _, score in scores), default=0)
        return None

    def spec(self):
        return EpisodeSpec(
            id=self.id,
            task=self.task,
            task_digest=sha256(self.task.encode()).hexdigest(),
            agent=self.agent,
            agent_digest=sha256(self.agent.encode()).hexdigest(),
            attempt=self.attempt,
            tags=self.tags,
            limits=Limits(self.budget),
            rules=RULES,
            executor="local",
            isolation="none",
            evidence="judged",
            stream=self.stream,
            position=self.position,
            predecessor=self.after and self.after.id,
            agent_ref=AGENT.ref,
        )


class MadeUpLab:
    def __init__(self):
        self.episodes, self.plans, self.records = {}, [], []
        self._log = SyntheticLog()
        self._add("lab", ev.LabCreated(str(KEY.public)))

    def sweep(self, name, episodes):
        sweep_id = sha256(f"{name}{len(self.plans)}".encode()).hexdigest()[:32]
        self.plans.append((name, episodes))
        self._add(
            f"sweep.{sweep_id}", ev.SweepPlanned(name, len(episodes), RetryPolicy(), Pacing())
        )
        for one in episodes:
            self._add(f"sweep.{sweep_id}", ev.SweepEpisode(one.spec()))
        for one in episodes:
            one.sweeps.append(name)
            if self.episodes.setdefault(one.id, one).sweeps == [name] and one.fate != "planned":
                self._run(sweep_id, one)

    def store(self, path):
        run_blocking(store_log(LabFolder(path), self._log, self.records))

    def _add(self, chain, body, *payloads):
        """Each event comes a second after the last. Gives its time."""
        time = START + len(self.records)
        notes = [NOTES] if hasattr(body, "notes_ref") else []
        self.records.append(self._log.signed(chain, body, [*payloads, *notes], time))
        return time

    def _run(self, sweep_id, one):
        def add(body, *payloads):
            return self._add(ev.episode_chain(one.id), body, *payloads)

        def start(number):
            origin = one.after and self._origin(one.after)
            fixed = {"token_hash": "", "retry": RetryPolicy(), "spec": one.spec(), "origin": origin}
            add(ev.EpisodeStarted(sweep=sweep_id, try_number=number, epoch=number, **fixed))
            add(ev.AgentStarted(0))

        def use(t, tokens, dollars):
            at = add(ev.UsageReported(t, "", ev.Usage(tokens, 0, None, dollars)))
            one.spent.append((at, tokens, dollars))

        def end_in_outage():
            add(ev.AgentEnded(one.used_sec, "provider"))
            add(ev.EpisodeGraded(reward=None, notes_ref=NOTES.ref))
            add(ev.EpisodeSealed("provider", "provider"))

        if one.is_retried:
            start(0)
            use(0, 7, 0.125)
            end_in_outage()
        start(int(one.is_retried))
        for n, (t, score) in enumerate(one.scores):
            if one.usage:
                use(t, *one.usage[n])
            content = Blob.salted(
                (one.texts[n] if one.texts else str(score)).encode(), KEY.salt_key
            )
            add(ev.Submission(t, n, str(n), len(content.content), content.ref), content)
            add(ev.Verdict(n, score, True, None, NOTES.ref))
        if one.fate == "interrupted":
            add(ev.EpisodeInterrupted(one.used_sec, "stopped"))
        elif one.fate == "outage":
            end_in_outage()
        else:
            add(ev.AgentEnded(one.used_sec, "completed"))
            add(ev.EpisodeGraded(**_grade([score for _, score in one.scores])))
            add(ev.EpisodeSealed("completed", None if one.scores else "no_submission"))
        if one.regraded:
            add(ev.Regrade(task_digest="f" * 64, rules=RULES, **_WHO))
            for n, score in enumerate(one.regraded):
                add(ev.RegradeVerdict(n, score, True, None, NOTES.ref))
            add(ev.RegradeGraded(cause="completed", category=None, **_grade(one.regraded)))
        if one.disqualified:
            add(ev.Disqualification(disqualified=True, **_WHO))
        if one.excluded:
            add(ev.Exclusion(excluded=True, **_WHO))

    def _origin(self, before):
        chain = ev.episode_chain(before.id)
        events = [one.event() for one in self.records if one.envelope.chain == chain]
        start = [one for one in events if one.type == "episode.started"][-1]
        return ev.Origin(source=ev.Place(before.id, start.index))


def _grade(scores):
    best = scores.index(max(scores)) if scores else None
    reward = max(scores, default=0)
    return {"reward": reward, "submission": best, "valid": bool(scores), "notes_ref": NOTES.ref}


def stream(name, agent, tasks, make=Facts, **common):
    """Its steps, each from `make`."""
    steps = []
    for position, task in enumerate(tasks):
        after = steps[-1] if steps else None
        steps.append(make(task, agent, stream=name, position=position, after=after, **common))
    return steps
