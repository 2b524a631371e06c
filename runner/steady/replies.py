"""What comes of one call to the model."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from scoreledger.runner.steady.events import Message

# idle and provider have retries of their own, context is met by a cut, and refused ends the run.
type FailureKind = Literal["idle", "provider", "context", "refused"]


class Reply(NamedTuple):
    message: Message
    finish_reason: str | None
    model: str
    usage: dict[str, Any]

    @property
    def fault(self) -> Literal["truncated", "refused", "empty"] | None:
        if self.finish_reason == "content_filter":
            return "refused"
        if self.finish_reason == "length":
            return "truncated"
        has_content = self.message.get("tool_calls") or (self.message["content"] or "").strip()
        return None if has_content else "empty"


class CallError(Exception):
    """`ending` is the exception by whose name Harbor knows this failure."""

    def __init__(self, kind: FailureKind, ending: Exception, retry_after_sec: float = 0.0) -> None:
        super().__init__(str(ending))
        self.kind = kind
        self.ending = ending
        self.retry_after_sec = retry_after_sec


@dataclass
class Chunks:
    """All that is logged of a stream's chunks."""

    count: int = 0
    first_sec: float | None = None
    longest_gap_sec: float = 0.0
    _last: float = field(default_factory=time.monotonic)

    def note(self) -> None:
        gap, self._last = time.monotonic() - self._last, time.monotonic()
        if self.count:
            self.longest_gap_sec = max(self.longest_gap_sec, round(gap, 3))
        else:
            self.first_sec = round(gap, 3)
        self.count += 1

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("count", "first_sec", "longest_gap_sec")}
