"""Makes a plan from what a user asks for, and previews it. Nothing here runs or logs anything."""

import dataclasses
import os
import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.lab.trusted_folders import is_trusted
from scoreledger.ledger.canonical_json import digest, plain_json
from scoreledger.ledger.episode_spec import Pacing, RetryPolicy
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode
from scoreledger.projections.query_result import Record
from scoreledger.runner.agents.from_settings import Agent
from scoreledger.runner.budget import Budget, BudgetLike, as_budget
from scoreledger.runner.episode.executor_interface import Executor, PlannedEpisode
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.runner.planning.from_log import ForkPoint, LogPlanner
from scoreledger.runner.planning.log_plan import salt_episodes
from scoreledger.runner.planning.plan import (
    Plan,
    cross,
    cross_as_streams,
    make_plan,
    plan_episode,
    split_attempt,
)
from scoreledger.runner.planning.sweep_file import is_job_config, read_sweep
from scoreledger.runner.tasks.catalogue import Catalogue, TaskLoader
from scoreledger.runner.tasks.datasets import filtered
from scoreledger.text import listed

if TYPE_CHECKING:
    from scoreledger.runner.planning.harbor_job import HarborJob

_LOCAL_AGENT_SETTINGS = (
    *("name", "model_name", "command", "env", "override_timeout_sec", "gateway", "model_info"),
    *("prompt", "prompt_file"),
)


def plan_tasks(
    name: str,
    targets: Sequence[str],
    agent: Mapping[str, Any],
    choice: ExecutorChoice,
    *,
    budget: Budget,
    tags: Mapping[str, Any],
    attempts: int,
    is_stream: bool,
    shuffle: int | None,
    concurrent: int | None,
    max_retries: int | None,
    tasks_dir: Path | None,
    warn: Callable[[str], None],
    models: Sequence[str] = (),
    job: "HarborJob | None" = None,
    filters: Mapping[str, Any] | None = None,
) -> Plan:
    """One agent on some tasks: side by side with each of `models`, or in order as a stream.

    `job` has what Harbor's flags add, and `filters` are its filters for `targets`.
    """
    if not (targets or (job and job.names_tasks)):
        raise InputError("name a TASK, such as a folder or one from `scoreledger list`")
    retry = RetryPolicy()
    if job:
        [from_flags] = job.agents()
        from_flags.pop("name", None)  # Harbor's default
        if agent.get("name") and "import_path" in from_flags:
            raise InputError("--agent and --agent-import-path both name the agent: give one")
        agent, retry = _merged(from_flags, agent), job.retry(retry)
        choice = dataclasses.replace(choice, harbor=_merged(job.trial_settings(), choice.harbor))
    if agent.get("command") and not (choice.local or choice.fake):
        raise InputError("--command runs on this machine with no sandbox: add --local to agree")
    executor = choice.executor()
    if choice.local and (unused := [key for key in agent if key not in _LOCAL_AGENT_SETTINGS]):
        warn(f"a local agent is not told {unused[0]}: set a variable in its --command")
    agents = [_merged({"model_name": model}, agent) for model in models] or [dict(agent)]
    described = [executor.describe(one, Path.cwd()) for one in agents]
    tasks = TaskLoader(Catalogue(tasks_dir)).tasks(targets) + (job.tasks() if job else [])
    if filters:
        tasks = filtered(tasks, **filters)
    if shuffle is not None:
        random.Random(shuffle).shuffle(tasks)
        tags = {"shuffle_seed": shuffle, **tags}
    if is_stream:
        episodes = cross_as_streams(name, executor, tasks, described[0], budget, tags, attempts)
    else:
        episodes = cross(executor, tasks, described, [budget], tags, attempts)
    if copies := _copied_tasks(episodes):
        warn(f"left out {listed(copies)}, with the same files as another task")
    return _paced_plan(name, episodes, retry, Pacing(), concurrent, max_retries)


