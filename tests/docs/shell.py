"""A bash that stays open for a page, so that its variables and its folder last."""

import contextlib
import os
import shlex
import signal
import subprocess
from unittest.mock import patch

from typer.testing import CliRunner

from scoreledger.cli.app import app
from tests.support.dashboard import Dashboard
from tests.support.forking import start_command
from tests.support.processes import until

# `scoreledger` asks the test to run the command line, which is faster than loading it anew.
# That has no standard input, so a command that reads `-` starts in the usual way.
_PRELUDE = r"""
set -uo pipefail
exec 9<&0 8>&1
scoreledger() {
    if [[ " $* " == *" - "* ]]; then command scoreledger "$@"; return; fi
    local code
    env -0 > "$exchange/env"
    printf '%s\0' "$PWD" "$@" > "$exchange/words"
    echo asks >&8
    read -r code <&9
    cat "$exchange/out"
    cat "$exchange/err" >&2
    return "$code"
}
"""
# Most of what these cost is loading DuckDB, which a fork cannot inherit.
_QUERIES = [[name] for name in ("report", "sql", "failures", "compare", "status", "export")]


class Shell:
    def __init__(self, folder, env, exchange):
        exchange.mkdir()
        self._exchange = exchange
        self._bash = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._send(f"exchange={shlex.quote(str(exchange))}{_PRELUDE}")

    def run(self, command):
        """What it printed. It must exit with 0."""
        printed = self._exchange / "printed"
        self._send(f'{{ {command}\n}} < /dev/null > "$exchange/printed" 2>&1; echo $?')
        while (answer := self._bash.stdout.readline().strip()) == "asks":
            self._send(self._answer())
        said = printed.read_text()
        assert answer == "0" and "Traceback" not in said, f"{command}\nexit code {answer}\n{said}"
        return said

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._bash.pid, signal.SIGKILL)
        self._bash.communicate()

    def _send(self, text):
        print(text, file=self._bash.stdin, flush=True)

    def _answer(self):
        folder, *words = self._fields("words")
        env = dict(field.split("=", 1) for field in self._fields("env"))
        out, err = self._exchange / "out", self._exchange / "err"
        if words[:1] in _QUERIES:
            return _in_this_process(words, folder, env, out, err)
        process = start_command(words, folder, env, out, err)
        try:
            if _runs_until_ctrl_c(words):
                until(lambda: out.read_text().endswith("\n") or not process.is_alive())
                assert process.is_alive(), err.read_text()
                if words[0] == "view":
                    Dashboard(out.read_text().strip()).get()
                os.kill(process.pid, signal.SIGINT)
            process.join()
        finally:
            process.kill()
        return process.exitcode

    def _fields(self, name):
        return (self._exchange / name).read_text().split("\0")[:-1]


def _in_this_process(words, folder, env, out, err):
    with contextlib.chdir(folder), patch.dict(os.environ, env, clear=True):
        result = CliRunner().invoke(app, words, catch_exceptions=False)
    out.write_text(result.stdout)
    err.write_text(result.stderr)
    return result.exit_code


def _runs_until_ctrl_c(words):
    return "--help" not in words and (words[:1] == ["view"] or "--follow" in words)
