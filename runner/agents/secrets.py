"""Keeps keys off the log: each is logged as ${NAME}, and read from the environment on resume.

A secret that has its own variable or setting, such as `api_key`, is not part of the agent's
identity, so you can renew it.

A secret inside other text, as in `model=x,token=…`, is logged under a name such as
`${SECRET_MODEL_ARGS_3FA91C}`. A resume reads that variable, or any other with the same value. Such
a secret stays part of the identity. So a new value makes a new agent, and someone could guess a
weak password from the logged hashes. To avoid both, write `token=${MY_TOKEN}`.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any

import msgspec

from scoreledger.errors import InputError
from scoreledger.ledger.secret_detection import (
    find_secrets,
    is_ordinary_key,
    is_path_or_url,
    is_secret_name,
    looks_generated,
)
from scoreledger.ledger.secret_masking import SHORTEST_MASKED, Mask

# Episodes' ids depend on these two, so they cannot grow. New rules go in secret_detection.py.
_WORDS = r"(API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTHORIZATION"
_SECRET_NAME = re.compile(rf"(?i)(^|[-_])({_WORDS})([-_](\d+|BEDROCK))?$")
_ASSIGNMENT = re.compile(r"""(?<![\w-])([A-Z_][A-Z0-9_]*)=("[^"$`]+"|'[^']+'|[^\s"'$`;&|]+)""")
_SHORTEST_SECRET = 8  # a shorter value could be any word of a command
_TEMPLATE = re.compile(r"\$\{(\w+)\}")
_FOUND_NAME = re.compile(r"SECRET_\w+_([0-9A-F]{6})")
_WORDS_ONLY = re.compile(r"[a-z_]+|[A-Z_]+")  # such as auth=service_account
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""")
STAND_IN_SECRET = "*" * 16  # as a replay finds each secret on the log


