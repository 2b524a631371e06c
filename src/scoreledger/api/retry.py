"""Gives another try to the finished episodes whose failure was not the agent's fault."""

import shlex
from pathlib import Path
from typing import NamedTuple

import msgspec

from scoreledger.api.corrections import author_and_reason, new_request_id
from scoreledger.api.run import RunObserver, RunResult, resume_sweeps
from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import Source
from scoreledger.ledger import events as ev
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.episode_spec import ResumeBy
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_sweeps, short
from scoreledger.ledger.fold.sweep_membership import (
    PLUGIN_EXECUTOR,
    SweepGroup,
    job_key_of,
    sweep_groups,
)
from scoreledger.projections.database import Database
from scoreledger.runner.lab_session import Session, open_session, services_for
from scoreledger.runner.planning.log_plan import log_specs
from scoreledger.runner.planning.plan import ID_CHARS
from scoreledger.text import counted, listed

_FAILURES = """
    SELECT episode_id, category, fault FROM failures
    WHERE episode_id IN (SELECT episode_id FROM log.outcomes WHERE NOT counts)
"""


class Failure(NamedTuple):
    category: str
    fault: str  # "unknown" where the evidence does not decide


async def retry_and_resume(
    session: Session,
    name: str | None,
    observer: RunObserver,
    concurrent: int | None = None,
    cap_usd: float | None = None,
    by: ResumeBy | None = None,
    tasks_dir: Path | None = None,
) -> RunResult:
    """As `resume_sweeps`, with the retries. `tasks_dir` may hold an imported job's tasks."""
    state, failures = await _read(session)
    groups = _chosen(state, name)
    if len(groups) == 1 and _imported_from(state, groups[0]) == "harbor":
        if cap_usd is not None:
            raise InputError("Harbor runs an imported job's trials, and keeps no --max-total-cost")
        return await _retry_job(session, state, groups[0], observer, concurrent, tasks_dir)
    name = await _allow_all(session, state, failures, name, observer)
    return await resume_sweeps(session, name, observer, concurrent, cap_usd, by)


async def allow_retries(lab: LabFolder, name: str | None, observer: RunObserver) -> str | None:
    """Logs them, and runs nothing. Returns the name under which to resume."""
    with services_for(lab):
        async with open_session(lab) as session:
            return await _allow_all(session, *await _read(session), name, observer)


async def _read(session: Session) -> tuple[LabState, dict[str, Failure]]:
    """Also returns the failures that do not count against the agent."""
    database = await Database.of(Source(session.folder))
    if problem := database.own_rules.problem:
        raise InputError(f"the lab's failure rules decide what is retried: {problem}")
    return database.state, {id_: Failure(*rest) for id_, *rest in database.rows(_FAILURES).values}


def _chosen(state: LabState, name: str | None) -> list[SweepGroup]:
    plans = set(state.sweeps if name is None else find_sweeps(state, name))
    return [group for group in sweep_groups(state) if plans.intersection(group.sweeps)]


def _imported_from(state: LabState, group: SweepGroup) -> str | None:
    """The tool, if its latest plan is an import's."""
    episodes = map(state.episodes.__getitem__, state.sweeps[group.sweeps[-1]].specs)
    return next((one.imported.tool for one in episodes if one.imported), None)


async def _allow_all(
    session: Session,
    state: LabState,
    failures: dict[str, Failure],
    name: str | None,
    observer: RunObserver,
) -> str | None:
    for group in (groups := _chosen(state, name)):
        due = _due(state, group, failures, observer)
        if not state.sweeps[group.sweeps[-1]].is_imported:
            await _allow(session, state, group, due, observer)
        elif not (count := len(due) + group.never_begun(state)):
            continue
        elif _imported_from(state, group) != "harbor":
            observer.note(f"{group.name} is not a Harbor job: retry it with its own tool")
        else:
            # Its settings may be a stranger's, and it would run with this user's keys.
            observer.note(
                f"{group.name} was imported: to run its {counted(count, 'trial')} with the job's "
                f"own settings, use: scoreledger resume {shlex.quote(group.name)} --retry"
            )
    return groups[0].name if name and len(groups) == 1 else name  # a new plan has another id


