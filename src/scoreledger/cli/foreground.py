"""Runs, detaches or previews a plan for a command, and prints what came of it."""

import asyncio
import os
import shlex
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import typer

from scoreledger.cli.options import DEFAULT_LAB, Format, check_labels
from scoreledger.cli.render.formats import is_for_people, show
from scoreledger.cli.render.output import say
from scoreledger.cli.render.progress import ProgressLines
from scoreledger.cli.render.results import episodes_layout
from scoreledger.cli.render.workers import warn_of_unmet_needs
from scoreledger.cli.signals import INTERRUPTED, until_interrupted
from scoreledger.errors import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at, shared_lab
from scoreledger.lab.reader import Source, read_lab, replay_lab
from scoreledger.ledger.causes import OUTAGES
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_sweeps, short
from scoreledger.ledger.fold.sweep_groups import sweep_names
from scoreledger.ledger.spec import EpisodeSpec, RetryPolicy
from scoreledger.projections.rows import Rows
from scoreledger.runner.agents.secrets import variables_of_env
from scoreledger.runner.episode.executor import PlannedEpisode
from scoreledger.runner.lab_session import Session, open_session, services_for, staff_of
from scoreledger.runner.planning.from_log import LogPlanner, episodes_left, is_cut_off_import
from scoreledger.runner.planning.log_plan import log_plan, salt_episodes, salt_plan
from scoreledger.runner.planning.plan import Plan, check_machine
from scoreledger.runner.scheduler import Result, Scheduler
from scoreledger.runner.workers.detach import detach
from scoreledger.runner.workers.labels import parse_labels
from scoreledger.text import counted, duration, listed

if TYPE_CHECKING:
    from scoreledger.lab.folder import LabFolder


