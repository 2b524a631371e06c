"""Reads a Harbor job's folder, as any version of Harbor wrote it.

- The reward comes from `result.json`. NaN, infinity, booleans and null are no reward, and nor is
  the mean of a trial's steps if one was not verified.
- Tokens and dollars come from `agent_result`, or the sum over the steps.
- Attempts are numbered in the order in which they began.
- The time limit is known only if the job overrode it.
- Submissions come from `verifier/submissions.jsonl`. A trial without that file passes at 1.
- The values of the agent's `env` are never logged.

The exception gives the `cause`, which the failure rules may refine. `CancelledError` is
`cancelled`. One before the agent's turn, or from the sandbox, is `environment`. In the agent's
turn, it is `timeout`, `provider` or `agent_crash`. One in the verifier's turn, or a missing reward,
is `verifier`.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from scoreledger.foreign_json import as_amount, as_count, as_name, as_time, part
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.end_causes import OUTAGES
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits
from scoreledger.ledger.events import EpisodeImported, Usage
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.exchange.foreign_job import (
    OPEN_ENDED,
    ForeignJob,
    ForeignResult,
    ForeignTrial,
    as_fake,
    last_part,
    logged_settings,
    names_for,
    usage_in,
    with_rewards,
)
from scoreledger.runner.harbor.results import (
    SUBMISSIONS_FILE,
    ending_for,
    models_in,
    reported_submissions,
    rewards_in,
    with_error_policy,
)
from scoreledger.runner.traces.entries import trial_entries
from scoreledger.runner.traces.files import TrialFiles
from scoreledger.runner.traces.result_exceptions import exceptions_in, steps_of

_NO_PART_OF_AGENT = ("override_timeout_sec", "max_timeout_sec", "n_concurrent", "concurrency_group")
_MULTIPLIERS = ("timeout_multiplier", "agent_timeout_multiplier", "verifier_timeout_multiplier")
_RESOURCES = ("override_cpus", "override_memory_mb", "override_storage_mb", "override_gpus")
_SHAPES = {"verifier_result": dict, "exception_info": dict, "step_results": list}
_UNKNOWN = "unknown"
_OF_AGENT = ("agent", "agent_version", "agent_digest", "model", "limits", "settings", "isolation")
_OF_TASK = ("task", "task_digest", "rules")


class _TrialWithConfig(NamedTuple):
    trial: ForeignTrial
    config: dict[str, Any]


def read_job(folder: Path, trial_folders: list[Path]) -> ForeignJob:
    """Reads the trials' own folders, since a job's result.json may omit some."""
    files = TrialFiles(folder)
    summary, job_config = map(files.object_or_empty, ("result.json", "config.json"))
    read = [_read_trial(one, job_config) for one in trial_folders]
    job_id = _most_common(read, "job_id") or as_name(summary.get("id"))
    # These say where and when it first ran, so a copy has the same.
    marks = [
        _most_common(read, "trials_dir"),
        job_config.get("job_name"),
        summary.get("started_at"),
    ]
    is_whole = len(trial_folders) != 1 or len(list(folder.glob("*/result.json"))) <= 1
    locked = _length(files.object_or_empty("lock.json").get("trials"))
    planned = as_count(summary.get("n_total_trials")) or locked
    return ForeignJob(
        names=names_for(as_name(folder.name) or "harbor", folder.parent),
        key=job_id or digest(marks),
        has_id=job_id is not None,
        numbers_attempts=False,
        trials=_completed_by_siblings(read),
        is_whole=is_whole,
        planned=planned if is_whole else None,
        agents=_length(job_config.get("agents")),
        folders=[folder, *trial_folders],
    )


def _read_trial(folder: Path, job_config: dict[str, Any]) -> _TrialWithConfig:
    files = TrialFiles(folder)
    own = files.object_or_empty("config.json")
    config = part(files.object_or_empty("result.json"), "config") or own
    files.mask = Scrubber(config, own, job_config).mask().for_records
    try:
        written, why = _read_result_file(files), None
    except ValueError as error:
        written, why = {}, str(error)
    result = _result_of(written, files) if written else None
    name = as_name(written.get("trial_name")) or as_name(config.get("trial_name"))
    source = EpisodeImported(
        tool="harbor",
        trial=name or as_name(folder.name) or _UNKNOWN,
        trial_id=as_name(written.get("id")),
        started_at=as_time(written.get("started_at")),
        finished_at=as_time(written.get("finished_at")),
        has_result=result is not None,
        result_digest=result.digest() if result else None,
    )
    settings, agent_digest = _agent_settings(config)
    spec = _spec(source.trial, written, config, files, agent_digest)
    trial = ForeignTrial(
        source=source, spec=spec, agent_config=settings, result=result, why_unreadable=why
    )
    return _TrialWithConfig(trial, config)


def _read_result_file(files: TrialFiles) -> dict[str, Any]:
    """Raises ValueError, with the reason, unless it is a trial's whole result."""
    result = files.json("result.json")
    if not (isinstance(result, dict) and (result.get("task_name") or result.get("trial_name"))):
        raise ValueError("result.json names no task and no trial")
    for key, kind in _SHAPES.items():
        if not isinstance(result.get(key), kind | None):
            raise ValueError(f"the {key} in result.json is not as Harbor writes it")
    if not isinstance(part(result, "verifier_result").get("rewards"), dict | None):
        raise ValueError("the rewards in result.json have no names")
    if not any(result.get(key) for key in ("finished_at", *_SHAPES)):
        raise ValueError("result.json has no end time, no reward and no exception")
    return result


