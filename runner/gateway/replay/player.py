"""Serves one segment of a recording to an agent, and keeps the clock as it was on the log."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from aiohttp import web

from scoreledger.ledger.call_bodies import unpack_reply
from scoreledger.ledger.events import ModelReply
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.gateway.replay.conversation import Conversation
from scoreledger.runner.gateway.replay.differences import Difference, first_used, with_renames
from scoreledger.runner.gateway.replay.matching import Expected, GetPayload, Matcher
from scoreledger.runner.gateway.reply import without_usage_event
from scoreledger.runner.gateway.request import Call, refusal

NO_REPLY = "the log has no reply to this call"
# A call is waited for twice as long as it took to come on the log, and this much more.
_PATIENCE_SEC = 60.0
_PATIENCE_WHILE_HOLDING_SEC = 5.0  # the agent may be waiting for the call that is held
POLL_SEC = 0.05
_BUSY_POLL_SEC = 1.0
_SSE, _JSON = "text/event-stream", "application/json"
_LINES_SHOWN = 10
_CHARS_SHOWN = 300


@dataclass(frozen=True)
class Divergence:
    what: str
    found: Difference = field(default_factory=Difference)

    @classmethod
    def of(cls, one: Expected, found: Difference) -> "Divergence":
        n = one.call.request.n
        if one.place.depth:
            return cls(f"the sandbox answered differently before call {n}", found)
        return cls(f"the prompt of call {n} is different", found)

    def __str__(self) -> str:
        """Includes a diff."""
        lines = [*_shown("-", self.found.logged), *_shown("+", self.found.replayed)]
        heading = [f"{self.what}:", "--- on the log", "+++ in the replay"]
        return "\n".join([*heading, *lines]) if lines else self.what

    @property
    def in_one_line(self) -> str:
        sides = self.found.logged, self.found.replayed
        old, new = (f'"{lines[0][:_CHARS_SHOWN]}"' if lines else "nothing" for lines in sides)
        return f"{self.what}: {new}, where the log has {old}" if self.found else self.what


class Player:
    """Replays one run of the agent. If `is_paced`, it waits as long as the model took whenever
    another conversation or a program is running. Given an `earlier` run of the same calls, it
    excuses what differs in every run. `on_call` gets each call, with any reply."""

    def __init__(
        self,
        expected: Sequence[Expected],
        get: GetPayload,
        *,
        is_paced: bool,
        earlier: "Player | None" = None,
        on_call: Callable[[Call, ModelReply | None, bytes], None] = lambda *_: None,
    ) -> None:
        self.divergence: Divergence | None = None  # the first
        self.replies = sum(one.call.is_answered and not one.is_spare for one in expected)
        self.served = 0
        self.has_unrecorded_call = False
        self.is_closed = False  # so a reply that is still on its way leaves the clock alone
        self._expected = expected
        self._get = get
        self._on_call = on_call
        self._differences: dict[Expected, Difference] = {}
        self._earlier = earlier._differences if earlier else {}
        self._varied: dict[Expected, dict[str, Difference]] = {}
        self._is_paced = is_paced
        # Of conversations, by their roots.
        self._lifetimes: dict[Expected, tuple[float, float]] = {}
        for one in filter(lambda one: one.is_due, expected):
            self._lifetimes[one.root] = one.root.call.request.t, _answered_at(one)
        self._being_served: set[Expected] = set()
        self._matching = asyncio.Lock()
        self._held = 0
        self._state: object = None
        self._unchanged_since = 0.0
        self._served_until = 0.0  # on the log's clock

    def begin(
        self, epoch: Epoch, t: float, mask: Mask, is_busy: Callable[[], Awaitable[bool]]
    ) -> None:
        self._epoch, self._served_until, self._is_busy = epoch, t, is_busy
        self._matcher = Matcher(self._expected, mask.for_records.over_text)
        epoch.set_clock(t)
        self._move_clock(t)

    @property
    def is_at_end(self) -> bool:
        """Whether the agent has made all the calls that it made before."""
        return not (self._matcher.due or self._being_served)

    def diverge(self, what: str) -> None:
        """`what` is followed by the number of the call that is next."""
        last = self._expected[-1].call.request.n + 1 if self._expected else 0
        n = next((one.call.request.n for one in self._matcher.due), last)
        self.divergence = self.divergence or Divergence(f"{what} call {n}")

    def is_side(self, call: Call) -> bool:
        return self._matcher.is_side(call.route, Conversation.of(call.route, call.body))

    async def answer(
        self, call: Call, is_unwanted: Callable[[], bool], *, serves_last_error: bool = True
    ) -> web.Response | None:
        """Returns None if the log has no reply. Except for a side call, it first waits for the end
        of the recording, since other conversations may be behind."""
        async with self._matching:  # in a thread, since a request may have megabytes
            conversation = await asyncio.to_thread(Conversation.of, call.route, call.body)
            if match := await asyncio.to_thread(self._matcher.find, conversation):
                self._note(match[0], self._matcher.take(conversation, *match))
        if match:
            serves_error = serves_last_error or bool(self._matcher.due)
            if (response := await self._serve(match[0], call, serves_error)) is not None:
                return response
        self._on_call(call, None, b"")
        if self._matcher.is_side(call.route, conversation):
            return None
        self.has_unrecorded_call |= match is None
        self._held += 1
        try:
            while not self.is_at_end:
                if is_unwanted():
                    raise refusal(429, NO_REPLY)
                await asyncio.sleep(POLL_SEC)
        finally:
            self._held -= 1
        return None

    def check_for_stall(self) -> bool:
        """Call it often. It is a divergence if the next call is long overdue."""
        due, now = next(iter(self._matcher.due), None), time.monotonic()
        state = (due, self.served, self._held)
        if state != self._state or self._being_served or not self._epoch.clock_is_running:
            self._state, self._unchanged_since = state, now
        if due is None:
            return False
        took = max(due.call.request.t - self._served_until, 0)
        patience = _PATIENCE_WHILE_HOLDING_SEC if self._held else _PATIENCE_SEC
        if is_stalled := now - self._unchanged_since > 2 * took + patience:
            how = "made another call in place of" if self._held else "did not come to"
            self.diverge(f"the agent {how}")
        return is_stalled

    def find_doubt(self) -> Divergence | None:
        """The first difference that was excused, though the model may have made use of it."""
        said = "\n".join(one.turns[-1].said for one in self._expected)
        for one, varied in self._varied.items():
            if found := self._differences.get(one) or first_used(varied, said):
                return Divergence.of(one, found)
        return None

    def _note(self, one: Expected, found: Difference) -> None:
        self._varied[one] = found.varied
        if not found:
            return
        self._differences[one] = found
        if one in self._earlier and found.is_by_chance(self._earlier[one]):
            self._matcher.renames |= found.as_renames()
        elif self.divergence is None:
            self.divergence = Divergence.of(one, found)

    async def _serve(self, one: Expected, call: Call, serves_error: bool) -> web.Response | None:
        reply = one.call.reply
        has_error = reply and reply.fault in ("error", "connection") and not reply.unread
        if reply is None or not (one.call.is_answered or (has_error and serves_error)):
            self._move_clock(reply.t if reply and one.is_due else 0.0)
            return None
        self._being_served.add(one)
        try:
            body = unpack_reply(await self._get(reply.reply_ref))
            if self._is_paced and one.is_due:
                await self._wait_as_on_log(one, reply)
        finally:
            self._being_served.remove(one)
        self.served += 1
        self._move_clock(reply.t if one.is_due else 0.0)
        body = with_renames(body, self._matcher.renames)
        self._on_call(call, reply, body)
        return web.Response(
            status=reply.status or 502,
            body=without_usage_event(body) if call.lacks_usage else body,
            headers={"Content-Type": _SSE if reply.content_type == _SSE else _JSON},
        )

    async def _wait_as_on_log(self, one: Expected, reply: ModelReply) -> None:
        answered_at = time.monotonic() + reply.latency_sec
        has_company = any(
            root is not one.root and began <= reply.t and one.call.request.t <= ended
            for root, (began, ended) in self._lifetimes.items()
        )
        while has_company or await self._is_busy():
            await asyncio.sleep(min(left := answered_at - time.monotonic(), _BUSY_POLL_SEC))
            if left <= _BUSY_POLL_SEC:
                break
        # What an agent is told may depend on how far its subagents have come.
        while has_company and time.monotonic() < answered_at + _PATIENCE_WHILE_HOLDING_SEC:
            others = (*self._matcher.due, *self._being_served)
            is_next = all(reply.t <= _answered_at(other) for other in others)
            if is_next and all(reply.t < due.call.request.t for due in self._matcher.due):
                break
            await asyncio.sleep(POLL_SEC)

    def _move_clock(self, t: float) -> None:
        """The clock then runs only up to the next call, so a slow machine loses no time."""
        self._served_until = max(self._served_until, t)
        due = next(iter(self._matcher.due), None)
        if not self.is_closed:
            self._epoch.skip_clock(t, until=due.call.request.t if due else math.inf)


def _answered_at(one: Expected) -> float:
    return (one.call.reply or one.call.request).t


def _shown(sign: str, lines: list[str]) -> list[str]:
    shown = [f"{sign}{line[:_CHARS_SHOWN]}" for line in lines[:_LINES_SHOWN]]
    more = len(lines) - len(shown)
    return shown + [f"{sign}(and {more:,} more lines)"] * bool(more)
