"""Has the judge log a job's plan, and those of its trials that the lab lacks."""

import asyncio
from collections.abc import Iterator
from itertools import batched

import msgspec
from msgspec.structs import replace

from scoreledger.judge import protocol as p
from scoreledger.ledger.events import SweepPlanned
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.spec import Pacing, RetryPolicy
from scoreledger.runner.agent.description import AgentRecord
from scoreledger.runner.identity import digest
from scoreledger.runner.importing.matching import Known, Match
from scoreledger.runner.importing.trials import ForeignJob
from scoreledger.runner.plan import ID_CHARS
from scoreledger.runner.plan_logging import log_specs, store_agent
from scoreledger.runner.session import Session
from scoreledger.runner.traces.batches import store_trace

_IN_FLIGHT = 16
_TRACES_AT_ONCE = 2  # each may hold a long line in memory, several times over


class Recorder:
    def __init__(self, session: Session, state: LabState) -> None:
        self._session = session
        self._known = Known(state)
        self._reading = asyncio.Semaphore(_TRACES_AT_ONCE)
        self._unsealed = {
            id_: set(sweep.specs)
            for id_, sweep in state.sweeps.items()
            if sweep.is_planned and sweep.is_imported and not sweep.is_sealed
        }

    async def record(self, job: ForeignJob) -> list[Match]:
        matches = self._known.match(job, await self._store_agents(job))
        if due := [match for match in matches if not match.is_logged]:
            sweep_id = await self._plan(job.name, matches)
            waiting = iter(due)
            workers = [
                asyncio.create_task(self._work(sweep_id, waiting)) for _ in range(_IN_FLIGHT)
            ]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)
        # These include the job's earlier sweeps, from when some of its trials were running.
        for sweep_id, episodes in list(self._unsealed.items()):
            if all(map(self._known.is_sealed, episodes)):
                await self._session.judge.ask(p.Settle(sweep_id))
                del self._unsealed[sweep_id]
        return matches

    async def _store_agents(self, job: ForeignJob) -> dict[str, str]:
        configs = {trial.spec.agent_digest: trial.agent_config for trial in job.trials}
        return {
            agent: await store_agent(self._session, AgentRecord(config, "", [], []))
            for agent, config in configs.items()
        }

    async def _plan(self, name: str, matches: list[Match]) -> str:
        """Its id leaves the name out, so that a renamed copy completes an import that was cut."""
        specs = [match.spec for match in matches]
        sweep_id = digest(msgspec.to_builtins(sorted(specs, key=lambda spec: spec.id)))[:ID_CHARS]
        header = SweepPlanned(name, len(specs), RetryPolicy((), 0), Pacing())
        await log_specs(self._session, sweep_id, header, specs)
        self._unsealed[sweep_id] = {spec.id for spec in specs}
        return sweep_id

    async def _work(self, sweep_id: str, waiting: Iterator[Match]) -> None:
        for match in waiting:
            for request in await self._requests(sweep_id, match):
                await self._session.judge.ask(request)
            self._known.add(match)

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
