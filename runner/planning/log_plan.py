"""Puts a plan on the log, with all that it takes to run it from there.

First it salts the hashes that a reader could otherwise test guesses against: the sweep's id, and
the digest of a task with hidden files. One that the lab has logged unsalted, as format 1 did, stays
as it is, so that its episodes are found again.
"""

import asyncio
import hmac
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import msgspec

from scoreledger.judge import protocol as p
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.events import SweepPlanned
from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.agents.from_settings import Agent, AgentRecord
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.runner.episode.executor_interface import Executor, PlannedEpisode
from scoreledger.runner.lab_session import Session
from scoreledger.runner.planning.plan import ID_CHARS, Plan, plan_id, with_id
from scoreledger.runner.tasks.task import Task

_HASHES_PER_REQUEST = 2000
_REQUEST_BYTES = 256 * 2**10


async def log_plan(session: Session, plan: Plan) -> Plan:
    """Returns the plan as logged: the same episodes in the same order, under salted ids."""
    episodes = await salt_episodes(session, plan.episodes)
    sweep_id = plan_id(plan.header, episodes)
    if not await _find_logged(session, [sweep_id]):
        sweep_id = hmac.digest(session.salt_key, f"sweep.{sweep_id}".encode(), "sha256").hex()
    episodes = await _store_payloads(session, episodes)
    logged = replace(plan, id=sweep_id[:ID_CHARS], episodes=episodes)
    await log_specs(session, logged.id, logged.header, [episode.spec for episode in episodes])
    return logged


async def log_cap(session: Session, sweep_id: str, cap_usd: float | None) -> None:
    """If no cap is given, the logged one stays."""
    if cap_usd is not None:
        await session.judge.ask(p.Cap(sweep_id, cap_usd))


async def salt_episodes(
    session: Session, episodes: Sequence[PlannedEpisode]
) -> list[PlannedEpisode]:
    """An episode's id changes with its task's digest, and with the id of the step before it."""
    tasks = await salt_tasks(session, {episode.task for episode in episodes if episode.task})
    new_ids: dict[str | None, str] = {}
    salted = []
    for episode in episodes:
        spec = episode.spec
        if episode.task in tasks or spec.predecessor in new_ids:
            assert episode.task is not None
            task = tasks.get(episode.task, episode.task)
            spec = msgspec.structs.replace(
                spec,
                task_digest=task.digest,
                hidden_digest=task.hidden_digest,
                predecessor=new_ids.get(spec.predecessor, spec.predecessor),
            )
            episode = replace(episode, spec=with_id(spec), task=task)
            new_ids[spec.id] = episode.spec.id
        salted.append(episode)
    return salted


async def salt_tasks(session: Session, tasks: Iterable[Task]) -> dict[Task, Task]:
    """Maps each task whose digest changes to its salted form."""
    unsalted = [task for task in tasks if task.needs_salt]
    logged = await _find_logged(session, [task.digest for task in unsalted])
    return {
        task: await asyncio.to_thread(task.salted, session.salt_key)
        for task in unsalted
        if task.digest not in logged
    }


async def store_agent(session: Session, record: AgentRecord) -> str:
    """Returns the ref of its blob."""
    blob = Blob.salted(msgspec.json.encode(record, order="deterministic"), session.salt_key)
    await session.blobs.put(blob)
    return blob.ref


async def store_task(
    session: Session, task: Task, mask: Mask, *, sets_up_sandboxes: bool
) -> dict[str, str | None]:
    """Returns the refs of its trees, by the fields of a spec that name them."""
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


async def log_specs(
    session: Session, sweep_id: str, header: SweepPlanned, specs: list[EpisodeSpec]
) -> None:
    """Logs them in as many requests as their size needs."""
    part, size = [], 0
    for count, spec in enumerate(specs, start=1):
        part.append(spec)
        if (size := size + len(p.encode(spec))) >= _REQUEST_BYTES or count == len(specs):
            await session.judge.ask(p.Plan(sweep_id, header, part))
            part, size = [], 0


async def _store_payloads(
    session: Session, episodes: Iterable[PlannedEpisode]
) -> list[PlannedEpisode]:
    """Stores each agent and task once. Returns specs that name them, and that hold no secret."""
    agents: dict[Agent, str] = {}
    tasks: dict[Task, dict[str, str | None]] = {}
    settings: dict[Executor, dict[str, Any]] = {}
    stored = []
    for episode in episodes:
        spec, agent, task, executor = episode.spec, episode.agent, episode.task, episode.executor
        fields: dict[str, Any] = {}
        if agent:
            if agent not in agents:
                agents[agent] = await store_agent(session, agent.record)
            fields["agent_ref"] = agents[agent]
        if task and spec.evidence != "simulated":
            if task not in tasks:
                mask, in_sandboxes = episode.launcher.mask, executor.sets_up_sandboxes
                tasks[task] = await store_task(session, task, mask, sets_up_sandboxes=in_sandboxes)
            fields |= tasks[task]
        if spec.settings:
            if executor not in settings:
                settings[executor] = Scrubber(spec.settings).for_log(spec.settings)
            fields["settings"] = settings[executor]
        stored.append(replace(episode, spec=msgspec.structs.replace(spec, **fields)))
    return stored


async def _find_logged(session: Session, hashes: list[str]) -> set[str]:
    found = set[str]()
    for part in batched(hashes, _HASHES_PER_REQUEST):
        reply = await session.judge.ask(p.FindLogged(list(part)))
        assert isinstance(reply, p.Logged)
        found.update(reply.hashes)
    return found
