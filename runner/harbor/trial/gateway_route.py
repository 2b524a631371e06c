"""Finds the provider that a Harbor agent would call, and points the agent at the gateway."""

import os
from typing import Any

from harbor.agents.agent_auth_resolution import (
    PROVIDERS,
    ResolvedModelConnection,
    resolve_agent_model_connection,
)
from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.model_api_format import ModelApiFormat
from harbor.models.trial.config import AgentConfig

from scoreledger.runner.agents.secrets import STAND_IN_SECRET
from scoreledger.runner.gateway.upstream import Access, Upstream, checked

_TOKEN_VARIABLE = "SCORELEDGER_MODEL_TOKEN"
_STAND_IN_URL = "http://provider.invalid"
_SUBSCRIPTIONS = ("CLAUDE_CODE_OAUTH_TOKEN", "CODEX_AUTH_JSON_PATH", "CODEX_FORCE_AUTH_JSON")
# With any base URL, Harbor sets these to the agent's own model.
_CLAUDE_MODELS = (
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("SONNET", "OPUS", "HAIKU", "FABLE")),
    "CLAUDE_CODE_SUBAGENT_MODEL",
)


def harbor_config(settings: dict[str, Any]) -> AgentConfig:
    """Any agent may have a `model_info`, for the gateway. Only some take it themselves."""
    config = AgentConfig.model_validate(settings)
    options = AgentFactory.get_agent_class_from_config(config).options_model
    if options and "model_info" not in options.model_fields:
        config.kwargs = {name: one for name, one in config.kwargs.items() if name != "model_info"}
    return config


def upstream_of(settings: dict[str, Any]) -> Upstream | None:
    """Returns None for an agent that has to reach its model by itself."""
    config = harbor_config(settings)
    kind = AgentFactory.get_agent_class_from_config(config)
    if settings.get("gateway") is False or not (
        kind.MODEL_CONNECTION and kind.capabilities.base_url
    ):
        return None
    connection = resolve_agent_model_connection(config)
    url = connection.inference_base_url or connection.candidate_base_url
    has_subscription = any((os.environ | config.env).get(name) for name in _SUBSCRIPTIONS)
    is_keyless_server = connection.user_supplied_base_url and not (
        has_subscription and issubclass(kind, BaseInstalledAgent)
    )
    if not (url and (connection.api_key or is_keyless_server) and _is_known_api(connection)):
        return None
    try:
        resolve_agent_model_connection(config.model_copy(update={"base_url": url}))
    except ValueError:  # as it is set up, it takes no base URL
        return None
    source = f"${name}" if (name := connection.base_url_source_name) else "the agent's base_url"
    return checked(Upstream(connection.provider, url, connection.api_key), source)


def with_stand_in_provider(settings: dict[str, Any], host: str | None) -> dict[str, Any]:
    """Sets up a replay that calls no provider, and so needs no key or address. `host` is where the
    logged calls went, since some agents use another prompt for a third-party server."""
    if name := settings.get("model_api_key_name"):
        os.environ.setdefault(name, STAND_IN_SECRET)
    if not str(settings.get("base_url", "http")).startswith("http"):  # it was a variable
        settings = settings | {"base_url": _STAND_IN_URL}
    connection = resolve_agent_model_connection(harbor_config(settings))
    if not connection.api_key and connection.api_key_candidate_names:
        os.environ[connection.api_key_candidate_names[0]] = STAND_IN_SECRET
    upstream = upstream_of(settings)
    is_as_logged = upstream and (connection.user_supplied_base_url or upstream.public_host == host)
    return settings if is_as_logged else settings | {"base_url": _STAND_IN_URL}


def required_upstream(settings: dict[str, Any]) -> Upstream:
    if upstream := upstream_of(settings):
        return upstream
    raise RuntimeError("the agent cannot use the gateway here, so it cannot be given its replies")


def _is_known_api(connection: ResolvedModelConnection) -> bool:
    if connection.model_api_format is not None:
        return connection.model_api_format != ModelApiFormat.BEDROCK_CONVERSE
    if (known := PROVIDERS.get(connection.provider or "")) and known.base_urls:
        return True
    import litellm

    return connection.provider in litellm.openai_compatible_providers


def through_gateway(config: AgentConfig, upstream: Upstream, access: Access) -> AgentConfig:
    """This process keeps the key in its own variables, since a task's verifier may ask for it."""
    connection = resolve_agent_model_connection(config)
    kind, source = AgentFactory.get_agent_class_from_config(config), connection.api_key_source_name
    env = access.in_place_of(upstream, config.env)
    key_name: str | None = _TOKEN_VARIABLE
    # Some agents refuse plain HTTP, which here never leaves the machine or the tunnel.
    os.environ |= {_TOKEN_VARIABLE: access.token, "HARBOR_ALLOW_INSECURE_MODEL_BASE_URL": "true"}
    if source and issubclass(kind, BaseInstalledAgent):
        # Its name stays, since it may decide in which header the key is sent.
        held = (name for name in connection.api_key_candidate_names if name in os.environ | env)
        env |= dict.fromkeys([source, *held], access.token)
        key_name = config.model_api_key_name
    if any(parent.__name__ == "ClaudeCode" for parent in kind.__mro__):
        unset = [] if connection.execution_base_url else _CLAUDE_MODELS
        env |= {name: "" for name in unset if name not in os.environ | env}
        env["CLAUDE_CODE_OAUTH_TOKEN"] = ""  # Harbor would hand it over beside the key
    changes = {"base_url": access.url, "model_api_key_name": key_name, "env": env}
    return config.model_copy(
        update=changes | {"kwargs": access.in_place_of(upstream, config.kwargs)}
    )
