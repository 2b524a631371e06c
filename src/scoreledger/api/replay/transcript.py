"""The transcript of a replay: the logged replies, with what the sandbox answered this time."""

import time

from msgspec.structs import replace

from scoreledger.ledger import call_bodies
from scoreledger.ledger import events as ev
from scoreledger.projections.transcripts.from_calls import Call, observed_messages
from scoreledger.projections.transcripts.messages import Message
from scoreledger.runner.gateway import request


class ReplayedCalls:
    """They are kept as the log would keep them, so that a long conversation is held once."""

    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._recent = call_bodies.RecentRequests()

    def add(self, call: request.Call, reply: ev.ModelReply | None, body: bytes) -> None:
        """There is no `reply` where the log has none for it."""
        n, now, sent = len(self._calls), time.time(), call_bodies.Request(call.body)
        self._recent.add(n, sent, patch := self._recent.patch(sent))
        asked = ev.ModelRequest(
            t=0.0,
            n=n,
            request="",
            api=call.api.name,
            route=call.route,
            host=None,
            model=call.model,
            waited_sec=0.0,
            size=len(call.body),
            base=patch.base,
            request_ref="",
        )
        unpaid = reply and replace(reply, usage=ev.Usage())
        self._calls.append(
            Call(asked, now, patch.pack(), unpaid, now, call_bodies.pack_reply(body))
        )

    def messages(self) -> list[Message]:
        return observed_messages(self._calls)[0]
