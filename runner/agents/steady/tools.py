"""The model's tools: their arguments, and what each does in the sandbox.

Once the model has edited source or run tests, `finish` needs a verification command. steady runs it
again with `pipefail`, and it must exit with 0. A command that cannot fail, such as `echo ok` or
`… || true`, is refused. The files that the model promises must exist. The gate cannot tell whether
a check is a good one, and the model may always finish by admitting failure.
"""

import asyncio
import inspect
import json
import posixpath
import re
import secrets
import shlex
import tempfile
from hashlib import sha256
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple

import msgspec
from harbor.environments.base import BaseEnvironment
from msgspec import Meta

from scoreledger.runner.agents.steady.conversation import Message, cut_middle
from scoreledger.runner.agents.steady.journal import Journal
from scoreledger.runner.agents.steady.options import SteadyOptions

_SCRATCH = "/tmp/.steady"
_BEGAN = f"{_SCRATCH}-began"
_INLINE_BYTES = 32_768  # Modal allows a command 65,536, with what its environment adds
_MAX_CHANGED_FILES = 6

type _Path = Annotated[str, Meta(min_length=1, max_length=4096)]
type _Seconds = Annotated[
    float, Meta(ge=0, description="Seconds before it is killed; 0 is the default.")
]
# For the finish check: an agent that has edited source or run tests must give a real check.
_SOURCE = (
    r"(\.(py|pyx|ipynb|[cm]?[jt]sx?|c|cc|cpp|cu|h|hpp|rs|go|java|kt|scala|cs|swift|rb|php|pl|lua|r"
    r"|jl|hs|ml|ex|erl|zig|sh|bash|sql|v|lean|wat|asm|s)|Makefile|Dockerfile|CMakeLists\.txt)"
)
_SOURCE_FILE = re.compile(rf"(?i){_SOURCE}$")
_EDIT = re.compile(
    r"\b(sed|perl)\s+(-\w+\s+)*(-\w*i|--in-place)|\bgit\s+(apply|am)\b|\bpatch\s+[-<]"
    rf"""|(>|\btee\s+(-a\s+)?|\bopen\()\s*[^\s>]{{0,300}}(?i:{_SOURCE})(?=["']?(\s|$|;|&)|["'],\s*["'][wa])"""
)
_TEST = re.compile(
    r"\b(pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest)\b|\btests?\.sh\b"
    r"|\b(npm|yarn|pnpm|cargo|go|mvn|gradlew?|make|dotnet|mix|swift)\s+(run\s+)?(test|check)\b"
)
_NO_CHECK = re.compile(r"|:|true|/bin/true|exit 0|pwd|ls|(echo|printf|cd|sleep)\b[^|]*")
_PROGRAMS = {"python": "python3", "javascript": "node", "bash": "bash"}
_MAX_SUBMISSION_BYTES = 2**30


# Each tool is the type of its arguments. The model reads their docstrings.
class ToolCall(msgspec.Struct, forbid_unknown_fields=True):
    NAME: ClassVar[str]
    CHANGES_FILES: ClassVar[bool] = False


class RunCommand(ToolCall):
    """Run a bash command, and get its output and exit code."""

    NAME, CHANGES_FILES = "run_command", True
    command: str
    timeout_sec: _Seconds = 0


class RunCode(ToolCall):
    """Run a program that is not kept, and get its output and exit code."""

    NAME, CHANGES_FILES = "run_code", True
    code: str
    language: Literal["python", "javascript", "bash"] = "python"
    timeout_sec: _Seconds = 0


class ReadFile(ToolCall):
    """Read some lines of a text file."""

    NAME = "read_file"
    path: _Path
    first_line: Annotated[int, Meta(ge=1, le=10**9)] = 1
    lines: Annotated[int, Meta(ge=1, le=10**9)] = 400


class WriteFile(ToolCall):
    """Create or replace a text file, with any folders above it."""

    NAME, CHANGES_FILES = "write_file", True
    path: _Path
    content: str


class Submit(ToolCall):
    """Send a file to the judge, and get its score."""

    NAME = "submit"
    path: _Path


class Finish(ToolCall):
    """End the task. Say honestly whether you succeeded."""

    NAME = "finish"
    summary: str = ""
    succeeded: bool = True
    outputs: Annotated[list[_Path], Meta(description="The files that you promise.")] = []
    verification_command: Annotated[
        str, Meta(description="A bash command that exits with 0 only if your work is right.")
    ] = ""


class ToolResult(NamedTuple):
    output: str
    failed: bool = False
    finishes: bool = False


