"""Writes a lab's sweeps as Harbor job folders, which `harbor view` opens.

Each finished episode that is not superseded becomes a trial, with its reward after any correction.
The trial's `scoreledger.json` lists the corrections, the budget and the isolation. The timeout in
its `config.json` is longer than the real budget. Agents that differ only in settings or budget get
a suffix such as `@1a2b3c4d`, so that Harbor does not pool them.
"""

import json
import tempfile
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

from harbor.metrics.base import RewardDict
from harbor.metrics.mean import Mean
from harbor.models.agent.context import AgentContext
from harbor.models.job.config import JobConfig
from harbor.models.job.result import JobResult, JobStats
from harbor.models.task.id import LocalTaskId
from harbor.models.trial.config import AgentConfig, EnvironmentConfig, TaskConfig, TrialConfig
from harbor.models.trial.result import AgentInfo, ExceptionInfo, ModelInfo, TrialResult
from harbor.models.verifier.result import VerifierResult
from msgspec.structs import asdict, replace
from pydantic import ValidationError

from scoreledger.errors import InputError, RedactedError
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.end_causes import OUTAGES, lacks_primary
from scoreledger.ledger.episode_spec import EpisodeSpec, Limits
from scoreledger.ledger.fold.episodes import Episode, correction_kind
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.fold.sweep_membership import arm_of, sweep_groups
from scoreledger.ledger.fold.tries import Try
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.trees.restore import restore_tree
from scoreledger.runner.harbor.task_copy import folder_name
from scoreledger.runner.traces.files import TRIALS

_NAME_CHARS = 60


async def export_jobs(replay: Replay, sweep_ids: list[str], output: Path) -> list[JobResult]:
    """Writes a job for each sweep, with a trial for each finished, current episode."""
    state, jobs = replay.state, []
    groups = {}
    for group in sweep_groups(state):
        if chosen := [id_ for id_ in group.sweeps if id_ in sweep_ids]:
            groups[output / _folder_name(group.name, chosen[-1])] = replace(group, sweeps=chosen)
    if taken := [folder for folder in groups if folder.exists()]:
        raise InputError(f"{taken[0]} exists: remove it, or name another --output")
    output.mkdir(parents=True, exist_ok=True)
    for folder, group in groups.items():
        episodes = [state.episodes[id_] for id_ in group.current_episodes(state)]
        if not (tries := [episode.current for episode in episodes if episode.is_sealed]):
            continue
        with tempfile.TemporaryDirectory(dir=output, prefix=".") as scratch:
            (draft := Path(scratch, "job")).mkdir()
            suffixes = _arm_suffixes([one.spec for one in tries])
            results = [
                await _write_trial(replay, one, suffix, draft, folder)
                for one, suffix in zip(tries, suffixes, strict=True)
            ]
            size, latest = len(episodes) + group.never_begun(state), group.sweeps[-1]
            job = _job_result(latest, state.sweeps[latest].planned_at, size, results)
            (draft / "result.json").write_text(job.model_dump_json(indent=2), "utf-8")
            (draft / "config.json").write_text(_job_config(folder, results), "utf-8")
            draft.rename(folder)
        jobs.append(job)
    return jobs


def _arm_suffixes(specs: list[EpisodeSpec]) -> list[str]:
    """What to add to each agent's name. Harbor pools all trials of one agent and model, though
    their settings or budgets differ."""
    budgets = defaultdict[tuple[bytes, str], set[Limits]](set)
    for spec in specs:
        budgets[arm_of(spec), spec.task_digest].add(spec.limits)
    varied = {arm for (arm, _), limits in budgets.items() if len(limits) > 1}  # in budget
    keys = [
        digest([arm_of(spec).decode(), arm_of(spec) in varied and asdict(spec.limits)])
        for spec in specs
    ]
    arms = defaultdict[tuple[str, str | None], set[str]](set)
    for spec, key in zip(specs, keys, strict=True):
        arms[_pool_of(spec)].add(key)
    return [
        f"@{short(key)}" if len(arms[_pool_of(spec)]) > 1 else ""
        for spec, key in zip(specs, keys, strict=True)
    ]


def _pool_of(spec: EpisodeSpec) -> tuple[str, str | None]:
    """Harbor leaves out a model's provider."""
    return spec.agent, spec.model and spec.model.split("/", 1)[-1]


