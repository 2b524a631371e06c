"""Runs a plan, resumes unfinished sweeps, and cancels episodes, for the CLI and `Lab` alike."""

import asyncio
import tempfile
import time
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from scoreledger.errors import InputError
from scoreledger.judge.protocol import Outcome
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.end_causes import OUTAGES
from scoreledger.ledger.episode_spec import EpisodeSpec, ResumeBy
from scoreledger.ledger.events import SweepPaused
from scoreledger.ledger.failures.categories import counts_against_agent
from scoreledger.ledger.fold.lookup import find_sweeps, short
from scoreledger.ledger.fold.schedule import AT_CAP
from scoreledger.ledger.fold.sweep_membership import sweep_groups, sweep_names
from scoreledger.runner.cancel_episodes import cancel, episodes_to_cancel
from scoreledger.runner.lab_session import Session, open_session, services_for
from scoreledger.runner.planning.from_log import LogPlanner, episodes_left, is_cut_off_import
from scoreledger.runner.planning.log_plan import log_plan
from scoreledger.runner.planning.plan import Plan
from scoreledger.runner.progress_listener import Progress
from scoreledger.runner.receipts.while_running import taking_receipts
from scoreledger.runner.scheduler import Result, Scheduler
from scoreledger.text import counted


@dataclass(frozen=True)
class Row:
    """An episode's result, in tide-eval's shape.

    `rewards` lacks the key `reward` where there is none, and the tag `error` then says why.
    """

    key: str
    kind: str
    task: str
    tags: dict[str, Any]
    rewards: dict[str, float]
    uri: str
    created_at: float
    episode_id: str


class RunObserver:
    """Is told how a run goes. This one ignores it all."""

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def cannot_resume(self, why: str) -> None:
        """One sweep is left out, and the others go on."""

    def watch(self, plan: Plan) -> AbstractContextManager[Progress]:
        """Is entered once the plan is on the log, and left when its episodes have stopped."""
        return nullcontext(Progress())

    def reached_cap(self, spent_usd: float, cap_usd: float) -> None: ...

    def paused(self, pause: SweepPaused) -> None:
        """A sweep has stopped early, after too many outages in a row."""


@dataclass
class RunResult:
    """What came of running a plan, or of resuming sweeps."""

    sweep_ids: list[str] = field(default_factory=list)
    episode_ids: set[str] = field(default_factory=set)  # with those that had finished before
    results: list[Result] = field(default_factory=list)  # in the order of the plans
    not_resumed: list[str] = field(default_factory=list)  # why, for each such sweep
    tasks: set[str] = field(default_factory=set)

    def add_sweep(self, sweep_id: str, specs: Collection[EpisodeSpec]) -> None:
        self.sweep_ids.append(sweep_id)
        self.episode_ids |= {spec.id for spec in specs}
        self.tasks |= {spec.task for spec in specs}

    @property
    def has_failed(self) -> bool:
        """Whether an episode did not finish, or failed in this run and got no reward."""
        return any(map(_has_failed, self.results))

    @property
    def out_of_retries(self) -> list[Outcome]:
        """Of the episodes whose last try was lost to infrastructure."""
        finished = (one.outcome for one in self.results if one.fate in ("ran", "skipped"))
        lost = (outcome for outcome in finished if outcome and outcome.cause in OUTAGES)
        return [outcome for outcome in lost if outcome.should_retry is not False]


async def run_plan(
    session: Session, plan: Plan, observer: RunObserver, slots: asyncio.Semaphore | None = None
) -> RunResult:
    """Logs the plan, and runs what is left of it. `slots` replaces the plan's own concurrency."""
    plan = await log_plan(session, plan)
    run = RunResult(results=await _schedule(session, plan, observer, slots, revive_cancelled=True))
    run.add_sweep(plan.id, [episode.spec for episode in plan.episodes])
    return run


async def resume_sweeps(
    session: Session,
    name: str | None,
    observer: RunObserver,
    concurrent: int | None = None,
    cap_usd: float | None = None,
    by: ResumeBy | None = None,
) -> RunResult:
    """Runs what is left of the named sweep, even if it was cancelled or detached.

    With no name it runs what is left of every sweep that was neither, one sweep after another.
    `cap_usd` becomes the cap of each.
    """
    run = RunResult()
    with tempfile.TemporaryDirectory() as scratch:
        plans = await _plan_remainders(session.folder, name, Path(scratch), observer, run)
        for why in run.not_resumed:
            observer.cannot_resume(why)
        if not (plans or run.not_resumed):
            observer.note("nothing to resume")
        slots = asyncio.Semaphore(concurrent) if concurrent else None
        plans = [await asyncio.to_thread(plan.resumed_by(by).capped, cap_usd) for plan in plans]
        for plan in plans:
            run.results += await _schedule(
                session, plan, observer, slots, revive_cancelled=name is not None
            )
    return run


