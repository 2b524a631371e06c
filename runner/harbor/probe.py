"""Looks an agent over before anything is paid for.

That imports the user's code, so it happens in a process of its own.
"""

import json
import subprocess
import sys
from typing import TYPE_CHECKING, Any

import msgspec

from scoreledger.ledger.errors import InputError
from scoreledger.runner.agents.environment_variables import inherited_variables
from scoreledger.runner.steady import options as steady

if TYPE_CHECKING:
    from scoreledger.runner.agents.description import AgentLauncher

MODEL_FREE = ("oracle", "nop")
_PATIENCE_SEC = 300
_PROCESS = "scoreledger.runner.harbor.probe_process"


class Traits(msgspec.Struct, frozen=True):
    """Each text says what stands in the way of something."""

    unusable: str | None = None
    no_credentials: str | None = None
    no_token_limit: str | None = None
    no_cost_limit: str | None = None
    runs_in_sandbox: bool = False
    price_is_unchecked: bool = False  # so a limit on dollars needs another probe


def probe_agent(launcher: "AgentLauncher", *, with_price: bool) -> Traits:
    """To look up a model's price loads LiteLLM, which takes seconds."""
    config = launcher.config
    if config.get("name") in MODEL_FREE and config.keys() <= {"name", "env", "model_name"}:
        return Traits()
    if _is_steady_on_own_server(config):
        has_price = "output_cost_per_token" in config.get("kwargs", {}).get("model_info", ())
        if has_price or not with_price:
            return Traits(price_is_unchecked=not has_price)
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", _PROCESS, *(["price"] if with_price else [])],
            input=json.dumps(config).encode(),
            capture_output=True,
            cwd=launcher.folder,
            env=inherited_variables(),
            timeout=_PATIENCE_SEC,
        )
        return msgspec.json.decode(launcher.mask.over(done.stdout), type=Traits)
    except (subprocess.TimeoutExpired, msgspec.DecodeError) as error:
        raise InputError("the agent's module hangs or exits when imported: mend that") from error


def _is_steady_on_own_server(config: dict[str, Any]) -> bool:
    """A server of the user's own, in OpenAI's protocol, has no credentials to miss."""
    is_plain = config.keys() <= {"name", "import_path", "model_name", "base_url", "kwargs", "env"}
    is_served = "base_url" in config and config.get("model_name", "").startswith("openai/")
    return config.get("import_path") == steady.IMPORT_PATH and is_plain and is_served
