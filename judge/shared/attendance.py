"""The workers that were heard from lately. Like heartbeats, they stay off the log."""

import time

from scoreledger.judge import protocol as p
from scoreledger.judge.shared.journal import note

_ABSENT_AFTER_SEC = 5 * p.ATTEND_EVERY_SEC


class Attendance:
    def __init__(self) -> None:
        self._heard: dict[str, tuple[p.WorkerState, float]] = {}

    def hear(self, worker: p.WorkerState) -> None:
        earlier = self._heard.pop(worker.name, None)
        if earlier is None or earlier[0].status != worker.status:
            note("worker", worker=worker.name, status=worker.status, labels=worker.labels)
        if worker.status != "gone":
            self._heard[worker.name] = worker, time.monotonic()

    def present(self) -> list[p.WorkerState]:
        for name, (_, heard_at) in list(self._heard.items()):
            if time.monotonic() - heard_at > _ABSENT_AFTER_SEC:
                del self._heard[name]
                note("worker", worker=name, status="silent")
        return [worker for _, (worker, _) in sorted(self._heard.items())]
