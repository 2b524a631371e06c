"""Asks a reviewing model one question through the gateway, in its provider's own API."""

import re
from http import HTTPStatus
from typing import Any, Literal, NamedTuple

import aiohttp

from scoreledger.ledger.events import ModelApi
from scoreledger.projections.review.model_prompt import answer_schema
from scoreledger.projections.transcripts.model_apis import reply_messages
from scoreledger.runner.gateway.upstream import Access

_CALL_SEC = 900
_MOST_ANSWER_TOKENS = 8192  # which Anthropic's API insists on
_TOO_LONG = re.compile(
    r"(?i)context|too (long|large|many tokens)|token (count|limit)|max\w* length"
)
_FILTERED = re.compile(r"(?i)content.?(filter|policy)|usage polic|invalid_prompt")
_TRANSIENT = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)


class CallFailure(NamedTuple):
    kind: Literal["too long", "filtered", "schema", "transient", "refused"]
    text: str


class Question(NamedTuple):
    instructions: str
    transcript: str
    with_schema: bool


async def ask(
    client: aiohttp.ClientSession, access: Access, provider: str | None, model: str, asked: Question
) -> str | CallFailure:
    """Returns the text of its answer. `model` is as the provider names it."""
    api, route, body = _request(provider, model, asked)
    url = access.url if api == "chat_completions" else re.sub(r"/v1\w*$", "", access.url)
    headers = {
        "chat_completions": {"Authorization": f"Bearer {access.token}"},
        "messages": {"x-api-key": access.token, "anthropic-version": "2023-06-01"},
        "gemini": {"x-goog-api-key": access.token},
    }[api]
    timeout = aiohttp.ClientTimeout(_CALL_SEC)
    try:
        async with client.post(url + route, json=body, headers=headers, timeout=timeout) as reply:
            status, content = reply.status, await reply.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        return CallFailure("transient", f"no reply came: {error or type(error).__name__}")
    if status == HTTPStatus.OK and not content.lstrip().startswith(b"<"):  # or a proxy's page
        return "\n".join(one.text for one in reply_messages(api, content) if one.role == "model")
    said = f"HTTP {status}: {' '.join(content[:500].decode(errors='replace').split())}"
    if status in _TRANSIENT or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return CallFailure("transient", said)
    if status not in (400, 413, 422):
        return CallFailure("refused", said)
    if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _TOO_LONG.search(said):
        return CallFailure("too long", said)
    if _FILTERED.search(said):
        return CallFailure("filtered", said)
    return CallFailure("schema" if "response_format" in body else "refused", said)


def _request(
    provider: str | None, model: str, asked: Question
) -> tuple[ModelApi, str, dict[str, Any]]:
    user = {"role": "user", "content": asked.transcript}
    if provider == "anthropic":
        body = {"system": asked.instructions, "max_tokens": _MOST_ANSWER_TOKENS}
        return "messages", "/v1/messages", {"model": model, "messages": [user], **body}
    if provider == "gemini":
        body = {
            "systemInstruction": {"parts": [{"text": asked.instructions}]},
            "contents": [{"role": "user", "parts": [{"text": asked.transcript}]}],
            "generationConfig": {"responseMimeType": "application/json"},
        }
        return "gemini", f"/v1beta/models/{model}:generateContent", body
    body = {"model": model, "messages": [{"role": "system", "content": asked.instructions}, user]}
    if asked.with_schema:
        schema = {"name": "review", "strict": True, "schema": answer_schema()}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return "chat_completions", "/chat/completions", body
