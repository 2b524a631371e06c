"""A process that concurrent commands share, started by the first and gone after the last.

Each user holds a shared lock on the service's `users` file. The service waits for the exclusive
lock on it, and keeps that while it shuts down, so a newcomer waits and then starts a new one.
"""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scoreledger.errors import StoreError
from scoreledger.system import locks

_MAX_FAILED_STARTS = 8
_EXIT_WAIT_SEC = 15.0


class SharedService:
    def __init__(self, name: str, run: Path, lock: Path, command: Callable[[], list[str]]) -> None:
        self.name = name
        self.users = run / f"{name}.users"
        self.log = run / f"{name}.log"
        self._lock = lock
        self._command = command
        self._starts_without_answer = 0

    def has_users(self) -> bool:
        return not locks.is_free(self.users) and locks.is_free(self.users, shared=True)

    def is_running(self) -> bool:
        return not locks.is_free(self._lock)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The last user waits for the service to exit, so the folder is then safe to move."""
        try:
            with locks.holding(self.users, shared=True):
                yield
        finally:
            deadline = time.monotonic() + _EXIT_WAIT_SEC
            while self.is_running() and not self.has_users() and time.monotonic() < deadline:
                time.sleep(0.003)

    def ensure_running(self) -> None:
        """Starts the service unless it runs. The process inherits the lock that says so."""
        descriptor = locks.acquire(self._lock, wait=False)
        if descriptor is None:
            return
        try:
            self._start(descriptor)
        finally:
            os.close(descriptor)

    def stand_in(self) -> bool:
        """Keeps the service from starting until this process ends. Returns False if it runs."""
        return locks.acquire(self._lock, wait=False) is not None

    def answered(self) -> None:
        """Notes that the service has answered, so its last start did not fail."""
        self._starts_without_answer = 0

    def _start(self, lock: int) -> None:
        self._starts_without_answer += 1
        if self._starts_without_answer > _MAX_FAILED_STARTS:
            self.answered()
            last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StoreError(f"the lab's {self.name} does not start: {last_line} (see {self.log})")
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
