"""The executor that a logged episode was planned for."""

import msgspec

from scoreledger.ledger.errors import InputError, UpgradeNeededError
from scoreledger.ledger.spec import EpisodeSpec
from scoreledger.runner.executors.base import Executor
from scoreledger.runner.executors.fake import FakeExecutor
from scoreledger.runner.executors.local import LocalExecutor


class Executors:
    """One for each kind and its settings, since an executor remembers what it has checked."""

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
