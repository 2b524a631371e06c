"""The processes that this one has started, at any remove. A crash test signals no others."""

import ctypes
import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.forking import start_fork_server
from tests.support.processes import role_of

_PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def descendants():
    """Those that start within the block. None outlives it."""
    start_fork_server()
    _adopt_orphans(True)  # or else a killed runner's judge and server would pass to init
    started = Descendants()
    try:
        yield started
    finally:
        started.kill_all()
        _adopt_orphans(False)


def _adopt_orphans(adopts):
    assert ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopts), 0, 0, 0) == 0


class Descendants:
    """psutil sends a signal by id, and only if the process with that id is still the same one."""

    def __init__(self):
        self._older = set(psutil.Process().children(recursive=True))
        self._killed = set()

    def running(self):
        found = []
        for process in set(psutil.Process().children(recursive=True)) - self._older:
            with suppress(psutil.NoSuchProcess, ChildProcessError):
                process.info = process.as_dict(["cmdline", "name", "status", "ppid"])
                if process.info["status"] != psutil.STATUS_ZOMBIE:
                    found.append(process)
                elif process.info["ppid"] == os.getpid():
                    os.waitpid(process.pid, os.WNOHANG)
        return sorted(found, key=lambda process: process.pid)

    def with_id(self, pid):
        return next((process for process in self.running() if process.pid == pid), None)

    def find(self, role):
        """The oldest, since a fork looks like its parent until it has started its own work."""
        alive = (process for process in self.running() if process not in self._killed)
        return next((process for process in alive if role_of(process) == role), None)

    def kill(self, process):
        """Whether it was still there."""
        self._killed.add(process)
        return _send(process, signal.SIGKILL)

    def stop_all(self):
        for process in self.running():
            _send(process, signal.SIGSTOP)

    def kill_all(self):
        while left := self.running():
            for process in left:
                self.kill(process)
            time.sleep(0.005)

    def leftovers(self, patience_sec=20):
        """The commands of those that do not leave by themselves."""
        deadline = time.monotonic() + patience_sec
        while (left := self.running()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return [process.info["cmdline"] for process in left]


def is_at_work(process):
    """Whether one of its threads is running, is ready to, or waits for the disk."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{process.pid}/task").iterdir():
            if (thread / "stat").read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D"):
                return True
    return False


def _send(process, number):
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)
        return True
    return False
