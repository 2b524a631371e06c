"""Commands and files in the sandbox. It needs bash and the core utilities there."""

import asyncio
import posixpath
import secrets
import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple

from harbor.environments.base import BaseEnvironment

_SCRATCH = "/tmp/.steady"
_BEGAN = f"{_SCRATCH}-began"
_INLINE_BYTES = 32_768  # Modal allows a command 65,536, with what its environment adds
_MOST_FILES = 6


class Output(NamedTuple):
    exit_code: int | None  # None where its time ran out
    text: str


class Shell:
    def __init__(self, environment: BaseEnvironment, max_chars: int) -> None:
        self._environment = environment
        self._half = max_chars // 2

    async def begin(self) -> None:
        """Files count as changed from the next tick of the file system's clock."""
        self._folder = (await self.quick(f"touch {_BEGAN}; sleep 0.02; pwd")).text.strip()

    def shortest(self, path: str) -> str:
        """From the working directory, if it lies there."""
        whole = posixpath.normpath(posixpath.join(self._folder, path))
        return whole.removeprefix(f"{self._folder.rstrip('/')}/")

    async def run(
        self, script: str, timeout_sec: float, label: str, program: str = "bash"
    ) -> Output:
        """Its output goes to a file, which outlasts a timeout and holds up no background job."""
        path = f"{_SCRATCH}-{label}"
        if program == "bash" and _fits(shlex.quote(script)):
            command = f"bash -c {shlex.quote(script)}"
        else:
            await self._upload(script.encode(), f"{path}.in")
            # From standard input, a script imports what is in the working directory.
            command = f"bash {path}.in" if program == "bash" else f"{program} - < {path}.in"
        running = f"({command}) </dev/null >{path}.out 2>&1; code=$?"
        try:
            async with asyncio.timeout(timeout_sec):
                return await self.quick(
                    f"{running}; {self._print_clipped(f'{path}.out')}; exit $code"
                )
        except TimeoutError:
            return Output(None, (await self.quick(self._print_clipped(f"{path}.out"))).text)

    async def quick(self, command: str) -> Output:
        """For our own commands, which need no timeout and no limit on output."""
        if not _fits(command):
            await self._upload(command.encode(), path := f"{_SCRATCH}-{secrets.token_hex(4)}.sh")
            command = f". {path}"
        result = await self._environment.exec(command)
        return Output(result.return_code, (result.stdout or "") + (result.stderr or ""))

    async def write(self, path: str, content: bytes, label: str) -> Output:
        """As the agent's user, and keeping the mode of a file that is there."""
        await self._upload(content, copy := f"{_SCRATCH}-{label}.in")
        folder = shlex.quote(posixpath.dirname(path) or ".")
        return await self.quick(f"mkdir -p -- {folder} && cat {copy} > {shlex.quote(path)}")

    async def read(self, path: str, most_bytes: int, label: str) -> bytes | str:
        """Its content, or why there is none."""
        name, copy = shlex.quote(path), f"{_SCRATCH}-{label}.in"
        copied = await self.quick(f"test -f {name} && head -c {most_bytes + 1} < {name} > {copy}")
        if copied.exit_code:
            return f"{path} is not a file that you can read. {copied.text}".strip()
        with tempfile.TemporaryDirectory() as folder:
            await self._environment.download_file(copy, Path(folder, "file"))
            content = Path(folder, "file").read_bytes()
        await self.quick(f"rm -f {copy}")
        return content if len(content) <= most_bytes else f"{path} is over {most_bytes:,} bytes."

    async def changed_files(self) -> list[str]:
        """A few of them, in the working directory."""
        skipped = r"\( -name .git -o -name __pycache__ -o -path ./tmp -o -path ./logs \) -prune"
        search = f"find . -xdev {skipped} -o -type f -newer {_BEGAN} -print 2>/dev/null"
        found = await self.quick(f"{search} | head -n {_MOST_FILES}")
        return sorted(line.removeprefix("./") for line in found.text.splitlines())

    def _print_clipped(self, path: str) -> str:
        cut = f"$((size - {2 * self._half})) bytes cut; all of it is in {path}"
        return (
            f"size=$(wc -c < {path}); if [ $size -le {2 * self._half} ]; then cat {path}; else "
            f'head -c {self._half} {path}; printf "\\n[{cut}]\\n"; tail -c {self._half} {path}; fi'
        )

    async def _upload(self, content: bytes, path: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "file")).write_bytes(content)
            file.chmod(0o644)
            await self._environment.upload_file(file, path)


def _fits(command: str) -> bool:
    """An environment may quote it for `su` and again for Compose, which multiplies its quotes."""
    return len(shlex.quote(shlex.quote(command)).encode()) <= _INLINE_BYTES
