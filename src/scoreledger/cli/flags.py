"""Turns the flags of a run into what a plan is made of."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.ledger.spec import Pacing, RetryPolicy
from scoreledger.runner.agents.description import Agent
from scoreledger.runner.episode.executor import Executor, PlannedEpisode
from scoreledger.runner.executors.selection import ExecutorChoice
from scoreledger.runner.planning.plan import Plan, make_plan
from scoreledger.runner.tasks.catalogue import Catalogue, TaskLoader
from scoreledger.runner.tasks.task import Task
from scoreledger.text import listed

_LOCAL_SETTINGS = ("name", "model_name", "command", "env", "override_timeout_sec")


def harbor_settings(
    environment: list[str] | None, trial: list[str] | None, multiplier: float | None
) -> dict[str, Any]:
    """A dotted key, such as verifier.override_timeout_sec, reaches into a table."""
    given = pairs(trial, "--trial-arg")
    given |= {f"environment.{k}": v for k, v in pairs(environment, "--env-arg").items()}
    settings: dict[str, Any] = {} if multiplier is None else {"timeout_multiplier": multiplier}
    for key, value in given.items():
        table, (*parents, name) = settings, key.split(".")
        for parent in parents:
            if not isinstance(table := table.setdefault(parent, {}), dict):
                raise InputError(f"{parent} is given both a value and {key}: give one")
        table[name] = value
    return settings


def agent_setup(
    choice: ExecutorChoice,
    command: str | None,
    name: str | None,
    model: str | None,
    settings: list[str] | None,
) -> tuple[Executor, Agent]:
    if command and not (choice.local or choice.fake):
        raise InputError("--command runs on this machine with no sandbox: add --local to agree")
    executor = choice.executor()
    config = {"name": name, "model_name": model, "command": command}
    config |= pairs(settings, "--agent-arg")
    if choice.local and (unused := [key for key in config if key not in _LOCAL_SETTINGS]):
        say(f"warning: a local agent is not told {unused[0]}: set a variable in its --command")
    return executor, executor.describe(config, Path.cwd())


def tasks(targets: list[str], tasks_dir: Path | None) -> list[Task]:
    return TaskLoader(Catalogue(tasks_dir)).tasks(targets)


def pairs(given: list[str] | None, flag: str) -> dict[str, Any]:
    """Each value is read as JSON, or else as text."""
    found = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not (name.strip() and equals):
            raise InputError(f"{flag} takes KEY=VALUE, not {pair[:40]!r}")
        try:
            found[name.strip()] = msgspec.json.decode(value)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            found[name.strip()] = value
    return found


def attempts(as_in_tide: int | None, as_in_harbor: int | None) -> int:
    if as_in_tide and as_in_harbor:
        raise InputError("-n and -k both mean attempts here: use --concurrent for concurrency")
    return as_in_tide or as_in_harbor or 1


def retry_policy(max_retries: int | None, default: RetryPolicy | None = None) -> RetryPolicy:
    policy = default or RetryPolicy()
    return policy if max_retries is None else replace(policy, max_retries=max_retries)


def plan(
    name: str,
    jobs: list[PlannedEpisode],
    concurrent: int | None,
    max_retries: int | None,
    written: Plan | None = None,
) -> Plan:
    defaults = written and written.header
    concurrent = concurrent or (written.stated_concurrency if written else None)
    pacing = defaults.pacing if defaults else Pacing()
    retry = retry_policy(max_retries, defaults.retry if defaults else None)
    names: dict[str, str] = {}
    twins = {
        job.spec.task
        for job in jobs
        if names.setdefault(job.spec.id, job.spec.task) != job.spec.task
    }
    if twins:
        say(f"warning: left out {listed(sorted(twins))}, with the very files of another task")
    pacing = replace(pacing, concurrency=concurrent or pacing.concurrency)
    return dataclasses.replace(make_plan(name, jobs, retry, pacing), stated_concurrency=concurrent)
