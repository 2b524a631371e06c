"""Claude caches only what a request marks. This is what each route to it puts on the wire."""

import asyncio
import json
from contextlib import suppress

import pytest
from harbor.agents.agent_auth_resolution import ResolvedModelConnection

from scoreledger.runner.agents.steady.options import SteadyOptions
from tests.support import chat

CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Look."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "A tree."},
]
NO_PARAMETERS = {"type": "object", "properties": {}}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": NO_PARAMETERS}}]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")


def ask(name, url, **options):
    from scoreledger.runner.agents.steady.model_calls import Model, StreamTiming

    connection = ResolvedModelConnection(name.partition("/")[0], user_supplied_base_url=url)
    model = Model(name, connection, SteadyOptions(**options))
    return asyncio.run(model.ask(MESSAGES, TOOLS, StreamTiming()))


def sent_to(name):
    from scoreledger.runner.agents.steady.model_calls import CallError

    with chat.streaming_model(lambda _: chat.Refuses(400, "seen")) as (url, requests):
        with suppress(CallError):
            ask(name, url)
        [request] = requests
    return request


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("anthropic/claude-sonnet-5-5", "cache_control"),
        ("openrouter/anthropic/claude-sonnet-5.5", "cache_control"),
        ("openai/anthropic/Claude-Sonnet-5.5", "cache_control"),
        ("litellm_proxy/claude-sonnet-5-5", "cache_control"),
        ("azure_ai/claude-sonnet-5", "cache_control"),
        ("databricks/databricks-claude-sonnet-5", "cache_control"),
        ("bedrock/us.anthropic.claude-sonnet-5", "cachePoint"),
    ],
)
def test_the_system_prompt_and_the_last_message_are_marked_in_a_content_block(name, mark):
    request = sent_to(name)
    system = request.get("system") or request["messages"][0]["content"]
    assert mark in system[-1] and mark in request["messages"][-1]["content"][-1]
    assert json.dumps(request).count(mark) == 2


def test_vercel_is_asked_to_mark_them():
    request = sent_to("vercel_ai_gateway/anthropic/claude-sonnet-4.6")
    assert request["providerOptions"] == {"gateway": {"caching": "auto"}}


def test_no_other_model_is_marked():
    assert "cache" not in json.dumps(sent_to("openrouter/z-ai/glm-5"))


def test_openrouters_cached_tokens_and_its_price_are_counted(monkeypatch):
    details = {"cached_tokens": 600, "cache_write_tokens": 300}
    monkeypatch.setattr(chat, "USAGE", chat.USAGE | {"prompt_tokens_details": details, "cost": 0.5})
    prices = {"input_cost_per_token": 1, "output_cost_per_token": 0}
    prices |= {"cache_read_input_token_cost": 0.1}
    with chat.streaming_model(lambda _: chat.Says("Hi")) as (url, _):
        billed = ask("openrouter/anthropic/claude-sonnet-5.5", url).usage
        given = ask("openrouter/anthropic/claude-sonnet-5.5", url, model_info=prices).usage
    assert (billed["n_cache_tokens"], billed["cost_usd"]) == (600, 0.5)
    assert given["cost_usd"] == 100 + 600 * 0.1 + 300 * 1.25
