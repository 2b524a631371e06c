"""OpenAI's Chat Completions, which most servers speak, with its completions and embeddings."""

import re
from collections.abc import Sequence

import msgspec

from scoreledger.foreign_json import as_amount, as_count, parse, part
from scoreledger.runner.gateway.apis.interface import Api, Document, Reading, Tokens, latest

_USAGE = re.compile(rb'"usage":\s*\{')
_NO_CHOICES = re.compile(rb'"choices":\s*\[\s*\]')


def read(documents: Sequence[Document]) -> Reading:
    usage = part(latest(documents, "usage")) or part(latest(documents, "x_groq"), "usage")
    is_embedding = latest(documents, "object") == "list"
    return Reading(
        id=latest(documents, "id"),
        model=latest(documents, "model"),
        tokens=_tokens({"completion_tokens": 0} | usage if is_embedding else usage),
        price_context={"service_tier": latest(documents, "service_tier")},
        billed_usd=billed_by_openrouter(usage),
        error=latest(documents, "error"),
    )


def _tokens(usage: Document) -> list[Tokens]:
    prompt, completion = (
        as_count(usage.get(f"{kind}_tokens")) for kind in ("prompt", "completion")
    )
    if prompt is None or completion is None:
        return []
    of_prompt = part(usage, "prompt_tokens_details")
    # OpenAI's name for it, and then DeepSeek's, Mistral's and Moonshot's.
    cached = of_prompt.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    cached = cached or usage.get("num_cached_tokens") or usage.get("cached_tokens")
    reasoning = as_count(part(usage, "completion_tokens_details").get("reasoning_tokens"))
    # Google and xAI count reasoning in the total, and not in the completion.
    unlisted = max((as_count(usage.get("total_tokens")) or 0) - prompt - completion, 0)
    written = of_prompt.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    tokens = Tokens(
        input=prompt,
        output=completion + unlisted,
        cache_read=as_count(cached) or 0,
        cache_write=as_count(written) or 0,
        reasoning=reasoning or unlisted,
    )
    return [tokens]


def billed_by_openrouter(usage: Document) -> float | None:
    """With the user's own key for a provider, that provider's bill comes on top."""
    if (cost := as_amount(usage.get("cost"))) is None or "is_byok" not in usage:
        return None
    of_provider = as_amount(part(usage, "cost_details").get("upstream_inference_cost"))
    return cost + (of_provider or 0 if usage["is_byok"] else 0)


def asking_for_usage(request: bytes) -> bytes:
    """A stream has its usage only if the request asks for it."""
    fields = parse(request.decode(errors="replace"))
    options = part(fields, "stream_options") | {"include_usage": True}
    return msgspec.json.encode(fields | {"stream_options": options})


def is_only_usage(event: bytes) -> bool:
    """A client that has not asked for it may expect a choice in every event."""
    return bool(_NO_CHOICES.search(event) and _USAGE.search(event))


API = Api(
    name="chat_completions",
    routes="/chat/completions|/completions|/embeddings",
    free_routes="(?!)",
    read=read,
    last_event=re.compile(rb"(?m)^data: ?\[DONE\]"),
    whole_stream=re.compile(rb'"finish_reason":\s*"\w'),
)
