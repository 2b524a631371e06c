"""What a runner needs of a sandbox. It is light, since a trial's process imports it too."""

from collections.abc import Awaitable, Callable
from typing import Protocol

import msgspec

from scoreledger.ledger.trees.trim_to_limits import LeftOut


class CopyReport(msgspec.Struct, frozen=True):
    """A report on the folders that were copied out of a sandbox."""

    left_out: list[LeftOut] = []
    is_consistent: bool = True  # the copies are of one moment


type Warn = Callable[[str, str], Awaitable[None]]  # a code and a text


class Sandbox(Protocol):
    async def gather(self, *, pauses: bool) -> CopyReport | None:
        """Brings the workspace up to date. None means that the agent is not at work, so that the
        work and state folders may hold what a verifier wrote, or nothing yet."""

    async def end_pause(self) -> None: ...

    async def list_processes(self) -> set[int] | None:
        """Returns None if it cannot tell."""
