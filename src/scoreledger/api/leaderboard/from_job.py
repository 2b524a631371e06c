"""Reads an entry from plain Harbor jobs, believing their files.

They are imported into a temporary lab, so that their rewards count as they do everywhere else. An
import keeps only some settings, so those are read from the trials' own files.
"""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scoreledger.api.leaderboard.from_log import differs_from, read_results, trials_without_folder
from scoreledger.errors import InputError
from scoreledger.foreign_json import as_count, as_name, part
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import TemporaryLab
from scoreledger.lab.reader import Source
from scoreledger.ledger.fold.lab import LabState
from scoreledger.projections.leaderboard.entry import Attempt, Entry, Problem, Result
from scoreledger.projections.leaderboard.rules_file import BoardRules, PinnedTask
from scoreledger.projections.leaderboard.trial_settings import settings_in
from scoreledger.runner.exchange.find_jobs import discover
from scoreledger.runner.exchange.foreign_job import ForeignJob, told_apart
from scoreledger.runner.exchange.harbor_import import read_job
from scoreledger.runner.exchange.import_recorder import Match, Recorder
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.runner.traces.files import TrialFiles
from scoreledger.text import counted


def entry_in_jobs(path: Path, rules: BoardRules) -> Entry:
    found = {job: trials for job, trials in discover(path).jobs.items() if trials}
    if not found:
        bundle = next(path.glob("*.zip"), None)
        fix = f"name one bundle, such as {bundle}" if bundle else "name a bundle, a lab or a job"
        raise InputError(f"found no Harbor job in {path}: {fix}")
    jobs = told_apart([read_job(job, trials) for job, trials in found.items()])
    with tempfile.TemporaryDirectory() as scratch, services_for(lab := TemporaryLab(Path(scratch))):
        matches = asyncio.run(_import(lab, jobs))
        results, state = asyncio.run(read_results(Source(lab), rules.scoring.reward))
    attempts, left_out, retries = dict[str, Attempt](), list[Problem](), list[Problem]()
    for (folder, trial_folders), job, matched in zip(found.items(), jobs, matches, strict=True):
        summary, config = map(TrialFiles(folder).object_or_empty, ("result.json", "config.json"))
        folders = {id(trial): one for trial, one in zip(job.trials, trial_folders, strict=True)}
        own = {
            match.spec.id: attempt
            for match in matched
            if (attempt := _attempt(match, folders[id(match.trial)], config, rules, results))
        }
        attempts |= own
        if own:
            left_out += _deleted_trials(job, config, list(own.values()))
            retries += _retries(job, summary, config)
    return Entry(
        attempts=list(attempts.values()),
        left_out=trials_without_folder(state, attempts) + left_out,
        unseen_retries=retries,
    )


async def _import(lab: TemporaryLab, jobs: list[ForeignJob]) -> list[list[Match]]:
    async with open_session(lab) as session:
        recorder = Recorder(session, LabState())
        matches = [(await recorder.record(job)).matches for job in jobs]
        await session.judge.ask(p.Settle(None))
    return matches


def _attempt(
    match: Match,
    folder: Path,
    job_config: dict[str, Any],
    rules: BoardRules,
    results: dict[str, Result],
) -> Attempt | None:
    spec, name, files = match.spec, match.source.trial, TrialFiles(folder)
    result, lock = map(files.object_or_empty, ("result.json", "lock.json"))
    own_configs = [part(result, "config"), files.object_or_empty("config.json")]
    named = [result.get("task_checksum"), part(lock, "task").get("digest")]
    named += [part(config, "task").get("ref") for config in own_configs]
    digests = [text.removeprefix("sha256:") for text in map(as_name, named) if text]
    if (task := rules.task_for(spec.task, digests)) is None:
        return None
    for_all_trials = {
        key: value
        for key, value in job_config.items()
        if key in ("environment", "verifier") or key.endswith("timeout_multiplier")
    }
    problem = _files_problem(task, digests) if match.source.has_result else None
    return Attempt(
        id=name,
        spec=spec,
        task=task,
        files_problem=problem and problem._replace(episode=name),
        settings=[one for config in (for_all_trials, *own_configs) for one in settings_in(config)],
        why_settings_unknown=None if any(own_configs) else "its trial has no config.json",
        result=results[spec.id],
    )


def _files_problem(task: PinnedTask, digests: list[str]) -> Problem | None:
    if task.has_hidden_files:
        return Problem("unknown", f"a plain job cannot show the hidden files of {task.name}")
    if not digests:
        return Problem("unknown", "its trial names no digest of its task")
    return differs_from(task, digests, has_hidden_files=False)


def _deleted_trials(
    job: ForeignJob, config: dict[str, Any], attempts: list[Attempt]
) -> Iterator[Problem]:
    name, planned = job.names[0], as_count(config.get("n_attempts"))
    if planned and min(Counter(one.task.name for one in attempts).values()) < planned:
        each = counted(planned, "attempt")
        yield Problem("fail", f"the job {name} planned {each} at each task, and has fewer")
    elif job.planned is None:
        yield Problem("unknown", f"the job {name} does not say how many trials it planned")


def _retries(job: ForeignJob, summary: dict[str, Any], config: dict[str, Any]) -> Iterator[Problem]:
    """Harbor deletes the folder of a trial that it runs again."""
    name, made = job.names[0], as_count(part(summary, "stats").get("n_retries"))
    policy = part(config, "retry") or part(config, "orchestrator", "retry")
    if made:
        text = f"the job {name} ran {counted(made, 'trial')} again, and kept nothing of why"
        yield Problem("fail", text)
    elif made is None and (as_count(policy.get("max_retries")) or not config):
        yield Problem("unknown", f"the job {name} does not say whether it ran a trial again")
