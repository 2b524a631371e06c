"""Runs, previews or detaches a plan for a command, and prints what came of it."""

import asyncio
import os
import shlex
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scoreledger.api.cluster import DetachedSweep, detach_plan, why_waiting
from scoreledger.api.plans import Preview, preview
from scoreledger.api.run import RunObserver, RunResult, run_plan
from scoreledger.api.trust_folder import require_trust
from scoreledger.cli.options import DEFAULT_LAB, Format, check_labels
from scoreledger.cli.render.output import can_ask, is_for_people, say, says_yes, show, warn
from scoreledger.cli.render.progress import ProgressLines
from scoreledger.cli.signals import INTERRUPTED, until_interrupted
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab, lab_at, shared_lab
from scoreledger.lab.reader import Source
from scoreledger.ledger.events import SweepPaused
from scoreledger.ledger.fold.lookup import short
from scoreledger.projections.query_result import Rows
from scoreledger.runner.agents.secrets import variables_of_env
from scoreledger.runner.lab_session import Session, open_session, services_for
from scoreledger.runner.planning.plan import Plan, check_machine
from scoreledger.text import counted, dollars, duration, listed


def execute_plan(
    plan: Plan,
    lab: str,
    output: Format,
    *,
    dry_run: bool,
    detach: bool,
    labels: list[str] | None,
    rules: Path | None = None,
) -> int:
    """Returns the command's exit code."""
    check_labels(labels, detach=detach)
    if rules:
        from scoreledger.api.leaderboard.plan import check_plan

        asyncio.run(check_plan(plan, rules, lab_at(lab), is_about_to_run=not dry_run))
    if dry_run:
        _show_preview(asyncio.run(preview(lab_at(lab), plan)), output)
        return 0
    if detach:
        detached = asyncio.run(detach_plan(shared_lab(lab, "--detach"), plan, labels))
        _say_what_workers_need(plan)
        show_detached([detached], lab, output)
        return 0
    check_machine(plan.episodes)
    return run_and_report(lambda session, observer: run_plan(session, plan, observer), lab, output)


def run_and_report(
    start: Callable[[Session, RunObserver], Awaitable[RunResult]], lab: str, output: Format
) -> int:
    """Shows progress, and stops cleanly on Ctrl-C. Returns the command's exit code."""
    folder, observer = lab_at(lab), PrintingObserver(lab)

    async def work() -> RunResult:
        async with open_session(folder) as session:
            return await start(session, observer)

    confirm_trust(folder)
    with services_for(folder):
        if (run := until_interrupted(work())) is None:
            observer.interrupted()
            return INTERRUPTED
        _show_report(folder, run, output)
    observer.explain_gaps(run)
    return 1 if run.has_failed else 2 if run.not_resumed else 0


def confirm_trust(folder: LabFolder) -> None:
    """Asks before episodes run. With no terminal, running the command counts as consent."""

    def ask(why: str) -> bool:
        say(why)
        return says_yes("Trust it?")

    if can_ask():
        require_trust(folder, ask)


def show_detached(sweeps: list[DetachedSweep], lab: str, output: Format) -> None:
    for one in sweeps:
        title, planned = f"{one.sweep} ({short(one.sweep_id)})", counted(one.episodes, "episode")
        pace = f", {one.concurrent:,} at a time" if one.concurrent else ""
        if one.queued:
            say(f"queued {title} for the workers: {one.queued:,} of {planned}{pace}")
        else:
            say(f"nothing is left of {title}")
    for problem in why_waiting(RemoteLab.of(lab), sweeps):
        warn(problem)
    if any(one.queued for one in sweeps):
        flag = "" if lab == os.environ.get("SCORELEDGER_LAB") else f" --lab {shlex.quote(lab)}"
        say(f"follow it with: scoreledger status{flag}")
    if not is_for_people(output):
        values = [(one.sweep, one.sweep_id, one.episodes, one.queued) for one in sweeps]
        show(Rows(("sweep", "sweep_id", "episodes", "queued"), values), output)