async def _write_trial(
    replay: Replay, ended: Try, suffix: str, draft: Path, job: Path
) -> TrialResult:
    spec = ended.spec
    name = _folder_name(spec.task, spec.id)
    folder, session = draft / name, draft.with_name(spec.id).resolve()
    with suppress(RedactedError):  # a file's name was redacted, and so the list of them
        await restore_tree(ended.session_tree, replay.blobs.get, session, replay.state.redacted)
    # Through a link, a folder of the user's own would be moved or written to.
    if found := [p for p in session.glob(f"{TRIALS}/*") if p.is_dir() and p.resolve() == p]:
        found[0].rename(folder)
    folder.mkdir(exist_ok=True)
    result = _stored_result(folder / "result.json") or _result_without_trial(spec)
    _apply_log(result, ended, replay.state.episodes[spec.id])
    # Harbor knows an agent by its class, which two of the user's arms may share.
    result.agent_info.name = spec.agent + suffix
    result.trial_name = result.config.trial_name = name
    result.trial_uri, result.config.trials_dir = (job / name).resolve().as_uri(), job
    facts: dict[str, object] = {
        "episode_id": spec.id,
        "task": spec.task,
        "limits": asdict(spec.limits),
    }
    facts |= {"evidence": spec.evidence, "isolation": spec.isolation}
    # They say why result.json may differ from the verifier's own files.
    facts["corrections"] = [
        {"kind": correction_kind(one), "author": one.author, "reason": one.reason}
        for one in replay.state.episodes[spec.id].corrections
    ]
    for file, text in {
        "result.json": result.model_dump_json(indent=2),
        "config.json": result.config.model_dump_json(indent=2),
        "scoreledger.json": json.dumps(facts),
    }.items():
        (folder / file).unlink(missing_ok=True)
        (folder / file).write_text(text, "utf-8")
    return result


def _stored_result(path: Path) -> TrialResult | None:
    """Also returns None if it is damaged, or another version of Harbor wrote it."""
    if path.is_file() and not path.is_symlink():
        with suppress(ValidationError):
            return TrialResult.model_validate_json(path.read_bytes())
    return None


def _result_without_trial(spec: EpisodeSpec) -> TrialResult:
    agent = AgentConfig(name=spec.agent, model_name=spec.model)
    model = ModelInfo(name=spec.model) if spec.model else None
    place = EnvironmentConfig(import_path=f"scoreledger:{spec.executor}")  # or it would say Docker
    return TrialResult(
        task_name=spec.task,
        trial_name="",
        trial_uri="",
        task_id=LocalTaskId(path=Path(spec.task)),
        task_checksum=spec.task_digest,
        config=TrialConfig(task=TaskConfig(path=Path(spec.task)), agent=agent, environment=place),
        agent_info=AgentInfo(name=spec.agent, version=spec.agent_version or "", model_info=model),
    )


def _apply_log(result: TrialResult, ended: Try, episode: Episode) -> None:
    """The log overrules the result: Harbor saw neither the judge's grade nor earlier epochs."""
    assert ended.ending and ended.sealed_at
    reward, others, cause, category = episode.result_of(ended)
    source = episode.imported
    fault = category if category == "partial_restore" else cause
    why = "excluded" if episode.is_excluded else fault
    finished_at = _time((source and source.finished_at) or ended.sealed_at)
    began = source and (source.started_at or source.finished_at)
    result.id, result.started_at = UUID(ended.spec.id), _time(began or ended.started_at)
    result.finished_at = finished_at
    rewards = others | {"reward": reward} if reward is not None else None
    if lacks_primary(others) and not episode.is_excluded and cause not in OUTAGES:
        rewards = others
    result.verifier_result = VerifierResult(rewards=rewards) if rewards else None
    context = result.agent_result or AgentContext()
    result.agent_result = context.model_copy(update=asdict(ended.metering.total))
    if ended.spec.evidence == "simulated":
        result.source = "simulated"
    kind = ended.ending.exception_type or (None if rewards else why)
    if kind and not result.recorded_exceptions():
        result.exception_info = ExceptionInfo(
            exception_type=kind,
            exception_message=why,
            exception_traceback="",
            occurred_at=finished_at,
        )


def _job_result(
    sweep_id: str, planned_at: float, size: int, results: list[TrialResult]
) -> JobResult:
    stats = JobStats.from_trial_results(results, n_total_trials=size)
    rewards = defaultdict[str, list[RewardDict | None]](list)
    for result in results:
        if result.reward_valid and result.verifier_result:
            [key] = JobStats.from_trial_results([result]).evals
            rewards[key].append(result.verifier_result.rewards)
    for key, valid in rewards.items():
        stats.evals[key].metrics = [Mean().compute(valid)]
    ends = [result.finished_at for result in results if result.finished_at]
    return JobResult(
        id=UUID(sweep_id),
        started_at=_time(planned_at),
        finished_at=max(ends) if len(results) == size else None,
        n_total_trials=size,
        stats=stats,
    )


def _job_config(folder: Path, results: list[TrialResult]) -> str:
    # Harbor checks these against the job's own concurrency, which is not on the log.
    unlimited = {"n_concurrent": None, "concurrency_group": None}
    agents = {
        one.agent_info.model_dump_json(): one.config.agent.model_copy(update=unlimited)
        for one in results
    }
    tasks = [TaskConfig(path=Path(name)) for name in sorted({one.task_name for one in results})]
    config = JobConfig(
        job_name=folder.name, jobs_dir=folder.parent, agents=list(agents.values()), tasks=tasks
    )
    return config.model_dump_json(indent=2)


def _folder_name(name: str, id_: str) -> str:
    return f"{folder_name(name)[:_NAME_CHARS]}__{short(id_)}"


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
