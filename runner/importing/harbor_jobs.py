"""Reads a Harbor job's folder. The trials' own folders count, since the job's result omits them."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from scoreledger.ledger.events import EpisodeImported
from scoreledger.ledger.spec import EpisodeSpec
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.canonical_json import digest
from scoreledger.runner.foreign_json import as_count, as_name, as_time, part
from scoreledger.runner.harbor.rewards import SUBMISSIONS_FILE
from scoreledger.runner.importing import harbor_configs as configs
from scoreledger.runner.importing.harbor_results import read_result_file, result_of
from scoreledger.runner.importing.trials import OPEN_ENDED, ForeignJob, Trial, as_fake, names_for
from scoreledger.runner.traces.files import Files

_UNKNOWN = "unknown"
_OF_AGENT = ("agent", "agent_version", "agent_digest", "model", "limits", "settings", "isolation")
_OF_TASK = ("task", "task_digest", "rules")


class _Read(NamedTuple):
    trial: Trial
    config: dict[str, Any]


def read_job(folder: Path, trial_folders: list[Path]) -> ForeignJob:
    files = Files(folder)
    summary, job_config = map(files.object_or_empty, ("result.json", "config.json"))
    read = [_read_trial(one, job_config) for one in trial_folders]
    job_id = _commonest(read, "job_id") or as_name(summary.get("id"))
    # These say where and when it first ran, so a copy has the same.
    marks = [_commonest(read, "trials_dir"), job_config.get("job_name"), summary.get("started_at")]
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
    )


def _length(value: object) -> int | None:
    return len(value) if isinstance(value, list) and value else None


def _read_trial(folder: Path, job_config: dict[str, Any]) -> _Read:
    files = Files(folder)
    own = files.object_or_empty("config.json")
    config = part(files.object_or_empty("result.json"), "config") or own
    files.mask = Scrubber(config, own, job_config).mask().for_records
    try:
        written, why = read_result_file(files), None
    except ValueError as error:
        written, why = {}, str(error)
    result = result_of(written, files) if written else None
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
    settings, agent_digest = configs.agent_settings(config)
    spec = _spec(source.trial, written, config, files, agent_digest)
    trial = Trial(
        source=source, spec=spec, agent_config=settings, result=result, why_unreadable=why
    )
    return _Read(trial, config)


def _spec(
    name: str, written: dict[str, Any], config: dict[str, Any], files: Files, agent_digest: str
) -> EpisodeSpec:
    info, agent = part(written, "agent_info"), part(config, "agent")
    # Our own export says what Harbor's fields cannot, such as that nothing was isolated.
    exported = files.object_or_empty("scoreledger.json")
    task = as_name(exported.get("task")) or as_name(written.get("task_name"))
    task = task or configs.task_name_in(config) or name.rpartition("__")[0] or name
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
        limits=configs.exported_limits(exported) or configs.limits_in(config),
        rules=OPEN_ENDED if files.has(SUBMISSIONS_FILE) else None,
        executor="harbor",
        settings=configs.conditions_in(config),
        isolation=as_name(exported.get("isolation")) or configs.isolation_in(config) or _UNKNOWN,
        evidence="imported",
        agent_ref="",
    )
    return as_fake(spec) if exported.get("evidence") == "simulated" else spec


def _completed_by_siblings(read: list[_Read]) -> list[Trial]:
    """Only a result has an agent's and a task's real names. A trial without one takes them from
    the finished trials that were configured like it, so that it is counted with those."""
    finished = [one for one in read if one.trial.result]
    if len(finished) == len(read):
        return [one.trial for one in read]
    by_agent = {_agent_key(one.config): one.trial for one in finished}
    by_task = {configs.task_name_in(config) or trial.spec.task: trial for trial, config in finished}
    only = next(iter(by_agent.values())) if len(by_agent) == 1 else None
    trials = []
    for trial, config in read:
        if trial.result is None:
            agent = by_agent.get(_agent_key(config)) if config else only
            task = by_task.get(trial.spec.task)
            fields = {name: getattr(agent.spec, name) for name in _OF_AGENT} if agent else {}
            fields |= {name: getattr(task.spec, name) for name in _OF_TASK} if task else {}
            spec = msgspec.structs.replace(trial.spec, **fields)
            trial = dataclasses.replace(
                trial, spec=spec, agent_config=(agent or trial).agent_config
            )
        trials.append(trial)
    return trials


def _agent_key(config: dict[str, Any]) -> str:
    return configs.agent_settings(config)[1]


def _commonest(read: list[_Read], key: str) -> str | None:
    counts = Counter(filter(None, (as_name(one.config.get(key)) for one in read)))
    return max(sorted(counts), key=counts.__getitem__, default=None)
