"""`Lab` and `Stream`: the Python interface to the use cases in this package."""

import asyncio
import os
import tempfile
import warnings
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from scoreledger.api.detach import DetachedSweep, detach_plan, detach_unfinished, why_waiting
from scoreledger.api.plans import CallPlanner, plan_fork, plan_sweep
from scoreledger.api.run import Row, RunObserver, as_row, cancel_episodes, resume_sweeps, run_plan
from scoreledger.api.shared_session import SharedSession
from scoreledger.api.snapshots import diff_snapshots, write_snapshot
from scoreledger.api.tables import When, open_database
from scoreledger.api.trust import set_trust
from scoreledger.errors import InputError, system_error
from scoreledger.lab.location import lab_at, shared_lab
from scoreledger.lab.reader import Source, replay_lab
from scoreledger.ledger.events import Event, episode_chain
from scoreledger.ledger.fold.lookup import find_episode
from scoreledger.ledger.fold.sweep_groups import PYTHON_RUN
from scoreledger.ledger.spec import Pacing, RetryPolicy
from scoreledger.ledger.trees.manifest import Change
from scoreledger.runner.budget import BudgetLike, as_budget
from scoreledger.runner.concurrency import run_blocking
from scoreledger.runner.episode.executor import Executor, PlannedEpisode
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.planning.plan import (
    MAX_CONCURRENCY,
    MAX_RETRIES,
    Plan,
    as_stream,
    check_machine,
    make_plan,
)

if TYPE_CHECKING:
    from pandas import DataFrame

    from scoreledger.projections.database import Database


