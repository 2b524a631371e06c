"""Turns a Harbor job, from a config file or from Harbor's flags, into the parts of a plan."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harbor.models.trial.config import TrialConfig
from harbor.models.trial.error_policy import default_retry_exclusions, policy_for
from pydantic import BaseModel

from scoreledger.errors import InputError
from scoreledger.files import as_typed
from scoreledger.ledger.canonical_json import plain_json
from scoreledger.ledger.episode_spec import MAX_SECONDS, Pacing, RetryPolicy
from scoreledger.runner.agents.from_settings import Agent
from scoreledger.runner.budget import Budget
from scoreledger.runner.episode.executor_interface import Executor
from scoreledger.runner.executors.selection import ExecutorChoice, choose_executor
from scoreledger.runner.harbor.job_config import ErrorAt, checked_job
from scoreledger.runner.harbor.settings import RESERVED, check_environment_name
from scoreledger.runner.planning.job_file import JobFile
from scoreledger.runner.planning.plan import (
    MAX_CONCURRENCY,
    MAX_RETRIES,
    Plan,
    check_name,
    check_size,
    cross,
    make_plan,
)
from scoreledger.runner.tasks.benchmarks import without_credentials
from scoreledger.runner.tasks.datasets import dataset_folders, task_folders
from scoreledger.runner.tasks.task import Task, load_task
from scoreledger.text import counted

_NO_PART_OF_TRIAL = {"environment": {"type", "import_path"}}  # they name the executor
_NO_PART_OF_AGENT = {"n_concurrent", "concurrency_group"}


class HarborJob:
    """A job's parts, without their defaults, so that equivalent configs give the same ids."""

    def __init__(self, data: dict[str, Any], error_at: ErrorAt) -> None:
        self.config = config = checked_job(data, error_at)
        self._error_at = error_at
        for place, value, most in (
            ("n_concurrent_trials", config.n_concurrent_trials, MAX_CONCURRENCY),
            ("retry.max_retries", config.retry.max_retries, MAX_RETRIES),
            ("retry.min_wait_sec", config.retry.min_wait_sec, MAX_SECONDS),
        ):
            if not 0 <= value <= most:
                raise error_at(place, f"it must be between 0 and {most:,}")

    @property
    def name(self) -> str | None:
        """Returns None if Harbor would use the time of day, making each run a new sweep."""
        return self.config.job_name if "job_name" in self.config.model_fields_set else None

    @property
    def max_retries(self) -> int | None:
        retry = self.config.retry
        return retry.max_retries if "max_retries" in retry.model_fields_set else None

    @property
    def names_tasks(self) -> bool:
        return bool(self.config.datasets or self.config.tasks)

    def tasks(self) -> list[Task]:
        with self.at("tasks"):
            tasks = list(map(load_task, task_folders(self.config.tasks)))
        for number, dataset in enumerate(self.config.datasets):
            with self.at(f"datasets[{number}]"):
                tasks += map(load_task, dataset_folders(dataset))
        if self.config.datasets and not tasks:
            raise self._error_at(
                "datasets[0]", "Harbor finds no tasks there, or the filters leave none"
            )
        return tasks

    def agents(self) -> list[dict[str, Any]]:
        from harbor.skills import resolve_skill_sources

        agents = []
        for number, agent in enumerate(self.config.agents):
            try:  # Those in git are fetched now, so that their files are part of the agent.
                agent.skills = [*map(str, resolve_skill_sources([*map(str, agent.skills)]))]
            except (OSError, ValueError, RuntimeError) as error:
                problem = without_credentials(str(error))
                raise self._error_at(f"agents[{number}].skills", problem) from error
            with self.at(f"agents[{number}]"):
                agents.append(_table_of(agent, exclude=_NO_PART_OF_AGENT))
        return agents

    def environment(self) -> str:
        given = self.config.environment
        return check_environment_name(given.import_path or (given.type and given.type.value))

    def trial_settings(self) -> dict[str, Any]:
        shared = TrialConfig.model_fields.keys() - RESERVED
        with self.at(""):
            settings = _table_of(self.config, include=shared, exclude=_NO_PART_OF_TRIAL)
        for name, should_retry in self._retries_by_exception():
            overrides = settings.setdefault("override_error_policy", {})
            overrides[name] = overrides.get(name, {}) | {"should_retry": should_retry}
        return settings

    def _retries_by_exception(self) -> Iterator[tuple[str, bool]]:
        """The exceptions for which the job's filters differ from a plan's retry policy."""
        retry, overrides = self.config.retry, self.config.override_error_policy
        excluded = (retry.exclude_exceptions or set()) - default_retry_exclusions()
        for name in sorted({*(retry.include_exceptions or ()), *excluded, *overrides}):
            is_wanted = retry.is_retryable(name)
            if name not in overrides or is_wanted != policy_for(name, overrides[name]).should_retry:
                yield name, is_wanted

    def retry(self, default: RetryPolicy) -> RetryPolicy:
        """A list of exceptions to retry takes the place of the causes."""
        causes = () if self.config.retry.include_exceptions else default.causes
        return RetryPolicy(causes, default.max_retries)

    def concurrency(self) -> int | None:
        """Returns None if the job names none. An agent's own limit holds for the whole sweep."""
        limits = [agent.n_concurrent for agent in self.config.agents if agent.n_concurrent]
        if not (limits or "n_concurrent_trials" in self.config.model_fields_set):
            return None
        return min([self.config.n_concurrent_trials, *limits])

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self._error_at(place, str(error)) from error


