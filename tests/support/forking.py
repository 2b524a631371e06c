"""Starts the command line as a fork of a process that has most of its modules loaded already.

Each command is still a process of its own. Importing everything anew for each of some 600 commands
would take a third of the suite's time.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import sys

_context = multiprocessing.get_context("forkserver")
_LIBRARIES = (
    *("aiohttp.web", "rich.live", "typer"),
    *("harbor.models.trial.config", "harbor.environments.base"),
)
_OUR_MODULES = (
    *("cli.execution", "cli.flags", "cli.resumption", "cli.auditing", "cli.bundling", "api.as_of"),
    *("runner.executors.choice", "runner.executors.harbor", "runner.executors.local"),
    *("runner.sweep_file", "lab.verify", "ledger.bundle.reader"),
)
# None of them loads DuckDB, which does not survive a fork.
_context.set_forkserver_preload(
    [*_LIBRARIES, *(f"scoreledger.{name}" for name in _OUR_MODULES), "tests.support.secret_rules"]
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
