"""Keeps keys off the log: each is logged as ${NAME}, and read from the environment on resume."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from scoreledger.ledger.errors import InputError
from scoreledger.ledger.trees.masking import Mask

_WORDS = r"(API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTHORIZATION"
_SECRET_NAME = re.compile(rf"(?i)(^|[-_])({_WORDS})([-_](\d+|BEDROCK))?$")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([A-Z_][A-Z0-9_]*)=("[^"$`]+"|'[^']+'|[^\s"'$`;&|]+)""")
_SHORTEST_SECRET = 8  # a shorter value could be any word of a command
_SHORTEST_MASKED = 12  # likewise of a file, as in DB_PASSWORD=postgres
_TEMPLATE = re.compile(r"\$\{(\w+)\}")


class Scrubber:
    """Knows the secrets in some settings, and in this process's environment."""

    def __init__(self, *settings: Mapping[str, Any]) -> None:
        self.needed: set[str] = set()
        self._chosen = [one.get("model_api_key_name") for one in settings]
        self._names_by_value = {
            value: _variable(name)
            for name, value in _named_texts([dict(os.environ), *settings])
            if self._is_secret(name) and len(value) >= _SHORTEST_SECRET
            if not _TEMPLATE.fullmatch(value)
        }

    def mask(self) -> Mask:
        return Mask(
            {
                value: name
                for value, name in self._names_by_value.items()
                if len(value) >= _SHORTEST_MASKED and not os.path.exists(value)
            }
        )

    def settings(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.settings(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.settings(item) for item in value]
        if not isinstance(value, str) or _TEMPLATE.fullmatch(value):
            return value
        if self._is_secret(key):
            return self._placeholder(_variable(key))
        return self.text(value)

    def text(self, text: str) -> str:
        def hide(match: re.Match[str]) -> str:
            is_secret = self._is_secret(match[1])
            return f"{match[1]}={self._placeholder(match[1])}" if is_secret else match[0]

        text = _ASSIGNMENT.sub(hide, text)
        for value, name in self._names_by_value.items():
            if value in text:
                text = text.replace(value, self._placeholder(name))
        return text

    def _is_secret(self, name: str) -> bool:
        return name in self._chosen or bool(_SECRET_NAME.search(name))

    def _placeholder(self, name: str) -> str:
        self.needed.add(name)
        return f"${{{name}}}"


def without_assigned_secrets(text: str) -> str:
    """For a message that quotes a command, such as `API_KEY=… agent`."""
    return _ASSIGNMENT.sub(
        lambda match: f"{match[1]}=${{{match[1]}}}" if _SECRET_NAME.search(match[1]) else match[0],
        text,
    )


def fill_in(settings: Any, key: str = "", *, is_env: bool = False) -> Any:
    """Replaces ${NAME} with that variable's value: all through an `env`, and elsewhere where it
    is a whole value or a secret. A command is left to its shell."""
    if isinstance(settings, dict):
        return {name: fill_in(item, name, is_env=key == "env") for name, item in settings.items()}
    if isinstance(settings, list):
        return [fill_in(item) for item in settings]
    if not isinstance(settings, str) or (key == "command" and not is_env):
        return settings

    def value(match: re.Match[str]) -> str:
        is_due = is_env or match[0] == settings or _SECRET_NAME.search(match[1])
        return required_variable(match[1]) if is_due else match[0]

    return _TEMPLATE.sub(value, settings)


def variables_of_env(settings: Mapping[str, Any]) -> set[str]:
    """Those that an agent's `env` takes from the machine that runs it."""
    return {name for value in settings.get("env", {}).values() for name in _TEMPLATE.findall(value)}


def required_variable(name: str) -> str:
    if name not in os.environ:
        raise InputError(f"the agent needs ${name}: set it and run this again")
    return os.environ[name]


def _variable(name: str) -> str:
    return re.sub(r"\W", "_", name.upper())


def _named_texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _named_texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _named_texts(item)
    elif isinstance(value, str):
        yield key, value
        if key == "command":
            yield from ((name, text.strip("\"'")) for name, text in _ASSIGNMENT.findall(value))
