"""Hosts one scorer:  scorer_process.py SCRIPT SUBMISSION MEMORY_MB [sandboxed | container]

For each line on stdin it grades the file SUBMISSION and prints one line of JSON. In a container it
first prints an empty line, and each request is a length, after which come the submission's bytes.
It runs as a script, with the standard library alone, so that nothing of the judge's is within
reach. A task's image may have a Python as old as 3.8.
"""

from __future__ import annotations

import importlib.util
import json
import math
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

PROCESS_NAME = "scorer"
_MAX_TEXT_CHARS = 4096
_MAX_DIAGNOSTICS_BYTES = 64 * 2**10
_MAX_DEPTH = 16
_PIECE_BYTES = 2**20
_SET_INTERFACE_FLAGS = 0x8914
_INTERFACE_UP = 1


def _peak_memory() -> int:
    """The most bytes that this process, or a child that has ended, ever had resident."""
    import resource

    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(who).ru_maxrss for who in whose)
    return peak if sys.platform == "darwin" else peak * 1024


def _leave_network() -> None:
    """Keeps only a loopback of its own, where the kernel lets this user have one."""
    if sys.platform != "linux" or not hasattr(os, "unshare"):  # before Python 3.12
        return
    import _socket
    import fcntl

    user, group = os.getuid(), os.getgid()
    with suppress(OSError):
        try:
            os.unshare(os.CLONE_NEWNET)
        except PermissionError:
            os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        request = b"lo".ljust(16, b"\0") + _INTERFACE_UP.to_bytes(2, sys.byteorder)
        handle = _socket.socket()
        fcntl.ioctl(handle.fileno(), _SET_INTERFACE_FLAGS, request.ljust(40, b"\0"))
        handle.close()


def _end_with(requests: BinaryIO) -> None:
    """Ends this process with the judge. Nothing else can: a container outlives a killed judge."""
    import select
    import signal

    scorer = os.getpid()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    if os.fork() == 0:  # twice, since a scorer may wait for all its children
        watch = select.poll()
        watch.register(requests, select.POLLHUP)
        watch.poll()
        os.kill(scorer, signal.SIGKILL)
    os._exit(0)


def _receive(requests: BinaryIO, size: int, submission: Path) -> None:
    """Leaves nothing else in its folder: bytecode cached there could stand in for the content."""
    import shutil

    for path in submission.parent.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
    with submission.open("xb") as file:
        for start in range(0, size, _PIECE_BYTES):
            file.write(requests.read(min(_PIECE_BYTES, size - start)))


def _load(script: Path) -> Callable[[Path], object]:
    sys.path.insert(0, str(script.parent))
    spec = importlib.util.spec_from_file_location(script.stem, script)
    assert spec is not None and spec.loader is not None
    module = sys.modules[script.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    grade: Callable[[Path], object] = module.grade
    return grade


def _score(value: Any) -> float | None:
    is_boolean = type(value).__name__.startswith("bool")  # NumPy's too
    if is_boolean or not hasattr(value, "__float__"):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        return float(value) if math.isfinite(value) else None
    return None


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()


def _plain(value: Any, depth: int = 0) -> object:
    """The nearest thing to `value` that strict JSON can hold."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if depth < _MAX_DEPTH and isinstance(value, Mapping):
        return {_text(key): _plain(item, depth + 1) for key, item in value.items()}
    if depth < _MAX_DEPTH and isinstance(value, (list, tuple)):
        return [_plain(item, depth + 1) for item in value]
    return _score(value) if hasattr(value, "__float__") else _text(value)


def _answer(result: object) -> dict[str, object]:
    score = _score(result.get("reward")) if isinstance(result, Mapping) else None
    if score is None or not isinstance(result, Mapping):
        detail = f"grade() must return a dict with a finite number as its reward, not {result!r}"
        return {"error": "bad_result", "detail": _text(detail[:_MAX_TEXT_CHARS])}
    valid = _plain(result.get("valid"))
    extra = {key: item for key, item in result.items() if key not in ("reward", "reason", "valid")}
    diagnostics = _plain(extra)
    if len(json.dumps(diagnostics)) > _MAX_DIAGNOSTICS_BYTES:
        diagnostics = {"dropped": f"the diagnostics were over {_MAX_DIAGNOSTICS_BYTES:,} bytes"}
    return {
        "score": score,
        "valid": valid if isinstance(valid, bool) else None,
        "reason": _text(result.get("reason") or "")[:_MAX_TEXT_CHARS],
        "diagnostics": diagnostics,
    }


def _failure(error: BaseException) -> dict[str, object]:
    import traceback

    if isinstance(error, MemoryError):
        return {"error": "memory"}
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    detail = "".join(lines).replace(os.getcwd() + os.sep, "")
    return {"error": "exception", "detail": _text(detail[-_MAX_TEXT_CHARS:])}


def main(script: str, submission: str, memory_mb: str, place: str = "") -> None:
    import resource

    # The scorer and its children get harmless standard streams, so a print cannot forge an answer.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A peak outlasts exec, so it may be that of whatever started this process.
    most_memory = max(int(memory_mb) * 2**20, _peak_memory())
    os.cpu_count = lambda: 1  # what PYTHON_CPU_COUNT does from Python 3.13 on
    if not place:
        _leave_network()
    elif place == "container":
        _end_with(requests)
        print(file=answers, flush=True)
    grade = None
    with suppress(BaseException):  # it is tried again, and reported, with the first submission
        grade = _load(Path(script))
    for request in requests:
        if request.strip():
            _receive(requests, int(request), Path(submission))
        try:
            grade = grade or _load(Path(script))
            answer = _answer(grade(Path(submission)))
        except BaseException as error:
            answer = _failure(error)
        if _peak_memory() > most_memory:  # the judge's polling may miss a short peak
            answer = {"error": "memory"}
        answers.write(json.dumps(answer) + "\n")
        answers.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
