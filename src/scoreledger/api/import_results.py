"""Brings results into a lab: Harbor's jobs and tide's stores, or a backup or another lab."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from scoreledger.api.verify import Given, open_source
from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.lab.restore import restore_lab
from scoreledger.runner.exchange.discovery import MAX_DEPTH, TIDE_STORE, discover, is_ours
from scoreledger.runner.exchange.foreign_job import ForeignJob, told_apart
from scoreledger.runner.exchange.harbor_import import read_job
from scoreledger.runner.exchange.recorder import Recorded, Recorder
from scoreledger.runner.exchange.tide_import import open_store
from scoreledger.runner.lab_session import open_session, services_for


@dataclass(frozen=True)
class ImportedJob:
    """What became of the trials of one Harbor job or tide store, in counts."""

    name: str  # of its sweep
    imported: int = 0
    already_there: int = 0
    interrupted: int = 0
    duplicates: int = 0
    planned: int = 0
    missing: int = 0  # planned, and without a folder
    notes: list[str] = field(default_factory=list)  # on single trials
    recorded_by_plugin: bool = False  # so nothing was imported


@dataclass(frozen=True)
class RestoredLab:
    events: int
    redacted: int  # payloads, which the copy lacks
    lacks_hidden_data: bool


@dataclass(frozen=True)
class ImportResult:
    episodes: int  # how many the lab has gained
    jobs: list[ImportedJob]  # none for a backup or a lab
    restored: RestoredLab | None = field(default=None, repr=False)


def import_results(
    lab: LabFolder,
    location: str | os.PathLike[str],
    *,
    key: Given = None,
    checkpoint: Given = None,
    progress: Callable[[ImportedJob], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> ImportResult:
    """Importing the same results again adds only what is new.

    A backup or a lab is verified, also against `key` and `checkpoint`, and copied without what was
    redacted. `lab` must then be new.
    """
    path = Path(os.path.expanduser(location))
    if not os.path.exists(path) and path.suffix.lower() != ".zip":
        raise InputError(f"there is nothing at {path}: name a job, a store, a lab or a bundle")
    if os.path.isfile(path / TIDE_STORE) and path.resolve() == lab.root:
        path /= TIDE_STORE  # both tools keep their results in runs/cli
    if is_ours(path):
        found = asyncio.run(restore_lab(open_source(path, key, checkpoint), lab))
        state = found.replay.state
        restored = RestoredLab(
            found.replay.events, len(state.redacted), bool(found.walked.withheld)
        )
        return ImportResult(len(state.episodes), [], restored)
    if key or checkpoint:
        raise InputError("only a lab or a bundle is signed: leave out --key and --checkpoint")
    jobs = _import_jobs(lab, path, progress, warn)
    return ImportResult(sum(job.imported for job in jobs), jobs)


def _import_jobs(
    lab: LabFolder,
    path: Path,
    progress: Callable[[ImportedJob], None],
    warn: Callable[[str], None],
) -> list[ImportedJob]:
    found = discover(path)
    for note in found.passed_over:
        warn(note)
    with ExitStack() as stores:
        jobs = [read_job(job, trials) for job, trials in found.jobs.items()]
        jobs += [stores.enter_context(open_store(store)) for store in found.stores]
        if not any(job.trials for job in jobs):
            raise InputError(
                f"found no results in {path} or {MAX_DEPTH} levels below it: name a Harbor job "
                "with its trials' folders, tide's results.sqlite, a lab or a bundle"
            )
        with services_for(lab):
            return asyncio.run(_log_jobs(lab, told_apart(jobs), progress))


async def _log_jobs(
    lab: LabFolder, jobs: list[ForeignJob], progress: Callable[[ImportedJob], None]
) -> list[ImportedJob]:
    async with open_session(lab) as session:
        async with replay_lab(lab) as replay:
            recorder = Recorder(session, replay.state)
        results, has_logged = [], False
        for job in jobs:
            recorded = await recorder.record(job)
            has_logged |= recorded.has_logged
            results.append(_count_trials(job, recorded))
            progress(results[-1])
        if has_logged:
            await session.judge.ask(p.Settle(None))
    return results


def _count_trials(job: ForeignJob, recorded: Recorded) -> ImportedJob:
    if recorded.by_plugin:
        return ImportedJob(recorded.name, recorded_by_plugin=True)
    notes = []
    for match in recorded.matches:
        name, why = match.source.trial, match.trial.why_unreadable
        if match.verdict == "changed":
            notes.append(f"{name} has a new result, which supersedes the one imported before")
        elif match.verdict == "interrupted":
            notes.append(f"{name} is interrupted: {why}")
        elif why:
            notes.append(f"{name} keeps the result imported before: {why}")
    counts, planned = Counter(match.verdict for match in recorded.matches), job.planned or 0
    return ImportedJob(
        recorded.name,
        imported=counts["new"] + counts["changed"],
        already_there=counts["there"],
        interrupted=counts["interrupted"],
        duplicates=len(job.trials) - len(recorded.matches),
        planned=planned,
        missing=max(planned - len(job.trials), 0),
        notes=notes,
    )
