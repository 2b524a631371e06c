"""Crosses tasks, agents, budgets and attempts into episodes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, product
from pathlib import Path
from typing import Any

from scoreledger.ledger.errors import InputError
from scoreledger.runner.agent.description import Agent
from scoreledger.runner.budget import MAX_COUNT, Budget
from scoreledger.runner.executors.base import Executor
from scoreledger.runner.plan import Job, as_stream, check_size, make_job
from scoreledger.runner.task.catalogue import Catalogue
from scoreledger.runner.task.folder import Task, load_task


class TaskShelf:
    """Reads each task once, however often it is named."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._by_target: dict[str, list[Task]] = {}
        self._by_folder: dict[Path, Task] = {}

    def tasks(self, targets: Iterable[str]) -> list[Task]:
        return [task for target in targets for task in self._named(target)]

    def _named(self, target: str) -> list[Task]:
        if target not in self._by_target:
            self._by_target[target] = list(map(self._load, self._catalogue.resolve(target)))
        return self._by_target[target]

    def _load(self, folder: Path) -> Task:
        if (real := folder.resolve()) not in self._by_folder:
            self._by_folder[real] = load_task(folder)
        return self._by_folder[real]


def cross(
    executor: Executor,
    tasks: Sequence[Task],
    agents: Sequence[Agent],
    budgets: Sequence[Budget],
    tags: Mapping[str, Any],
    attempts: int = 1,
) -> list[Job]:
    """Attempt by attempt, so that a sweep that is cut short has covered every task evenly.

    A whole number as the tag `attempt` is the first attempt's number, as in tide-eval.
    """
    check_size(len(tasks) * len(agents) * len(budgets) * attempts)
    tags, first = split_attempt(tags)
    return [
        make_job(executor, task, agent, budget, tags, attempt)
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
) -> list[Job]:
    """Each attempt goes through all the tasks, with a state of its own."""
    steps = cross(executor, tasks, [agent], [budget], tags, attempts)
    return [job for attempt in batched(steps, len(tasks)) for job in as_stream(name, attempt)]


def split_attempt(tags: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    attempt = tags.get("attempt")
    if isinstance(attempt, bool) or not hasattr(attempt, "__index__"):
        return dict(tags), 0
    assert attempt is not None
    if abs(int(attempt)) > MAX_COUNT:  # the tables could never be read again
        raise InputError(f"the tag attempt must be at most {MAX_COUNT:,}")
    return {name: tags[name] for name in tags if name != "attempt"}, int(attempt)
