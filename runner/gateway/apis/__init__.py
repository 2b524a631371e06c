"""The model APIs. Each knows its routes, where its usage is, and how its stream ends."""

from scoreledger.runner.gateway.apis import chat_completions, gemini, messages, responses

APIS = (chat_completions.API, responses.API, messages.API, gemini.API)
