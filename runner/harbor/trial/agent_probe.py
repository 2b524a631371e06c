"""Loads an agent without running it, to learn whether it can start and be held to a budget."""

import importlib
import inspect
import linecache
import re
from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from harbor.agents import agent_auth_resolution
from harbor.agents.base import BaseAgent
from harbor.agents.factory import AgentFactory, agent_config_kwargs
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.models.trial.config import AgentConfig
from msgspec.structs import replace

from scoreledger.errors import did_you_mean
from scoreledger.runner.agents.steady import options as steady
from scoreledger.runner.gateway.prices import has_price
from scoreledger.runner.harbor import private_api
from scoreledger.runner.harbor.protocol import MODEL_FREE, AgentProbe
from scoreledger.runner.harbor.settings import OUR_AGENT_KEYS
from scoreledger.runner.harbor.trial.gateway_route import harbor_config, upstream_of
from scoreledger.runner.harbor.trial.usage import keeps_session_records


def probe(settings: dict[str, Any], *, with_price: bool) -> AgentProbe:
    private_api.avoid_loading_litellm()
    try:
        return _examine(settings, with_price=with_price)
    except Exception as failure:
        return AgentProbe(unusable=_one_line(failure))


def _examine(settings: dict[str, Any], *, with_price: bool) -> AgentProbe:
    config = AgentConfig.model_validate(settings)
    name, known = config.name or "", [*AgentFactory.registered_names(), steady.NAME]
    if not config.import_path and name not in known and not name.startswith("acp:"):
        fix = did_you_mean(name.lower(), known, f"use one of {', '.join(known)}")
        return AgentProbe(unusable=f"Harbor has no such agent: {fix}")
    kind = AgentFactory.get_agent_class_from_config(config)
    if problem := _why_unusable(kind, config):
        return AgentProbe(unusable=problem)
    arguments = agent_config_kwargs(config := harbor_config(settings))
    _check_arguments(kind, arguments, config)
    is_installed = issubclass(kind, BaseInstalledAgent)
    found = AgentProbe(no_credentials=_missing_credentials(config), runs_in_sandbox=is_installed)
    if found.no_credentials:  # which decide how it is metered
        return found
    if upstream := upstream_of(settings):
        return replace(found, upstream=replace(upstream, key=None))
    is_own = not (is_installed or kind.__module__.startswith("harbor."))
    if keeps_session_records(kind) or _calls_litellm(kind):
        # With LiteLLM loaded a price costs nothing, and may save a second probe.
        if not (with_price or private_api.has_loaded_litellm()):
            return replace(found, price_is_unchecked=True)
        return replace(found, no_cost_limit=_missing_price(config, _calls_litellm(kind)))
    late = "it cannot use the gateway as it is set up, and reports its usage only at its end"
    no_limit = None if is_own or name in MODEL_FREE else late
    return replace(found, no_token_limit=no_limit, no_cost_limit=no_limit)


def _why_unusable(kind: Any, config: AgentConfig) -> str | None:
    if not (isinstance(kind, type) and issubclass(kind, BaseAgent)):
        return "it is not a subclass of harbor.agents.base.BaseAgent"
    if kind.__abstractmethods__:
        return f"it must define {', '.join(sorted(kind.__abstractmethods__))}"
    return _why_model_unusable(config) if _calls_litellm(kind) else None


def _check_arguments(kind: Any, arguments: dict[str, Any], config: AgentConfig) -> None:
    """A class that declares no options may take any, so only a misspelling of ours is refused."""
    given = {key: value for key, value in arguments.items() if not key.startswith("model_api")}
    try:
        kind.parse_options(given, config.env)
    except ValueError as error:
        known = [*getattr(kind.options_model, "model_fields", ()), *AgentConfig.model_fields]
        for key in re.findall(r"Unknown option '(\w+)'", str(error)):
            _refuse_near_miss(key, [*known, *OUR_AGENT_KEYS], 0.6)
        raise
    if kind.options_model is None and config.kwargs:
        own = kind.__mro__[: kind.__mro__.index(BaseAgent)]
        code = "".join(line for one in own for line in linecache.getlines(inspect.getfile(one)))
        for key in (one for one in config.kwargs if one not in code):
            _refuse_near_miss(key, set(OUR_AGENT_KEYS) - {key}, 0.85)


def _refuse_near_miss(key: str, known: Collection[str], likeness: float) -> None:
    if key in known:
        raise ValueError(
            f"{key} is not an argument of this agent, but a key of a sweep's [[agents]]"
        )
    for nearest in get_close_matches(key, known, 1, likeness):
        raise ValueError(f"it has no setting {key!r}: did you mean {nearest!r}?")


def _calls_litellm(kind: Any) -> bool:
    return private_api.is_terminus(kind) or kind.options_model is steady.SteadyOptions


def _why_model_unusable(config: AgentConfig) -> str | None:
    if not (model := config.model_name):
        return "it needs a --model"
    if config.model_api_format or any(map(config.kwargs.get, ("llm_backend", "llm_kwargs"))):
        return None
    provider, _ = agent_auth_resolution.parse_model_name(
        model, skip_model_parsing=config.skip_model_parsing
    )
    if provider:
        return None
    return f"LiteLLM knows no provider of {model}: name one, as in openai/NAME"


def _missing_credentials(config: AgentConfig) -> str | None:
    try:
        AgentFactory.run_preflight(config)
    except (Exception, SystemExit) as error:
        if private_api.has_loaded_litellm() or not config.model_name:
            return _one_line(error)
        importlib.import_module("litellm")  # as the trial will: it may find a key in a .env
        return _missing_credentials(config)
    return None


def _missing_price(config: AgentConfig, takes_model_info: bool) -> str | None:
    """Without the gateway, an agent's dollars are LiteLLM's."""
    if takes_model_info and has_price(config.kwargs.get("model_info") or {}):
        return None
    if not (model := config.model_name):
        return "without a --model its price is not known"
    import litellm

    for name in (model, model.partition("/")[2]):
        with suppress(Exception):  # LiteLLM's way to say that it has none
            if sum(litellm.cost_per_token(name, prompt_tokens=1000, completion_tokens=1000)):
                return None
    fix = "; give its input_cost_per_token and output_cost_per_token in model_info"
    return f"LiteLLM has no price for {model}" + (fix if takes_model_info else "")


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:1000] or type(error).__name__
