"""Makes a job of a ticket's spec, from the lab's blobs and what this machine has."""

import asyncio
import threading

import msgspec

from scoreledger.ledger.spec import EpisodeSpec
from scoreledger.runner.agent.description import AgentRecord
from scoreledger.runner.agent.travel import launcher_on_worker
from scoreledger.runner.executors.registry import Executors
from scoreledger.runner.plan import Job
from scoreledger.runner.session import Session

_MOST_RECORDS = 64


class JobShop:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._executors = Executors()
        self._records: dict[str, AgentRecord] = {}
        self._one_at_a_time = threading.Lock()

    async def job(self, spec: EpisodeSpec) -> Job:
        if (record := self._records.get(spec.agent_ref)) is None:
            stored = await self._session.blobs.get(spec.agent_ref)
            if len(self._records) >= _MOST_RECORDS:
                self._records.clear()
            self._records[spec.agent_ref] = record = msgspec.json.decode(stored, type=AgentRecord)
        return await asyncio.to_thread(self._make, spec, record)

    def _make(self, spec: EpisodeSpec, record: AgentRecord) -> Job:
        scratch = self._session.folder.root / "agents" / spec.agent_ref[:16]
        with self._one_at_a_time:
            launcher, executor = launcher_on_worker(record, scratch), self._executors.of(spec)
            executor.check_machine(spec, launcher)
        return Job(spec, executor, launcher)
