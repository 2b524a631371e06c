"""The agent's HTTP API: what it can ask under $JUDGE_URL. docs/agents.md is the reference."""

import asyncio
import math
import secrets
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Annotated

import msgspec
from aiohttp import web

from scoreledger.errors import ScoreledgerError
from scoreledger.judge import protocol as p
from scoreledger.ledger import fault_injection
from scoreledger.ledger.events import Usage
from scoreledger.ledger.salted_payloads import MAX_INLINE_BYTES, Blob
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.agent_server import Handler, HttpError, Routes, json_response, read_body
from scoreledger.runner.episode.catch_up import CatchUp, RepeatedSubmissions
from scoreledger.runner.episode.posted_events import LiveTrace
from scoreledger.runner.episode.snapshots import Snapshotter
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.lab_session import Session
from scoreledger.runner.traces.entries import MAX_POST_BYTES, as_event, read_events

_MAX_USAGE_BYTES = 4096
_REFUSALS = {
    "ended": "session finalized, no more submissions",
    "no_feedback": "this task takes no submissions: what you leave behind is graded at the end",
    "quota": "submission limit reached",
    "time": "time budget used up",
    "tokens": "token budget used up",
    "cost": "cost budget used up",
}

type _Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**12)] | None


class _UsageReport(msgspec.Struct, forbid_unknown_fields=True):
    n_input_tokens: _Tokens = None
    n_output_tokens: _Tokens = None
    n_cache_tokens: _Tokens = None
    cost_usd: Annotated[float, msgspec.Meta(ge=0, le=10**9)] | None = None


