"""Anthropic's Messages API."""

import re
from collections.abc import Sequence

from scoreledger.foreign_json import as_count, as_name, part
from scoreledger.runner.gateway.apis.chat_completions import billed_by_openrouter
from scoreledger.runner.gateway.apis.interface import Api, Document, Reading, Tokens, latest


def read(documents: Sequence[Document]) -> Reading:
    message = part(latest(documents, "message") or next(iter(documents), None))
    # A stream has usage at its start and near its end. The later counts are totals.
    usage = dict(part(message, "usage"))
    for given in (part(one, "usage") for one in documents):
        # Some compatible servers end with 0 for all input, which no call has.
        has_input = any(count for name, count in given.items() if name.endswith("input_tokens"))
        usage |= {
            name: count
            for name, count in given.items()
            if count is not None and (has_input or not name.endswith("input_tokens"))
        }
    return Reading(
        id=message.get("id"),
        model=message.get("model"),
        tokens=_tokens(usage),
        price_context={name: usage.get(name) for name in ("service_tier", "speed")},
        billed_usd=billed_by_openrouter(usage),
        error=latest(documents, "error"),
    )


def _tokens(usage: Document) -> list[Tokens]:
    """Includes compactions and advisors' turns, which are billed but only in `iterations`."""
    iterations = usage.get("iterations")
    others = map(part, iterations) if isinstance(iterations, list) else ()
    runs = [usage, *(one for one in others if one.get("type") != "message")]
    is_known = all(
        as_count(usage.get(f"{kind}_tokens")) is not None for kind in ("input", "output")
    )
    return list(map(_of_one_run, runs)) if is_known else []


def _of_one_run(usage: Document) -> Tokens:
    def count(*keys: str) -> int:
        return as_count(part(usage, *keys[:-1]).get(keys[-1])) or 0

    read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    return Tokens(
        input=count("input_tokens") + read + written,  # its own count leaves out both
        output=count("output_tokens"),
        cache_read=read,
        cache_write=written,
        cache_write_1h=count("cache_creation", "ephemeral_1h_input_tokens"),
        reasoning=count("output_tokens_details", "thinking_tokens"),
        searches=count("server_tool_use", "web_search_requests"),
        model=as_name(usage.get("model")),
    )


API = Api(
    name="messages",
    routes="/messages",
    free_routes="/messages/count_tokens",
    read=read,
    last_event=re.compile(rb'"type":\s*"message_stop"'),
)
