"""Executors by the name that the log knows them by."""

from scoreledger.ledger.errors import UpgradeNeededError
from scoreledger.runner.executors.base import Executor
from scoreledger.runner.executors.fake import FakeExecutor
from scoreledger.runner.executors.local import LocalExecutor


def executor_named(name: str) -> Executor:
    for executor in (LocalExecutor(), FakeExecutor()):
        if executor.name == name:
            return executor
    raise UpgradeNeededError(f"this release has no executor {name!r}: upgrade scoreledger")
