"""Finds the failed model call that stopped an agent. The failure rules say whose fault it was.

A 402, 429, 5xx, broken connection or stalled stream is the provider's fault. A refused key or model
is the configuration's, and is retried too, until the sweep pauses.
"""

from typing import NamedTuple

from scoreledger.judge import protocol as p
from scoreledger.ledger.events import CallFault, ModelReply

_SHARE_OF_A_TIMEOUT = 0.1  # of its time, that an agent must have lost to failing calls


class FailedCall(NamedTuple):
    n: int | None  # None for one that the gateway did not send, for want of a price
    fault: CallFault
    text: str
    since_t: float  # when the first of the failures in a row was sent
    is_repeated: bool


class FailedCalls:
    """One epoch's failed calls. Side calls, as for a title, do not count, being optional."""

    def __init__(self) -> None:
        self._by_step: dict[int, FailedCall] = {}
        self._latest = -1
        self._has_called_own_model = self._has_an_answer = False

    @property
    def has_any(self) -> bool:
        return bool(self._by_step)

    def note_unpriced(self, text: str, *, step: int, t: float) -> None:
        self._by_step[step] = FailedCall(None, "error", text, t, is_repeated=False)

    def note(
        self, reply: ModelReply, text: str | None, *, step: int, t: float, is_own_model: bool
    ) -> None:
        """`step` and `t` are those at which the call was sent."""
        is_side_call = self._has_called_own_model and not is_own_model
        self._has_called_own_model |= is_own_model
        if is_side_call or reply.n < self._latest or reply.fault == "stopped":
            return
        self._latest, earlier = reply.n, self._by_step.pop(step, None)
        if reply.fault is None or reply.fault == "unmetered":
            self._has_an_answer = True
        else:
            since_t = earlier.since_t if earlier else t
            self._by_step[step] = FailedCall(
                reply.n, reply.fault, text or "", since_t, bool(earlier)
            )

    def behind(self, ending: p.Ending, standing: p.Standing) -> FailedCall | None:
        """An agent that has not crashed, and has submitted something, has had its chance."""
        failed = next(iter(self._by_step.values()), None)
        if failed is None or ending.cause in ("agent_crash", "provider"):
            return failed
        if standing.submissions or (failed.fault == "abandoned" and not failed.is_repeated):
            return None
        if ending.cause == "completed":  # a pipe may have hidden its exit code
            return failed
        has_lost_time = standing.t - failed.since_t >= _SHARE_OF_A_TIMEOUT * standing.t
        is_behind_it = ending.cause == "timeout" and (has_lost_time or not self._has_an_answer)
        return failed if is_behind_it else None
