"""Keeps keys off the log: each is logged as ${NAME}, and read from the environment on resume."""

import os
import re
from collections.abc import Mapping
from typing import Any

_SECRET_NAME = re.compile(r"(?i)(^|_)((API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([A-Z_][A-Z0-9_]*)=("[^"$`]+"|'[^']+'|[^\s"'$`;&|]+)""")
_SHORTEST_SECRET = 8  # a shorter value could be any word of a command
TEMPLATE = re.compile(r"\$\{(\w+)\}")


class Scrubber:
    def __init__(self, env: Mapping[str, str]) -> None:
        self.needed: set[str] = set()
        self._names_by_value = {
            value: name
            for name, value in {**os.environ, **env}.items()
            if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
            if not TEMPLATE.fullmatch(value)
        }

    def settings(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.settings(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.settings(item) for item in value]
        if not isinstance(value, str) or TEMPLATE.fullmatch(value):
            return value
        return self._placeholder(key.upper()) if _SECRET_NAME.search(key) else self.text(value)

    def text(self, text: str) -> str:
        def hide(match: re.Match[str]) -> str:
            is_secret = _SECRET_NAME.search(match[1])
            return f"{match[1]}={self._placeholder(match[1])}" if is_secret else match[0]

        text = _ASSIGNMENT.sub(hide, text)
        for value, name in self._names_by_value.items():
            if value in text:
                text = text.replace(value, self._placeholder(name))
        return text

    def _placeholder(self, name: str) -> str:
        self.needed.add(name)
        return f"${{{name}}}"