class AgentApi:
    def __init__(
        self,
        session: Session,
        epoch: Epoch,
        snapshots: Snapshotter,
        trace: LiveTrace,
        mask: Mask,
        on_verdict: Callable[[p.Scored], None],
        catch_up: CatchUp | None,
    ) -> None:
        self._session = session
        self._epoch = epoch
        self._snapshots = snapshots
        self._trace = trace
        self._mask = mask
        self._on_verdict = on_verdict
        self._catch_up = catch_up
        self._in_flight = 0
        self._idle = asyncio.Event()

    def routes(self) -> Routes:
        routes: list[tuple[str, str, Handler]] = [
            ("POST", "/submit", self._submit),
            ("GET", "/status", self._status),
            ("GET", "/submissions", self._submissions),
            ("GET", "/best", self._best),
            ("POST", "/snapshot", self._snapshot),
            ("POST", "/usage", self._report_usage),
            ("GET", "/usage", self._usage),
            ("POST", "/events", self._add_events),
            ("GET", "/events", self._events),
            ("GET", "/health", self._health),
            ("*", "/final", _refuse_final_grade),  # tide-eval's judge has this route
        ]
        return {(method, path): partial(self._answer, handler) for method, path, handler in routes}

    async def drained(self) -> None:
        """Waits for the requests in flight: what an agent sent before it ended still counts."""
        while self._in_flight:
            self._idle.clear()
            await self._idle.wait()

    async def _answer(self, handler: Handler, request: web.BaseRequest) -> web.StreamResponse:
        self._in_flight += 1
        try:
            return await handler(request)
        except ScoreledgerError as error:
            self._epoch.fail(error)
            raise HttpError(503, "the episode is being interrupted") from error
        finally:
            self._in_flight -= 1
            self._idle.set()

    async def _submit(self, request: web.BaseRequest) -> web.Response:
        rules = self._epoch.spec.rules
        if rules is None or not rules.feedback:
            raise HttpError(403, _REFUSALS["no_feedback"])
        if not self._epoch.clock_is_running:
            raise HttpError(429, _REFUSALS["ended"])
        body = self._mask.over(await read_body(request, rules.max_submission_bytes))
        request_id = self._logged_request(body) or _request_id(request)
        content = await self._store(body) if len(body) > MAX_INLINE_BYTES else body
        reply = await self._epoch.ask(lambda fence: p.Submit(fence, request_id, content))
        if isinstance(reply, p.Refused):
            raise _refusal(reply)
        assert isinstance(reply, p.Scored)
        fault_injection.reached("verdict.received")
        self._on_verdict(reply)
        if repeated := self._repeated:
            repeated.note(reply, body)
        shown = ("n", "score", "reason", "best", "remaining")
        return json_response({name: getattr(reply, name) for name in shown})

    @property
    def _repeated(self) -> RepeatedSubmissions | None:
        """While the agent catches up, it is told of no submission that it has yet to repeat."""
        catch_up = self._catch_up
        return catch_up.submissions if catch_up and not catch_up.has_caught_up else None

    def _logged_request(self, content: bytes) -> str | None:
        if self._catch_up is None:
            return None
        logged = self._catch_up.submissions.take(Blob.salted(content, self._session.salt_key).ref)
        if logged is None and self._repeated and self._epoch.standing.remaining != 0:
            self._catch_up.player.diverge("the agent submitted something else before")
            raise HttpError(503, "the episode is being interrupted")
        return logged

    async def _store(self, content: bytes) -> p.Stored:
        # The budget is checked first, so that a refused submission cannot fill the store.
        standing = await self._epoch.refresh()
        blob = Blob.salted(content, self._session.salt_key)
        if standing.remaining != 0 and not standing.spent:
            await self._session.blobs.put(blob)
        return p.Stored(blob.ref)

    async def _status(self, _: web.BaseRequest) -> web.Response:
        now = await self._epoch.refresh()
        used, remaining, best = now.submissions, now.remaining, now.best
        if repeated := self._repeated:
            used, best, limit = (
                repeated.count,
                repeated.best_score,
                self._epoch.spec.limits.submissions,
            )
            remaining = limit and limit - used
        return json_response({"used": used, "remaining": remaining, "best": best})

    async def _submissions(self, _: web.BaseRequest) -> web.Response:
        verdicts: list[p.Scored] = []
        while True:
            reply = await self._epoch.ask(partial(p.ListVerdicts, start=len(verdicts)))
            assert isinstance(reply, p.Verdicts)
            if not reply.page:
                break
            verdicts += reply.page
        verdicts = verdicts[: self._repeated.count] if self._repeated else verdicts
        shown = ("n", "t", "score", "reason", "best")
        return json_response([{name: getattr(one, name) for name in shown} for one in verdicts])

    async def _best(self, _: web.BaseRequest) -> web.Response:
        best = await self._epoch.ask(p.GetBest)
        assert isinstance(best, p.Best)
        if (repeated := self._repeated) and (repeated.best or repeated.best_score is None):
            best = p.Best(*repeated.best or ())
        if best.scored is None:
            raise HttpError(404, "no submission has a score yet")
        content = best.content
        if isinstance(content, p.Stored):
            content = await self._session.blobs.get(content.ref)
        headers = {"Submission-N": str(best.scored.n), "Submission-Score": str(best.scored.score)}
        return web.Response(body=content, content_type="application/octet-stream", headers=headers)

    async def _snapshot(self, _: web.BaseRequest) -> web.Response:
        trees = await self._snapshots.take()
        taken: dict[str, object] = {"n": None, "files": 0, "size": 0, "digest": None}
        if trees:
            n = self._epoch.standing.snapshots - 1
            digest = sha256(f"{trees.work_tree} {trees.state_tree}".encode()).hexdigest()[:32]
            taken = {"n": n, "files": trees.files, "size": trees.size, "digest": digest}
        return json_response(taken | {"warning": self._snapshots.problem})

    async def _report_usage(self, request: web.BaseRequest) -> web.Response:
        body = await read_body(request, _MAX_USAGE_BYTES)
        try:
            report = msgspec.json.decode(body, type=_UsageReport)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            fields = ", ".join(_UsageReport.__struct_fields__)
            raise HttpError(400, f"send a JSON object with any of {fields}: {error}") from error
        usage = Usage(**msgspec.structs.asdict(report))
        await self._epoch.report_usage(_request_id(request), usage)
        return _usage_response(self._epoch.standing)

    async def _usage(self, _: web.BaseRequest) -> web.Response:
        return _usage_response(await self._epoch.refresh())

    async def _add_events(self, request: web.BaseRequest) -> web.Response:
        try:
            body = await read_body(request, MAX_POST_BYTES)
            entries = read_events(await asyncio.to_thread(self._mask.for_records.over, body))
        except ValueError as error:
            fix = (
                'send events such as {"event_type": "llm.end", "data": {}}, in a list or one a line'
            )
            raise HttpError(400, f"{fix}: {error}") from error
        if not await self._trace.add(_request_id(request), entries):
            raise HttpError(429, "the agent has ended")
        return json_response({"events": self._epoch.standing.trace_entries})

    async def _events(self, _: web.BaseRequest) -> web.Response:
        entries = await self._trace.entries()
        return json_response([as_event(entry) for entry in entries if entry.file is None])

    async def _health(self, _: web.BaseRequest) -> web.Response:
        await self._epoch.refresh()
        return json_response({"ok": True})


async def _refuse_final_grade(_: web.BaseRequest) -> web.Response:
    raise HttpError(403, "the final grade is not for the agent")


def _request_id(request: web.BaseRequest) -> str:
    """The judge gives a request with the same id its effect once."""
    if not (key := request.headers.get("Idempotency-Key")):
        return secrets.token_hex(16)
    return sha256(key.encode(errors="surrogateescape")).hexdigest()[:32]


def _refusal(refused: p.Refused) -> HttpError:
    if refused.why == "key_reused":
        return HttpError(422, "this Idempotency-Key was already used for other bytes")
    if refused.why == "too_soon":
        # Rounded up, so that an agent that waits this long is admitted.
        wait = math.ceil(refused.retry_after_sec * 10) / 10
        return HttpError(429, "too soon", retry_after_sec=wait)
    if refused.why == "quota":
        return HttpError(429, _REFUSALS["quota"], used=refused.used)
    return HttpError(429, _REFUSALS[refused.why])


def _usage_response(standing: p.Standing) -> web.Response:
    totals = msgspec.structs.asdict(standing.usage)
    extra = {"n_total_tokens": standing.usage.n_total_tokens, "t": standing.t}
    return json_response(totals | extra | {"exhausted": standing.spent})
