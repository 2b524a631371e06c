"""What a try has used: by the model calls that the gateway saw, and by the agent's own word."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from scoreledger.ledger import events as ev
from scoreledger.ledger.episode_spec import Limits
from scoreledger.ledger.fold.require import require

_MOST_MODELS = 100


@dataclass(slots=True)
class Metering:
    """Both counts include what the try began with, as a fork does."""

    observed: ev.Usage = field(default_factory=ev.Usage)
    reported: ev.Usage = field(default_factory=ev.Usage)
    calls: int = 0
    open_calls: frozenset[int] = frozenset()  # of this epoch, with no reply yet
    unmetered_calls: int = 0  # that may have been paid for, and whose tokens are unknown
    has_unpriced_call: bool = False
    models: tuple[str, ...] = ()  # that answered
    began_with: ev.UsageEvidence | None = None
    has_reported: bool = False

    @classmethod
    def inherited(cls, origin: ev.Origin) -> "Metering":
        evidence = "observed" if origin.is_observed else _evidence_of_report(origin.usage)
        return cls(origin.usage, origin.usage, began_with=evidence)

    @property
    def usage(self) -> ev.Usage:
        """Observed beats reported."""
        return self.observed if self.calls else self.reported

    @property
    def total(self) -> ev.Usage:
        """As results show it. Where a model had no price, the others' cost is not the try's."""
        return replace(self.usage, cost_usd=None) if self.has_unpriced_call else self.usage

    @property
    def own_count(self) -> ev.Usage:
        """The agent's. What a fork inherits of the gateway's count is none by itself."""
        return self.reported if self.has_reported or self.began_with != "observed" else ev.Usage()

    @property
    def evidence(self) -> ev.UsageEvidence | None:
        if self.calls:
            return self.began_with or "observed"
        is_as_it_began = self.reported == self.observed
        return self.began_with if is_as_it_began else _evidence_of_report(self.reported)

    def spent(self, limits: Limits) -> Literal["tokens", "cost"] | None:
        """An agent that reports more than was observed has other calls too, and is held to that."""
        if limits.tokens is None and limits.cost_usd is None:
            return None
        has_others = (self.reported.n_total_tokens or 0) > (self.observed.n_total_tokens or 0)
        return self.usage.spent(limits) or (self.reported.spent(limits) if has_others else None)

    def resume(self) -> None:
        """What earlier epochs used without the gateway stays used, if this one has it."""
        self.open_calls = frozenset()
        if not self.calls:
            self.began_with, self.observed = self.evidence, self.reported

    def report(self, usage: ev.Usage) -> None:
        self.reported += usage
        self.has_reported = True

    def request(self, event: ev.Event, call: ev.ModelRequest) -> None:
        require(call.n == self.calls, event, "model calls are numbered in order")
        require(call.base is None or 0 <= call.base < call.n, event, "its base is an earlier call")
        self.calls += 1
        self.unmetered_calls += 1  # until its reply says otherwise
        self.open_calls |= {call.n}

    def reply(self, event: ev.Event, reply: ev.ModelReply) -> None:
        require(reply.n in self.open_calls, event, "a call gets one reply, within its epoch")
        self.open_calls -= {reply.n}
        self.observed += reply.usage
        is_metered = reply.usage.n_output_tokens is not None
        was_refused = reply.status is not None and reply.status >= 300
        self.unmetered_calls -= is_metered or was_refused or reply.fault is None
        self.has_unpriced_call |= is_metered and reply.usage.cost_usd is None
        if reply.model and reply.model not in self.models and len(self.models) < _MOST_MODELS:
            self.models += (reply.model,)


def _evidence_of_report(usage: ev.Usage) -> ev.UsageEvidence | None:
    return None if usage == ev.Usage() else "reported"