async def cancel_episodes(lab: LabFolder, name: str | None) -> list[str]:
    """Cancels a sweep, an episode, or with no name all that is unfinished. Gives their ids."""
    lab.must_exist()
    with services_for(lab):
        async with open_session(lab) as session, replay_lab(lab) as replay:
            if chosen := episodes_to_cancel(replay.state, name):
                await cancel(session, chosen)
            return chosen


async def _plan_remainders(
    lab: LabFolder, name: str | None, scratch: Path, observer: RunObserver, run: RunResult
) -> list[Plan]:
    """Notes in `run` which sweeps go on, and which cannot."""
    plans = []
    async with replay_lab(lab) as replay:
        state, planner = replay.state, LogPlanner(replay, scratch)
        names = sweep_names(state)
        unfinished_imports = {
            group.sweeps[-1]
            for group in sweep_groups(state)
            if not all(one.is_sealed for id_ in group.sweeps for one in state.sweeps[id_].standings)
            and not all(state.episodes[id_].is_sealed for id_ in group.current_episodes(state))
        }
        for sweep_id in state.sweeps if name is None else find_sweeps(state, name):
            sweep, title = state.sweeps[sweep_id], f"{names[sweep_id]} ({short(sweep_id)})"
            left = episodes_left(state, sweep, with_cancelled=name is not None)
            if is_cut_off_import(state, sweep):
                observer.warn(f"the import of {title} was cut off: import it again")
            elif sweep.is_imported:
                if sweep_id in unfinished_imports:
                    fix = "retry it with --retry, or finish it with its own tool and import it"
                    observer.note(f"{title} was imported unfinished: {fix}")
            elif left and sweep.is_detached and name is None:
                observer.note(f"{title} is left to the workers")
            elif left:
                try:
                    plans.append(await planner.remainder(sweep_id, left))
                except InputError as error:
                    run.not_resumed.append(f"cannot resume {title}: {error}")
                    continue
                run.add_sweep(sweep_id, sweep.specs.values())
                planned = counted(len(sweep.specs), "episode")
                observer.note(f"resuming {title}: {len(left):,} of {planned} left")
    return plans


async def _schedule(
    session: Session,
    plan: Plan,
    observer: RunObserver,
    slots: asyncio.Semaphore | None,
    *,
    revive_cancelled: bool,
) -> list[Result]:
    slots = slots or asyncio.Semaphore(plan.header.pacing.concurrency)
    try_ended = asyncio.Event()
    async with taking_receipts(session, plan, try_ended, observer.warn):
        with observer.watch(plan) as progress:
            scheduler = Scheduler(
                session, plan, slots, progress, try_ended.set, revive_cancelled=revive_cancelled
            )
            results = await scheduler.run()
    if scheduler.pause and any(result.fate == "paused" for result in results):
        if scheduler.pause == AT_CAP:
            async with replay_lab(session.folder) as replay:
                sweep = replay.state.sweeps[plan.id]
            observer.reached_cap(sweep.spent_usd, sweep.cap_usd or 0.0)
        else:
            observer.paused(scheduler.pause)
    return results


def _has_failed(result: Result) -> bool:
    if result.fate == "ran":
        outcome = result.outcome
        return outcome is None or (outcome.reward is None and outcome.category is not None)
    return result.fate != "skipped"


def as_row(result: Result) -> Row:
    spec, limits = result.spec, result.spec.limits
    outcome = result.outcome if result.fate in ("ran", "skipped") else None
    labels: dict[str, Any] = {
        "attempt": None if spec.fork else spec.attempt,
        "budget": limits.time_sec / 3600,
        "budget_time_h": limits.time_sec / 3600,
        "budget_max_submissions": limits.submissions,
        "budget_max_tokens": limits.tokens,
        "budget_max_cost_usd": limits.cost_usd,
        "stream": spec.stream,
        "position": spec.position,
    }
    facts: dict[str, Any] = {"error": result.fate}
    if outcome:
        usage = msgspec.structs.asdict(outcome.usage)
        facts = {
            "error": _error(outcome),
            "used_sec": outcome.t,
            "used_n_submissions": outcome.submissions,
            "used_n_total_tokens": outcome.usage.n_total_tokens,
            **{f"used_{name}": value for name, value in usage.items()},
        }
    return Row(
        key=spec.key or spec.id,
        kind="episode",
        task=spec.task,
        tags=_known(labels) | spec.tags | _known(facts),
        rewards=_rewards(outcome) if outcome else {},
        uri=f"{spec.executor}://{spec.id}",
        created_at=outcome.sealed_at if outcome else time.time(),
        episode_id=spec.id,
    )


def _error(outcome: Outcome) -> str | None:
    if outcome.is_excluded:
        return "excluded"
    if outcome.is_disqualified:
        return "disqualified"
    return outcome.exception_type or (None if _rewards(outcome) else outcome.category)


def _rewards(outcome: Outcome) -> dict[str, float]:
    if outcome.category and not counts_against_agent(outcome.category):
        return {}
    others = {name: value for name, value in outcome.rewards.items() if name != "reward"}
    return _known({"reward": outcome.reward}) | others


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
