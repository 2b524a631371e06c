"""Tokens and dollars, on made-up replies and on recorded replies of the real providers."""

import json
import re
from collections import Counter
from unittest.mock import Mock

import pytest
from genai_prices.data import providers

from scoreledger.runner.gateway.apis import APIS, chat_completions, messages
from scoreledger.runner.gateway.apis.interface import Reading, Tokens
from scoreledger.runner.gateway.prices import Prices
from scoreledger.runner.gateway.reply import Reply
from tests.support.project import REPOSITORY

RECORDED = REPOSITORY.parent / "shared/data/recorded-replies.jsonl"
_EXTRACTORS = {
    "chat_completions": ("openai", "chat"),
    "responses": ("openai", "responses"),
    "messages": ("anthropic", "default"),
    "gemini": ("google", "default"),
}
_OWN_HOSTS = ("api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com")


def cost(provider, model, tokens, model_info=None, url="http://own", **context):
    prices = Prices(provider, url, f"{provider}/{model}", model_info or {})
    return prices.cost(model, model, Reading(tokens=[tokens], price_context=context))


def test_cache_reads_both_kinds_of_writes_and_searches_have_their_own_prices():
    tokens = Tokens(
        input=61_000,
        cache_read=50_000,
        cache_write=10_000,
        cache_write_1h=4000,
        output=1000,
        searches=2,
    )
    per_million = 1000 * 1 + 50_000 * 0.1 + 6000 * 1.25 + 4000 * 2 + 1000 * 5
    found = cost("anthropic", "claude-haiku-4-5-20251001", tokens)
    assert found.usd == pytest.approx(per_million / 1e6 + 0.02)
    assert found.rates["cache_write_1h_mtok"] == 2


def test_a_long_prompt_and_a_service_tier_change_the_price_that_is_logged():
    short, long = (Tokens(input=n, output=0) for n in (272_000, 272_001))
    assert cost("openai", "gpt-5.5", short).rates["input_mtok"] == 5
    assert cost("openai", "gpt-5.5", long).usd == pytest.approx(2.72001)
    assert cost("openai", "gpt-5.5", long).rates["output_mtok"] == 45
    assert cost("openai", "gpt-5.5", short, service_tier="flex").rates["input_mtok"] == 2.5


def test_model_info_prices_the_agent_s_model_and_any_that_the_table_lacks():
    given = {"input_cost_per_token": 1e-6, "output_cost_per_token": 0}
    prices = Prices("openai", "http://own", "openai/gpt-4o", given)
    reading = Reading(tokens=[Tokens(input=10**6, output=0)])
    costs = [prices.cost(name, name, reading).usd for name in ("gpt-4o", "gpt-4o-mini", "other")]
    assert costs == [1, 0.15, 1]
    assert cost("openai", "other", reading.tokens[0]) is None
    assert cost("deepinfra", "Qwen/Qwen3-32B", reading.tokens[0]).usd > 0, "only LiteLLM lists it"
    groq = "https://api.groq.com/openai/v1"
    assert cost("openai", "llama-3.3-70b-versatile", reading.tokens[0], url=groq).usd == 0.59


def test_a_compaction_and_an_advisor_are_counted_each_at_its_model_s_price():
    own = {"input_tokens": 200, "output_tokens": 10}
    advice = {"type": "advisor_message", "model": "claude-sonnet-4-5", "input_tokens": 1000}
    runs = [{"type": "compaction", "input_tokens": 50_000}, advice, own | {"type": "message"}]
    reading = messages.read([{"usage": own | {"iterations": runs}}])
    assert [one.input for one in reading.tokens] == [200, 50_000, 1000]
    found = Prices("anthropic", "http://own", None, {}).cost("claude-haiku-4-5", None, reading)
    assert found.usd == pytest.approx((50_200 * 1 + 10 * 5 + 1000 * 3) / 1e6)


def test_openrouter_s_own_amount_is_taken_with_the_bill_for_the_user_s_key():
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25}
    usage["cost_details"] = {"upstream_inference_cost": 2}
    prices = Prices("openrouter", "https://openrouter.ai/api/v1", None, {})
    readings = (
        chat_completions.read([{"usage": usage | {"is_byok": own}}]) for own in (False, True)
    )
    assert [prices.cost("new/model", None, one).usd for one in readings] == [0.25, 2.25]


async def received(recorded):
    """As the gateway reads it, in chunks of 97 bytes. Gives the API, its reading and the fault."""
    path = recorded["url"].partition("?")[0]
    api, is_free = next(
        (api, is_free)
        for api in APIS
        for is_free, routes in ((False, api.routes), (True, api.free_routes))
        if re.search(f"(?:{routes})$", path)
    )
    body, passed = recorded["body"].encode(), bytearray()
    chunks = iter([body[at : at + 97] for at in range(0, len(body), 97)])

    async def read():
        return next(chunks, b"")

    async def write(_, data=b""):
        passed.extend(data)

    response = Mock(status=recorded["status"], headers={"Content-Type": recorded["content_type"]})
    response.content.readany = read
    reply = Reply(Mock(api=api, route=path, is_free=is_free), Mock(), None, hides_usage=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiohttp.web.StreamResponse.prepare", lambda *_: write(None))
        patch.setattr("aiohttp.web.StreamResponse.write", write)
        await reply.receive(response)
        before_the_end = len(passed)
        finished = await reply.finish()
    reading, fault, _ = reply.read()
    assert (getattr(finished, "body", None) or passed) == body
    assert fault or before_the_end < len(body)
    return api, reading, fault


def final_document(recorded):
    """The part of a reply that has its usage, as a client would put it together."""
    if "event-stream" not in recorded["content_type"]:
        return json.loads(recorded["body"])
    events = list(map(json.loads, re.findall(r"(?m)^data: ?(\{.*)", recorded["body"])))
    if events[0].get("type") == "message_start":
        [delta] = (one["usage"] for one in events if one["type"] == "message_delta")
        return {"usage": events[0]["message"]["usage"] | delta}
    return events[-1].get("response") or next(
        one for one in reversed(events) if one.get("usage") or one.get("usageMetadata")
    )


@pytest.mark.thorough
@pytest.mark.skipif(not RECORDED.exists(), reason="it needs the recorded replies of real providers")
async def test_recorded_replies_give_the_counts_that_an_independent_reader_finds():
    compared, unmetered = Counter(), []
    for recorded in map(json.loads, RECORDED.read_text().splitlines()):
        api, reading, fault = await received(recorded)
        assert (fault == "error") >= (recorded["status"] != 200)
        unmetered += [recorded["cassette"]] * (fault in ("unmetered", "connection"))
        is_own = recorded["url"].split("/")[2] in _OWN_HOSTS and "/openai/" not in recorded["url"]
        if fault or not reading.tokens or not is_own or "embeddings" in recorded["url"]:
            continue
        name, flavour = _EXTRACTORS[api.name]
        [provider] = (one for one in providers if one.id == name)
        _, theirs = provider.extract_usage(final_document(recorded), api_flavor=flavour)
        kinds = ("input", "output", "cache_read", "cache_write")
        expected = [theirs.reported_value(f"{kind}_tokens") for kind in kinds]
        assert [getattr(reading.tokens[0], kind) for kind in kinds] == expected, recorded[
            "cassette"
        ]
        compared[api.name, "event-stream" in recorded["content_type"]] += 1
    assert len(compared) == 8 and min(compared.values()) >= 15
    assert all(re.search("background|(invalid|text)_response", name) for name in unmetered)
