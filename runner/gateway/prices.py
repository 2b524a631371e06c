"""Works out what a model call costs.

The first of these that has the model gives its price:

1. Your `model_info`, for the agent's own model.
2. The amount in OpenRouter's reply.
3. genai-prices, which covers caching, long prompts, service tiers and web searches.
4. LiteLLM's table.
5. Your `model_info`, for any other model.

Upgrade those two packages to get new prices. Audio and images are priced as text. Each call logs
the rates that it used.

`model_info` needs `input_cost_per_token` and `output_cost_per_token`. It also takes
`cache_read_input_token_cost` (by default the input's price) and `cache_creation_input_token_cost`
(1.25 times that).

A model with no price has a null cost. Under a dollar limit, a call to such a model gets 400. If the
agent then fails, it ends with `UnpricedModelError`.
"""

import importlib.util
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from scoreledger.errors import InputError
from scoreledger.runner.gateway.apis.interface import Reading, Tokens

if TYPE_CHECKING:  # it takes a quarter of a second to load
    from genai_prices.types import ModelPrice

HOW_TO_GIVE_A_PRICE = (
    "give it one with --agent-arg "
    """'model_info={"input_cost_per_token": 3e-6, "output_cost_per_token": 15e-6}'"""
)
_CACHE_WRITE_RATIO = 1.25  # to the price of input, in Anthropic's five-minute cache
_PRICE_KEYS = (
    *("input_cost_per_token", "output_cost_per_token"),
    *("cache_read_input_token_cost", "cache_creation_input_token_cost"),
)
_PRICE_STEMS = tuple(f"{key}_" for key in _PRICE_KEYS)
_LOGGED_RATES = (
    *("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok"),
    *("output_mtok", "output_reasoning_mtok", "web_searches_kcount", "requests_kcount"),
)
_TABLE_IDS = {"fireworks_ai": "fireworks", "litellm_proxy": "openai"}  # by LiteLLM's names


class Cost(NamedTuple):
    usd: float
    rates: dict[str, float] | None  # None where the provider named the amount itself


@dataclass(frozen=True)
class Prices:
    """One agent's prices. Its `model_info` prices its own model, and any that the tables lack."""

    provider: str | None
    url: str
    own_model: str | None  # as the user named it, perhaps after a provider
    model_info: Mapping[str, Any]

    def knows(self, model: str | None) -> bool:
        return self.provider == "openrouter" or self._price([model], {}) is not None

    def is_own(self, model: str | None) -> bool:
        return f"/{self.own_model}".endswith(f"/{model}")

    def cost(self, requested: str | None, answered: str | None, reading: Reading) -> Cost | None:
        if reading.billed_usd is not None and not self._is_given(requested):
            return Cost(reading.billed_usd, None)
        context = {name: str(value) for name, value in reading.price_context.items() if value}
        costs = []
        for tokens in reading.tokens:
            price = self._price([tokens.model] if tokens.model else [answered, requested], context)
            if price is None or (cost := _cost_at(price, tokens)) is None:
                return None
            costs.append(cost)
        return Cost(round(sum(cost.usd for cost in costs), 12), costs[0].rates) if costs else None

    def _is_given(self, model: str | None) -> bool:
        return has_price(self.model_info) and self.is_own(model)

    def _price(self, names: list[str | None], context: dict[str, str]) -> "ModelPrice | None":
        listed = None if any(map(self._is_given, names)) else self._listed(names, context)
        return listed or (_given_price(self.model_info) if has_price(self.model_info) else None)

    def _listed(self, names: list[str | None], context: dict[str, str]) -> "ModelPrice | None":
        from genai_prices import Usage, calc_price

        # A server may speak OpenAI's protocol and be another provider, which its address shows.
        places: list[dict[str, Any]] = [{"provider_api_url": self.url}]
        if self.provider:
            places.append({"provider_id": _TABLE_IDS.get(self.provider, self.provider)})
        for place in places:
            for name in filter(None, names):
                with suppress(LookupError):
                    found = calc_price(
                        Usage(),
                        name.removeprefix("models/"),
                        genai_request_timestamp=datetime.now(UTC),
                        price_context=context,
                        **place,
                    )
                    if found.model_price.input_mtok is not None:
                        return found.model_price
        known = (_litellm_prices().get(f"{self.provider}/{name}") for name in names)
        return next((_given_price(one) for one in known if one), None)


