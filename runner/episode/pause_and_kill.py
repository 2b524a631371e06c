"""Finds, pauses and kills the processes of an episode on this machine."""

import asyncio
import os
import subprocess
import time
from collections.abc import AsyncIterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from scoreledger.runner.agents.environment_variables import WORK_DIR

if TYPE_CHECKING:
    import psutil

_STOP_TIMEOUT_SEC = 2.0  # for a process that is waiting for a disk
_NOT_RUNNING = ("stopped", "tracing-stop", "zombie", "dead")
# It acts at an empty line, or when the runner dies. Children continue before their parents.
_CONTINUE = 'while read -r pid && [ "$pid" ]; do all="$pid $all"; done; kill -CONT $all'


def _processes_working_in(work_folder: Path) -> "list[psutil.Process]":
    """Finds them by a variable that they all inherit."""
    import psutil

    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(WORK_DIR) == str(work_folder)
        and process.pid != os.getpid()
    ]


def kill_processes_working_in(work_folder: Path) -> None:
    """Kills the agent of a frozen runner. A dead runner's agent ends by itself."""
    import psutil

    while leftovers := _processes_working_in(work_folder):
        for process in leftovers:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@asynccontextmanager
async def paused(work_folder: Path, thread: Executor | None = None) -> AsyncIterator[None]:
    """Stops them for a snapshot. A shell continues them, so that happens even if we are killed."""
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _CONTINUE],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={},
        start_new_session=True,
    )
    assert watchdog.stdin is not None
    stopping = asyncio.get_running_loop().run_in_executor(
        thread, _stop, work_folder, watchdog.stdin
    )
    try:
        await asyncio.shield(stopping)
        yield
    finally:
        try:
            await asyncio.wait([stopping])
        finally:
            await asyncio.wait([stopping])
            watchdog.communicate(b"\n")


def _stop(work_folder: Path, watchdog: IO[bytes]) -> None:
    """Stops parents before children, or a shell would put the child in the background. A process
    that the agent had stopped stays stopped."""
    import psutil

    def state(process: psutil.Process) -> str:
        with suppress(psutil.Error):
            return str(process.status())
        return "dead"

    deadline = time.monotonic() + _STOP_TIMEOUT_SEC
    marked, reapers = _roots(work_folder)
    seen = set[psutil.Process]()
    while time.monotonic() < deadline:
        found = set(marked)
        for root in (*reapers, *marked):
            with suppress(psutil.Error):
                found.update(root.children(recursive=True))
        if not (new := found - seen):
            return
        seen |= new
        while running := {one.pid: one for one in new if state(one) not in _NOT_RUNNING}:
            for process in running.values():
                try:
                    if process.ppid() not in running or time.monotonic() > deadline:
                        watchdog.write(b"%d\n" % process.pid)
                        process.suspend()
                except psutil.Error:
                    new.discard(process)
            if time.monotonic() > deadline:
                return
            time.sleep(0.0005)


def _roots(work_folder: Path) -> "tuple[list[psutil.Process], list[psutil.Process]]":
    """The topmost of the processes that have the episode's variable, and the reapers that hold
    them. A reaper also holds those that have dropped the variable and left their parent."""
    import psutil

    marked = {process.pid: process for process in _processes_working_in(work_folder)}
    tops, reapers = [], set[psutil.Process]()
    for process in marked.values():
        with suppress(psutil.Error):
            if (parent := process.parent()) and parent.name() == "reaper":
                reapers.add(parent)
            elif not (parent and parent.pid in marked):
                tops.append(process)
    return tops, list(reapers)
