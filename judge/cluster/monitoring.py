"""What a judge tells its operator: a log on stderr, its health and metrics, and the workers.

- `GET /health` returns 200 while the judge is serving. It returns 503 while the judge replays the
  log or cannot reach the servers.
- `GET /metrics` has these, each with the prefix `scoreledger_`: `serving`, `judges`, `seats`,
  `log_events`, `episodes_running`, `episodes_queued`, `workers`, `worker_slots`, `replies_total`,
  `request_seconds` and `replays_total`. Sum them over judges, except `judges` and `log_events`.
- stderr has one JSON object a line, with `time`, `level` and `event`. The `serving` line names the
  address, which is by default a free port on loopback.
"""

import json
import sys
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import prometheus_client as prometheus
from aiohttp import web
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.judge import protocol as p
from scoreledger.ledger.store.log import ConflictError

_BUCKETS_SEC = (0.002, 0.01, 0.05, 0.25, 1, 5, 30, 120, 600)
_ABSENT_AFTER_SEC = 5 * p.WORKER_HEARTBEAT_SEC


def log_event(event: str, error: BaseException | None = None, /, **facts: object) -> None:
    """One JSON object a line."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    line: dict[str, object] = {"time": now, "level": "error" if error else "info", "event": event}
    if isinstance(error, ConflictError):
        facts["error"] = f"another judge wrote to {error}"
    elif isinstance(error, ScoreledgerError | OSError):
        facts["error"] = str(error)
    elif error:
        facts |= {"error": repr(error), "trace": traceback.format_tb(error.__traceback__)}
    with suppress(OSError):
        print(json.dumps(line | facts), file=sys.stderr, flush=True)


class WorkerRegistry:
    """The workers that have reported recently. Like heartbeats, they stay off the log."""

    def __init__(self) -> None:
        self._heard: dict[str, tuple[p.WorkerState, float]] = {}

    def hear(self, worker: p.WorkerState) -> None:
        earlier = self._heard.pop(worker.name, None)
        if earlier is None or earlier[0].status != worker.status:
            log_event("worker", worker=worker.name, status=worker.status, labels=worker.labels)
        if worker.status != "gone":
            self._heard[worker.name] = worker, time.monotonic()

    def present(self) -> list[p.WorkerState]:
        for name, (_, heard_at) in list(self._heard.items()):
            if time.monotonic() - heard_at > _ABSENT_AFTER_SEC:
                del self._heard[name]
                log_event("worker", worker=name, status="silent")
        return [worker for _, (worker, _) in sorted(self._heard.items())]


class Gauges(NamedTuple):
    is_serving: bool = False
    judges: int = 0
    partitions: int = 0
    events: int = 0
    open_epochs: int = 0
    queued: int = 0
    workers: Sequence[p.WorkerState] = ()


class Monitor(Collector):
    """Serves /health and /metrics. It keeps running when the process replaces its judge."""

    def __init__(self) -> None:
        self._gauges: Callable[[], Gauges] = Gauges
        self._registry = registry = prometheus.CollectorRegistry()
        registry.register(self)
        prometheus.ProcessCollector(registry=registry)
        self._replies = prometheus.Counter(
            "scoreledger_replies", "Requests answered.", ("request", "reply"), registry=registry
        )
        self._seconds = prometheus.Histogram(
            "scoreledger_request_seconds",
            "From a request to its reply, scoring included.",
            ("request",),
            buckets=_BUCKETS_SEC,
            registry=registry,
        )
        self.replays = prometheus.Counter(
            "scoreledger_replays",
            "How often this judge restarted from the log.",
            registry=registry,
        )

    def watch(self, gauges: Callable[[], Gauges] | None) -> None:
        self._gauges = gauges or Gauges

    def answered(self, request: p.Request, reply: p.Reply, seconds: float) -> None:
        kind = type(request).__name__
        self._replies.labels(kind, type(reply).__name__).inc()
        self._seconds.labels(kind).observe(seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = self._gauges()
        gauges = (
            ("serving", "1 while this judge is on the roster.", now.is_serving),
            ("judges", "Judges on the roster.", now.judges),
            ("seats", "Seats that this judge holds.", now.partitions),
            ("log_events", "Events that this judge has verified.", now.events),
            ("episodes_running", "Open epochs at its seats.", now.open_epochs),
            ("episodes_queued", "Detached episodes that are due or running.", now.queued),
            ("workers", "Workers heard from lately.", len(now.workers)),
            ("worker_slots", "The slots of those.", sum(one.slots for one in now.workers)),
        )
        for name, meaning, value in gauges:
            yield GaugeMetricFamily(f"scoreledger_{name}", meaning, value)

    @asynccontextmanager
    async def listening(self, host: str, port: int) -> AsyncIterator[str]:
        """Yields its URL."""
        app = web.Application()
        app.add_routes([web.get("/health", self._health), web.get("/metrics", self._metrics)])
        await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=1)).setup()
        try:
            try:
                await web.TCPSite(runner, host, port).start()
            except OSError as error:
                raise InputError(
                    f"cannot listen on {host}:{port} ({error.strerror}): choose another --listen"
                ) from error
            yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _health(self, _: web.Request) -> web.Response:
        now = self._gauges()
        body = {"serving": now.is_serving, "judges": now.judges, "seats": now.partitions}
        return web.json_response(body, status=200 if now.is_serving else 503)

    async def _metrics(self, _: web.Request) -> web.Response:
        text = prometheus.generate_latest(self._registry)
        return web.Response(body=text, headers={"Content-Type": prometheus.CONTENT_TYPE_LATEST})
