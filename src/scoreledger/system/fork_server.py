"""Forks a reaper for each order that comes on its stdin:  fork_server.py [SCRIPT]

A fork takes a tenth of the time that a new interpreter does. Only the fork reads the order, so
nothing of one command's environment is ever in another's memory. Each order is acknowledged with
the reaper's pid. It runs as a script, with the standard library alone, and ends when its stdin is
closed.
"""

import gc
import importlib.util
import marshal
import os
import signal
import socket
import sys
from contextlib import suppress
from types import ModuleType

# An order's own socket, and then its command's stdin, stdout and stderr.
_DESCRIPTORS = 4


def _load(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _fill(reaper: ModuleType, script: ModuleType | None, line: int, *streams: int) -> None:
    """Down the line go an errno, which is 0 once the command is sure to start, and an exit code."""
    os.setsid()
    os.set_inheritable(line, False)
    for target, stream in enumerate(streams):
        os.dup2(stream, target)
        os.close(stream)
    with open(line, "rb", closefd=False) as orders:
        words, folder, env, grace_sec, leads = marshal.load(orders)
    try:
        os.chdir(folder)
    except OSError as error:
        os.write(line, bytes([error.errno or 1]))
        return
    os.write(line, b"\0")

    def work() -> None:
        os.close(line)
        os.environ.clear()
        os.environb.update(env)
        command = list(map(os.fsdecode, words))
        if script is None or command[0] != script.__file__:
            reaper.execute(command)
        else:
            sys.argv[:] = command
            reaper.name_process(script.PROCESS_NAME)
            script.main(*command[1:])

    os.write(line, bytes([reaper.supervise(work, lambda: os.read(line, 1), grace_sec, leads)]))


def _serve(script_path: str = "") -> None:
    reaper = _load(os.path.join(os.path.dirname(__file__), "reaper.py"))
    script = _load(script_path) if script_path else None
    reaper.name_process("fork-server")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    gc.freeze()  # or else a collection in a fork would copy every page
    orders = socket.socket(fileno=0)
    while (order := socket.recv_fds(orders, 1, _DESCRIPTORS))[0]:
        descriptors, pid = order[1], 0
        with suppress(OSError):  # the caller sees its line close
            if len(descriptors) == _DESCRIPTORS and (pid := os.fork()) == 0:
                try:
                    orders.detach()
                    _fill(reaper, script, *descriptors)
                finally:
                    os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
        orders.sendall(pid.to_bytes(4))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
