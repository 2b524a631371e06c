"""The model APIs. Each knows its routes, where its usage is, and how its stream ends.

- OpenAI Chat Completions: `/chat/completions`, `/completions`, `/embeddings`
- OpenAI Responses: `/responses`, `/responses/compact`, `/responses/input_tokens`
- Anthropic Messages: `/messages`, `/messages/count_tokens`
- Gemini: `:generateContent`, `:streamGenerateContent`, `:countTokens`

Any other route gets 404, a WebSocket 426, a compressed request 415, and a wrong token 401 or 403.
If the provider does not reply, the agent gets 502. The runner honours `https_proxy`, `no_proxy` and
`SSL_CERT_FILE`.

The gateway translates nothing. It asks a Chat Completions stream for its usage, and hides that
event if the agent did not ask. It also masks your key if a reply quotes it.
"""

import re

from scoreledger.runner.gateway.apis import chat_completions, gemini, messages, responses

APIS = (chat_completions.API, responses.API, messages.API, gemini.API)


def is_free(route: str) -> bool:
    """Whether it only counts tokens."""
    return any(re.search(f"(?:{api.free_routes})$", route) for api in APIS)
