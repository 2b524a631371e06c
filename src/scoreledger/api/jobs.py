"""Turns the arguments of `Lab.run` into episodes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scoreledger.errors import InputError
from scoreledger.ledger.canonical_json import digest, plain_json
from scoreledger.runner.agents.description import Agent
from scoreledger.runner.budget import BudgetLike, as_budget
from scoreledger.runner.episode.executor import Executor, PlannedEpisode
from scoreledger.runner.planning.plan import plan_episode, split_attempt
from scoreledger.runner.tasks.catalogue import Catalogue, TaskLoader


class JobMaker:
    """It reads each task's and agent's files once, so make a new one for each call."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._shelf = TaskLoader(Catalogue())
        self._executors: dict[str, Executor] = {}
        self._agents: dict[tuple[Executor, str], Agent] = {}

    def job(
        self,
        task: str | os.PathLike[str],
        agent: Mapping[str, Any],
        *,
        tags: Mapping[str, Any] | None = None,
        budget: BudgetLike = None,
        key: str | None = None,
        **overrides: Any,
    ) -> PlannedEpisode:
        executor = self._overridden(overrides)
        if not isinstance(tags, Mapping | None):
            raise InputError('tags are a dict, such as {"prompt": "short"}')
        tasks = self._shelf.tasks([os.fspath(task)])
        if len(tasks) > 1:
            raise InputError(f"{task} holds {len(tasks)} tasks, and an episode has one: name it")
        own_tags, attempt = split_attempt(tags or {})
        limits = as_budget(budget)
        described = self._agent(executor, agent)
        return plan_episode(executor, tasks[0], described, limits, own_tags, attempt, key)

    def _overridden(self, overrides: Mapping[str, Any]) -> Executor:
        name = digest(plain_json(overrides, "overrides"))
        if name not in self._executors:
            self._executors[name] = self._executor.overridden(overrides)
        return self._executors[name]

    def _agent(self, executor: Executor, config: Mapping[str, Any]) -> Agent:
        if not isinstance(config, Mapping):
            raise InputError('an agent is a dict, such as {"name": "oracle"}')
        key = executor, digest(plain_json(dict(config), "an agent's settings"))
        if key not in self._agents:
            self._agents[key] = executor.describe(config, Path.cwd())
        return self._agents[key]
