"""Ends a scorer whose processes use more memory than its task allows.

A resource limit cannot do that. Linux counts what is only reserved, of which OpenBLAS takes tens
of megabytes for each core, and macOS refuses the limit.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from scoreledger.system.processes import ProcessTree

if TYPE_CHECKING:
    from psutil import Process

_BUSY_SEC = 0.05  # between polls, so a quick submission costs none
_IDLE_SEC = 1.0
_POLLS_PER_LISTING = 4

# When the machine's processes were listed, and each one's children. All scorers share it.
_listing: tuple[float, dict[int, list["Process"]]] = (float("-inf"), {})


class MemoryWatch:
    """As a context, it polls more often: the scorer is at work on a submission."""

    def __init__(self, tree: ProcessTree, megabytes: int) -> None:
        self.is_exceeded = False
        self._tree = tree
        self._limit = megabytes * 2**20
        self._busy = asyncio.Event()
        self._task = asyncio.create_task(self._watch())

    def __enter__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_BUSY_SEC, self._busy.set)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._busy.clear()

    def close(self) -> None:
        self._task.cancel()

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._busy.wait(), _IDLE_SEC)
            if await asyncio.to_thread(self._is_over, self._busy.is_set()):
                self.is_exceeded = True
                await self._tree.stop()
                return
            await asyncio.sleep(_BUSY_SEC)

    def _is_over(self, is_busy: bool) -> bool:
        max_age = _POLLS_PER_LISTING * (_BUSY_SEC if is_busy else _IDLE_SEC)
        processes = _descendants(self._tree.reaper_pid, max_age)
        sizes = list(map(_resident, processes))
        if max(sizes, default=0) > self._limit:
            return True
        if sum(sizes) <= self._limit or sum(map(_proportional, processes)) <= self._limit:
            return False
        time.sleep(_BUSY_SEC)  # between vfork and exec, a child shows all of its parent's memory
        return sum(map(_proportional, processes)) > self._limit


def _descendants(pid: int, max_age_sec: float) -> list["Process"]:
    import psutil

    global _listing
    if time.monotonic() - _listing[0] > max_age_sec:
        children = defaultdict(list)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                children[process.ppid()].append(process)
        _listing = time.monotonic(), children
    unvisited = dict(_listing[1])
    found = [*unvisited.pop(pid, ())]
    for process in found:
        found += unvisited.pop(process.pid, ())
    return found


def _resident(process: "Process") -> int:
    import psutil

    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _proportional(process: "Process") -> int:
    """Pages that forks have in common count once, where the system tells which they are."""
    import psutil

    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return getattr(memory, "pss", memory.uss)
    return _resident(process)