def _merged(table: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(table)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            merged[key] = _merged(table[key], value)
        elif value is not None or key not in table:
            merged[key] = value
    return merged


def plan_sweep(
    file: Path,
    choice: ExecutorChoice | Executor,
    *,
    concurrent: int | None = None,
    max_retries: int | None = None,
    cap_usd: float | None = None,
    tasks_dir: Path | None = None,
    warn: Callable[[str], None] = warnings.warn,
) -> Plan:
    """Plans a sweep file or a Harbor job. The arguments override what it says."""
    if os.path.isdir(file):
        file /= "config.json"
    if is_job_config(file):
        from scoreledger.runner.planning.harbor_job import read_job

        plan = read_job(file, choice, warn)
    else:
        plan = read_sweep(file, choice, tasks_dir)
    header, concurrent = plan.header, concurrent or plan.stated_concurrency
    return _paced_plan(
        header.name, plan.episodes, header.retry, header.pacing, concurrent, max_retries
    ).capped(cap_usd or plan.cap_usd)


async def plan_fork(
    lab: LabFolder,
    episode: str,
    scratch: Path,
    at: ForkPoint,
    budget: Budget,
    max_retries: int | None,
    *,
    detach: bool = False,
    dry_run: bool = False,
) -> Plan:
    """`scratch` takes the agent's scripts from the log, so keep it until the plan has run."""
    # To check an agent is to import it, which a dry run must not do for an untrusted lab.
    skips_agent = detach or (dry_run and not is_trusted(lab))
    async with replay_lab(lab) as replay:
        source = find_episode(replay.state, episode)
        planner = LogPlanner(replay, scratch, is_for_workers=skips_agent)
        return await planner.fork(source, at, budget, _with_retries(RetryPolicy(), max_retries))


def _paced_plan(
    name: str,
    episodes: list[PlannedEpisode],
    retry: RetryPolicy,
    pacing: Pacing,
    concurrent: int | None,
    max_retries: int | None,
) -> Plan:
    pacing = replace(pacing, concurrency=concurrent or pacing.concurrency)
    plan = make_plan(name, episodes, _with_retries(retry, max_retries), pacing)
    return dataclasses.replace(plan, stated_concurrency=concurrent)


def _with_retries(retry: RetryPolicy, max_retries: int | None) -> RetryPolicy:
    return retry if max_retries is None else replace(retry, max_retries=max_retries)


def _copied_tasks(episodes: list[PlannedEpisode]) -> list[str]:
    """A task's name is no part of an episode's id, so a copy's episodes are the original's."""
    first_names: dict[str, str] = {}
    specs = (episode.spec for episode in episodes)
    return sorted({s.task for s in specs if first_names.setdefault(s.id, s.task) != s.task})


class CallPlanner:
    """Turns the arguments of each `Lab.run` call into an episode.

    It reads each task's and agent's files only once, so make a new one for each batch of calls.
    """

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._loader = TaskLoader(Catalogue())
        self._executors: dict[str, Executor] = {}
        self._agents: dict[tuple[Executor, str], Agent] = {}

    def episode(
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
        tasks = self._loader.tasks([os.fspath(task)])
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


class Preview(NamedTuple):
    """What running a plan would do."""

    episodes: list[Record]  # the rows of `--dry-run --format json`
    sec_left: float  # of all their time budgets


async def preview(lab: LabFolder, plan: Plan) -> Preview:
    """An id or a task's digest is None where it depends on the salt of a lab not yet made."""
    is_new = not lab.exists()
    state, episodes = await as_in_lab(lab, plan)
    records, sec_left, unknown_ids = [], 0.0, set[str | None]()
    for episode in episodes:
        spec, lacks_salt = episode.spec, is_new and _needs_salt(episode)
        if lacks_salt or spec.predecessor in unknown_ids:
            unknown_ids.add(spec.id)
        logged = state.episodes.get(spec.id, Episode())
        action = _action(logged, plan.header.retry)
        used_sec = logged.current.t if action == "resume" else 0.0
        if action != "skip":
            sec_left += spec.limits.time_sec - used_sec
        records.append(
            {
                "episode_id": None if spec.id in unknown_ids else spec.id,
                "task": spec.task,
                "task_digest": None if lacks_salt else spec.task_digest,
                "open_digest": episode.task.open_digest if episode.task else None,
                "agent": spec.agent,
                "agent_version": spec.agent_version,
                "agent_digest": spec.agent_digest,
                "model": spec.model,
                "isolation": spec.isolation,
                "settings": spec.settings,
                "attempt": None if spec.fork else spec.attempt,
                "budget_sec": spec.limits.time_sec,
                "budget_max_submissions": spec.limits.submissions,
                "budget_max_tokens": spec.limits.tokens,
                "budget_max_cost_usd": spec.limits.cost_usd,
                "tags": spec.tags,
                "stream": spec.stream,
                "position": spec.position,
                "fork_of": spec.fork.episode if spec.fork else None,
                "action": action,
            }
        )
    return Preview(records, sec_left)


async def as_in_lab(lab: LabFolder, plan: Plan) -> tuple[LabState, list[PlannedEpisode]]:
    """The lab, and the plan's episodes under the ids and digests that its salt gives them."""
    if not lab.exists():
        return LabState(), plan.episodes
    async with replay_lab(lab) as replay:
        state = replay.state
    if not any(map(_needs_salt, plan.episodes)):
        return state, plan.episodes
    with services_for(lab):
        async with open_session(lab) as session:
            return state, await salt_episodes(session, plan.episodes)


def _needs_salt(episode: PlannedEpisode) -> bool:
    return bool(episode.task and episode.task.needs_salt)


def _action(episode: Episode, retry: RetryPolicy) -> Literal["run", "resume", "retry", "skip"]:
    if not episode.tries:
        return "run"
    if not episode.is_sealed:
        return "resume"
    return "skip" if episode.is_settled(retry) else "retry"
