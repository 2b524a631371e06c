"""Runs a command and leaves none of its descendants behind, even if the caller is killed.

As a script, it runs one until nobody else holds a lock:  reaper.py LOCK GRACE_SEC COMMAND...
It is loaded outside its package, so it imports only the standard library.
"""

import _thread
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_COMMAND_NOT_FOUND = 127
_KILL_WAIT_SEC = 10.0
_USUAL_DEATH_SEC = 0.02


def while_locked(lock: os.PathLike[str], grace_sec: float, command: list[str]) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, os.fspath(lock), str(grace_sec), *command]


def name_process(name: str) -> None:
    """For `top` and `ps -e`: a fork has the command line of its parent."""
    _prctl(_PR_SET_NAME, name.encode())


def _prctl(option: int, value: int | bytes) -> None:
    if sys.platform == "linux":
        import ctypes

        argument = ctypes.c_ulong(value) if isinstance(value, int) else value
        ctypes.pythonapi.prctl(option, argument, 0, 0, 0)  # the process's own symbols, with libc's


def execute(command: Sequence[str], env: Mapping[bytes, bytes]) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), env)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(_COMMAND_NOT_FOUND)


def _fork(work: Callable[[], None]) -> int:
    if child := os.fork():
        return child
    try:
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        work()
        os._exit(0)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)


def _stop_after(released: Callable[[], object]) -> None:
    try:
        released()
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        children.setdefault(parent, []).append(int(pid))
    found = [os.getpid()]
    for ancestor in found:
        found.extend(children.pop(ancestor, []))
    return found[1:]


class _Tree:
    def __init__(self, child: int) -> None:
        self.status: int | None = None  # of the child, once it has ended
        self._child = child

    def reap(self) -> bool:
        """Collects the processes that have ended, and says whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._child:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def end_child(self, signum: int, patience_sec: float) -> None:
        if self.status is None:
            os.kill(self._child, signum)
        began = time.monotonic()
        while self.reap() and self.status is None:
            if (waited := time.monotonic() - began) >= patience_sec:
                return
            time.sleep(min(0.0005 + waited / 4, 0.01))

    def end_all(self, grace_sec: float) -> None:
        kill_at = time.monotonic() + grace_sec
        if self.reap() or sys.platform != "linux":
            self._signal(signal.SIGTERM)
        while self.reap() and time.monotonic() < kill_at + _KILL_WAIT_SEC:
            if time.monotonic() >= kill_at:
                self._signal(signal.SIGKILL)
            time.sleep(0.002)

    def _signal(self, signum: int) -> None:
        # Without /proc only the process group can be found.
        for pid in _descendants() if sys.platform == "linux" else [-self._child]:
            try:
                os.kill(pid, signum)
            except (ProcessLookupError, PermissionError):
                continue


def supervise(
    work: Callable[[], None], released: Callable[[], object], grace_sec: float, leads: bool = False
) -> int:
    """Does `work` in a child until it ends or `released` returns. Gives a shell's exit code."""
    wakers = {signal.SIGCHLD, signal.SIGTERM}
    signal.signal(signal.SIGCHLD, lambda *_: None)  # macOS drops a signal that has no handler
    signal.pthread_sigmask(signal.SIG_BLOCK, wakers)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, so none escapes by daemonising
    name_process("reaper")
    tree = _Tree(_fork(work))
    _thread.start_new_thread(_stop_after, (released,))
    while tree.status is None and signal.sigwait(wakers) == signal.SIGCHLD:
        tree.reap()

    if leads:
        tree.end_child(signal.SIGTERM, grace_sec)
    elif not grace_sec:  # most have no descendants, and to look for them takes longer
        tree.end_child(signal.SIGKILL, _USUAL_DEATH_SEC)
    tree.end_all(0 if leads else grace_sec)
    status = -signal.SIGKILL if tree.status is None else tree.status
    return status if status >= 0 else 128 - status


def _main(lock: str, grace_sec: str, *command: str) -> int:
    import fcntl

    def released() -> None:
        fcntl.flock(os.open(lock, os.O_RDWR), fcntl.LOCK_EX)

    return supervise(lambda: execute(command, os.environb), released, float(grace_sec))


if __name__ == "__main__":
    os._exit(_main(*sys.argv[1:]))