def confirm_trust(folder: "LabFolder") -> None:
    """Before episodes run. With nobody to ask, as after a restart, the command is the consent."""
    from scoreledger.lab import trusted_folders

    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    trusted_folders.trust_if_new(folder)
    if trusted_folders.is_trusted(folder):
        return
    say(f"{folder.root} is not marked as trusted, and going on runs the code that it names.")
    print("Trust it? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("nothing was run, since the lab is not trusted")
    trusted_folders.trust(folder)


@contextmanager
def open_display(total: int) -> Iterator[ProgressLines]:
    display: ProgressLines
    if sys.stderr.isatty():
        from scoreledger.cli.render.progress_bars import ProgressBars

        with ProgressBars(total) as display:
            yield display
    else:
        yield (display := ProgressLines(total))
    if display.already_done:
        say(f"skipped {counted(display.already_done, 'episode')} that had already finished")


type Planner = Callable[[Session], Awaitable[list[Plan]]]  # gives plans that are on the log


def carry_out(
    plan: Plan,
    lab: str,
    output: Format,
    *,
    dry_run: bool,
    detach: bool,
    labels: list[str] | None,
) -> NoReturn:
    check_labels(labels, detach=detach)
    if dry_run:
        preview(plan, lab_at(lab), output)
        raise typer.Exit
    if detach:
        detach_plan(plan, labels, lab, output)

    check_machine(plan.jobs)

    async def logged(session: Session) -> list[Plan]:
        await log_plan(session, salted := await salt_plan(session, plan))
        execution.reported = {job.spec.id for job in salted.jobs}
        return [salted]

    execution = Execution(lab, output)
    raise typer.Exit(execution.run(logged))


class Execution:
    def __init__(
        self,
        lab: str,
        output: Format,
        *,
        concurrent: int | None = None,
        revive_cancelled: bool = True,
    ) -> None:
        self.folder = lab_at(lab)
        self.reported: set[str] = set()
        self._output = output
        self._concurrent = concurrent
        self._revive_cancelled = revive_cancelled
        self._resume = "scoreledger resume" + (
            "" if lab == DEFAULT_LAB else f" --lab {shlex.quote(lab)}"
        )
        self._results: list[Result] = []
        self._plan_ids: list[str] | None = None

    def run(self, planner: Planner) -> int:
        """Gives the command's exit code."""
        confirm_trust(self.folder)
        with services_for(self.folder):
            if not until_interrupted(self._run_plans(planner)):
                how = (
                    f"with: {self._resume}"
                    if self._plan_ids is not None
                    else "by running this again"
                )
                say(f"stopped, with nothing lost; go on {how}")
                return INTERRUPTED
            self._print_report()
        self._explain_gaps()
        return int(any(map(_has_failed, self._results)))

    async def _run_plans(self, planner: Planner) -> None:
        async with open_session(self.folder) as session:
            plans = await planner(session)
            self._plan_ids = [plan.id for plan in plans]
            for plan in plans:
                await self._run_plan(session, plan)

    async def _run_plan(self, session: Session, plan: Plan) -> None:
        slots = asyncio.Semaphore(self._concurrent or plan.header.pacing.concurrency)
        with open_display(len(plan.jobs)) as display:
            revive = self._revive_cancelled
            scheduler = Scheduler(session, plan, slots, display, revive_cancelled=revive)
            results = await scheduler.run()
        self._results += results
        if (pause := scheduler.pause) and any(result.fate == "paused" for result in results):
            say(
                f"paused after {pause.failures} failures in a row, the last of the {pause.cause}: "
                f"mend the cause, then go on with: {self._resume}"
            )

    def _print_report(self) -> None:
        from scoreledger.cli.render.results import show_groups, show_headlines
        from scoreledger.projections.database import Database
        from scoreledger.projections.selection import Selection

        database = asyncio.run(Database.of(Source(self.folder)))
        selection = Selection(self.reported, plans=self._plan_ids)
        show_groups(database, selection, self._output)
        if is_for_people(self._output) and len({one.spec.task for one in self._results}) > 1:
            show_headlines(database, selection, self._output, only_telling=True)

    def _explain_gaps(self) -> None:
        fates = Counter(result.fate for result in self._results)
        lost = [
            result.outcome
            for result in self._results
            if result.fate in ("ran", "skipped") and result.outcome
            if result.outcome.cause in OUTAGES
        ]
        if lost:
            more = max(outcome.try_number for outcome in lost) + 1
            say(
                f"{counted(len(lost), 'episode')} ended in a failure of the {lost[0].cause}, with "
                f"no retry left: mend the cause, then run it again with --max-retries {more}"
            )
        if fates["blocked"]:
            say(f"{counted(fates['blocked'], 'step')} of the stream must wait for an earlier one")


def _has_failed(result: Result) -> bool:
    if result.fate == "ran":
        outcome = result.outcome
        return outcome is None or (outcome.reward is None and outcome.category is not None)
    return result.fate != "skipped"


def resume_sweeps(name: str | None, concurrent: int | None, lab: str, output: Format) -> None:
    execution = Execution(lab, output, concurrent=concurrent, revive_cancelled=name is not None)
    execution.folder.must_exist()
    obstacles: list[str] = []

    async def unfinished(session: Session) -> list[Plan]:
        plans = []
        async with replay_lab(session.folder) as replay:
            state, replanner = replay.state, LogPlanner(replay, Path(scratch))
            names = sweep_names(state)
            for sweep_id in state.sweeps if name is None else find_sweeps(state, name):
                sweep = state.sweeps[sweep_id]
                left = episodes_left(state, sweep, with_cancelled=name is not None)
                title = f"{names[sweep_id]} ({short(sweep_id)})"
                if is_cut_off_import(state, sweep):
                    say(f"warning: the import of {title} was cut off: import it again")
                elif name and sweep.is_imported and state.unsettled(sweep):
                    say(f"{title} was imported: finish it with its own tool, and import it again")
                elif left and sweep.is_detached and name is None:
                    say(f"{title} is left to the workers")
                    continue
                if not left:
                    continue
                try:
                    plans.append(await replanner.remainder(sweep_id, left))
                except InputError as error:  # one sweep's trouble does not hold up the others
                    obstacles.append(f"cannot resume {title}: {error}")
                    continue
                execution.reported |= sweep.specs.keys()
                planned = counted(len(sweep.specs), "episode")
                say(f"resuming {title}: {len(left):,} of {planned} left")
        for obstacle in obstacles:
            say(f"error: {obstacle}")
        if not plans and not obstacles:
            say("nothing to resume")
        return plans

    with tempfile.TemporaryDirectory() as scratch:
        code = execution.run(unfinished)
    raise typer.Exit(2 if obstacles and not code else code)


class _Order(NamedTuple):
    sweep_id: str
    name: str
    specs: Collection[EpisodeSpec]
    labels: tuple[str, ...]
    concurrency: int | None


def detach_plan(plan: Plan, given: list[str] | None, lab: str, output: Format) -> NoReturn:
    labels = parse_labels(given)

    async def logged(session: Session) -> list[_Order]:
        specs = await log_plan(session, salted := await salt_plan(session, plan))
        _say_what_travels(plan)
        return [_Order(salted.id, plan.header.name, specs, labels, plan.stated_concurrency)]

    _submit(logged, lab, output, revive_cancelled=True)


def detach_unfinished(
    name: str | None, given: list[str] | None, concurrent: int | None, lab: str, output: Format
) -> NoReturn:
    """Labels and a concurrency that are not given stay as they were."""
    labels = parse_labels(given)

    async def unfinished(session: Session) -> list[_Order]:
        orders = []
        async with replay_lab(session.folder) as replay:
            state = replay.state
        for sweep_id in state.sweeps if name is None else find_sweeps(state, name):
            sweep = state.sweeps[sweep_id]
            is_left = sweep.is_planned and episodes_left(state, sweep, with_cancelled=bool(name))
            if is_left and (name or not sweep.is_detached):
                earlier = sweep.detachment
                kept = labels or (earlier.labels if earlier else ())
                most = concurrent or (earlier.concurrency if earlier else None)
                orders.append(_Order(sweep_id, sweep.plan.name, sweep.specs.values(), kept, most))
        if not orders:
            say("nothing to resume")
        return orders

    _submit(unfinished, lab, output, revive_cancelled=name is not None)


def _submit(
    orders: Callable[[Session], Awaitable[list[_Order]]],
    lab: str,
    output: Format,
    *,
    revive_cancelled: bool,
) -> NoReturn:
    shared = shared_lab(lab, "--detach")
    rows, needs = [], set[tuple[str, ...]]()

    async def submit() -> None:
        async with open_session(shared) as session:
            for sweep_id, name, specs, labels, most in await orders(session):
                queued = await detach(
                    session, sweep_id, specs, labels, most, revive_cancelled=revive_cancelled
                )
                rows.append((name, sweep_id, len(specs), queued.episodes))
                title, planned = f"{name} ({short(sweep_id)})", counted(len(specs), "episode")
                if not queued.episodes:
                    say(f"nothing is left of {title}")
                    continue
                needs.update(queued.needs)
                pace = f", {most:,} at a time" if most else ""
                say(f"queued {title} for the workers: {queued.episodes:,} of {planned}{pace}")

    with services_for(shared):
        asyncio.run(submit())
    if needs:
        warn_of_unmet_needs(needs, staff_of(shared))
        is_named = lab == os.environ.get("SCORELEDGER_LAB")
        say(f"follow it with: scoreledger status{'' if is_named else f' --lab {shlex.quote(lab)}'}")
    if not is_for_people(output):
        show(Rows(("sweep", "sweep_id", "episodes", "queued"), rows), output)
    raise typer.Exit


def _say_what_travels(plan: Plan) -> None:
    records = [agent.record for agent in {job.agent for job in plan.jobs} if agent]
    files = [file for record in records for file in record.files]
    if scripts := sorted({file.word for file in files if file.script is not None}):
        say(f"workers get {listed(scripts)} from the log, and nothing else that the agent imports")
    if others := sorted({file.path for file in files if file.script is None}):
        say(f"each worker needs its own copy of {listed(others)}, with the very same bytes")
    if names := {name for one in records for name in (*one.needs, *variables_of_env(one.config))}:
        say(f"each worker needs {listed([f'${name}' for name in sorted(names)])} to be set")


def preview(plan: Plan, folder: LabFolder, output: Format) -> None:
    state = read_lab(folder).state if folder.exists() else LabState()
    records, seconds = [], 0.0
    jobs = _salted(plan.jobs, folder) if folder.exists() else plan.jobs
    unknown = set[str | None]()  # ids that rest on a salt of a lab that is yet to be made
    for job in jobs:
        spec = job.spec
        episode = state.episodes.get(spec.id, Episode())
        action = _action(episode, plan.header.retry)
        if action != "skip":
            seconds += spec.limits.time_sec - (episode.current.t if action == "resume" else 0)
        record = _record(job) | {"action": action}
        if not folder.exists() and (_needs_salt(job) or spec.predecessor in unknown):
            unknown.add(spec.id)
            record["episode_id"] = None
            record["task_digest"] = None if _needs_salt(job) else spec.task_digest
        records.append(record)
    rows = Rows.of(list(records[0]), records)
    show(rows, output, for_people=episodes_layout(rows))
    actions = Counter(record["action"] for record in records)
    summary = ", ".join(f"{count:,} to {action}" for action, count in actions.items())
    if seconds:
        summary += f"; up to {duration(seconds)} of agent time"
    say(f"{counted(len(records), 'episode')}: {summary}. Nothing was run or logged.")


def _salted(jobs: list[PlannedEpisode], folder: LabFolder) -> list[PlannedEpisode]:
    async def salt() -> list[PlannedEpisode]:
        async with open_session(folder) as session:
            return await salt_episodes(session, jobs)

    if not any(map(_needs_salt, jobs)):
        return jobs
    with services_for(folder):
        return asyncio.run(salt())


def _needs_salt(job: PlannedEpisode) -> bool:
    return bool(job.task and job.task.needs_salt)


def _action(episode: Episode, retry: RetryPolicy) -> str:
    if not episode.tries:
        return "run"
    if not episode.is_sealed:
        return "resume"
    return "skip" if episode.is_settled(retry) else "retry"


def _record(job: PlannedEpisode) -> dict[str, object]:
    spec = job.spec
    return {
        "episode_id": spec.id,
        "task": spec.task,
        "task_digest": spec.task_digest,
        "open_digest": job.task and job.task.open_digest,
        "agent": spec.agent,
        "agent_version": spec.agent_version,
        "agent_digest": spec.agent_digest,
        "model": spec.model,
        "isolation": spec.isolation,
        "settings": spec.settings,
        "attempt": None if spec.fork else spec.attempt,
        "budget_sec": spec.limits.time_sec,
        "budget_max_submissions": spec.limits.submissions,
        "budget_max_tokens": spec.limits.tokens,
        "budget_max_cost_usd": spec.limits.cost_usd,
        "tags": spec.tags,
        "stream": spec.stream,
        "position": spec.position,
        "fork_of": spec.fork.episode if spec.fork else None,
    }
