"""Google's Gemini API. The model's name is in the path."""

import re
from collections.abc import Sequence

from scoreledger.foreign_json import as_count, part
from scoreledger.runner.gateway.apis.interface import Api, Document, Reading, Tokens, latest

# No part of a name begins with a dot, so none leads out of this route.
_MODEL = r"/(?:models|tunedModels)/(?P<model>[\w@-][\w.@-]*(?:/[\w@-][\w.@-]*)*)(?::|%3A)"


def read(documents: Sequence[Document]) -> Reading:
    usage = part(latest(documents, "usageMetadata"))
    if part(latest(documents, "promptFeedback")).get("blockReason"):
        usage = {"promptTokenCount": 0} | usage
    return Reading(
        id=latest(documents, "responseId"),
        model=latest(documents, "modelVersion"),
        tokens=_tokens(usage, _searches(latest(documents, "candidates"))),
        price_context={"service_tier": usage.get("serviceTier")},
        error=latest(documents, "error"),
    )


def _tokens(usage: Document, searches: int) -> list[Tokens]:
    def count(kind: str) -> int:
        return as_count(usage.get(f"{kind}TokenCount")) or 0  # it leaves out what is zero

    tokens = Tokens(
        input=count("prompt") + count("toolUsePrompt"),
        output=count("candidates") + count("thoughts"),
        cache_read=count("cachedContent"),
        reasoning=count("thoughts"),
        searches=searches,
    )
    return [tokens] if "promptTokenCount" in usage else []


def _searches(candidates: object) -> int:
    first = candidates[0] if isinstance(candidates, list) else None
    queries = part(first, "groundingMetadata").get("webSearchQueries")
    return len(queries) if isinstance(queries, list) else 0


API = Api(
    name="gemini",
    routes=f"{_MODEL}(?:generateContent|streamGenerateContent)",
    free_routes=f"{_MODEL}countTokens",
    read=read,
    last_event=re.compile(rb'"(finishReason|blockReason)":\s*"'),
    ends_by_closing=True,
)
