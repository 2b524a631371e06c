"""Brings results into a lab: those of other tools, or a backup or another lab."""

import asyncio
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from scoreledger.api.job_locations import note_location
from scoreledger.api.unpacked import as_given, unpacked
from scoreledger.api.verify import Given, open_source
from scoreledger.errors import InputError
from scoreledger.files import user_path
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source, replay_lab
from scoreledger.lab.restore import restore_lab
from scoreledger.lab.table_updates import keeping_tables_current
from scoreledger.ledger.payload_spool import PayloadSpool
from scoreledger.runner.exchange.archives import SUFFIXES
from scoreledger.runner.exchange.find_jobs import (
    MAX_DEPTH,
    TIDE_STORE,
    Found,
    discover,
    is_archive,
    is_ours,
)
from scoreledger.runner.exchange.foreign_job import ForeignJob, told_apart
from scoreledger.runner.exchange.harbor_import import read_job
from scoreledger.runner.exchange.import_recorder import Recorded, Recorder
from scoreledger.runner.exchange.inspect_import import merged, read_log
from scoreledger.runner.exchange.terminal_bench_import import read_run
from scoreledger.runner.exchange.tide_import import open_store
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.text import counted

_KINDS = (
    "a Harbor job with its trials' folders, an Inspect log, a Terminal-Bench run, tide's "
    "results.sqlite, a zip or tar.gz of those, a lab or a bundle"
)


@dataclass(frozen=True)
class ImportResult:
    episodes: int  # how many the lab has gained
    restored: bool  # whether they came from a backup or a lab, and not from jobs
    summary: list[str] = field(repr=False)  # for people


