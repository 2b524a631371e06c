"""Picks the executor that flags, a sweep file or a logged episode ask for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from scoreledger.errors import InputError, UpgradeNeededError
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.runner.episode.executor_interface import Executor
from scoreledger.runner.executors.fake import FakeExecutor
from scoreledger.runner.executors.local import LocalExecutor


@dataclass(frozen=True)
class ExecutorChoice:
    """--local, --fake or --env, with a sweep file's [harbor] table."""

    local: bool = False
    fake: bool = False
    env: str | None = None
    harbor: dict[str, Any] = field(default_factory=dict)

    def over(self, default: "ExecutorChoice") -> "ExecutorChoice":
        """Returns this choice, with whatever still applies from the one that it replaces."""
        if self.local or self.fake:
            return self
        if self.env is None:
            return default
        is_same = self.env == (default.env or "docker")
        # One environment's options mean nothing to another.
        kept = {k: v for k, v in default.harbor.items() if is_same or k != "environment"}
        return ExecutorChoice(env=self.env, harbor=kept)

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


def choose_executor(
    chosen: ExecutorChoice | Executor, default: ExecutorChoice, folder: Path
) -> Executor:
    """`chosen` replaces the default's kind of executor. Its Harbor settings still count."""
    if isinstance(chosen, ExecutorChoice):
        return chosen.over(default).executor(folder)
    if not chosen.sets_up_sandboxes:
        return chosen
    from scoreledger.runner.harbor.settings import trial_settings

    kept = ExecutorChoice(env=chosen.isolation).over(default).harbor
    return chosen.overridden(trial_settings(kept, folder))


class ExecutorCache:
    """The executors of logged episodes. Equal settings share one, which remembers its checks."""

    def __init__(self) -> None:
        self._made: dict[bytes, Executor] = {}

    def of(self, spec: EpisodeSpec) -> Executor:
        name = msgspec.json.encode([spec.executor, spec.isolation, spec.settings])
        if name not in self._made:
            self._made[name] = _executor_of(spec)
        return self._made[name]


def _executor_of(spec: EpisodeSpec) -> Executor:
    match spec.executor:
        case "local":
            return LocalExecutor()
        case "fake":
            return FakeExecutor()
        case "harbor":
            from scoreledger.runner.executors.harbor import HarborExecutor

            return HarborExecutor(spec.isolation, **spec.settings or {})
        case "harbor-plugin":
            raise InputError(
                "Harbor itself ran it: use `harbor job resume -p JOB --plugin scoreledger`"
            )
    raise UpgradeNeededError(f"this release has no executor {spec.executor!r}: upgrade scoreledger")