class Tools:
    def __init__(
        self, options: SteadyOptions, shell: "Shell", journal: Journal, *, can_submit: bool
    ) -> None:
        self.offered: list[type[ToolCall]] = [RunCommand, RunCode, ReadFile, WriteFile]
        self.offered += [Submit, Finish] if can_submit else [Finish]
        self._options = options
        self._shell = shell
        self._journal = journal

    async def use(self, call: ToolCall, label: str) -> ToolResult:
        """`label` names the call, and is the same if a resume repeats it."""
        match call:
            case RunCommand():
                return await self._run(call.command, "bash", call.timeout_sec, label)
            case RunCode():
                return await self._run(call.code, _PROGRAMS[call.language], call.timeout_sec, label)
            case ReadFile():
                return await self._read(call)
            case WriteFile():
                code, text = await self._shell.write(call.path, call.content.encode(), label)
                return ToolResult(text, True) if code else ToolResult(f"Wrote {call.path}.")
            case Submit():
                return await self._submit(call.path, label)
        assert isinstance(call, Finish)
        if objection := await self._check_claim(call, label):
            return ToolResult(objection, failed=True)
        return ToolResult("Finished.", finishes=True)

    async def _run(self, script: str, program: str, asked_sec: float, label: str) -> ToolResult:
        seconds = asked_sec or self._options.command_timeout_sec
        code, text = await self._shell.run(script, seconds, label, program)
        ending = f"exit code {code}"
        if code is None:
            ending = f"killed after {seconds:g} seconds; give a timeout_sec, or use the background"
        return ToolResult(f"{text.rstrip()}\n[{ending}]".lstrip("\n"), failed=code != 0)

    async def _read(self, call: ReadFile) -> ToolResult:
        name, most = shlex.quote(call.path), self._options.max_output_chars
        lines = f"tail -n +{call.first_line} < {name} | head -n {call.lines} | head -c {most + 1}"
        code, text = await self._shell.exec(f"test -f {name} && wc -l < {name} && {lines}")
        if code:
            return ToolResult(f"{call.path} is not a file that you can read. {text}".strip(), True)
        total, _, shown = text.partition("\n")
        if len(shown.encode()) > most:
            shown = shown[: shown.rfind("\n") + 1] or f"{shown}\n[this line is cut]"
        last = call.first_line + shown.count("\n") - 1
        if total.strip().isdecimal() and last < int(total):
            shown += f"\n[lines {call.first_line} to {last} of {int(total)}]"
        return ToolResult(shown or "[no such lines]")

    async def _submit(self, path: str, label: str) -> ToolResult:
        assert self._journal.runner is not None
        content = await self._shell.read(path, _MAX_SUBMISSION_BYTES, label)
        if isinstance(content, str):
            return ToolResult(content, failed=True)
        key = f"steady-{label}-{sha256(content).hexdigest()}"
        answer = await self._journal.runner.submit(content, key)
        text = cut_middle(json.dumps(answer, ensure_ascii=False), self._options.max_output_chars)
        return ToolResult(text, failed="error" in answer)

    async def _check_claim(self, claim: Finish, label: str) -> str | None:
        """Returns why this claim of success is refused, if it is."""
        if not claim.succeeded:
            return None
        if not self._options.finish_gate:
            self._journal.record("verification.passed", checked=[])
            return None
        reasons = await self._check_command(claim.verification_command, label)
        # After the command, which may be what makes them.
        if missing := [path for path in claim.outputs if not await self._shell.is_file(path)]:
            reasons["outputs"] = f"You promised these, and they are not files: {', '.join(missing)}"
        if reasons:
            self._journal.record("verification.failed", missing=list(reasons), reasons=reasons)
            heading = "Not finished. Mend this, then call finish again."
            return "\n".join([heading, *reasons.values()])
        checked = [*claim.outputs, *filter(None, [claim.verification_command])]
        self._journal.record("verification.passed", checked=checked)
        return None

    async def _check_command(self, command: str, label: str) -> dict[str, str]:
        if cannot_fail(command):
            if not (self._journal.conversation.progress.is_coding or command.strip()):
                return {}
            problem = "Give a verification_command that ends with a test, and fails if that does."
            return {"verification_command": problem}
        self._journal.record("verification.rerun", command=command)
        await self._journal.flush()
        seconds = self._options.verification_timeout_sec
        # Or else `pytest | tail` would pass whatever the tests do.
        code, text = await self._shell.run(f"set -o pipefail\n{command}", seconds, label)
        if code == 0:
            return {}
        how = f"ran for over {seconds:g} seconds" if code is None else f"exited with {code}"
        return {"verification_command": f"Your verification_command {how}:\n{text}"}


def tool_definition(kind: type[ToolCall]) -> Message:
    _, components = msgspec.json.schema_components([kind])
    schema = components[kind.__name__]
    for field in schema["properties"].values():
        field.setdefault("type", "string")  # of an enum; some providers insist
    parameters = {key: schema[key] for key in ("type", "properties", "required")}
    function = {"name": kind.NAME, "description": inspect.getdoc(kind), "parameters": parameters}
    return {"type": "function", "function": function}


def read_call(function: Message, kinds: list[type[ToolCall]]) -> ToolCall | str:
    """Returns the call, or what is wrong with it."""
    name, by_name = function["name"], {kind.NAME: kind for kind in kinds}
    if name not in by_name:
        return f"There is no tool {name}. Use one of {', '.join(by_name)}."
    if "\\u0000" in function["arguments"].replace("\\\\", ""):
        return "Not run: an argument holds a NUL character. Write such a file with run_code."
    try:
        given = msgspec.json.decode(function["arguments"])
        if "not_json" in given:
            return "Not run: the arguments are not a valid JSON object."
        # Models often send null for what they leave out, and numbers in quotes.
        known = {key: value for key, value in given.items() if value is not None}
        return msgspec.convert(known, by_name[name], strict=False)
    except (ValueError, RecursionError) as error:
        return f"Not run: {error}."