async def _retry_job(
    session: Session,
    state: LabState,
    group: SweepGroup,
    observer: RunObserver,
    concurrent: int | None,
    tasks_dir: Path | None,
) -> RunResult:
    from scoreledger.api.job_locations import job_as_it_is_now
    from scoreledger.api.retry_imported import complete_job
    from scoreledger.runner.exchange.harbor_retry import JobOnDisk
    from scoreledger.runner.exchange.import_recorder import Recorder
    from scoreledger.runner.tasks.catalogue import Catalogue

    catalogue, key = Catalogue(tasks_dir), job_key_of(state, state.sweeps[group.sweeps[-1]])
    with job_as_it_is_now(session.folder, key or "", group.name) as found:
        await Recorder(session, state).record(found)  # Harbor may have finished some of it since
        state, failures = await _read(session)
        [group] = _chosen(state, group.sweeps[-1])
        job = JobOnDisk(found.folders[0], found.folders[1:], catalogue)
        broken = _due(state, group, failures, observer)
        run = await complete_job(session, state, group, job, broken, observer, concurrent)
    for why in run.not_resumed:
        observer.cannot_resume(why)
    if not (run.results or run.not_resumed):
        observer.note(f"nothing to retry in {group.name}")
    return run


def _due(
    state: LabState, group: SweepGroup, failures: dict[str, Failure], observer: RunObserver
) -> dict[str, Failure]:
    current = group.current_episodes(state)
    built_on = {state.specs[id_].predecessor for id_ in state.started(current)}
    due, left_out = {}, dict[str, list[str]]()
    for id_ in filter(failures.__contains__, current):
        spec, episode, why = state.specs[id_], state.episodes[id_], None
        if not (episode.is_sealed or episode.imported):
            continue  # a resume continues it
        if failures[id_].fault == "unknown":
            why = "the evidence does not show whose fault it was"
        elif spec.executor == PLUGIN_EXECUTOR:
            why = "the plugin only recorded it, so use `harbor job resume`"
        elif id_ in built_on and spec.stream and not spec.fork:
            why = "the later steps of its stream have built on it"
        if why:
            left_out.setdefault(why, []).append(short(id_))
        else:
            due[id_] = failures[id_]
    for why, ids in left_out.items():
        observer.note(f"not retrying {listed(ids)} of {group.name}: {why}")
    return due


async def _allow(
    session: Session,
    state: LabState,
    group: SweepGroup,
    due: dict[str, Failure],
    observer: RunObserver,
) -> None:
    plans = {id_: state.sweeps[id_] for id_ in group.sweeps if state.sweeps[id_].is_planned}
    pending = {id_ for one in plans.values() for id_ in state.unsettled(one)}
    if not (plans and (due := {id_: one for id_, one in due.items() if id_ not in pending})):
        return
    categories = sorted({failure.category for failure in due.values()})
    observer.note(f"retrying {counted(len(due), 'episode')} of {group.name}: {listed(categories)}")
    last_tries = {id_: len(state.episodes[id_].tries) - 1 for id_ in due}
    for id_, (category, fault) in due.items():
        author, reason = author_and_reason(None, f"{category}, the fault of the {fault}")
        retry = ev.Retry(new_request_id(), author, reason, last_tries[id_])
        await session.judge.ask(p.AllowRetry(id_, retry))
    if due.keys() <= {id_ for one in plans.values() if not one.is_sealed for id_ in one.specs}:
        return
    # A sealed plan takes no more events, such as a pause. The new one lists the whole sweep, since
    # the latest plan says which version of each task counts.
    latest = next(reversed(plans))
    specs = {id_: spec for one in plans.values() for id_, spec in one.specs.items()}
    current = [spec for id_, spec in specs.items() if id_ not in group.superseded]
    header = msgspec.structs.replace(plans[latest].plan, episodes=len(current))
    await log_specs(session, digest([latest, last_tries])[:ID_CHARS], header, current)
