"""Imports other tools' results, and says what became of each job."""

import asyncio
import shlex
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from scoreledger.cli.render.output import say
from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at
from scoreledger.lab.reader import replay_lab
from scoreledger.runner.exchange.discovery import MAX_DEPTH, discover
from scoreledger.runner.exchange.foreign_job import ForeignJob, told_apart
from scoreledger.runner.exchange.harbor_import import read_job
from scoreledger.runner.exchange.recorder import Recorded, Recorder
from scoreledger.runner.exchange.tide_import import open_store
from scoreledger.runner.lab_session import open_session, services_for
from scoreledger.text import counted, printable


def import_results(path: Path, lab: str, *, names_lab: bool) -> None:
    folder, found = lab_at(lab), discover(path)
    for note in found.passed_over:
        say(f"warning: {note}")
    with ExitStack() as stores:
        jobs = [read_job(job, trials) for job, trials in found.jobs.items()]
        jobs += [stores.enter_context(open_store(store)) for store in found.stores]
        if not any(job.trials for job in jobs):
            raise InputError(
                f"found no results in {path} or {MAX_DEPTH} levels below it: name a Harbor job "
                "with its trials' folders, tide's results.sqlite, a lab or a bundle"
            )
        with services_for(folder):
            asyncio.run(_record(folder, told_apart(jobs)))
    option = f" --lab {shlex.quote(lab)}" if names_lab else ""
    say(f"see the scores:  scoreledger report{option}")
    say(f"and what failed: scoreledger failures{option}")


async def _record(folder: LabFolder, jobs: list[ForeignJob]) -> None:
    async with open_session(folder) as session:
        async with replay_lab(folder) as replay:
            recorder = Recorder(session, replay.state)
        has_logged = False
        for job in jobs:
            recorded = await recorder.record(job)
            has_logged |= recorded.has_logged
            for line in _account(job, recorded):
                print(printable(line), flush=True)
        if has_logged:
            await session.judge.ask(p.Settle(None))


def _account(job: ForeignJob, recorded: Recorded) -> list[str]:
    matches = recorded.matches
    if recorded.by_plugin:
        return [f"{recorded.name}: 0 imported, since the Harbor plugin has recorded it in this lab"]
    verdicts = Counter(match.verdict for match in matches)
    others = {
        "already there": verdicts["there"],
        "interrupted": verdicts["interrupted"],
        "held twice": len(job.trials) - len(matches),
    }
    parts = [f"{verdicts['new'] + verdicts['changed']:,} imported"]
    parts += [f"{count:,} {what}" for what, count in others.items() if count]
    if (absent := (job.planned or 0) - len(job.trials)) > 0:
        parts.append(f"no folder for {absent:,} of {counted(job.planned or 0, 'planned trial')}")
    lines = [f"{recorded.name}: {', '.join(parts)}"]
    for match in matches:
        name, why = match.source.trial, match.trial.why_unreadable
        if match.verdict == "changed":
            lines.append(f"  {name} has a new result, which supersedes the one imported before")
        elif match.verdict == "interrupted":
            lines.append(f"  {name} is interrupted: {why}")
        elif why:
            lines.append(f"  {name} keeps the result imported before: {why}")
    return lines