def _result_of(result: dict[str, Any], files: TrialFiles) -> ForeignResult:
    parts = [result, *steps_of(result)]
    contexts = [context for one in parts if (context := part(one, "agent_result"))]
    if part(result, "agent_result"):
        del contexts[1:]  # it is the total
    ending = with_rewards(_deciding_ending(result, contexts), rewards_in(result, files))
    timed = [result] if _agent_seconds(result) else parts
    return ForeignResult(
        ending=with_error_policy(ending, result),
        seconds=round(sum(map(_agent_seconds, timed)), 6),
        usage=sum(map(usage_in, contexts), Usage()),
        was_verified=any(one.get("verifier") or one.get("verifier_result") for one in parts),
        points=partial(reported_submissions, files.folder),
        entries=partial(trial_entries, files),
    )


def _deciding_ending(result: dict[str, Any], contexts: list[dict[str, Any]]) -> Ending:
    def rank(ending: Ending) -> tuple[bool, ...]:
        return ending.cause != "cancelled", ending.cause not in OUTAGES, ending.cause == "completed"

    ending = min(map(ending_for, exceptions_in(result)), key=rank, default=Ending("completed"))
    return msgspec.structs.replace(ending, models=models_in(contexts))


def _agent_seconds(trial: dict[str, Any]) -> float:
    timing = part(trial, "agent_execution")
    start, end = as_time(timing.get("started_at")), as_time(timing.get("finished_at"))
    return max(end - start, 0.0) if start and end else 0.0


def _spec(
    name: str, written: dict[str, Any], config: dict[str, Any], files: TrialFiles, agent_digest: str
) -> EpisodeSpec:
    info, agent = part(written, "agent_info"), part(config, "agent")
    # Our own export says what Harbor's fields cannot, such as that nothing was isolated.
    exported = files.object_or_empty("scoreledger.json")
    task = as_name(exported.get("task")) or as_name(written.get("task_name"))
    task = task or _task_name_in(config) or name.rpartition("__")[0] or name
    locked = part(files.object_or_empty("lock.json"), "task").get("digest")
    checksum = as_name(written.get("task_checksum")) or as_name(locked)
    names = map(as_name, (info.get("name"), agent.get("import_path"), agent.get("name")))
    given = as_name(agent.get("model_name"))
    model = [as_name(part(info, "model_info").get(key)) for key in ("provider", "name")]
    version = as_name(info.get("version"))
    spec = EpisodeSpec(
        id="",
        task=task,
        task_digest=checksum.removeprefix("sha256:") if checksum else digest(task),
        agent=next(filter(None, names), _UNKNOWN),
        agent_version=None if version == _UNKNOWN else version,
        agent_digest=agent_digest,
        model=(given and files.mask.over_text(given)) or "/".join(filter(None, model)) or None,
        key=name,
        limits=_exported_limits(exported) or _limits_in(config),
        rules=OPEN_ENDED if files.has(SUBMISSIONS_FILE) else None,
        executor="harbor",
        settings=_conditions_in(config),
        isolation=as_name(exported.get("isolation")) or _isolation_in(config) or _UNKNOWN,
        evidence="imported",
        agent_ref="",
    )
    return as_fake(spec) if exported.get("evidence") == "simulated" else spec