def is_coding(call: ToolCall | str) -> bool:
    """Whether it edits source or runs tests."""
    if isinstance(call, WriteFile):
        return bool(_SOURCE_FILE.search(call.path))
    if isinstance(call, RunCommand | RunCode):
        text = call.command if isinstance(call, RunCommand) else call.code
        return bool(_EDIT.search(text) or _TEST.search(text))
    return False


def cannot_fail(command: str) -> bool:
    """A shell exits as its last command does, so only that one counts."""
    lines = [line for line in command.split("\n") if not line.lstrip().startswith("#")]
    stops_at_failure = re.search(r"\bset -\w*e", command)
    separators = r"\|\|" if stops_at_failure else r"[;\n]|\|\|"
    last = re.split(separators, "\n".join(lines).strip().rstrip(";"))[-1]
    parts = re.split(r"[;\n]|&&", last)
    return all(_NO_CHECK.fullmatch(part.strip()) for part in parts)


class _Output(NamedTuple):
    exit_code: int | None  # None where its time ran out
    text: str


class Shell:
    """Commands and files in the sandbox. It needs bash and the core utilities there."""

    def __init__(self, environment: BaseEnvironment, max_chars: int) -> None:
        self._environment = environment
        self._half = max_chars // 2

    async def begin(self) -> None:
        """Files count as changed from the next tick of the file system's clock."""
        self._folder = (await self.exec(f"touch {_BEGAN}; sleep 0.02; pwd")).text.strip()

    def relative_path(self, path: str) -> str:
        """The path relative to the working directory, if it is inside."""
        whole = posixpath.normpath(posixpath.join(self._folder, path))
        return whole.removeprefix(f"{self._folder.rstrip('/')}/")

    async def run(
        self, script: str, timeout_sec: float, label: str, program: str = "bash"
    ) -> _Output:
        """Sends the output to a file, which survives a timeout and blocks no background job."""
        path = f"{_SCRATCH}-{label}"
        if program == "bash" and _fits(shlex.quote(script)):
            command = f"bash -c {shlex.quote(script)}"
        else:
            await self._upload(script.encode(), f"{path}.in")
            # From standard input, a script imports what is in the working directory.
            command = f"bash {path}.in" if program == "bash" else f"{program} - < {path}.in"
        running = f"({command}) </dev/null >{path}.out 2>&1; code=$?"
        printing = self._print_clipped(f"{path}.out")
        try:
            async with asyncio.timeout(timeout_sec):
                return await self.exec(f"{running}; {printing}; exit $code")
        except TimeoutError:
            return _Output(None, (await self.exec(printing)).text)

    async def exec(self, command: str) -> _Output:
        """Runs one of our own commands, with no timeout and no limit on output."""
        if not _fits(command):
            await self._upload(command.encode(), path := f"{_SCRATCH}-{secrets.token_hex(4)}.sh")
            command = f". {path}"
        result = await self._environment.exec(command)
        return _Output(result.return_code, (result.stdout or "") + (result.stderr or ""))

    async def write(self, path: str, content: bytes, label: str) -> _Output:
        """Writes as the agent's user, and keeps the mode of an existing file."""
        await self._upload(content, copy := f"{_SCRATCH}-{label}.in")
        folder = shlex.quote(posixpath.dirname(path) or ".")
        return await self.exec(f"mkdir -p -- {folder} && cat {copy} > {shlex.quote(path)}")

    async def read(self, path: str, most_bytes: int, label: str) -> bytes | str:
        """Returns the file's content, or why it cannot be read."""
        name, copy = shlex.quote(path), f"{_SCRATCH}-{label}.in"
        copied = await self.exec(f"test -f {name} && head -c {most_bytes + 1} < {name} > {copy}")
        if copied.exit_code:
            return f"{path} is not a file that you can read. {copied.text}".strip()
        with tempfile.TemporaryDirectory() as folder:
            await self._environment.download_file(copy, Path(folder, "file"))
            content = Path(folder, "file").read_bytes()
        await self.exec(f"rm -f {copy}")
        return content if len(content) <= most_bytes else f"{path} is over {most_bytes:,} bytes."

    async def is_file(self, path: str) -> bool:
        return not (await self.exec(f"test -f {shlex.quote(path)}")).exit_code

    async def changed_files(self) -> list[str]:
        """Lists a few changed files in the working directory."""
        skipped = r"\( -name .git -o -name __pycache__ -o -path ./tmp -o -path ./logs \) -prune"
        search = f"find . -xdev {skipped} -o -type f -newer {_BEGAN} -print 2>/dev/null"
        found = await self.exec(f"{search} | head -n {_MAX_CHANGED_FILES}")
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
