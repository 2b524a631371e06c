"""Puts an epoch's model calls on the log, without their secrets.

A request is on disk before it is sent, so the log has every call that the provider saw. A call that
a crash cut off has the fault `no_reply`. Both bodies are stored, without headers, and only the new
part of each request takes space.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterable

from scoreledger.foreign_json import as_name
from scoreledger.judge import protocol as p
from scoreledger.ledger import call_bodies
from scoreledger.ledger import events as ev
from scoreledger.ledger.salted_payloads import MAX_INLINE_BYTES, Blob
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.gateway.apis.interface import Reading
from scoreledger.runner.gateway.prices import Prices
from scoreledger.runner.gateway.reply import Reply
from scoreledger.runner.gateway.request import Call
from scoreledger.runner.lab_session import Session

_REQUEST_ID_HEADERS = ("x-request-id", "request-id")
_SMALL_BYTES = 2**18  # a larger body is packed in a thread, so that other streams continue


class CallLog:
    def __init__(
        self, session: Session, epoch: Epoch, mask: Mask, prices: Prices, host: str | None
    ) -> None:
        self._session = session
        self._epoch = epoch
        self._mask = mask
        self._prices = prices
        self._host = host
        self._recent = call_bodies.RecentRequests()

    async def request(self, call: Call, waited_sec: float) -> p.Reply:
        """Returns the judge's answer: `Admitted`, or why not."""
        request = call_bodies.Request(self._mask.over(call.body))
        patch = self._recent.patch(request)

        def pack() -> bytes:
            # A request is a record of what the agent saw. Only its new part has to be searched.
            return patch._replace(added=self._mask.for_records.over(patch.added)).pack()

        packed = await _without_blocking(pack, len(patch.added))
        event = ev.ModelRequest(
            t=0.0,
            n=0,
            request=secrets.token_hex(8),
            api=call.api.name,
            route=self._name(call.route) or "",
            host=self._host,
            model=self._name(call.model),
            waited_sec=round(waited_sec, 3),
            size=len(call.body),
            base=patch.base,
            request_ref="",
        )
        body = await self._inline_or_stored(packed)
        answer = await self._epoch.ask(lambda fence: p.LogCall(fence, event, body))
        if isinstance(answer, p.Admitted):
            self._recent.add(answer.n, request, patch)
        return answer

    async def reply(
        self, n: int, call: Call, reply: Reply, *, unread: bool
    ) -> tuple[ev.ModelReply, str | None]:
        """Returns what was logged, with the text of its fault."""

        def pack() -> tuple[Reading, ev.CallFault | None, str | None, bytes]:
            # A reply is the agent's work, and must replay the same: only known secrets are masked.
            masked = call_bodies.masked_reply(bytes(reply.body), self._mask.over)
            return *reply.read(), call_bodies.pack_reply(masked)

        reading, fault, detail, packed = await _without_blocking(pack, len(reply.body))
        detail = detail and self._mask.for_records.over_text(detail)
        model, runs = self._name(reading.model), reading.tokens
        cost = self._prices.cost(call.model, model, reading) if runs else None

        def total(counts: Iterable[int]) -> int | None:
            return sum(counts) if runs else None

        ids = [*map(reply.headers.get, _REQUEST_ID_HEADERS), reading.id]
        event = ev.ModelReply(
            t=0.0,
            n=n,
            status=reply.status,
            fault=fault,
            model=model,
            request_id=next(filter(None, map(self._name, ids)), None),
            usage=ev.Usage(
                total(one.input for one in runs),
                total(one.output for one in runs),
                total(one.cache_read for one in runs),
                cost.usd if cost else None,
            ),
            n_cache_write_tokens=total(one.cache_write for one in runs),
            n_reasoning_tokens=total(one.reasoning for one in runs),
            price=cost.rates if cost else None,
            first_byte_sec=reply.first_byte_sec,
            latency_sec=reply.latency_sec,
            content_type=self._name(reply.headers.get("content-type", "").partition(";")[0]),
            reply_ref="",
            detail_ref=None,
            unread=unread,
        )
        body = await self._inline_or_stored(packed)
        await self._epoch.ask(lambda fence: p.LogReply(fence, event, body, detail))
        return event, detail

    def _name(self, given: object) -> str | None:
        """Cleans a name for a signed body, from which nothing can be removed later."""
        return as_name(self._mask.over_text(given) if isinstance(given, str) else given)

    async def _inline_or_stored(self, content: bytes) -> bytes | p.Stored:
        if len(content) <= MAX_INLINE_BYTES:
            return content
        blob = Blob.salted(content, self._session.salt_key)
        await self._session.blobs.put(blob)
        return p.Stored(blob.ref)


async def _without_blocking[T](work: Callable[[], T], size: int) -> T:
    return work() if size <= _SMALL_BYTES else await asyncio.to_thread(work)
