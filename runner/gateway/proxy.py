"""A model call's way through the gateway: check, wait, log, send, forward, log, finish.

An agent that reports more tokens than the gateway saw is held to its own count too. A sweep's cap
includes its retries, and stays until you give another.

A call with unknown usage counts as nothing, and is counted in `episodes.unmetered_calls`. If a
complete reply lacks its usage, as in OpenAI's background mode, no limit could be enforced. So under
a limit or cap, the episode ends with `UnmeteredReplyError`, which is not the agent's fault.

Episodes share a provider's `Retry-After` only within one runner, not between workers.
"""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from scoreledger.errors import ScoreledgerError
from scoreledger.judge import protocol as p
from scoreledger.ledger import fault_injection
from scoreledger.ledger.end_causes import UNMETERED
from scoreledger.ledger.events import ModelReply
from scoreledger.ledger.secret_detection import EPOCH_TOKEN_PREFIX, scanner
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.concurrency import run_unless
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.gateway.apis import chat_completions
from scoreledger.runner.gateway.call_log import CallLog
from scoreledger.runner.gateway.failed_calls import FailedCalls
from scoreledger.runner.gateway.prices import HOW_TO_GIVE_A_PRICE
from scoreledger.runner.gateway.reply import Reply
from scoreledger.runner.gateway.request import Call, CallReader, refusal
from scoreledger.runner.gateway.upstream import Access, Upstream
from scoreledger.runner.lab_session import Session
from scoreledger.runner.provider_client import LONGEST_WAIT_SEC, proxy_for, trusted_certificates

DRAIN_SEC = 10.0  # how long a reply is still read, for its usage, once nobody waits for it
_POLL_SEC = 0.25
_REFUSALS = {
    "ended": "the agent's time has not begun, or has ended",
    "time": "the time budget is used up",
    "tokens": "the token budget is used up",
    "cost": "the cost budget is used up",
}

# Gives a recorded reply, or None if the provider is to be asked. It can ask whether the agent
# still waits.
type FromLog = Callable[[Call, Callable[[], bool]], Awaitable[web.Response | None]]


class _AtCapError(Exception):
    """The sweep has reached its cost cap."""