def read_job(path: Path, chosen: ExecutorChoice | Executor, warn: Callable[[str], None]) -> Plan:
    """As in Harbor, its paths start from the current folder."""
    file = JobFile.read(path)
    job = HarborJob(file.data, file.error)
    config = job.config
    name = as_typed(path.stem if job.name is None else job.name)
    with job.at("job_name"):
        check_name(name, "a sweep's name")
    if not job.names_tasks:
        raise file.error("", "it names no datasets and no tasks: add some")
    if not config.agents:
        raise file.error("agents", "it lists none: add one, such as `- name: oracle`")
    executor, tasks = _executor(job, chosen), job.tasks()
    with job.at(""):
        check_size(len(tasks) * len(config.agents) * config.n_attempts)
    agents = list(_described(job, executor))
    with job.at(""):
        trials = cross(executor, tasks, agents, [Budget()], {}, config.n_attempts)
    stated = job.concurrency()
    pacing = Pacing(
        concurrency=stated or config.n_concurrent_trials, retry_wait_sec=config.retry.min_wait_sec
    )
    plan = make_plan(
        name, trials, job.retry(RetryPolicy(max_retries=config.retry.max_retries)), pacing
    )
    if repeats := len(trials) - len(plan.episodes):
        warn(
            f"left out {counted(repeats, 'trial')} of Harbor's {len(trials):,}, which repeat "
            "another's task files and agent: n_attempts repeats a trial"
        )
    return replace(plan, stated_concurrency=stated)


def _executor(job: HarborJob, chosen: ExecutorChoice | Executor) -> Executor:
    """In another environment the job keeps its variables and resources, and not its `kwargs`."""
    settings = job.trial_settings()
    with job.at(""):
        env = own = job.environment()
        if isinstance(chosen, ExecutorChoice) and chosen.env:
            chosen = replace(chosen, env=(env := check_environment_name(chosen.env)))
        elif isinstance(chosen, Executor) and chosen.sets_up_sandboxes:
            env = chosen.isolation
        if env != own:
            settings.get("environment", {}).pop("kwargs", None)
        return choose_executor(chosen, ExecutorChoice(env=env, harbor=settings), Path())


def _described(job: HarborJob, executor: Executor) -> Iterator[Agent]:
    for number, agent in enumerate(job.agents()):
        with job.at(f"agents[{number}]"):
            yield executor.describe(agent, Path.cwd())


def _table_of(model: BaseModel, **chosen: Any) -> dict[str, Any]:
    """Keeps secrets as they were given, since the runner itself keeps them off the log."""
    unmasked = {"redact_sensitive_env": False}
    try:
        table = model.model_dump(mode="json", exclude_defaults=True, context=unmasked, **chosen)
    except ValueError as error:
        raise InputError("it holds a value that JSON cannot, or is nested too deeply") from error
    checked: dict[str, Any] = plain_json(table, "its settings")
    return checked
