"""Starts the command line as a fork of a process that has its libraries loaded already.

Each command is still a process of its own, and loads scoreledger itself. Importing the libraries
anew for each of some 500 commands would take a quarter of the suite's time.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import sys

_context = multiprocessing.get_context("forkserver")
# DuckDB is not among them: it does not survive a fork.
_context.set_forkserver_preload(
    [
        *("aiohttp.web", "asyncio", "msgspec", "nacl.bindings", "nats", "psutil", "rich.live"),
        *("typer", "typer._adapters", "harbor.models.trial.config", "harbor.environments.base"),
    ]
)


def _run(arguments, folder, env, out, err):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate((os.devnull, out, err)):
        os.dup2(opened := os.open(path, os.O_RDWR), descriptor)
        os.close(opened)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv[1:] = arguments
    # A benchmark's main module is imported first, and brings these in under other variables.
    for name in [name for name in sys.modules if name.partition(".")[0] == "scoreledger"]:
        del sys.modules[name]
    try:
        runpy.run_module("scoreledger", run_name="__main__")
    finally:
        atexit._run_exitfuncs()


def start_command(arguments, folder, env, out, err):
    for path in (out, err):
        path.write_bytes(b"")
    process = _context.Process(target=_run, args=(list(map(str, arguments)), folder, env, out, err))
    process.start()
    return process
