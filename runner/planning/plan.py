"""A sweep's plan: tasks, agents, budgets and attempts crossed into episodes, each with its id."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, product
from typing import Any, SupportsIndex

import msgspec

from scoreledger.errors import InputError
from scoreledger.ledger.canonical_json import digest, plain_json
from scoreledger.ledger.episode_spec import (
    MAX_COUNT,
    EpisodeSpec,
    Limits,
    Pacing,
    ResumeBy,
    RetryPolicy,
)
from scoreledger.ledger.events import SweepPlanned
from scoreledger.runner.agents.from_settings import Agent
from scoreledger.runner.agents.secrets import refuse_secrets
from scoreledger.runner.budget import Budget
from scoreledger.runner.episode.executor_interface import Executor, PlannedEpisode
from scoreledger.runner.tasks.task import Task

MAX_EPISODES = 100_000
MAX_CONCURRENCY = 1000
MAX_RETRIES = 100
MAX_NAME_CHARS = 200
ID_CHARS = 32
_IDENTITY = (
    *("task_digest", "agent", "agent_digest", "model", "attempt", "tags", "key", "limits"),
    *("executor", "settings", "isolation", "evidence"),
    *("stream", "position", "predecessor", "fork"),
)


@dataclass(frozen=True)
class Plan:
    id: str
    header: SweepPlanned
    episodes: list[PlannedEpisode]
    stated_concurrency: int | None = None  # workers heed this, and not the default
    cap_usd: float | None = None  # for all its episodes together

    def resumed_by(self, by: ResumeBy | None) -> "Plan":
        if by is None:
            return self
        pacing = msgspec.structs.replace(self.header.pacing, resume_by=by)
        return replace(self, header=msgspec.structs.replace(self.header, pacing=pacing))

    def capped(self, cap_usd: float | None) -> "Plan":
        """Raises InputError for an agent whose dollars cannot be counted as it runs."""
        if cap_usd is None:
            return self
        for episode in {episode.launcher: episode for episode in self.episodes}.values():
            episode.executor.check_cap(episode.spec, episode.launcher)
        return replace(self, cap_usd=cap_usd)


def make_plan(
    name: str, episodes: Iterable[PlannedEpisode], retry: RetryPolicy, pacing: Pacing
) -> Plan:
    """An episode that is given twice is planned once."""
    unique: dict[str, PlannedEpisode] = {}
    for episode in episodes:
        unique.setdefault(episode.spec.id, episode)
    check_size(len(unique))
    check_name(name, "a sweep's name")
    retry = RetryPolicy(tuple(sorted(set(retry.causes))), retry.max_retries)
    header = SweepPlanned(name, len(unique), retry, pacing)
    return Plan(plan_id(header, unique.values()), header, list(unique.values()))


def cross(
    executor: Executor,
    tasks: Sequence[Task],
    agents: Sequence[Agent],
    budgets: Sequence[Budget],
    tags: Mapping[str, Any],
    attempts: int,
) -> list[PlannedEpisode]:
    """Attempt by attempt, so that a sweep that is cut short has covered every task evenly.

    A whole number as the tag `attempt` is the first attempt's number, as in tide-eval.
    """
    check_size(len(tasks) * len(agents) * len(budgets) * attempts)
    tags, first = split_attempt(tags)
    return [
        plan_episode(executor, task, agent, budget, tags, attempt)
        for attempt, task, agent, budget in product(
            range(first, first + attempts), tasks, agents, budgets
        )
    ]


def cross_as_streams(
    name: str,
    executor: Executor,
    tasks: Sequence[Task],
    agent: Agent,
    budget: Budget,
    tags: Mapping[str, Any],
    attempts: int,
) -> list[PlannedEpisode]:
    """Each attempt goes through all the tasks, with a state of its own."""
    steps = cross(executor, tasks, [agent], [budget], tags, attempts)
    return [
        episode for attempt in batched(steps, len(tasks)) for episode in as_stream(name, attempt)
    ]


def as_stream(name: str, steps: Iterable[PlannedEpisode]) -> list[PlannedEpisode]:
    """Each step's identity includes the one before, so an edit reruns from there and no earlier."""
    check_name(name, "a stream's name")
    chained: list[PlannedEpisode] = []
    for position, episode in enumerate(steps):
        before = chained[-1].spec.id if chained else None
        spec = msgspec.structs.replace(
            episode.spec, stream=name, position=position, predecessor=before
        )
        chained.append(replace(episode, spec=with_id(spec)))
    return chained


