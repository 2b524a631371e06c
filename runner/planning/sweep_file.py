"""Reads a sweep's TOML file. Its paths and commands start from the file's own folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from scoreledger.errors import InputError
from scoreledger.files import SettingsFile, as_typed, normalised
from scoreledger.ledger.canonical_json import plain_json
from scoreledger.ledger.episode_spec import ARM_TAG, InfrastructureCause, Pacing, RetryPolicy
from scoreledger.runner.agents.from_settings import Agent
from scoreledger.runner.agents.prompts import PROMPT, followed_by, with_prompt_texts
from scoreledger.runner.budget import Budget, as_budget, parse_bytes, parse_cap, parse_seconds
from scoreledger.runner.episode.executor_interface import Executor
from scoreledger.runner.executors.local import LocalExecutor
from scoreledger.runner.executors.selection import ExecutorChoice, choose_executor
from scoreledger.runner.planning.plan import (
    MAX_CONCURRENCY,
    MAX_EPISODES,
    MAX_RETRIES,
    Plan,
    as_resume_by,
    check_name,
    check_size,
    cross,
    make_plan,
)
from scoreledger.runner.tasks.catalogue import Catalogue, TaskLoader
from scoreledger.runner.tasks.task import Task

_RETRY, _PACING = RetryPolicy(), Pacing()
_CAUSES: tuple[InfrastructureCause, ...] = ("environment", "provider", "verifier")
_EXTRA = "extra_instructions"

type _Table = dict[str, Any]
type _Some[T] = Annotated[list[T], Meta(min_length=1)]


class _Sweep(msgspec.Struct, forbid_unknown_fields=True):
    """The top level of a sweep file.

    - `tasks` (required): names, folders, globs or benchmarks.
    - `[[agents]]` (required): one table for each arm.
    - `name` (the file's name): what other commands call the sweep.
    - `models`: each agent runs with each of these, unless it has a `model_name`.
    - `budgets` (the task's): times, or tables of `time`, `max_evals`, `max_tokens` and `max_cost`.
    - `attempts` (1): how often each combination runs.
    - `concurrency` (4): how many episodes run at a time.
    - `max_total_cost_usd`: the sweep pauses when its episodes have cost this much.
    - `env` ("docker"): the sandbox. Or set `local` or `fake` to true.
    - `resume_by`: "replay" or "snapshot". By default, scoreledger chooses for each episode.
    - `[harbor]`: whatever `--trial-arg` takes. `[harbor.environment]` is for `--env-arg`.
    - `[tags]`: labels for every episode.
    - `[retry]` and `[snapshots]`: see below.

    Defaults are in parentheses. A flag overrides the file.
    """

    tasks: _Some[str]
    agents: _Some[_Table]
    name: str | None = None
    models: list[str] = []
    budgets: list[str | float | _Table] = []
    attempts: Annotated[int, Meta(ge=1, le=MAX_EPISODES)] = 1
    concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] | None = None
    max_total_cost_usd: str | float | None = None
    local: bool = False
    fake: bool = False
    env: str | None = None
    harbor: _Table = {}
    tags: _Table = {}
    retry: _Table = {}
    snapshots: _Table = {}
    resume_by: str | None = None


class _Arm(msgspec.Struct):
    """The keys of an arm that are not its agent's settings.

    An entry has a `name` or an `import_path`, or in a local sweep a `command`. It also takes
    `model_name`, `env`, anything else that `--agent-arg` takes, and these:

    - `arm`: its name in reports, which is logged as the tag `arm`.
    - `extra_instructions`: a text, or a list of texts, to add after the task's instruction.
    - `tags`, `harbor`: override the sweep's `[tags]` and `[harbor]`.
    """

    arm: str | None = None
    tags: _Table = {}
    extra_instructions: str | list[str] = []
    harbor: _Table = {}


class _Agent(_Arm, forbid_unknown_fields=True, omit_defaults=True):
    """A local agent. Harbor checks the settings of its own agents."""

    name: str | None = None
    command: str | None = None
    model_name: str | None = None
    env: dict[str, str | int | float] = {}
    gateway: bool = True
    model_info: dict[str, float] = {}
    prompt: str | None = None
    prompt_file: str | None = None


class _Retry(msgspec.Struct, forbid_unknown_fields=True):
    """The [retry] table.

    - `causes` (["environment", "provider"]): which failures are retried. You can add "verifier".
    - `max_retries` (2): the most retries of each episode.
    - `wait` ("5s"): the wait after a provider's failure. It doubles each time, up to 10 minutes.
    - `pause_after` (5): this many provider or environment failures in a row pause the sweep.

    Harbor's `override_error_policy` applies to the exceptions that it names. `should_retry` decides
    the retry, within `max_retries`. `has_valid_reward = true` counts a provider's error against the
    agent, and `false` blames a crash or timeout on the environment.
    """

    causes: list[str] = msgspec.field(default_factory=lambda: list(_RETRY.causes))
    max_retries: Annotated[int, Meta(ge=0, le=MAX_RETRIES)] = _RETRY.max_retries
    pause_after: Annotated[int, Meta(ge=1, le=MAX_EPISODES)] = _PACING.pause_after
    wait: str | float = _PACING.retry_wait_sec


class _Snapshots(msgspec.Struct, forbid_unknown_fields=True):
    """The [snapshots] table.

    - `every` ("30s"): the time between periodic snapshots.
    - `max_size` ("4GiB"): the most that a snapshot keeps of the work folder, and of the state
      folder.
    """

    every: str | float = _PACING.snapshot_every_sec
    max_size: str | int = _PACING.snapshot_max_bytes


def is_job_config(path: Path) -> bool:
    """Either may be JSON. A sweep's tasks are text, and a Harbor job's are tables."""
    if path.suffix.lower() != ".json":
        return path.suffix.lower() in (".yaml", ".yml")
    tasks = normalised(SettingsFile.read(path).data).get("tasks")
    return not (isinstance(tasks, list) and any(isinstance(task, str) for task in tasks))


def read_sweep(
    path: Path, chosen: ExecutorChoice | Executor, tasks_dir: Path | None = None
) -> Plan:
    """`chosen` comes from flags or from a `Lab`, and takes the place of the file's choice."""
    file = SettingsFile.read(path)
    sweep = file.convert(file.data, _Sweep)
    own = ExecutorChoice(
        sweep.local, sweep.fake, sweep.env, file.normalised(sweep.harbor, "harbor")
    )
    with _at(file, ""):
        executor = choose_executor(chosen, own, path.parent)
    name = as_typed(path.stem if sweep.name is None else sweep.name)
    with _at(file, "name"):
        check_name(name, "a sweep's name")
    with _at(file, "tags"):
        plain_json(sweep.tags, "tags")
    retry = file.convert(sweep.retry, _Retry, "retry")
    policy, pacing = _policy(file, retry), _pacing(file, sweep, retry)
    budgets = list(_budgets(file, sweep)) or [Budget()]
    tasks = list(_tasks(file, sweep, tasks_dir))
    with _at(file, ""):
        agent_count = len(sweep.agents) * max(len(sweep.models), 1)
        check_size(len(tasks) * agent_count * len(budgets) * sweep.attempts)
    arms = list(_arms(file, sweep, executor))
    with _at(file, ""):
        crossed = (
            cross(own, [task], [agent], budgets, tags, sweep.attempts)
            for task in tasks
            for own, agent, tags in arms
        )
        episodes = sorted(chain.from_iterable(crossed), key=lambda one: one.spec.attempt)
    plan = replace(make_plan(name, episodes, policy, pacing), stated_concurrency=sweep.concurrency)
    with _at(file, "max_total_cost_usd"):
        return plan.capped(parse_cap(sweep.max_total_cost_usd))


def _tasks(file: SettingsFile, sweep: _Sweep, tasks_dir: Path | None) -> Iterator[Task]:
    loader = TaskLoader(Catalogue(tasks_dir, file.path.parent))
    for number, target in enumerate(sweep.tasks):
        with _at(file, f"tasks[{number}]"):
            yield from loader.tasks([target])


def _arms(
    file: SettingsFile, sweep: _Sweep, executor: Executor
) -> Iterator[tuple[Executor, Agent, _Table]]:
    """Each agent with each of its models, with its executor and its tags."""
    folder, names = file.path.parent.resolve(), set[str]()
    for number, table in enumerate(sweep.agents):
        place = f"agents[{number}]"
        given = file.normalised(table, place)
        if isinstance(executor, LocalExecutor):
            given = msgspec.to_builtins(file.convert(table, _Agent, place))
            if not given.get("command", "").strip():
                raise file.error(place, 'a local agent needs a command, such as "python agent.py"')
        arm = file.convert(given, _Arm, place)
        agent = {key: value for key, value in given.items() if key not in _Arm.__struct_fields__}
        with _at(file, place):
            tags = plain_json(sweep.tags | arm.tags, "tags")
            if arm.arm is not None:
                check_name(name := as_typed(arm.arm), "an arm's name")
                if name in names:
                    raise InputError(f"another arm is called {name!r}: rename one")
                names.add(name)
                tags[ARM_TAG] = name
            own, agent = _with_trial_settings(executor, agent, arm, folder)
            # An agent that names its model is not crossed with the others.
            for model in [None] if agent.get("model_name") or not sweep.models else sweep.models:
                yield own, own.describe({"model_name": model} | agent, folder), tags


def _with_trial_settings(
    executor: Executor, agent: _Table, arm: _Arm, folder: Path
) -> tuple[Executor, _Table]:
    extra = arm.extra_instructions
    extra = [extra] if isinstance(extra, str) else extra
    if executor.sets_up_sandboxes:
        from scoreledger.runner.harbor.settings import trial_settings

        settings = trial_settings(normalised(arm.harbor), folder)
        if extra:
            earlier = (settings.get(_EXTRA), (executor.settings or {}).get(_EXTRA))
            settings[_EXTRA] = [*next(filter(None, earlier), []), *extra]
        return executor.overridden(settings), agent
    if extra:
        agent = with_prompt_texts(agent, folder)
        agent[PROMPT] = followed_by(agent.get(PROMPT), extra)
    return executor.overridden(arm.harbor if isinstance(executor, LocalExecutor) else {}), agent


def _budgets(file: SettingsFile, sweep: _Sweep) -> Iterator[Budget]:
    for number, budget in enumerate(sweep.budgets):
        with _at(file, f"budgets[{number}]"):
            yield as_budget(budget)


def _policy(file: SettingsFile, retry: _Retry) -> RetryPolicy:
    given = {cause.strip().lower() for cause in retry.causes}
    if others := given - set(_CAUSES):
        problem = f"{min(others)!r} is not an infrastructure failure: use {', '.join(_CAUSES)}"
        raise file.error("retry.causes", problem)
    return RetryPolicy(tuple(cause for cause in _CAUSES if cause in given), retry.max_retries)


def _pacing(file: SettingsFile, sweep: _Sweep, retry: _Retry) -> Pacing:
    snapshots = file.convert(sweep.snapshots, _Snapshots, "snapshots")
    with _at(file, "retry.wait"):
        wait = 0.0 if retry.wait in (0, "0", "0s") else parse_seconds(retry.wait, "wait", "s")
    with _at(file, "snapshots.every"):
        every = parse_seconds(snapshots.every, "period", "s")
    with _at(file, "snapshots.max_size"):
        max_bytes = parse_bytes(snapshots.max_size)
    with _at(file, "resume_by"):
        resume_by = as_resume_by(sweep.resume_by)
    return Pacing(
        concurrency=sweep.concurrency or _PACING.concurrency,
        pause_after=retry.pause_after,
        retry_wait_sec=wait,
        snapshot_every_sec=every,
        snapshot_max_bytes=max_bytes,
        resume_by=resume_by,
    )


@contextmanager
def _at(file: SettingsFile, place: str) -> Iterator[None]:
    """Adds the file's name and line to an InputError."""
    try:
        yield
    except InputError as error:
        raise file.error(place, str(error)) from error
