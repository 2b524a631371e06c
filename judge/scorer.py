"""A task's scorer in a warm process of its own, under limits on time and memory."""

import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec

from scoreledger.judge.cells import SCORERS, Cell
from scoreledger.ledger.events import Notes, ScorerError
from scoreledger.ledger.host.docker_engine import EngineError
from scoreledger.ledger.host.process_tree import ProcessTree
from scoreledger.ledger.trees.removal import remove_folder

_MAX_ANSWER_BYTES = 2**18
# A worker killed from outside says nothing about the submission, so its death is not yet a verdict.
_RUNS_BEFORE_CRASH = 3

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


class _Worker(NamedTuple):
    tree: ProcessTree
    answers: asyncio.StreamReader
    requests: asyncio.StreamWriter


_decode_answer = msgspec.json.Decoder(_Answer).decode


class Scorer:
    def __init__(self, cell: Cell, script: str, log: Path) -> None:
        self.runtime = cell.runtime()
        self._cell = cell
        self._script = script
        name = PurePosixPath(cell.rules.artifact or "").name
        self._submission = cell.folder / "in" / (name if name.strip(".") else "submission")
        self._rules = cell.rules
        self._log = log
        self._worker: _Worker | None = None

    async def __aenter__(self) -> "Scorer":
        with suppress(EngineError):  # it is tried again, and reported, with the first submission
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
        try:
            worker = await self._warm_worker()
        except EngineError as error:
            return _Answer(error="crash", detail=str(error))
        _write_alone(self._submission, content)
        try:
            async with asyncio.timeout(self._rules.scorer_timeout_sec):
                if not worker.requests.is_closing():
                    worker.requests.write(b"\n")
                return _decode_answer(await worker.answers.readline())
        except TimeoutError:
            return _Answer(error="timeout")
        except (ValueError, ConnectionError):
            return _Answer(error="crash", detail=f"exit code {await self._stop_worker()}")

    async def _warm_worker(self) -> _Worker:
        if self._worker is None:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            _write_alone(self._submission, b"")  # a sandbox mounts its folder
            command = await self._cell.command(self._script, self._submission.name)
            ours, theirs = socket.socketpair()
            with theirs, self._log.open("ab") as log:
                streams = await asyncio.open_unix_connection(sock=ours, limit=_MAX_ANSWER_BYTES)
                tree = SCORERS.start(
                    command,
                    grace_sec=0,
                    cwd=self._cell.folder / "task",
                    env=self._cell.environment(),
                    stdin=theirs,
                    stdout=theirs,
                    stderr=log,
                )
            self._worker = _Worker(tree, *streams)
        return self._worker

    async def _stop_worker(self) -> int | None:
        worker, self._worker = self._worker, None
        if worker is None:
            return None
        try:
            exit_code = await worker.tree.stop()
        finally:
            worker.requests.close()
        with suppress(EngineError):
            await self._cell.clear()
        return exit_code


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
