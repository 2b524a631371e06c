"""Puts a plan on the log, with all that it takes to run it from there."""

import asyncio
import hmac
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import msgspec

from scoreledger.judge import protocol as p
from scoreledger.ledger.events import SweepPlanned
from scoreledger.ledger.payloads import Blob
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.spec import EpisodeSpec
from scoreledger.runner.agents.description import Agent, AgentRecord
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.episode.executor import Executor, PlannedEpisode
from scoreledger.runner.lab_session import Session
from scoreledger.runner.planning.plan import ID_CHARS, Plan, plan_id, with_id
from scoreledger.runner.tasks.task import Task

# Salts the hashes of a plan that a reader could otherwise test guesses against.
#
# They are a sweep's id, and the digest of a task with hidden files. One that a lab has logged
# unsalted, as format 1 did, stays as it is, so that its episodes are found again.

_HASHES_PER_REQUEST = 2000


async def salt_plan(session: Session, plan: Plan) -> Plan:
    jobs = await salt_episodes(session, plan.jobs)
    sweep_id = plan_id(plan.header, jobs)
    if not await _logged(session, [sweep_id]):
        sweep_id = hmac.digest(session.salt_key, f"sweep.{sweep_id}".encode(), "sha256").hex()
    return replace(plan, id=sweep_id[:ID_CHARS], jobs=jobs)


async def salt_episodes(session: Session, jobs: Sequence[PlannedEpisode]) -> list[PlannedEpisode]:
    """An episode's id follows its task's digest, and a stream's step follows the one before."""
    tasks = await salt_tasks(session, {job.task for job in jobs if job.task})
    new_ids: dict[str | None, str] = {}
    salted = []
    for job in jobs:
        spec = job.spec
        if job.task in tasks or spec.predecessor in new_ids:
            task = job.task and tasks.get(job.task, job.task)
            assert task is not None
            spec = msgspec.structs.replace(
                spec,
                task_digest=task.digest,
                hidden_digest=task.hidden_digest,
                predecessor=new_ids.get(spec.predecessor, spec.predecessor),
            )
            spec = with_id(spec)
            new_ids[job.spec.id] = spec.id
            job = replace(job, spec=spec, task=task)
        salted.append(job)
    return salted


async def salt_tasks(session: Session, tasks: Iterable[Task]) -> dict[Task, Task]:
    """The new form of those that change."""
    due = [task for task in tasks if task.needs_salt]
    logged = await _logged(session, [task.digest for task in due])
    return {
        task: await asyncio.to_thread(task.salted, session.salt_key)
        for task in due
        if task.digest not in logged
    }


async def _logged(session: Session, hashes: list[str]) -> set[str]:
    found = set[str]()
    for part in batched(hashes, _HASHES_PER_REQUEST):
        reply = await session.judge.ask(p.FindLogged(list(part)))
        assert isinstance(reply, p.Logged)
        found.update(reply.hashes)
    return found


_REQUEST_BYTES = 256 * 2**10


async def log_plan(session: Session, plan: Plan) -> list[EpisodeSpec]:
    """Gives its specs as they are logged."""
    agents: dict[Agent, str] = {}
    tasks: dict[Task, dict[str, str | None]] = {}
    settings: dict[Executor, dict[str, Any]] = {}
    specs = []
    for job in plan.jobs:
        spec = job.spec
        if job.agent:
            if job.agent not in agents:
                agents[job.agent] = await store_agent(session, job.agent.record)
            spec = msgspec.structs.replace(spec, agent_ref=agents[job.agent])
        if job.task and spec.evidence != "simulated":
            if job.task not in tasks:
                tasks[job.task] = await store_task(
                    session,
                    job.task,
                    job.launcher.mask,
                    sets_up_sandboxes=job.executor.sets_up_sandboxes,
                )
            spec = msgspec.structs.replace(spec, **tasks[job.task])
        if spec.settings:
            if job.executor not in settings:
                settings[job.executor] = Scrubber(spec.settings).for_log(spec.settings)
            spec = msgspec.structs.replace(spec, settings=settings[job.executor])
        specs.append(spec)
    await log_specs(session, plan.id, plan.header, specs)
    return specs


async def log_specs(
    session: Session, sweep_id: str, header: SweepPlanned, specs: list[EpisodeSpec]
) -> None:
    for part in _parts(specs):
        await session.judge.ask(p.Plan(sweep_id, header, part))


async def store_agent(session: Session, record: AgentRecord) -> str:
    blob = Blob.salted(msgspec.json.encode(record, order="deterministic"), session.salt_key)
    await session.blobs.put(blob)
    return blob.ref


async def store_task(
    session: Session, task: Task, mask: Mask, *, sets_up_sandboxes: bool
) -> dict[str, str | None]:
    """Gives its trees, by their fields."""
    parts = {
        "public_tree": (session.blobs, task.paths("public")),
        "private_tree": (session.hidden, task.paths("private")),
        "hidden_tree": (session.hidden, task.paths("hidden")),
    }
    if sets_up_sandboxes:
        parts = parts if task.rules else {}
        parts["setup_tree"] = (session.blobs, task.setup_paths())
    trees = {}
    for field, (store, paths) in parts.items():
        write = partial(task.write_tree, paths, mask)
        trees[field] = await store.fill_from_thread(session.salt_key, write)
    return trees


def _parts(specs: list[EpisodeSpec]) -> Iterator[list[EpisodeSpec]]:
    part, size = [], 0
    for spec in specs:
        part.append(spec)
        if (size := size + len(p.encode(spec))) >= _REQUEST_BYTES:
            yield part
            part, size = [], 0
    if part:
        yield part
