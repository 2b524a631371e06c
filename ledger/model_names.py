"""Which models an episode's plan declares, and when two names mean one model."""

import re

from scoreledger.ledger.episode_spec import EpisodeSpec

MODELS_TAG = "models"  # by which a plan declares those beside its own
_DATED = re.compile(r"-(\d{4}-?\d\d-?\d\d|\d{3,4}|latest)$")
_OF_BEDROCK = re.compile(r"^([a-z]+\.)?(anthropic|amazon|meta|mistral)\.|-v\d(:\d)?$")


def declared_models(spec: EpisodeSpec) -> list[str]:
    others = spec.tags.get(MODELS_TAG, [])
    names = [spec.model, *(others if isinstance(others, list) else str(others).split(","))]
    return list(dict.fromkeys(str(name).strip() for name in names if name))


def bare_name(model: str) -> str:
    """A provider answers with no prefix, and often with the date of the model's version."""
    name = model.lower().rpartition("/")[2]
    name = _OF_BEDROCK.sub("", name) if re.match(r"[a-z]+\.[a-z]", name) else name
    return _DATED.sub("", re.sub("[.@]", "-", name))
