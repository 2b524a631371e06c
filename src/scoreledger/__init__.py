"""Agent evaluations that can be proved, resumed and queried.

The names on this page are the Python interface. Import them from `scoreledger`, which also has the
module `metrics`, and `SteadyAgent` and `BubblewrapEnvironment` for Harbor to load. A result's
class, and any of its fields that are not named here, may change.

Each method of `Lab` does what the command of that name does, and works in a notebook. It prints
nothing, and warns with Python warnings. An error may name the command's flag, such as `--reason`
for `reason`. A frame is a pandas DataFrame, with the columns of the command's `--format json`.

- `agent` is a dict like a sweep file's `[[agents]]`, such as `{"name": "codex", "model_name":
  "openai/gpt-5.5"}`.
- `key` and `checkpoint`, when you verify, are text or a file's path.
- `as_of` is a datetime, a checkpoint's text, or anything that `--as-of` takes.
- `episodes` and `names` are one name or a list.
- `Budget` reads text such as `"30m"` or `"2m"` as the command line does. `max_evals` is another
  name for `max_submissions`.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scoreledger.api.lab import Lab, Stream
    from scoreledger.api.run import Row
    from scoreledger.api.secret_check import SecretsFoundError
    from scoreledger.errors import InputError, ScoreledgerError, VerificationError
    from scoreledger.runner.agents.steady.agent import SteadyAgent
    from scoreledger.runner.budget import Budget
    from scoreledger.runner.environments.bubblewrap.environment import BubblewrapEnvironment
    from scoreledger.runner.executors.fake import FakeExecutor
    from scoreledger.runner.executors.harbor import HarborExecutor
    from scoreledger.runner.executors.local import LocalExecutor

# ledger/, judge/ and the other top-level folders are linked into this one. A zip or Windows
# checkout has a small file in place of each link, so there the import system is shown the way.
if os.path.isfile(os.path.join(__path__[0], "ledger")):
    __path__.append(os.path.dirname(os.path.dirname(__path__[0])))

__all__ = [
    "BubblewrapEnvironment",
    "Budget",
    "FakeExecutor",
    "HarborExecutor",
    "InputError",
    "Lab",
    "LocalExecutor",
    "Row",
    "ScoreledgerError",
    "SecretsFoundError",
    "SteadyAgent",
    "Stream",
    "VerificationError",
    "metrics",
]

# Loaded on first use, so that the command line and the judge start fast.
_HOMES = {
    "BubblewrapEnvironment": "runner.environments.bubblewrap.environment",
    "Budget": "runner.budget",
    "FakeExecutor": "runner.executors.fake",
    "HarborExecutor": "runner.executors.harbor",
    "InputError": "errors",
    "Lab": "api.lab",
    "LocalExecutor": "runner.executors.local",
    "Row": "api.run",
    "ScoreledgerError": "errors",
    "SecretsFoundError": "api.secret_check",
    "SteadyAgent": "runner.agents.steady.agent",
    "Stream": "api.lab",
    "VerificationError": "errors",
}


def __getattr__(name: str) -> object:
    if name == "metrics":
        return import_module("scoreledger.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'scoreledger' has no attribute {name!r}")
    return getattr(import_module(f"scoreledger.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
