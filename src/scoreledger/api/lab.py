"""`Lab` and `Stream`: the Python interface to the use cases in this package."""

import asyncio
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from scoreledger.api.jobs import JobMaker
from scoreledger.api.row import Row, as_row
from scoreledger.api.shared_session import SharedSession
from scoreledger.api.tables import parse_as_of
from scoreledger.errors import InputError, system_error
from scoreledger.lab.location import lab_at
from scoreledger.lab.reader import Source, replay_lab
from scoreledger.ledger.events import Event, episode_chain
from scoreledger.ledger.fold.lookup import find_episode
from scoreledger.ledger.fold.sweep_groups import PYTHON_RUN
from scoreledger.ledger.spec import Pacing, RetryPolicy
from scoreledger.runner.budget import BudgetLike
from scoreledger.runner.concurrency import run_blocking
from scoreledger.runner.episode.executor import Executor, PlannedEpisode
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.planning.log_plan import log_plan, salt_plan
from scoreledger.runner.planning.plan import (
    MAX_CONCURRENCY,
    MAX_RETRIES,
    as_stream,
    check_machine,
    make_plan,
)
from scoreledger.runner.progress import Progress
from scoreledger.runner.scheduler import Scheduler

if TYPE_CHECKING:
    from pandas import DataFrame

    from scoreledger.projections.database import Database


type When = str | os.PathLike[str] | datetime | None  # a checkpoint or its file, or a time


class Lab:
    """A signed log, in a folder or at a URL. Without an `executor`, episodes run in Docker."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        executor: Executor | None = None,
        concurrency: int = 4,
        max_retries: int = 2,
    ) -> None:
        if not isinstance(executor, Executor | None):
            raise InputError(
                "the executor must be HarborExecutor(), LocalExecutor() or FakeExecutor()"
            )
        _check_range("concurrency", concurrency, 1, MAX_CONCURRENCY)
        _check_range("max_retries", max_retries, 0, MAX_RETRIES)
        self._folder = lab_at(root)
        self._executor = executor
        self._pacing = Pacing(concurrency=concurrency)
        self._retry = RetryPolicy(max_retries=max_retries)
        self._connection = SharedSession(self._folder, concurrency)

    @property
    def root(self) -> Path:
        """For a lab at a URL, where this machine keeps its own things of it."""
        return self._folder.root

    async def run(
        self,
        task: str | os.PathLike[str],
        agent: Mapping[str, Any],
        *,
        tags: Mapping[str, Any] | None = None,
        budget: BudgetLike = None,
        key: str | None = None,
        **overrides: Any,
    ) -> Row:
        """Runs one episode, or resumes it, or gives its result if it has finished."""
        call = {"task": task, "agent": agent, "tags": tags, "budget": budget, "key": key}
        return (await self.run_many([call | overrides]))[0]

    async def run_many(self, calls: Iterable[Mapping[str, Any]]) -> list[Row]:
        """Each call holds the arguments of `run`. All are planned before any starts."""
        return await self._run_jobs(PYTHON_RUN, await self._jobs(list(calls)))

    def df(
        self, kind: str | None = None, *, as_of: When = None, reward: str | None = None
    ) -> "DataFrame":
        """A row for each "episode", for each submission ("trace"), or by default for both."""
        from scoreledger.projections.dataframes import results_frame

        return results_frame(self._database(as_of, reward), kind)

    def sql(
        self,
        query: str,
        parameters: Sequence[object] | Mapping[str, object] | None = None,
        *,
        as_of: When = None,
        reward: str | None = None,
    ) -> "DataFrame":
        """Runs a DuckDB query on the lab's tables. Nothing that it does changes the log."""
        database = self._database(as_of, reward)
        return database.frame(database.ready_for(query), parameters)

    def events(self, episode: str | None = None) -> list[Event]:
        """The verified events of the lab, or of one episode, in order."""
        return run_blocking(self._read_events(episode)) if self._folder.exists() else []

    def close(self) -> None:
        """Lets the lab's server and judge leave now, and not a moment after their last use."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Lab({self._folder.location!r})"

    async def _jobs(self, calls: list[Mapping[str, Any]]) -> list[PlannedEpisode]:
        def make() -> list[PlannedEpisode]:
            if self._executor is None:
                self._executor = ExecutorChoice().executor()
            maker = JobMaker(self._executor)
            jobs = [maker.job(**call) for call in calls]
            check_machine(jobs)
            return jobs

        # It can take seconds, in which running episodes must still be served.
        return await asyncio.to_thread(make)

    async def _run_jobs(self, name: str, jobs: list[PlannedEpisode]) -> list[Row]:
        if not jobs:
            return []
        plan = make_plan(name, jobs, self._retry, self._pacing)
        try:
            async with self._connection.use() as (session, slots):
                await log_plan(session, salted := await salt_plan(session, plan))
                results = await Scheduler(session, salted, slots, Progress()).run()
        except OSError as error:
            raise system_error(error) from error
        rows = {job.spec.id: as_row(one) for job, one in zip(plan.jobs, results, strict=True)}
        return [rows[job.spec.id] for job in jobs]

    def _database(self, as_of: When, reward: str | None) -> "Database":
        from scoreledger.projections.database import Database

        if not self._folder.exists():
            return Database.empty()
        moment = None if as_of is None else parse_as_of(as_of)
        database = run_blocking(Database.of(Source(self._folder), moment, reward=reward))
        if problem := database.own_rules.problem:
            warnings.warn(f"the lab's failure rules are left out: {problem}", stacklevel=3)
        return database

    async def _read_events(self, episode: str | None) -> list[Event]:
        events: list[Event] = []
        async with replay_lab(self._folder, lambda _, event, __: events.append(event)) as replay:
            for event in events:
                for ref in event.payloads.keys() & replay.state.redacted.keys():
                    del event.payloads[ref]
            if episode is None:
                return events
            chain = episode_chain(find_episode(replay.state, episode))
            return [event for event in events if event.chain == chain]


def _check_range(name: str, value: object, lowest: int, highest: int) -> None:
    if not (isinstance(value, int) and lowest <= value <= highest):
        raise InputError(f"{name} must be a whole number from {lowest} to {highest}")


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