def _agent_settings(config: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Returns the loggable settings and their digest. Only some Harbor versions write defaults."""
    given = part(config, "agent")
    own = {
        key: value
        for key, value in given.items()
        if key not in _NO_PART_OF_AGENT and value not in (None, False, [], {})
    }
    return logged_settings(own, Scrubber(config))


def _limits_in(config: dict[str, Any]) -> Limits:
    """A job does not hold the task's own timeout, so the time is known only if overridden."""
    agent = part(config, "agent")
    seconds = as_amount(agent.get("override_timeout_sec")) or 0.0
    most = as_amount(agent.get("max_timeout_sec")) or seconds
    factor = as_amount(config.get("agent_timeout_multiplier") or config.get("timeout_multiplier"))
    return Limits(min(seconds, most) * (factor or 1))


def _exported_limits(exported: dict[str, Any]) -> Limits | None:
    if not (limits := part(exported, "limits")):
        return None
    return Limits(
        as_amount(limits.get("time_sec")) or 0.0,
        as_count(limits.get("submissions")) or None,
        as_count(limits.get("tokens")) or None,
        as_amount(limits.get("cost_usd")) or None,
    )


def _conditions_in(config: dict[str, Any]) -> dict[str, Any] | None:
    """The overrides that make a score incomparable with one that had none."""
    factors = {key: as_amount(config.get(key)) for key in _MULTIPLIERS}
    found: dict[str, Any] = {key: value for key, value in factors.items() if value not in (None, 1)}
    given = {key: as_amount(part(config, "environment").get(key)) for key in _RESOURCES}
    if resources := {key: value for key, value in given.items() if value is not None}:
        found["environment"] = resources
    return found or None


def _isolation_in(config: dict[str, Any]) -> str | None:
    environment = part(config, "environment")
    kind = as_name(environment.get("type"))
    return as_name(environment.get("import_path")) or (kind and kind.lower())


def _task_name_in(config: dict[str, Any]) -> str | None:
    task = part(config, "task")
    return as_name(task.get("name")) or as_name(last_part(str(task.get("path") or "")))


def _completed_by_siblings(read: list[_TrialWithConfig]) -> list[ForeignTrial]:
    """Only a result has an agent's and a task's real names. A trial without one takes them from
    the finished trials that were configured like it, so that it is counted with those."""
    finished = [one for one in read if one.trial.result]
    if len(finished) == len(read):
        return [one.trial for one in read]
    by_agent = {_agent_settings(one.config)[1]: one.trial for one in finished}
    by_task = {_task_name_in(config) or trial.spec.task: trial for trial, config in finished}
    only = next(iter(by_agent.values())) if len(by_agent) == 1 else None
    trials = []
    for trial, config in read:
        if trial.result is None:
            agent = by_agent.get(_agent_settings(config)[1]) if config else only
            task = by_task.get(trial.spec.task)
            fields = {name: getattr(agent.spec, name) for name in _OF_AGENT} if agent else {}
            fields |= {name: getattr(task.spec, name) for name in _OF_TASK} if task else {}
            spec = msgspec.structs.replace(trial.spec, **fields)
            trial = replace(trial, spec=spec, agent_config=(agent or trial).agent_config)
        trials.append(trial)
    return trials


def _length(value: object) -> int | None:
    return len(value) if isinstance(value, list) and value else None


def _most_common(read: list[_TrialWithConfig], key: str) -> str | None:
    counts = Counter(filter(None, (as_name(one.config.get(key)) for one in read)))
    return max(sorted(counts), key=counts.__getitem__, default=None)
