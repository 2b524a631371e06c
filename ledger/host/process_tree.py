"""A child process with everything that it starts."""

import asyncio
import os
from typing import Any

from scoreledger.ledger.host.old_reaper import reaper_command


class ProcessTree:
    """It ends when its command exits, when it is stopped, or when this process dies."""

    def __init__(self, process: asyncio.subprocess.Process, lifeline: int) -> None:
        self.process = process
        self._lifeline: int | None = lifeline

    @classmethod
    async def start(
        cls, command: list[str], grace_sec: float, *, leads: bool = False, **options: Any
    ) -> "ProcessTree":
        """A command that `leads` gets the SIGTERM alone, and the grace to end the rest in order."""
        watched, lifeline = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *reaper_command("leader" if leads else "pipe", watched, grace_sec, command),
                pass_fds=[watched],
                start_new_session=True,
                **options,
            )
        except BaseException:
            os.close(lifeline)
            raise
        finally:
            os.close(watched)
        return cls(process, lifeline)

    async def stop(self) -> int:
        """SIGTERM to the whole tree, then SIGKILL after the grace. Gives the exit code."""
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None
        return await self.process.wait()
