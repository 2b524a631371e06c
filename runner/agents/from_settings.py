"""Turns the settings that a user gives into an agent: its identity, its record and its launcher."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from scoreledger.errors import InputError
from scoreledger.ledger.canonical_json import digest, plain_json
from scoreledger.ledger.secret_detection import find_secrets
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.agents.secrets import Scrubber, fill_in, fill_in_quoted, required_variable
from scoreledger.runner.agents.source_files import (
    MAX_SCRIPT_BYTES,
    SCRIPT_SUFFIXES,
    is_prompt,
    named_files,
)
from scoreledger.runner.budget import parse_seconds
from scoreledger.runner.gateway.prices import check_model_info
from scoreledger.runner.tasks.task import hash_file


class NamedFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file whose content is part of an agent's identity."""

    word: str  # as the command or a setting names it
    path: str
    sha256: str
    script: bytes | None = None  # of code or a prompt: other data may be large or secret
    is_input: bool = False  # the agent only reads it, so a resume needs it as it was

    def has_changed(self) -> bool:
        try:
            return hash_file(Path(self.path)) != self.sha256
        except OSError:
            return True


class AgentRecord(msgspec.Struct, frozen=True):
    """The payload `agent_ref`: enough to start the agent again, and no secret."""

    config: dict[str, Any]
    folder: str
    files: list[NamedFile]
    needs: list[str]  # environment variables that stand in for its secrets

    def config_to_run(self) -> dict[str, Any]:
        """Returns the settings for `AgentLauncher.of`. Raises InputError if a secret is missing."""
        for name in self.needs:
            required_variable(name)
        if not (command := self.config.get("command")):
            return self.config
        return self.config | {"command": fill_in_quoted(command, self.needs)}


@dataclass(frozen=True, eq=False)
class AgentLauncher:
    """How to start an agent now, including its secrets."""

    config: dict[str, Any]
    folder: Path
    mask: Mask

    @classmethod
    def of(
        cls, config: dict[str, Any], folder: Path, *others: Mapping[str, Any]
    ) -> "AgentLauncher":
        filled = fill_in(config)
        return cls(filled, folder, Scrubber(filled, *others).mask())

    @property
    def command(self) -> str:
        return str(self.config.get("command", ""))


@dataclass(frozen=True, eq=False)
class Agent:
    name: str
    model: str | None
    digest: str
    time_sec: float | None
    record: AgentRecord
    launcher: AgentLauncher


def describe_agent(
    given: Mapping[str, Any], default_name: str, folder: Path, *others: Mapping[str, Any]
) -> Agent:
    """`others` are further settings, whose secrets the agent might see."""
    plain = plain_json(dict(given), "an agent's settings")
    config = {key: value for key, value in plain.items() if value is not None}
    for key in ("name", "model_name", "command", "import_path", "model_api_key_name"):
        if not isinstance(config.get(key, ""), str) or "\0" in config.get(key, ""):
            raise InputError(f"an agent's {key} must be text")
    if not isinstance(config.get("gateway", False), bool):
        raise InputError("an agent's gateway must be true or false")
    if config.get("gateway"):
        del config["gateway"]  # the default, so it is the same agent
    check_model_info(config.get("kwargs", config).get("model_info", {}))
    timeout = config.pop("override_timeout_sec", None)
    config["env"] = _environment(config.get("env", {}))
    launcher, scrubber = AgentLauncher.of(config, folder, *others), Scrubber(config)
    identity = scrubber.settings(config)
    logged, named = scrubber.for_log(identity), named_files(identity, folder, *others)
    settings = {key: value for key, value in identity.items() if key not in ("name", "model_name")}
    files = [
        NamedFile(
            word,
            str(path),
            named.hashes[word],
            _script(path, launcher.mask),
            is_input=word in named.inputs or is_prompt(path),
        )
        for word, path in named.paths.items()
    ]
    return Agent(
        name=config.get("name") or config.get("import_path") or default_name,
        model=config.get("model_name") or None,
        digest=digest(settings | {"command": named.words}),
        time_sec=None if timeout is None else parse_seconds(timeout, "timeout", bare_unit="s"),
        record=AgentRecord(logged, str(folder), files, sorted(scrubber.needed)),
        launcher=launcher,
    )


def _environment(env: object) -> dict[str, str]:
    if not isinstance(env, dict) or not all(name.isidentifier() for name in env):
        raise InputError('an agent\'s env maps variable names to values, such as {"SEED": "1"}')
    values = {name: str(value) for name, value in env.items()}
    if any("\0" in value for value in values.values()):
        raise InputError("an agent's env cannot hold a NUL character")
    return values


def _script(path: Path, mask: Mask) -> bytes | None:
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        return None
    content = path.read_bytes()
    if not (path.suffix.lower() in SCRIPT_SUFFIXES or content.startswith(b"#!") or is_prompt(path)):
        return None
    has_secret = mask.name_in(content) or any(one.is_sure for one in find_secrets(content))
    return None if has_secret else content
