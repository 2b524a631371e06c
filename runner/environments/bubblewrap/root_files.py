"""Reads and copies a root filesystem that a task or an agent may have changed."""

import asyncio
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from scoreledger.system import bubblewrap

COPY = "cp -a --reflink=auto --no-preserve=ownership . /to"


async def copy(source: Path, target: Path) -> None:
    target.mkdir()
    code, said = await run_confined(COPY, source, target)
    if code:
        raise RuntimeError(said.partition("\n")[0])


async def run_confined(script: str, source: Path, target: Path | None = None) -> tuple[int, str]:
    """Runs the script in a sandbox, so that no link of an agent's can lead to the host's files. Its
    one capability lets it read files that the agent has made unreadable."""
    process = await asyncio.create_subprocess_exec(
        *(*bubblewrap.bare_command(), "--cap-add", "CAP_DAC_OVERRIDE"),
        *("--bind", str(source), "/from", "--chdir", "/from"),
        *(("--bind", str(target), "/to") if target else ()),
        *("/bin/sh", "-c", script),
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=STDOUT,
        env={"PATH": "/usr/bin:/bin"},
        start_new_session=True,
    )
    said, _ = await process.communicate()
    return await process.wait(), said.decode(errors="replace")
