"""Runs a command and leaves none of its descendants behind, even if the caller is killed.

    reaper.py pipe DESCRIPTOR GRACE_SEC COMMAND...   until the pipe's other end closes
    reaper.py leader DESCRIPTOR GRACE_SEC COMMAND... likewise, for one that ends its own children
    reaper.py lock PATH GRACE_SEC COMMAND...         until nobody else holds the lock

It runs as a script for every agent and scorer, so it imports only what starts fast.
"""

import _thread
import os
import signal
import sys
import time

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_COMMAND_NOT_FOUND = 127


def reaper_command(watch: str, target: object, grace_sec: float, command: list[str]) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, watch, str(target), str(grace_sec), *command]


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _spawn(command: list[str]) -> int:
    child = os.fork()
    if child:
        return child
    try:
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.execvp(command[0], command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_COMMAND_NOT_FOUND)


def _stop_when_released(watch: str, target: str) -> None:
    try:
        if watch != "lock":
            os.read(int(target), 1)
        else:
            import fcntl

            fcntl.flock(os.open(target, os.O_RDWR), fcntl.LOCK_EX)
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


def _signal_tree(child: int, signum: int) -> None:
    # Without /proc only the process group can be found.
    for pid in _descendants() if sys.platform == "linux" else [-child]:
        try:
            os.kill(pid, signum)
        except (ProcessLookupError, PermissionError):
            continue


def _reap(statuses: dict[int, int], child: int) -> bool:
    """Collects the processes that have ended, and says whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                statuses[child] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def main(watch: str, target: str, grace_sec: str, *command: str) -> int:
    wakers = {signal.SIGCHLD, signal.SIGTERM}
    signal.signal(signal.SIGCHLD, lambda *_: None)  # macOS drops a signal that has no handler
    signal.pthread_sigmask(signal.SIG_BLOCK, wakers)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, so none escapes by daemonising
    if watch != "lock":
        os.set_inheritable(int(target), False)
    child = _spawn(list(command))
    _thread.start_new_thread(_stop_when_released, (watch, target))

    statuses: dict[int, int] = {}
    while not statuses and signal.sigwait(wakers) == signal.SIGCHLD:
        _reap(statuses, child)

    kill_at = time.monotonic() + float(grace_sec)
    if watch == "leader":
        if not statuses:
            os.kill(child, signal.SIGTERM)
        while _reap(statuses, child) and not statuses and time.monotonic() < kill_at:
            time.sleep(0.01)
        kill_at = time.monotonic()
    if _reap(statuses, child) or sys.platform != "linux":
        _signal_tree(child, signal.SIGTERM)
    while _reap(statuses, child) and time.monotonic() < kill_at + 10:
        if time.monotonic() >= kill_at:
            _signal_tree(child, signal.SIGKILL)
        time.sleep(0.002)
    status = statuses.get(child, -signal.SIGKILL)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
