"""Forks a reaper for each request that comes on its stdin:  fork_server.py [SCRIPT]

A fork takes a tenth of the time that a new interpreter does. Only the fork reads the request, so
nothing of one command's environment is ever in another's memory. Each request is acknowledged with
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

# A request's own socket, and then its command's stdin, stdout and stderr.
_DESCRIPTORS = 4


def _load(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _run_request(
    reaper: ModuleType, script: ModuleType | None, channel: int, *streams: int
) -> None:
    """Sends an errno, which is 0 once the command is sure to start, and then its exit code."""
    os.setsid()
    os.set_inheritable(channel, False)
    for target, stream in enumerate(streams):
        os.dup2(stream, target)
        os.close(stream)
    with open(channel, "rb", closefd=False) as requests:
        words, folder, env, grace_sec, leads = marshal.load(requests)
    try:
        os.chdir(folder)
    except OSError as error:
        os.write(channel, bytes([error.errno or 1]))
        return
    os.write(channel, b"\0")

    def work() -> None:
        os.close(channel)
        command = list(map(os.fsdecode, words))
        if script is None or command[0] != script.__file__:
            reaper.execute(command, env)
        else:
            os.environ.clear()
            os.environb.update(env)
            sys.argv[:] = command
            reaper.name_process(script.PROCESS_NAME)
            script.main(*command[1:])

    os.write(
        channel, bytes([reaper.supervise(work, lambda: os.read(channel, 1), grace_sec, leads)])
    )


def _serve(script_path: str = "") -> None:
    reaper = _load(os.path.join(os.path.dirname(__file__), "reaper.py"))
    script = _load(script_path) if script_path else None
    reaper.name_process("fork-server")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leaves no zombies
    gc.freeze()  # or else a collection in a fork would copy every page
    requests = socket.socket(fileno=0)
    while (request := socket.recv_fds(requests, 1, _DESCRIPTORS))[0]:
        descriptors, pid = request[1], 0
        with suppress(OSError):  # the caller sees its channel close
            if len(descriptors) == _DESCRIPTORS and (pid := os.fork()) == 0:
                try:
                    requests.detach()
                    _run_request(reaper, script, *descriptors)
                finally:
                    os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
        requests.sendall(pid.to_bytes(4))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