@cache
def _litellm_prices() -> dict[str, dict[str, Any]]:
    """LiteLLM's prices, by PROVIDER/MODEL. It reads the file, since LiteLLM is slow to import."""
    package = importlib.util.find_spec("litellm")
    assert package and package.origin
    table = Path(package.origin).with_name("model_prices_and_context_window_backup.json")
    return {
        name if "/" in name else f"{entry.get('litellm_provider')}/{name}": {
            key: entry[key] for key in _PRICE_KEYS if entry.get(key) is not None
        }
        for name, entry in msgspec.json.decode(table.read_bytes()).items()
        if entry.get("output_cost_per_token")  # 0 stands for unknown
    }


def provider_of(model: str) -> str | None:
    """Finds the provider of a bare name, such as gpt-5."""
    from genai_prices import Usage, calc_price

    with suppress(LookupError):
        provider = calc_price(Usage(), model).provider.id
        return {"google": "gemini", "x-ai": "xai"}.get(provider, provider)
    return None


def has_price(model_info: Mapping[str, Any]) -> bool:
    return "output_cost_per_token" in model_info


def check_model_info(model_info: object) -> None:
    if not isinstance(model_info, dict):
        raise InputError(f"model_info must be a table: {HOW_TO_GIVE_A_PRICE}")
    for key in model_info.keys() & _PRICE_KEYS:
        if type(model_info[key]) not in (int, float) or not 0 <= model_info[key] <= 1000:
            raise InputError(f"model_info's {key} must be dollars for one token, such as 3e-6")
    # It may hold any other of LiteLLM's keys, and some of those begin with one of ours.
    for key in (key for key in map(str, model_info) if not key.startswith(_PRICE_STEMS)):
        if key not in _PRICE_KEYS and (near := get_close_matches(key, _PRICE_KEYS, 1, 0.92)):
            raise InputError(f"model_info has no key {key!r}: did you mean {near[0]!r}?")
    lacking = [key for key in _PRICE_KEYS[:2] if key not in model_info]
    if lacking and model_info.keys() & _PRICE_KEYS:
        raise InputError(f"model_info has prices, and lacks {lacking[0]}: add it, or 0 for free")


def given_cost(model_info: Mapping[str, Any], tokens: Tokens) -> float | None:
    return cost.usd if (cost := _cost_at(_given_price(model_info), tokens)) else None


def _given_price(model_info: Mapping[str, Any]) -> "ModelPrice":
    from genai_prices.types import ModelPrice

    fresh = model_info.get("input_cost_per_token", 0)
    per_token = {
        "input": fresh,
        "cache_read": model_info.get("cache_read_input_token_cost", fresh),
        "cache_write": model_info.get(
            "cache_creation_input_token_cost", fresh * _CACHE_WRITE_RATIO
        ),
        "output": model_info["output_cost_per_token"],
    }
    rates = {f"{kind}_mtok": Decimal(f"{usd:.12g}") * 10**6 for kind, usd in per_token.items()}
    return ModelPrice(**rates)


def _cost_at(price: "ModelPrice", tokens: Tokens) -> Cost | None:
    from genai_prices.types import Usage, calc_unit_price

    usage = Usage(
        input_tokens=tokens.input,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=tokens.cache_write_1h,
        output_tokens=tokens.output,
        output_reasoning_tokens=min(tokens.reasoning, tokens.output),
        web_searches=tokens.searches,
    )
    try:
        usd = price.calc_price(usage)["total_price"]
    except ValueError:  # its parts exceed its total
        return None
    rates = {name: rate for name in _LOGGED_RATES if (rate := getattr(price, name)) is not None}
    in_tier = {name: calc_unit_price(rate, 1, tokens.input, 1) for name, rate in rates.items()}
    return Cost(float(usd), {name: float(rate) for name, rate in in_tier.items()})
