"""Continual learning: tasks in order, with the agent's state carried from each to the next."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from scoreledger.api.lab import Lab
from scoreledger.api.row import Row
from scoreledger.ledger.errors import InputError
from scoreledger.runner.budget import BudgetLike
from scoreledger.runner.plan import as_stream


class Stream:
    """Running it again resumes. Appended tasks continue it; an edited one reruns from there."""

    def __init__(self, name: str, tasks: Iterable[str | os.PathLike[str]]) -> None:
        self.name = name
        self.tasks = list(tasks)
        if isinstance(tasks, str) or not self.tasks:
            raise InputError("a stream needs a list of at least one task")

    async def run(
        self,
        lab: Lab,
        agent: Mapping[str, Any],
        *,
        tags: Mapping[str, Any] | None = None,
        budget: BudgetLike = None,
        **overrides: Any,
    ) -> list[Row]:
        """Gives a row for each step. The budget is each step's own."""
        shared = {"agent": agent, "tags": tags, "budget": budget, **overrides}
        steps = await lab._jobs([shared | {"task": task} for task in self.tasks])
        return await lab._run_jobs(self.name, as_stream(self.name, steps))
