"""A task's scorer in a warm process of its own, under limits on time and memory."""

import asyncio
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec

from scoreledger.ledger.events import Notes, ScorerError
from scoreledger.ledger.host.process_tree import ProcessTree
from scoreledger.ledger.spec import Rules
from scoreledger.ledger.trees.removal import remove_folder

_WORKER = Path(__file__).with_name("worker.py")
_MAX_ANSWER_BYTES = 2**18
# A worker killed from outside says nothing about the submission, so its death is not yet a verdict.
_RUNS_BEFORE_CRASH = 3
_INHERITED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")

# All that the agent learns of a failure. An exception's text might hold hidden data.
_REASONS: dict[ScorerError, str] = {
    "timeout": "not scored: the scorer ran out of time",
    "memory": "not scored: the scorer ran out of memory",
    "exception": "not scored: the scorer raised an error",
    "crash": "not scored: the scorer crashed",
    "bad_result": "not scored: the scorer gave no finite reward",
}


class Judgement(NamedTuple):
    score: float | None
    valid: bool
    error: ScorerError | None
    notes: Notes


class _Answer(msgspec.Struct):
    score: float | None = None
    valid: bool | None = None
    reason: str = ""
    diagnostics: dict[str, Any] = {}
    error: ScorerError | None = None
    detail: str | None = None


_decode_answer = msgspec.json.Decoder(_Answer).decode


class Scorer:
    """`folder` holds the task's files under task/, and is the scorer's to write in."""

    def __init__(self, folder: Path, script: str, rules: Rules, log: Path) -> None:
        self._folder = folder
        self._script = folder / "task" / script
        self._submission = (
            folder / "in" / (PurePosixPath(rules.artifact or "").name or "submission")
        )
        self._rules = rules
        self._log = log
        self._worker: ProcessTree | None = None

    async def __aenter__(self) -> "Scorer":
        await self._warm_worker()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop_worker()

    async def judge(self, content: bytes) -> Judgement:
        for _ in range(_RUNS_BEFORE_CRASH):
            answer = await self._ask(content)
            if answer.error in ("timeout", "memory", "crash"):
                await self._stop_worker()
            if answer.error != "crash":
                break
        if answer.error:
            return Judgement(
                None, False, answer.error, Notes(_REASONS[answer.error], {}, answer.detail)
            )
        valid = answer.valid
        if valid is None:
            # By convention an open-ended task rejects a submission with a zero and a reason.
            is_open_ended = self._rules.success_threshold is None
            valid = not (is_open_ended and answer.score == 0 and answer.reason)
        return Judgement(answer.score, valid, None, Notes(answer.reason, answer.diagnostics))

    async def _ask(self, content: bytes) -> _Answer:
        process = (await self._warm_worker()).process
        assert process.stdin and process.stdout
        _write_alone(self._submission, content)
        try:
            async with asyncio.timeout(self._rules.scorer_timeout_sec):
                if not process.stdin.is_closing():
                    process.stdin.write(b"\n")
                return _decode_answer(await process.stdout.readline())
        except TimeoutError:
            return _Answer(error="timeout")
        except ValueError:
            return _Answer(error="crash", detail=f"exit code {await self._stop_worker()}")

    async def _warm_worker(self) -> ProcessTree:
        if self._worker is None:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            arguments = map(str, (self._script, self._submission, self._rules.scorer_memory_mb))
            with self._log.open("ab") as log:
                self._worker = await ProcessTree.start(
                    [sys.executable, "-P", "-u", str(_WORKER), *arguments],
                    grace_sec=0,
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=log,
                    cwd=self._folder / "task",
                    env=self._environment(),
                    limit=_MAX_ANSWER_BYTES,
                )
        return self._worker

    def _environment(self) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        return inherited | {
            "HOME": str(self._folder),
            "TMPDIR": str(self._folder),
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
        }

    async def _stop_worker(self) -> int | None:
        worker, self._worker = self._worker, None
        return await worker.stop() if worker else None


def _write_alone(path: Path, content: bytes) -> None:
    """Leaves nothing else in its folder: bytecode cached there could stand in for the content."""
    with suppress(OSError):
        if os.listdir(path.parent) == [path.name]:
            # In place, because to make a file takes longer than a quick scorer does.
            with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file:
                file.write(content)
                file.truncate()
            return
    remove_folder(path.parent)
    path.parent.mkdir()
    path.write_bytes(content)


def describe_runtime(rules: Rules) -> str:
    """The interpreter that scorers run on, with its versions of the packages that a task names."""
    parts = [f"python=={platform.python_version()}"]
    for requirement in rules.packages:
        from importlib import metadata

        name = requirement.partition("==")[0]
        with suppress(metadata.PackageNotFoundError):
            parts.append(f"{name}=={metadata.version(name)}")
    return " ".join(parts)
