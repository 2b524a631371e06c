"""The folder in which a judge of a lab at a URL keeps the key and the last checkpoint."""

import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from scoreledger.judge.key import JudgeKey, load_key
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.host import locks
from scoreledger.ledger.host.remote import Outpost
from scoreledger.ledger.trees.removal import remove_folder


@dataclass(frozen=True)
class Home(Outpost):
    """Several judges on one machine may share it."""

    @property
    def scorers(self) -> Path:
        return self.run / "scorers" / str(os.getpid())

    def move_in(self) -> None:
        if self.store.exists():
            raise InputError(
                f"{self.root} holds a lab of its own: name another folder as --home. To move that "
                "lab to servers, `import` it, and copy its judge.key"
            )
        self.create()
        for left in self.scorers.parent.glob("[0-9]*"):
            if left == self.scorers or not psutil.pid_exists(int(left.name)):
                remove_folder(left)

    def key(self, *, log_has_begun: bool) -> JudgeKey:
        descriptor = locks.acquire(self.run / "key.lock")
        assert descriptor is not None
        try:
            if log_has_begun and not self.private_key.exists():
                raise InputError(
                    f"this lab has a key already: copy judge.key from another judge's --home, "
                    f"or from your backup, to {self.private_key}"
                )
            return load_key(self)
        finally:
            os.close(descriptor)