class Gateway:
    """A gateway for one epoch and one provider. Create it in a thread before the clock starts,
    since it loads the prices and the rules for secrets."""

    def __init__(
        self,
        session: Session,
        epoch: Epoch,
        upstream: Upstream,
        settings: Mapping[str, Any],
        mask: Mask,
        failures: FailedCalls,
        warn: Callable[[str, str], Awaitable[None]],
        from_log: FromLog | None,
    ) -> None:
        """`settings` are the agent's."""
        self._token = EPOCH_TOKEN_PREFIX + secrets.token_hex(16)
        self._server = session.agent_server
        self._epoch = epoch
        self._upstream = upstream
        self._providers = session.providers
        self._failures = failures
        self._warn = warn
        self._from_log = from_log
        self._reader = CallReader(upstream, self._token)
        self._prices = upstream.prices(epoch.spec.model, settings)
        mask = mask.with_secret(upstream.secret) if upstream.secret else mask
        self._log = CallLog(session, epoch, mask, self._prices, upstream.public_host)
        self._connection = _connection_options(upstream, settings.get("env", {}))
        self._unlogged: set[asyncio.Task[Reply]] = set()
        self._waiting = 0  # how many of those wait for a rate limit
        self._is_draining = self._is_interrupted = False
        self._is_closed = asyncio.Event()
        self._prices.knows(epoch.spec.model)
        scanner()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Access]:
        """The token works until the block ends. Calls still in flight are then logged. If the block
        ends with an error, they are left with no reply, as after a crash."""
        try:
            with self._server.serving(self._forward, self._token) as url:
                # With the provider's own path, since some clients look at how a base URL ends.
                yield Access(url + urlsplit(self._upstream.url).path.rstrip("/"), self._token)
        except asyncio.CancelledError:  # as by Ctrl-C
            self._is_interrupted = True
            await self._drain()
            raise
        else:
            await self._drain()
        finally:
            self._is_closed.set()
            for task in self._unlogged:
                task.cancel()
            await asyncio.gather(*self._unlogged, return_exceptions=True)

    async def _forward(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        # 1. Check the token and the route. In a replay, the log may have the reply.
        call = await self._reader.read(request, path)
        if self._epoch.halted or not self._epoch.clock_is_running:
            raise refusal(429, _REFUSALS["ended"])
        is_unwanted = partial(self._is_unwanted, request)
        if self._from_log and (recorded := await self._from_log(call, is_unwanted)) is not None:
            return recorded

        # 2 to 5, in a task that continues if the agent hangs up.
        self._unlogged.add(task := asyncio.create_task(self._log_and_send(call, request)))
        task.add_done_callback(self._forget)
        self._pause_clock_if_only_waiting()
        try:
            reply = await task
        except (ScoreledgerError, _AtCapError) as error:
            if isinstance(error, ScoreledgerError):
                self._epoch.fail(error)
            # Told now, the agent might end by itself before it is stopped, and get the blame.
            await self._is_closed.wait()
            raise refusal(503, "the episode was interrupted") from error

        # 6. Give the agent the end of the reply.
        return await reply.finish()

    async def _log_and_send(self, call: Call, agent: web.BaseRequest) -> Reply:
        quota = (self._upstream, call.model, call.is_free)
        asks_for_usage = self._upstream.url not in self._providers.refusing_usage_option
        asks_for_usage &= call.lacks_usage

        # 2. Check that it has a price, and wait for the provider's rate limit.
        await self._check_price(call)
        waited_sec = await self._wait_for(quota, agent)

        # 3. Log the request, if the judge admits it.
        n, step, t = await self._admit(call, waited_sec), self._epoch.steps, self._epoch.t

        # 4. Send it with the real key, and pass on all of the reply but its end.
        reply = Reply(call, agent, self._upstream.secret, hides_usage=asks_for_usage)
        body = chat_completions.asking_for_usage(call.body) if asks_for_usage else call.body
        await run_unless(self._give_up(reply, agent), self._send(call, body, reply))
        fault_injection.reached("reply.received")
        self._providers.heed(quota, reply.status, reply.headers, reply.body)

        # 5. Log the reply.
        is_unread = not self._epoch.clock_is_running or (
            self._is_unwanted(agent) and not reply.was_read
        )
        logged, problem = await self._log.reply(n, call, reply, unread=is_unread)
        if asks_for_usage and reply.status in (400, 422) and b"stream_options" in reply.body:
            self._providers.refusing_usage_option.add(self._upstream.url)
            return await self._log_and_send(call, agent)  # as the agent wrote it
        if not call.is_free:
            is_own = self._prices.is_own(call.model)
            self._failures.note(logged, problem, step=step, t=t, is_own_model=is_own)
            await self._act_on(logged, problem)
        return reply

    @property
    def _limits_dollars(self) -> bool:
        return bool(self._epoch.spec.limits.cost_usd or self._epoch.standing.sweep_cap)

    async def _check_price(self, call: Call) -> None:
        if self._limits_dollars and not call.is_free and not self._prices.knows(call.model):
            problem = f"a dollar limit cannot hold for {call.model}, whose price is not known"
            await self._warn("model_unpriced", f"a call was refused, since {problem}")
            text = f"{problem}: {HOW_TO_GIVE_A_PRICE}"
            self._failures.note_unpriced(text, step=self._epoch.steps, t=self._epoch.t)
            raise refusal(400, text)

    async def _wait_for(self, quota: tuple[object, ...], agent: web.BaseRequest) -> float:
        if not self._providers.wait_sec(quota):
            return 0.0
        began = time.monotonic()
        self._waiting += 1
        try:
            self._pause_clock_if_only_waiting()
            await self._epoch.refresh()  # so that the judge knows of the pause
            while left := self._providers.wait_sec(quota):
                if self._is_unwanted(agent):
                    raise refusal(429, _REFUSALS["ended"])
                self._pause_clock_if_only_waiting()
                await asyncio.sleep(min(left, _POLL_SEC))
        finally:
            self._waiting -= 1
            self._pause_clock_if_only_waiting()
        return time.monotonic() - began

    def _pause_clock_if_only_waiting(self) -> None:
        epoch = self._epoch
        may_pause = epoch.paused_sec < longest_pause_sec(epoch.spec.limits.time_sec)
        epoch.set_paused(may_pause and 0 < self._waiting == len(self._unlogged))

    def _forget(self, task: asyncio.Task[Reply]) -> None:
        self._unlogged.discard(task)
        self._pause_clock_if_only_waiting()

    async def _admit(self, call: Call, waited_sec: float) -> int:
        match await self._log.request(call, waited_sec):
            case p.Admitted(n=n):
                return n
            case p.Refused(why=why):
                await self._epoch.refresh()
                raise refusal(429, _REFUSALS[why])
        self._epoch.leave_at_cap()
        raise _AtCapError

    async def _send(self, call: Call, body: bytes, reply: Reply) -> None:
        sending = self._providers.client.post(
            call.url, data=body, headers=call.headers, allow_redirects=False, **self._connection
        )
        try:
            async with sending as response:
                fault_injection.reached("call.answered")
                await reply.receive(response)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            what = "the reply broke off" if reply.status else "no reply came"
            reply.break_off("connection", f"{what}: {error or type(error).__name__}")

    async def _give_up(self, reply: Reply, agent: web.BaseRequest) -> None:
        """Returns once the reply has been unwanted for too long."""
        while not self._is_unwanted(agent):
            await asyncio.sleep(_POLL_SEC)
        was_stopped = not self._epoch.clock_is_running and self._epoch.spent() is not None
        await asyncio.sleep(DRAIN_SEC)
        if was_stopped or self._is_interrupted or self._epoch.must_leave.is_set():
            reply.break_off("stopped", "the agent was stopped before the reply had come")
        else:
            reply.break_off("abandoned", "the reply stalled, and the agent gave up on it")

    async def _drain(self) -> None:
        self._is_draining = True
        while self._unlogged and not self._epoch.error:
            await asyncio.wait(self._unlogged)

    def _is_unwanted(self, agent: web.BaseRequest) -> bool:
        has_hung_up = agent.transport is None or agent.transport.is_closing()
        return has_hung_up or self._is_draining or not self._epoch.clock_is_running

    async def _act_on(self, reply: ModelReply, problem: str | None) -> None:
        lacks_price = reply.fault is None and reply.usage.cost_usd is None
        is_limited = self._limits_dollars or self._epoch.spec.limits.tokens
        if (reply.fault == "unmetered" and is_limited) or (lacks_price and self._limits_dollars):
            why = problem or "the reply's price cannot be worked out"
            detail = f"call {reply.n} cannot be metered, so the limit cannot hold: {why}"
            self._epoch.halt(p.Ending("provider", None, UNMETERED, detail))
        elif reply.fault == "unmetered":
            await self._warn("usage_unknown", f"the usage of call {reply.n} is unknown: {problem}")
        elif reply.fault in ("error", "connection"):
            await self._warn("model_call_failed", f"a call to the model failed: {problem}")


def longest_pause_sec(budget_sec: float) -> float:
    """Without a limit, an agent that retries for ever would outlast any outage."""
    return max(budget_sec, LONGEST_WAIT_SEC)


def _connection_options(upstream: Upstream, agent_env: Mapping[str, str]) -> dict[str, Any]:
    url = URL(upstream.url)
    options: dict[str, Any] = {"proxy": proxy_for(url, {**os.environ, **agent_env})}
    return options | ({"ssl": trusted_certificates()} if url.scheme == "https" else {})
