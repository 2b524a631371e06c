"""Runs CORAL as an agent. It needs the pinned release in this Python, and `codex` on the PATH."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from pathlib import Path

from examples.adapters import episode
from examples.adapters.codex import release
from examples.adapters.coral import workspace

PIN = "0.5.1"
_POLL_SEC = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=2, help="how many Codex agents there are")
    parser.add_argument("--file", default="solution.json", help="the file that is submitted")
    parser.add_argument("--check", action="store_true", help="only check the set-up")
    given = parser.parse_args()
    episode.require_package("coral", PIN)
    episode.require_settings()
    _require_programs()
    if given.agents < 1:
        episode.leave("--agents must be at least 1")
    if given.check:
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        arguments = workspace.prepare(Path(scratch), given.agents, given.file)
        _supervise(arguments, Path(scratch, "codex"))


def _require_programs() -> None:
    for program in ("git", "codex"):
        if not shutil.which(program):
            episode.leave(f"CORAL needs `{program}` on the PATH: install it")
    said = subprocess.run(["codex", "--version"], capture_output=True, text=True).stdout
    try:
        release.check_version(said.removeprefix("codex-cli").strip())
    except ValueError as error:
        episode.leave(str(error))


def _supervise(arguments: list[str], codex_home: Path) -> None:
    """CORAL has no budget of its own, and never ends by itself."""
    told_to_stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())
    earlier_logs = set(_logs())
    command = [sys.executable, "-u", "-m", "coral.cli", *arguments]
    coral = subprocess.Popen(command, cwd=workspace.home(), env=_variables(codex_home))
    try:
        while not told_to_stop.wait(_POLL_SEC):
            if episode.budget_is_over():
                return
            if failure := _outage([log for log in _logs() if log not in earlier_logs]):
                episode.leave(f"the model does not answer: {failure}", episode.PROVIDER_FAILED)
            if coral.poll() is not None:
                episode.leave(f"CORAL ended early, with exit code {coral.returncode}", 1)
    finally:
        coral.terminate()
        coral.wait()


def _variables(codex_home: Path) -> dict[str, str]:
    settings = [*release.SETTINGS, "allow_login_shell=false"]  # one would drop `coral` from PATH
    if url := os.environ.get("OPENAI_BASE_URL"):
        settings.append(f"openai_base_url={json.dumps(url)}")
    codex_home.mkdir()
    (codex_home / "config.toml").write_text("\n".join(settings))
    return os.environ | {
        "CODEX_HOME": str(codex_home),
        "CODEX_API_KEY": os.environ["OPENAI_API_KEY"],
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": str(episode.ROOT),  # for the grader
    }


def _logs() -> list[Path]:
    """One for each start of an agent, as AGENT.N.log."""
    logs = workspace.run_folder().glob(".coral/public/logs/agent-*.*.log")
    return sorted(logs, key=lambda log: int(log.suffixes[0][1:]))


def _outage(logs: list[Path]) -> str | None:
    """If every agent's latest turn has failed. CORAL would restart them until the time is up."""
    failure = None
    for log in {log.name.partition(".")[0]: log for log in logs}.values():
        last = log.read_text(errors="replace").rpartition("\n")[0].rpartition("\n")[2]
        if not last.startswith('{"type":"turn.failed"'):
            return None
        failure = json.loads(last)["error"]["message"]
    return failure


if __name__ == "__main__":
    main()