type SnapshotFolder = Literal["work", "state"] | None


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
        self._default_executor: Executor | None = None  # made on first use: it loads Harbor
        self._pacing = Pacing(concurrency=concurrency)
        self._retry = RetryPolicy(max_retries=max_retries)
        self._session = SharedSession(self._folder, concurrency)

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
        return await self._run_episodes(PYTHON_RUN, await self._plan_calls(list(calls)))

    async def sweep(
        self,
        file: str | os.PathLike[str],
        *,
        concurrent: int | None = None,
        max_retries: int | None = None,
    ) -> list[Row]:
        """Runs a sweep file, or what is left of it. Gives a row for each of its episodes.

        The keywords and the lab's `executor` take the place of what the file says. Where neither
        they nor the file give a concurrency, the sweep shares the lab's.
        """

        def prepare() -> Plan:
            plan = self._plan_sweep(file, concurrent, max_retries)
            check_machine(plan.episodes)
            return plan

        return await self._run_plan(await asyncio.to_thread(prepare))

    async def resume(self, sweep: str | None = None, *, concurrent: int | None = None) -> list[Row]:
        """Goes on with all that is unfinished, or with one sweep even if it was cancelled.

        Gives a row for each episode that it took up. Where a sweep cannot be resumed, it raises
        InputError once the others have run.
        """
        _check_name("sweep", sweep)
        _check_concurrent(concurrent)
        self._folder.must_exist()
        async with self._session.use() as (session, _):
            run = await resume_sweeps(session, sweep, _WarningObserver(), concurrent)
        if run.not_resumed:
            raise InputError("; ".join(run.not_resumed))
        return [as_row(result) for result in run.results if result.fate != "skipped"]

    async def fork(self, episode: str, *, at: int | None = None, budget: BudgetLike = None) -> Row:
        """Goes on from an episode's snapshot `at`, by default its last, as a new episode.

        The budget is the fork's total, with all that was used up to the snapshot.
        """
        _check_name("episode", episode, is_required=True)
        if not isinstance(at, int | None):
            raise InputError("at must be a snapshot's number")
        limits, retries = as_budget(budget), self._retry.max_retries
        with tempfile.TemporaryDirectory() as scratch:
            plan = await plan_fork(self._folder, episode, Path(scratch), at, limits, retries)
            [row] = await self._run_plan(plan)
        return row

    def cancel(self, name: str | None = None) -> list[str]:
        """Stops a sweep, an episode, or all that is unfinished. Gives the episodes' ids."""
        _check_name("name", name)
        return _wait_for(cancel_episodes(self._folder, name))

    def detach(
        self,
        sweep: str | None = None,
        *,
        file: str | os.PathLike[str] | None = None,
        label: str | Iterable[str] = (),
        concurrent: int | None = None,
    ) -> list[DetachedSweep]:
        """Leaves episodes to the workers of a lab at a URL, and returns at once.

        They are those of a sweep `file`, or else those that `resume` would take up.
        """
        _check_name("sweep", sweep)
        _check_concurrent(concurrent)
        if sweep is not None and file is not None:
            raise InputError("give a logged sweep or a file, not both")
        lab = shared_lab(self._folder.location, "detach")
        labels = [label] if isinstance(label, str) else label
        if file is None:
            sweeps = _wait_for(detach_unfinished(lab, sweep, labels, concurrent))
        else:
            sweeps = [_wait_for(detach_plan(lab, self._plan_sweep(file, concurrent, None), labels))]
        for problem in _wait_for(why_waiting(lab, sweeps)):
            warnings.warn(problem, stacklevel=2)
        return sweeps

    def trust(self, *, undo: bool = False) -> None:
        """Lets the lab's projections, scorers and agents run as you."""
        set_trust(self._folder.location, undo=undo)

    def write_snapshot(
        self, snapshot: str, destination: str | os.PathLike[str], *, folder: SnapshotFolder = None
    ) -> None:
        """Writes a snapshot's files into a new or empty folder, and warns of any that it lacks.

        `snapshot` is an episode's id or STREAM:POSITION, with @N for one that is not the last.
        """
        _check_name("snapshot", snapshot, is_required=True)
        source, path = Source(self._folder), Path(destination).expanduser()
        _with_warnings(lambda warn: write_snapshot(source, snapshot, path, folder, warn))

    def diff_snapshots(
        self, before: str, after: str, *, folder: SnapshotFolder = None
    ) -> list[Change]:
        """The files that differ between two snapshots."""
        _check_name("before", before, is_required=True)
        _check_name("after", after, is_required=True)
        source = Source(self._folder)
        return _with_warnings(lambda warn: diff_snapshots(source, before, after, folder, warn))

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
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Lab({self._folder.location!r})"

    async def _plan_calls(self, calls: list[Mapping[str, Any]]) -> list[PlannedEpisode]:
        def prepare() -> list[PlannedEpisode]:
            executor = self._executor or self._default_executor
            if executor is None:
                executor = self._default_executor = ExecutorChoice().executor()
            planner = CallPlanner(executor)
            episodes = [planner.episode(**call) for call in calls]
            check_machine(episodes)
            return episodes

        # It can take seconds, in which running episodes must still be served.
        return await asyncio.to_thread(prepare)

    def _plan_sweep(
        self, file: str | os.PathLike[str], concurrent: int | None, max_retries: int | None
    ) -> Plan:
        _check_concurrent(concurrent)
        if max_retries is not None:
            _check_range("max_retries", max_retries, 0, MAX_RETRIES)
        path, chosen = Path(file).expanduser(), self._executor or ExecutorChoice()
        return plan_sweep(path, chosen, concurrent=concurrent, max_retries=max_retries)

    async def _run_episodes(self, name: str, episodes: list[PlannedEpisode]) -> list[Row]:
        """Gives a row for each. One that is asked for twice runs once."""
        if not episodes:
            return []
        plan = make_plan(name, episodes, self._retry, self._pacing)
        ids = [
            episode.spec.id for episode in plan.episodes
        ]  # a row's may differ, once it is salted
        rows = dict(zip(ids, await self._run_plan(plan), strict=True))
        return [rows[episode.spec.id] for episode in episodes]

    async def _run_plan(self, plan: Plan) -> list[Row]:
        async with self._session.use() as (session, shared_slots):
            slots = None if plan.stated_concurrency else shared_slots
            run = await run_plan(session, plan, RunObserver(), slots)
        return list(map(as_row, run.results))

    def _database(self, as_of: When, reward: str | None) -> "Database":
        from scoreledger.projections.database import Database

        if not self._folder.exists():
            return Database.empty()
        problems: list[str] = []
        database = open_database(Source(self._folder), as_of, reward=reward, warn=problems.append)
        for problem in problems:
            warnings.warn(problem, stacklevel=3)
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
        steps = await lab._plan_calls([shared | {"task": task} for task in self.tasks])
        return await lab._run_episodes(self.name, as_stream(self.name, steps))


class _WarningObserver(RunObserver):
    def warn(self, text: str) -> None:
        warnings.warn(text, stacklevel=2)


def _wait_for[T](work: Coroutine[Any, Any, T]) -> T:
    """Works inside a running event loop too."""
    try:
        return run_blocking(work)
    except OSError as error:
        raise system_error(error) from error


def _with_warnings[T](start: Callable[[Callable[[str], None]], Coroutine[Any, Any, T]]) -> T:
    """The work has a thread of its own, so its warnings are given here, at the caller's line."""
    texts: list[str] = []
    result = _wait_for(start(texts.append))
    for text in texts:
        warnings.warn(text, stacklevel=3)
    return result


def _check_name(argument: str, value: object, *, is_required: bool = False) -> None:
    if not (isinstance(value, str) or (value is None and not is_required)):
        raise InputError(f"{argument} must be text, such as a row's episode_id or a sweep's name")


def _check_concurrent(value: object) -> None:
    if value is not None:
        _check_range("concurrent", value, 1, MAX_CONCURRENCY)


def _check_range(name: str, value: object, lowest: int, highest: int) -> None:
    if not (isinstance(value, int) and lowest <= value <= highest):
        raise InputError(f"{name} must be a whole number from {lowest} to {highest}")
