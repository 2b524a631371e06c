"""What the gateway needs to know of an API, and what it reads from a reply."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from scoreledger.ledger.events import ModelApi

type Document = dict[str, Any]  # a whole reply, or one event of a stream


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """Token counts for any API: `input` and `output` are totals, and the rest are parts."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # a part of `cache_write`, at a higher price
    reasoning: int = 0
    searches: int = 0  # by the provider's own web search
    model: str | None = None  # where it is not the one that answered


@dataclass(frozen=True, kw_only=True)
class Reading:
    id: object = None
    model: object = None
    # One for each time that the provider ran a model. None where the reply does not say.
    tokens: Sequence[Tokens] = ()
    price_context: dict[str, object] = field(default_factory=dict)  # such as the service tier
    billed_usd: float | None = None
    error: object = None


@dataclass(frozen=True, kw_only=True)
class Api:
    name: ModelApi
    routes: str  # a pattern for their paths, after the version. It may have the group `model`.
    free_routes: str  # likewise, for those that only count tokens
    read: Callable[[Sequence[Document]], Reading]
    last_event: re.Pattern[bytes]
    ends_by_closing: bool = False  # so more may follow what looks like its last event
    whole_stream: re.Pattern[bytes] | None = None  # for servers that leave out the last event


def latest(documents: Sequence[Document], key: str) -> Any:
    """In a stream, a later value replaces an earlier one."""
    return next((one[key] for one in reversed(documents) if one.get(key)), None)
