"""OpenAI's Responses API."""

import re
from collections.abc import Sequence

from scoreledger.foreign_json import as_count, part
from scoreledger.runner.gateway.apis.chat_completions import billed_by_openrouter
from scoreledger.runner.gateway.apis.interface import Api, Document, Reading, Tokens, latest


def read(documents: Sequence[Document]) -> Reading:
    # A stream's first and last events hold the response as it then stands.
    response = part(latest(documents, "response") or next(iter(documents), None))
    errors = (one.get("error") or one for one in documents if one.get("type") == "error")
    return Reading(
        id=response.get("id"),
        model=response.get("model"),
        tokens=_tokens(response),
        price_context={"service_tier": response.get("service_tier")},
        billed_usd=billed_by_openrouter(part(response, "usage")),
        error=response.get("error") or next(errors, None),
    )


def _tokens(response: Document) -> list[Tokens]:
    usage, items = part(response, "usage"), response.get("output")
    given, made = (as_count(usage.get(f"{kind}_tokens")) for kind in ("input", "output"))
    if given is None or made is None:
        return []
    of_input = part(usage, "input_tokens_details")
    tokens = Tokens(
        input=given,
        output=made,
        cache_read=as_count(of_input.get("cached_tokens")) or 0,
        cache_write=as_count(of_input.get("cache_write_tokens")) or 0,
        reasoning=as_count(part(usage, "output_tokens_details").get("reasoning_tokens")) or 0,
        searches=sum(map(_is_search, items)) if isinstance(items, list) else 0,
    )
    return [tokens]


def _is_search(item: object) -> bool:
    """Only searches are billed. Opening a page, or finding text in one, is free."""
    is_call = part(item).get("type") == "web_search_call"
    return is_call and part(item, "action").get("type", "search") == "search"


API = Api(
    name="responses",
    routes="/responses|/responses/compact",
    free_routes="/responses/input_tokens",
    read=read,
    last_event=re.compile(rb'"type":\s*"response\.(completed|incomplete|failed)"'),
)
