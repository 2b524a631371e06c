"""Runs a shell command on this machine as the agent."""

import asyncio
import os
import re
from contextlib import suppress
from pathlib import Path

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.causes import Cause
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.host.process_tree import ProcessTree
from scoreledger.runner.agent.description import Agent
from scoreledger.runner.agent.secrets import Scrubber
from scoreledger.runner.agent.variables import RESERVED, WORK_DIR
from scoreledger.runner.executors.base import Executor, Launch
from scoreledger.runner.task.folder import Task

GRACE_SEC = 2.0  # between SIGTERM and SIGKILL
_TEMPORARY_FAILURE = 75  # EX_TEMPFAIL in sysexits.h
_COULD_NOT_START = (126, 127)
_TAIL_BYTES = 2000
# Only the last lines of a failed agent's stderr are matched. A bare 429 may be the judge's.
_PROVIDER_ERROR = re.compile(
    r"(RateLimit|APIConnection|APITimeout|InternalServer|ServiceUnavailable|Overloaded)Error"
    r"|(?i:rate.limit(_error|_exceeded| exceeded| reached)|insufficient.(quota|credits?|balance)"
    r"|credit balance is too low|usage limit reached|overloaded_error|Error code: (402|429|5\d\d)"
    r"|LLM stream produced no chunk)"
)


class LocalExecutor(Executor):
    """Runs the agent's `command` with no sandbox, so its results have the isolation `none`."""

    name = "local"
    isolation = "none"
    evidence = "judged"
    default_agent_name = "local-command"

    def check(self, task: Task, agent: Agent) -> None:
        if not agent.launcher.command.strip():
            raise InputError('a local run needs a command, such as --command "python agent.py"')
        if task.rules is None:
            raise InputError(
                f"{task.name} has no scorer for the judge, so it cannot run locally: add "
                "tests/score.py and a [metadata.scoreledger] table to its task.toml"
            )
        for requirement in task.rules.packages:
            if not _is_installed(requirement.partition("==")[0]):
                raise InputError(f"{task.name}'s scorer needs a package: pip install {requirement}")

    async def run(self, launch: Launch) -> Ending:
        launcher = launch.launcher
        launch.logs.mkdir(parents=True, exist_ok=True)
        with (
            (launch.logs / "stdout.log").open("ab") as stdout,
            (launch.logs / "stderr.log").open("a+b") as stderr,
        ):
            start = stderr.tell()
            tree = await ProcessTree.start(
                ["/bin/sh", "-c", launcher.command],
                GRACE_SEC,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=launcher.folder,
                env=_inherited_environment() | launcher.env | launch.env,
            )
            try:
                exit_code = await tree.process.wait()
            finally:
                await tree.stop()
            if exit_code == 0:
                return Ending("completed", 0)
            stderr.seek(max(start, stderr.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = stderr.read().decode(errors="replace").strip()
        detail = Scrubber(launcher.env).text(tail) or None
        return Ending(_cause(exit_code, tail), exit_code, "NonZeroAgentExitCodeError", detail)

    async def stop_leftovers(self, work_folder: Path) -> None:
        # A dead runner's agent ends by itself. A frozen one's goes on, and would write here.
        await asyncio.to_thread(_kill_agents_working_in, str(work_folder))


def _cause(exit_code: int, stderr_tail: str) -> Cause:
    last_lines = "\n".join(stderr_tail.splitlines()[-3:])
    if exit_code == _TEMPORARY_FAILURE or _PROVIDER_ERROR.search(last_lines):
        return "provider"
    return "environment" if exit_code in _COULD_NOT_START else "agent_crash"


def _inherited_environment() -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in RESERVED}
    # A proxy would not find the gateway, and must not see its token.
    direct = env.get("no_proxy") or env.get("NO_PROXY")
    if direct != "*":
        env["no_proxy"] = env["NO_PROXY"] = ",".join(filter(None, (direct, "127.0.0.1")))
    return env


def _kill_agents_working_in(work_folder: str) -> None:
    import psutil

    def find() -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(WORK_DIR) == work_folder
            and process.pid != os.getpid()
        ]

    while leftovers := find():
        for process in leftovers:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _is_installed(package: str) -> bool:
    from importlib import metadata

    return any(True for _ in metadata.distributions(name=package))
