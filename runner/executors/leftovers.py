"""Finds the processes of an earlier epoch by a variable that they all inherit."""

import os
from contextlib import suppress
from pathlib import Path

from scoreledger.runner.agent.variables import WORK_DIR


def kill_processes_working_in(work_folder: Path) -> None:
    """A dead runner's agent ends by itself. A frozen one's goes on, and would write there."""
    import psutil

    def find() -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(WORK_DIR) == str(work_folder)
            and process.pid != os.getpid()
        ]

    while leftovers := find():
        for process in leftovers:
            with suppress(psutil.NoSuchProcess):
                process.kill()