def import_results(
    lab: LabFolder,
    location: str | os.PathLike[str],
    *,
    key: Given = None,
    checkpoint: Given = None,
    progress: Callable[[str], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> ImportResult:
    """Importing the same results again adds only what is new.

    A backup or a lab is verified, also against `key` and `checkpoint`, and copied without what was
    redacted. `lab` must then be new. For jobs, `progress` gets the summary's lines as they come.
    """
    path = user_path(location)
    if not os.path.exists(path) and path.suffix.lower() != ".zip":
        raise InputError(f"there is nothing at {path}: name a job, a log, a lab or a bundle")
    if os.path.isfile(path / TIDE_STORE) and path.resolve() == lab.root:
        path /= TIDE_STORE  # both tools keep their results in runs/cli
    if is_ours(path):
        if os.path.isfile(path) and os.access(path, os.R_OK) and not zipfile.is_zipfile(path):
            raise InputError(f"{path} is cut short, or is no file of results: name {_KINDS}")
        return _restore(lab, path, open_source(path, key, checkpoint))
    if key is not None or checkpoint is not None:
        raise InputError("only a lab or a bundle is signed: leave out --key and --checkpoint")
    with ExitStack() as stack:
        folder = stack.enter_context(unpacked(path))
        jobs = _read_jobs(discover(folder), stack, lambda note: warn(as_given(note, folder, path)))
        if not any(job.trials for job in jobs):
            where = f"{path} or {MAX_DEPTH} levels below it" if folder.is_dir() else path
            raise InputError(f"found no results in {where}: {_what_to_name(folder, path)}")
        with services_for(lab):
            archive = None if folder == path else path
            return asyncio.run(_log_jobs(lab, told_apart(jobs), archive, progress))


def _read_jobs(found: Found, stack: ExitStack, warn: Callable[[str], None]) -> list[ForeignJob]:
    """A log or a run that cannot be read stops the import only where there is nothing else."""
    jobs = [read_job(job, trials) for job, trials in found.jobs.items()]
    jobs += [stack.enter_context(open_store(store)) for store in found.stores]
    spool = stack.enter_context(closing(PayloadSpool()))
    problems: dict[str, None] = {}

    def readable(read: Callable[[Path], ForeignJob], paths: list[Path]) -> Iterator[ForeignJob]:
        for path in paths:
            try:
                yield read(path)
            except InputError as error:
                problems[str(error)] = None

    jobs += readable(read_run, found.runs)
    jobs += merged([*readable(partial(read_log, spool=spool), found.logs)])
    fatal = None if any(job.trials for job in jobs) or not problems else problems.popitem()[0]
    for note in (*found.passed_over, *problems):
        warn(note)
    if fatal:
        raise InputError(fatal)
    return jobs


def _what_to_name(folder: Path, given: Path) -> str:
    for inner in sorted(folder.glob("*")):
        if inner.name.lower().endswith(SUFFIXES) and is_archive(inner):
            first = "name" if folder == given else "unpack it, and name"
            return f"{first} one archive at a time, such as {inner.name}"
    if folder != given and any(map(is_ours, [folder, *folder.glob("*/")])):
        return "it holds a lab or a bundle, so unpack it and name that"
    return f"name {_KINDS}"


def _restore(lab: LabFolder, path: Path, source: Source) -> ImportResult:
    with keeping_tables_current(lab):
        found = asyncio.run(restore_lab(source, lab))
    state = found.replay.state
    sizes = f"{counted(found.replay.events, 'event')} of {counted(len(state.episodes), 'episode')}"
    gone = f", without {counted(len(state.redacted), 'redacted payload')}" if state.redacted else ""
    summary = [f"verified {sizes} and stored them in {lab.location}{gone}"]
    if found.walked.withheld:
        summary.append("it lacks the hidden data, which the bundle withholds")
    if names := sorted(found.replay.projections):
        summary.append(
            f"its projections are not signed, so they were not copied: {', '.join(names)}. "
            "Read them, and unzip them into the lab"
        )
    if isinstance(lab, RemoteLab):
        advice = "it can be read now; to add to it, put its judge.key in the --home of `serve`"
    elif lab.private_key.exists():
        advice = (
            f"the key came along: delete {path}, since two labs that grow under one key are a fork"
        )
    else:
        advice = f"it can be read now; to add to it, put the lab's private key at {lab.private_key}"
    return ImportResult(len(state.episodes), True, [*summary, advice])


async def _log_jobs(
    lab: LabFolder, jobs: list[ForeignJob], archive: Path | None, progress: Callable[[str], None]
) -> ImportResult:
    async with open_session(lab) as session:
        async with replay_lab(lab) as replay:
            recorder = Recorder(session, replay.state)
        total, summary, has_logged = 0, [], False
        for job in jobs:
            recorded = await recorder.record(job)
            has_logged |= recorded.has_logged
            for match in recorded.matches[:1]:
                note_location(lab, match.source.job or "", job, archive)
            imported, lines = _summarize_job(job, recorded)
            total += imported
            summary += lines
            for line in lines:
                progress(line)
        if has_logged:
            await session.judge.ask(p.Settle(None))
    return ImportResult(total, False, summary)


def _summarize_job(job: ForeignJob, recorded: Recorded) -> tuple[int, list[str]]:
    """How many trials were imported, and in words what became of the others."""
    if recorded.by_plugin:
        why = "the Harbor plugin has recorded it in this lab"
        return 0, [f"{recorded.name}: 0 imported, since {why}"]
    statuses = Counter(match.status for match in recorded.matches)
    imported = statuses["new"] + statuses["changed"]
    others = {
        "already there": statuses["there"],
        "interrupted": statuses["interrupted"],
        "held twice": len(job.trials) - len(recorded.matches),
    }
    parts = [f"{imported:,} imported"]
    parts += [f"{count:,} {what}" for what, count in others.items() if count]
    if (absent := (job.planned or 0) - len(job.trials)) > 0:
        lacking = "folder" if job.has_folders else "result"
        parts.append(f"no {lacking} for {absent:,} of {counted(job.planned or 0, 'planned trial')}")
    lines = [f"{recorded.name}: {', '.join(parts)}", *(f"  {note}" for note in job.notes)]
    if not job.has_folders:  # a log that is scored again changes thousands at once
        if changed := statuses["changed"]:
            lines.append(f"  {changed:,} had another result before, and the later one counts")
        return imported, lines
    for match in recorded.matches:
        name, unreadable = match.source.trial, match.trial.why_unreadable
        if match.status == "changed":
            lines.append(f"  {name} has a new result, which supersedes the one imported before")
        elif match.status == "interrupted":
            lines.append(f"  {name} is interrupted: {unreadable}")
        elif unreadable:
            lines.append(f"  {name} keeps the result imported before: {unreadable}")
    return imported, lines
