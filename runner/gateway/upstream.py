"""Where an agent's calls are forwarded to, and what the agent is given in its place."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from scoreledger.errors import InputError
from scoreledger.ledger.secret_masking import SHORTEST_MASKED
from scoreledger.runner.gateway.prices import HOW_TO_GIVE_A_PRICE, Prices, has_price, provider_of


class Upstream(msgspec.Struct, frozen=True):
    provider: str | None  # by Harbor's name for it
    url: str  # the base URL that the agent would have used
    key: str | None

    @property
    def secret(self) -> str | None:
        """The key, unless it is a placeholder such as EMPTY."""
        return self.key if self.key and len(self.key) >= SHORTEST_MASKED else None

    @property
    def public_host(self) -> str | None:
        """The host, if Harbor knows it as a provider's. Otherwise None."""
        from harbor.agents.agent_auth_resolution import PROVIDERS

        urls = (url for provider in PROVIDERS.values() for url in provider.base_urls.values())
        host = urlsplit(self.url).hostname
        return host if any(host == urlsplit(url).hostname for url in urls) else None

    def prices(self, model: str | None, settings: Mapping[str, Any]) -> Prices:
        """`settings` are the agent's."""
        model_info = settings.get("kwargs", settings).get("model_info") or {}
        return Prices(self.provider, self.url, model, model_info)

    def why_unpriced(self, model: str | None, settings: Mapping[str, Any]) -> str | None:
        prices, names = self.prices(model, settings), [(model or "").partition("/")[2], model]
        if any(map(prices.knows, filter(None, names))) or has_price(prices.model_info):
            return None
        if not model:
            return "without a --model its price is not known"
        return f"the price of {model} is not known; {HOW_TO_GIVE_A_PRICE}"


class Access(msgspec.Struct, frozen=True):
    """The agent's base URL and key, which last for one epoch."""

    url: str
    token: str

    def in_place_of(self, upstream: Upstream, settings: Any) -> Any:
        """The settings or variables, with neither the provider's key nor its address."""
        if isinstance(settings, dict):
            return {name: self.in_place_of(upstream, value) for name, value in settings.items()}
        if isinstance(settings, list):
            return [self.in_place_of(upstream, value) for value in settings]
        if isinstance(settings, str) and upstream.secret:
            settings = settings.replace(upstream.secret, self.token)
        return self.url if settings == upstream.url else settings


def checked(upstream: Upstream, url_source: str) -> Upstream:
    """Strips the line end that a key often brings from its file, which no header may have."""
    url, key = upstream.url.strip(), (upstream.key or "").strip()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch("[!-~]+", url):
        raise InputError(
            f"{url_source} is not a base URL: give one such as http://localhost:8000/v1"
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError("the model's API key has an invalid character: copy it again")
    return Upstream(upstream.provider, url, key or None)


class CommandRoute(NamedTuple):
    """A local command's provider, and the variables from which its libraries read that."""

    upstream: Upstream
    key_names: list[str]
    url_names: list[str]

    @classmethod
    def of(cls, settings: Mapping[str, Any], env: Mapping[str, str]) -> "CommandRoute | None":
        """Returns None if the command finds its provider by itself, or calls no model."""
        if not (model := settings.get("model_name")) or settings.get("gateway") is False:
            return None
        from harbor.agents.agent_auth_resolution import provider_aliases

        prefix, slash, _ = model.partition("/")
        provider = provider_aliases().get(prefix, prefix) if slash else provider_of(model)
        route = cls._to(provider, settings, env)
        # A server of the user's own, or a proxy, may have any name, such as Qwen/Qwen3-8B.
        has_server = env.get("OPENAI_BASE_URL") or env.get("OPENAI_API_BASE")
        return route or (cls._to("openai", settings, env) if has_server else None)

    @classmethod
    def _to(
        cls, provider: str | None, settings: Mapping[str, Any], env: Mapping[str, str]
    ) -> "CommandRoute | None":
        from harbor.agents.agent_auth_resolution import PROVIDERS

        if (known := PROVIDERS.get(provider or "")) is None or known.base_url is None:
            return None
        key_names = [*known.api_key_candidate_names, *_OF_SDK.get((provider, "key"), ())]
        url_names = [*_OF_SDK.get((provider, "url"), ()), *known.base_url_candidate_names]
        key_name, url_name = (next(filter(env.get, names), "") for names in (key_names, url_names))
        assigns = rf"\b({'|'.join([*key_names, *url_names])})="
        if not (key_name or url_name) or re.search(assigns, settings.get("command", "")):
            return None
        upstream = Upstream(provider, env.get(url_name, known.base_url), env.get(key_name))
        given_keys = list(filter(env.get, key_names)) or key_names[:1]
        return cls(checked(upstream, f"${url_name}"), given_keys, url_names)

    def variables(self, access: Access, env: dict[str, str]) -> dict[str, str]:
        """`env`, with the gateway in the provider's place."""
        urls = dict.fromkeys(self.url_names, access.url)
        if "GEMINI_API_BASE" in urls and not urlsplit(self.upstream.url).path.strip("/"):
            urls["GEMINI_API_BASE"] += "/v1beta"  # which Google's SDK adds, and LiteLLM does not
        replaced: dict[str, str] = access.in_place_of(self.upstream, env)
        return replaced | urls | dict.fromkeys(self.key_names, access.token)


# Variables that a provider's own SDK reads, and that Harbor does not list for it.
_OF_SDK: dict[tuple[str | None, str], list[str]] = {
    ("anthropic", "key"): ["ANTHROPIC_AUTH_TOKEN"],
    ("gemini", "url"): ["GOOGLE_GEMINI_BASE_URL"],
}
