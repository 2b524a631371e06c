"""Has the judge log a job's plan, and those of its trials that the lab lacks."""

import asyncio
from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from scoreledger.judge import protocol as p
from scoreledger.ledger.canonical_json import digest
from scoreledger.ledger.events import ImportedJob, SweepPlanned
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.spec import Pacing, RetryPolicy
from scoreledger.runner.agents.description import AgentRecord
from scoreledger.runner.exchange.foreign_job import ForeignJob
from scoreledger.runner.exchange.matching import KnownJobs, Match, TrialMatcher
from scoreledger.runner.lab_session import Session
from scoreledger.runner.planning.log_plan import log_specs, store_agent
from scoreledger.runner.planning.plan import ID_CHARS
from scoreledger.runner.traces.batches import store_trace

_IN_FLIGHT = 16
_TRACES_AT_ONCE = 2  # each may hold a long line in memory, several times over


class Recorded(NamedTuple):
    name: str
    matches: list[Match]
    has_logged: bool = False
    by_plugin: bool = False  # so nothing was imported


class Recorder:
    def __init__(self, session: Session, state: LabState) -> None:
        self._session = session
        self._matcher = TrialMatcher(state)
        self._jobs = KnownJobs(state)
        self._reading = asyncio.Semaphore(_TRACES_AT_ONCE)
        self._unsealed = {
            id_: set(sweep.specs)
            for id_, sweep in state.sweeps.items()
            if sweep.is_planned and sweep.is_imported and not sweep.is_sealed
        }

    async def record(self, job: ForeignJob) -> Recorded:
        if not (matches := self._matcher.match(job, await self._store_agents(job))):
            return Recorded(job.names[0], [])
        known = self._jobs.find_or_add(job, matches)
        if known.was_recorded(job):
            return Recorded(known.name, matches, by_plugin=True)
        facts = ImportedJob(
            key=known.key, is_whole=job.is_whole, planned=job.planned, agents=job.agents
        )
        due = [match for match in matches if not match.is_logged]
        has_changed = (job.is_whole and facts != known.facts) or known.recorded is not None
        if has_logged := bool(due or has_changed or any(map(self._matcher.is_superseded, matches))):
            sweep_id = await self._plan(known.name, facts, matches)
            known.facts, known.recorded = facts if job.is_whole else known.facts, None
            waiting = iter(due)
            workers = [
                asyncio.create_task(self._log_trials(sweep_id, waiting)) for _ in range(_IN_FLIGHT)
            ]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)
        # These include the job's earlier sweeps, from when some of its trials were running.
        for sweep_id, episodes in list(self._unsealed.items()):
            if all(map(self._matcher.is_sealed, episodes)):
                await self._session.judge.ask(p.Settle(sweep_id))
                del self._unsealed[sweep_id]
        return Recorded(known.name, matches, has_logged)

    async def _store_agents(self, job: ForeignJob) -> dict[str, str]:
        configs = {trial.spec.agent_digest: trial.agent_config for trial in job.trials}
        return {
            agent: await store_agent(self._session, AgentRecord(config, "", [], []))
            for agent, config in configs.items()
        }

    async def _plan(self, name: str, facts: ImportedJob, matches: list[Match]) -> str:
        specs = [match.spec for match in matches]
        in_order = sorted(specs, key=lambda spec: spec.id)
        sweep_id = digest(msgspec.to_builtins([facts, in_order]))[:ID_CHARS]
        header = SweepPlanned(name, len(specs), RetryPolicy((), 0), Pacing(), facts)
        await log_specs(self._session, sweep_id, header, specs)
        self._unsealed[sweep_id] = {spec.id for spec in specs}
        return sweep_id

    async def _log_trials(self, sweep_id: str, waiting: Iterator[Match]) -> None:
        for match in waiting:
            for request in await self._requests(sweep_id, match):
                await self._session.judge.ask(request)
            self._matcher.add(match)

    async def _requests(self, sweep_id: str, match: Match) -> list[p.Import]:
        request = p.Import(sweep=sweep_id, episode=match.spec.id, source=match.source)
        if (result := match.trial.result) is None:
            return [replace(request, why_unreadable=match.trial.why_unreadable)]
        ending = result.ending
        if result.entries:
            async with self._reading:
                ending = replace(ending, trace=await store_trace(self._session, result.entries()))
        request = replace(
            request, t=result.seconds, usage=result.usage, was_verified=result.was_verified
        )
        *early, last = [
            replace(request, first_point=number * p.POINTS_PER_EVENT, points=points)
            for number, points in enumerate(batched(result.points(), p.POINTS_PER_EVENT))
        ] or [request]
        return [*early, replace(last, ending=ending)]