def plan_episode(
    executor: Executor,
    task: Task,
    agent: Agent,
    budget: Budget,
    tags: Mapping[str, Any],
    attempt: int = 0,
    key: str | None = None,
) -> PlannedEpisode:
    for text, what in ((agent.name, "an agent's name"), (agent.model, "a model"), (key, "a key")):
        if text is not None:
            check_name(text, what)
    most_submissions = task.rules.max_submissions if task.rules else None
    limits = limits_within(budget, Limits(executor.default_time_sec(task, agent)), most_submissions)
    executor.check(task, agent, limits)
    spec = EpisodeSpec(
        id="",
        task=task.name,
        task_digest=task.digest,
        agent=agent.name,
        agent_version=executor.agent_version(agent),
        agent_digest=agent.digest,
        model=agent.model,
        attempt=attempt,
        tags=plain_json(dict(tags), "tags"),
        key=key,
        limits=limits,
        rules=task.rules,
        rescale=task.rescale,
        executor=executor.name,
        settings=executor.settings,
        isolation=executor.isolation,
        evidence=executor.evidence(task),
        agent_ref="",
    )
    refuse_secrets([spec.tags, spec.task, spec.agent, spec.model, key], agent.launcher.mask)
    return PlannedEpisode(with_id(spec), executor, agent.launcher, agent.record.files, task, agent)


def limits_within(budget: Budget, defaults: Limits, most_submissions: int | None) -> Limits:
    """A budget can lower the task's limit on submissions, and never raise it."""
    submissions = (budget.max_submissions or defaults.submissions, most_submissions)
    return Limits(
        time_sec=round(budget.time_h * 3600, 6) if budget.time_h else float(defaults.time_sec),
        submissions=min(filter(None, submissions), default=None),
        tokens=budget.max_tokens or defaults.tokens,
        cost_usd=budget.max_cost_usd or defaults.cost_usd,
    )


def split_attempt(tags: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """The other tags, and the number of the first attempt."""
    attempt = tags.get("attempt")
    if isinstance(attempt, bool) or not isinstance(attempt, SupportsIndex):
        return dict(tags), 0
    if abs(int(attempt)) > MAX_COUNT:  # the tables could never be read again
        raise InputError(f"the tag attempt must be at most {MAX_COUNT:,}")
    return {name: tags[name] for name in tags if name != "attempt"}, int(attempt)


def plan_id(header: SweepPlanned, episodes: Iterable[PlannedEpisode]) -> str:
    """The same episodes in any order are the same sweep."""
    ids = sorted(episode.spec.id for episode in episodes)
    return digest([header.name, ids, msgspec.to_builtins(header.retry)])[:ID_CHARS]


def with_id(spec: EpisodeSpec) -> EpisodeSpec:
    """The id is a hash of what will run, so planning the same again finds the same episode."""
    # An unset field is left out, so that a later release can add one and keep every identity.
    fields = {name: getattr(spec, name) for name in _IDENTITY if getattr(spec, name) is not None}
    return msgspec.structs.replace(spec, id=digest(msgspec.to_builtins(fields))[:ID_CHARS])


def check_machine(episodes: Iterable[PlannedEpisode]) -> None:
    """Raises InputError if this machine lacks something that one of them needs."""
    for episode in episodes:
        episode.executor.check_machine(episode.spec, episode.launcher)


def as_resume_by(given: object) -> ResumeBy | None:
    if given is None:
        return None
    if given not in ("replay", "snapshot"):
        raise InputError(f'an episode resumes by "replay" or by "snapshot", and not by {given!r}')
    return "replay" if given == "replay" else "snapshot"


def check_size(episodes: int) -> None:
    if episodes > MAX_EPISODES:
        raise InputError(f"that is {episodes:,} episodes: split it into sweeps of {MAX_EPISODES:,}")


def check_name(name: object, what: str) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARS and name.isprintable()):
        raise InputError(f"{what} must be 1 to {MAX_NAME_CHARS} printable characters")