class Scrubber:
    """Knows the secrets in some settings, and in this process's environment.

    There are two passes. `settings` replaces the secrets that have a variable or a setting of their
    own, and gives what an identity is made of, so those can be renewed. `for_log` then replaces all
    others that can be found. They stay part of the identity, so that a setting which only looks
    like a secret still tells two agents apart.
    """

    def __init__(self, *settings: Mapping[str, Any]) -> None:
        self.needed: set[str] = set()  # the variables that stand for what it has replaced
        self._chosen = [one.get("model_api_key_name") for one in settings]
        self._texts = list(_named_texts([dict(os.environ), *settings]))
        self._names_by_value = {
            value: _variable(name)
            for name, value in self._texts
            if self._is_secret(name) and len(value) >= _SHORTEST_SECRET
            if not _TEMPLATE.fullmatch(value)
        }

    def mask(self) -> Mask:
        """Hides its secrets in files and in output."""
        return Mask(
            {
                value: name
                for value, name in (self._found | self._names_by_value).items()
                if len(value) >= SHORTEST_MASKED and not os.path.exists(value)
                if name in self._chosen or not is_ordinary_key(name, os.fsencode(value))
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

    def for_log(self, value: Any, key: str = "") -> Any:
        """Call it on a `value` that `settings` has returned."""
        if isinstance(value, dict):
            return {name: self.for_log(item, name) for name, item in value.items()}
        if isinstance(value, list):
            options = ["", *(one if str(one).startswith("--") else "" for one in value)]
            return [self.for_log(one, at or key) for at, one in zip(options, value, strict=False)]
        if not isinstance(value, str):
            return value
        found = {*_secrets_in(key, value), *(one for one in self._found if one in value)}
        if not found:
            return value
        either = "|".join(map(re.escape, sorted(found, key=len, reverse=True)))
        return re.sub(
            rf"{_TEMPLATE.pattern}|{either}",
            lambda one: one[0] if one[1] else self._placeholder(_found_name(key, one[0])),
            value,
        )

    @cached_property
    def _found(self) -> dict[str, str]:
        """The values that are surely secrets, wherever they turn up, with a name for each."""
        return {
            value: _variable(name)
            for name, text in self._texts
            for value, is_sure in _secrets_in(name, text).items()
            if is_sure and len(value) >= SHORTEST_MASKED
        }

    def _is_secret(self, name: str) -> bool:
        is_named = _SECRET_NAME.search(name) and not _FOUND_NAME.fullmatch(name)
        return name in self._chosen or bool(is_named)

    def _placeholder(self, name: str) -> str:
        self.needed.add(name)
        return f"${{{name}}}"


def refuse_secrets(names: object, mask: Mask) -> None:
    """Refuses secrets in tags and names, which are signed and cannot be masked."""
    data = msgspec.json.encode(names)
    if name := mask.name_in(data):
        raise InputError(f"a tag or a name holds the secret ${name}: take it out")
    if kind := _kind_of_secret_in(data):
        raise InputError(f"a tag or a name holds what looks like a secret ({kind}): take it out")


@lru_cache(maxsize=256)
def _kind_of_secret_in(data: bytes) -> str | None:
    return next((one.kind for one in find_secrets(data) if one.is_sure), None)


def without_assigned_secrets(text: str) -> str:
    """Cleans a message that quotes a command, such as `API_KEY=… agent`."""
    return _ASSIGNMENT.sub(
        lambda match: f"{match[1]}=${{{match[1]}}}" if _SECRET_NAME.search(match[1]) else match[0],
        text,
    )


def fill_in(settings: Any) -> Any:
    """Replaces ${NAME} with that variable's value: everywhere in an `env`, and elsewhere if it is a
    whole value or a secret. In a command, it fills in only what `for_log` took out, and leaves the
    rest to the shell."""
    return _filled(settings, required_variable)


def _filled(settings: Any, get: Callable[[str], str], key: str = "", is_env: bool = False) -> Any:
    if isinstance(settings, dict):
        return {name: _filled(item, get, name, key == "env") for name, item in settings.items()}
    if isinstance(settings, list):
        return [_filled(item, get) for item in settings]
    if not isinstance(settings, str):
        return settings

    def value(match: re.Match[str]) -> str:
        is_setting = key != "command" and (match[0] == settings or _SECRET_NAME.search(match[1]))
        is_due = is_env or is_setting or _FOUND_NAME.fullmatch(match[1])
        return get(match[1]) if is_due else match[0]

    return _TEMPLATE.sub(value, settings)


def with_stand_ins(settings: Any, known: Mapping[str, str]) -> Any:
    """As `fill_in`, for a replay: a variable that is not `known` gets a stand-in."""
    return _filled(settings, lambda name: known.get(name, STAND_IN_SECRET))


def fill_in_quoted(command: str, needs: list[str]) -> str:
    """Puts secrets back between single quotes, where the shell would not."""

    def value(match: re.Match[str]) -> str:
        return required_variable(match[1]) if match[1] in needs else match[0]

    return _QUOTED.sub(
        lambda part: _TEMPLATE.sub(value, part[0]) if part[0][0] == "'" else part[0], command
    )


def variables_of_env(settings: Mapping[str, Any]) -> set[str]:
    """The variables that an agent's `env` takes from the machine that runs it."""
    return {name for value in settings.get("env", {}).values() for name in _TEMPLATE.findall(value)}


def required_variable(name: str) -> str:
    if name in os.environ:
        return os.environ[name]
    if not (found := _FOUND_NAME.fullmatch(name)):
        raise InputError(f"the agent needs ${name}: set it and run this again")
    for value in os.environ.values():  # it may have come from one, as in "--token $MY_TOKEN"
        if _fingerprint(value) == found[1]:
            return value
    raise InputError(
        f"the agent needs ${name}, a secret that was taken out of its settings: set it, or "
        "repeat the command that started the run"
    )


@lru_cache(maxsize=4096)
def _secrets_in(name: str, text: str) -> dict[str, bool]:
    """The possible secrets in a named text, each with whether it surely is one."""
    data = os.fsencode(text)
    is_named = is_secret_name(name) or _FOUND_NAME.fullmatch(name)
    if is_named and len(text) >= _SHORTEST_SECRET and not _TEMPLATE.search(text):
        is_plain = _WORDS_ONLY.fullmatch(text) or is_path_or_url(data) or os.path.exists(text)
        if not (is_plain or " " in text):
            return {text: looks_generated(data) or any(map(str.isdigit, text))}
    # A name may make a secret of what follows it, as in {"Authorization": "Bearer …"}.
    prefix = os.fsencode(f"{name}: ")
    line, found = prefix + data, {}
    for secret in find_secrets(line):
        start, end = max(secret.spans[0][0], len(prefix)), secret.spans[-1][1]
        if end > len(prefix):
            found[os.fsdecode(line[start:end])] = secret.is_sure
    return found


def _found_name(key: str, value: str) -> str:
    """The variable for a secret that has none. It depends on the value, so that
    two agents of one sweep each get their own back."""
    return f"SECRET_{_variable(key).strip('_') or 'VALUE'}_{_fingerprint(value)}"


def _fingerprint(value: str) -> str:
    return sha256(os.fsencode(value)).hexdigest()[:6].upper()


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
