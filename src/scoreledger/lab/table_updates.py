"""Keeps a lab's cache current while this process writes, so that no reader has much to replay.

A child process does the work, and if it fails the next reader does. The log's size is read from
the checkpoint file.
"""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scoreledger.errors import ScoreledgerError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.trusted_folders import is_trusted

# An update is due whenever the log has passed a multiple of this, by one command or by many.
EVENTS_PER_UPDATE = 5000
PAUSE_SEC = 30.0  # between updates, since each has a fixed cost of about a second
_NICENESS = 10


class _Updater:
    def __init__(self, lab: LabFolder) -> None:
        self.users = 0
        self._lab = lab
        self._size_at_start = self._size_at_update = _log_size(lab)
        self._is_ending = threading.Event()
        self._is_cancelled = False
        self._child: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._is_ending.set()
        self._thread.join()
        if _is_due(self._size_at_start, _log_size(self._lab)):
            self._update(niceness=0)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._is_ending.set()
        if child := self._child:
            child.kill()
        self._thread.join()

    def _follow(self) -> None:
        while not self._is_ending.wait(PAUSE_SEC):
            if _is_due(self._size_at_update, size := _log_size(self._lab)):
                self._size_at_update = size
                self._update(_NICENESS)

    def _update(self, niceness: int) -> None:
        if not is_trusted(self._lab):
            return
        module = "scoreledger.projections.updater"
        with (
            suppress(OSError),
            tempfile.TemporaryDirectory(prefix="scoreledger-update-") as scratch,
            (self._lab.run / "updater.log").open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-P", "-m", module, self._lab.root, scratch, str(niceness)],
                stdin=subprocess.PIPE,  # it ends when this is closed
                stdout=log,
                stderr=log,
                process_group=0,  # out of reach of Ctrl-C. A session would void its niceness.
            ) as self._child,
        ):
            try:
                if not self._is_cancelled:
                    self._child.wait()
            finally:
                self._child.kill()


_updaters: dict[LabFolder, _Updater] = {}
_updaters_lock = threading.Lock()


@contextmanager
def keeping_tables_current(lab: LabFolder) -> Iterator[None]:
    """Overlapping blocks, as in a loop of `lab.run`, are one. An error skips the last update."""
    if not lab.needs_trust:  # it is temporary, or at a URL
        yield
        return
    with _updaters_lock:
        updater = _updaters[lab] = _updaters.get(lab) or _Updater(lab)
        updater.users += 1
    has_succeeded = False
    try:
        yield
        has_succeeded = True
    finally:
        with _updaters_lock:
            updater.users -= 1
            if is_last := not updater.users:
                del _updaters[lab]
        if is_last:
            try:
                if has_succeeded:
                    updater.finish()
            finally:
                updater.cancel()


def _is_due(earlier_size: int, size: int) -> bool:
    return size // EVENTS_PER_UPDATE > earlier_size // EVENTS_PER_UPDATE


def _log_size(lab: LabFolder) -> int:
    with suppress(OSError, ScoreledgerError):  # whoever reads the log names the damage
        if note := lab.read_checkpoint():
            return note.checkpoint.size
    return 0