class PrintingObserver(RunObserver):
    def __init__(self, lab: str) -> None:
        flag = "" if lab == DEFAULT_LAB else f" --lab {shlex.quote(lab)}"
        self._resume = f"scoreledger resume{flag}"
        self._is_logged = False

    def note(self, text: str) -> None:
        say(text)

    def warn(self, text: str) -> None:
        warn(text)

    def cannot_resume(self, why: str) -> None:
        say(f"error: {why}")

    @contextmanager
    def watch(self, plan: Plan) -> Iterator[ProgressLines]:
        self._is_logged = True
        progress: ProgressLines
        if sys.stderr.isatty():
            from scoreledger.cli.render.progress_bars import ProgressBars

            with ProgressBars(len(plan.episodes)) as progress:
                yield progress
        else:
            yield (progress := ProgressLines(len(plan.episodes)))
        if progress.already_done:
            say(f"skipped {counted(progress.already_done, 'episode')} that had already finished")

    def reached_cap(self, spent_usd: float, cap_usd: float) -> None:
        say(
            f"paused, with nothing lost: the sweep has cost {dollars(spent_usd)}, and its cap is "
            f"{dollars(cap_usd)}. To continue, raise it: {self._resume} --max-total-cost USD"
        )

    def paused(self, pause: SweepPaused) -> None:
        say(
            f"paused after {pause.failures} failures in a row, the last of the {pause.cause}: "
            f"fix the cause, then continue with: {self._resume}"
        )

    def interrupted(self) -> None:
        how = f"with: {self._resume}" if self._is_logged else "by running this again"
        say(f"stopped, with nothing lost; continue {how}")

    def explain_gaps(self, run: RunResult) -> None:
        if lost := run.out_of_retries:
            what = "provider or its settings" if lost[0].cause == "provider" else lost[0].cause
            say(
                f"{counted(len(lost), 'episode')} ended in a failure of the {what}, with "
                f"no retry left: fix the cause, then run: {self._resume} --retry"
            )
        if blocked := sum(result.fate == "blocked" for result in run.results):
            say(f"{counted(blocked, 'step')} of the stream must wait for an earlier one")


def _show_report(folder: LabFolder, run: RunResult, output: Format) -> None:
    from scoreledger.api.reports import Report
    from scoreledger.cli.render.report import show_report
    from scoreledger.projections.database import Database
    from scoreledger.projections.selection import Selection

    database = asyncio.run(Database.of(Source(folder)))
    report = Report(database, Selection(run.episode_ids, plans=run.sweep_ids))
    show_report(report, output, with_headlines=len(run.tasks) > 1)


def _say_what_workers_need(plan: Plan) -> None:
    records = [agent.record for agent in {episode.agent for episode in plan.episodes} if agent]
    files = [file for record in records for file in record.files]
    if scripts := sorted({file.word for file in files if file.script is not None}):
        say(f"workers get {listed(scripts)} from the log, and nothing else that the agent imports")
    if others := sorted({file.path for file in files if file.script is None}):
        say(f"each worker needs its own copy of {listed(others)}, with the same bytes")
    if names := {name for one in records for name in (*one.needs, *variables_of_env(one.config))}:
        say(f"each worker needs {listed([f'${name}' for name in sorted(names)])} to be set")


def _show_preview(found: Preview, output: Format) -> None:
    from scoreledger.cli.render.status import episodes_layout

    rows = Rows.of(list(found.episodes[0]), found.episodes)
    show(rows, output, for_people=episodes_layout(rows))
    actions = Counter(episode["action"] for episode in found.episodes)
    summary = ", ".join(f"{count:,} to {action}" for action, count in actions.items())
    if found.sec_left:
        summary += f"; up to {duration(found.sec_left)} of agent time"
    say(f"{counted(len(found.episodes), 'episode')}: {summary}. Nothing was run or logged.")
