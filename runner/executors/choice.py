"""The executor that flags or a sweep file ask for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scoreledger.ledger.errors import InputError
from scoreledger.runner.executors.base import Executor
from scoreledger.runner.executors.fake import FakeExecutor
from scoreledger.runner.executors.local import LocalExecutor


@dataclass(frozen=True)
class Choice:
    local: bool = False
    fake: bool = False
    env: str | None = None
    harbor: dict[str, Any] = field(default_factory=dict)

    def over(self, default: "Choice") -> "Choice":
        if self.local or self.fake:
            return self
        if self.env is None:
            return default
        is_same = self.env == (default.env or "docker")
        # One environment's options mean nothing to another.
        kept = {k: v for k, v in default.harbor.items() if is_same or k != "environment"}
        return Choice(env=self.env, harbor=kept)

    def executor(self, folder: Path = Path()) -> Executor:
        """Paths in the settings start from `folder`."""
        if self.local + self.fake + (self.env is not None) > 1:
            raise InputError("choose one of local, fake and env, not both")
        if self.fake:
            return FakeExecutor()
        if self.local:
            return LocalExecutor().overridden(self.harbor)
        from scoreledger.runner.executors.harbor import HarborExecutor
        from scoreledger.runner.harbor.settings import trial_settings

        return HarborExecutor(self.env or "docker", **trial_settings(self.harbor, folder))
