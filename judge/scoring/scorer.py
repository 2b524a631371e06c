"""A task's scorer in a warm process of its own, under limits on time and memory."""

import asyncio
import re
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from scoreledger.files import remove_folder
from scoreledger.judge.scoring.sandboxes import SCORERS, Sandbox
from scoreledger.lab.masked_logs import MaskedLog
from scoreledger.ledger.events import Notes, ScorerError
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.trees.task_from_trees import TaskFiles
from scoreledger.system import docker_engine
from scoreledger.system.docker_engine import EngineError
from scoreledger.system.process_launcher import ProcessTree

if TYPE_CHECKING:
    from psutil import Process

_MAX_ANSWER_BYTES = 2**18
# A kill from outside says nothing about the submission, so one death is not yet a verdict.
_RUNS_BEFORE_CRASH = 3
_KILLED = "exit code 137"

# All that the agent learns of a failure. An exception's text might hold hidden data.
_REASONS: dict[ScorerError, str] = {
    "timeout": "not scored: the scorer ran out of time",
    "memory": "not scored: the scorer ran out of memory",
    "exception": "not scored: the scorer raised an error",
    "crash": "not scored: the scorer crashed",
    "bad_result": "not scored: the scorer gave no finite reward",
}

_BUSY_SEC = 0.05  # between polls of a scorer's memory, so a quick submission costs none
_IDLE_SEC = 1.0
_POLLS_PER_LISTING = 4

# When the machine's processes were listed, and each one's children. All scorers share it.
_listing: tuple[float, dict[int, list["Process"]]] = (float("-inf"), {})


class Judgement(NamedTuple):
    """What a scorer made of one submission. Once it is logged, it is a verdict or a grade."""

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


class _Running(NamedTuple):
    tree: ProcessTree
    answers: asyncio.StreamReader
    requests: asyncio.StreamWriter
    memory: "_MemoryWatch | None"

    @property
    def is_out_of_memory(self) -> bool:
        return self.memory is not None and self.memory.is_exceeded


_decode_answer = msgspec.json.Decoder(_Answer).decode


@asynccontextmanager
async def open_scorer(
    files: TaskFiles, sandbox: Sandbox, script: str, output: Path
) -> AsyncIterator["Scorer"]:
    """Opens a scorer on fresh files from the log, which no earlier scorer has touched."""
    try:
        await files.restore(sandbox.folder / "task")
        async with Scorer(sandbox, script, output) as scorer:
            yield scorer
    finally:
        remove_folder(sandbox.folder)


class Scorer:
    """A process that dies or overruns a limit is replaced for the next submission."""

    def __init__(self, sandbox: Sandbox, script: str, output: Path) -> None:
        self.obstacle: str | None = None  # why it did not start at first
        self._sandbox = sandbox
        self._script = script
        name = PurePosixPath(sandbox.rules.artifact or "").name
        self._submission = name if name.strip(".") else "submission"
        self._rules = sandbox.rules
        self._output_path = output
        self._output: MaskedLog | None = None
        self._process: _Running | None = None

    @property
    def runtime(self) -> str:
        return self._sandbox.runtime()

    async def __aenter__(self) -> "Scorer":
        try:
            await self._warm_process()
        except EngineError as error:  # it is tried again with the first submission
            self.obstacle = str(error)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._stop_process()
        finally:
            if self._output:
                await self._output.close()

    async def judge(self, content: bytes) -> Judgement:
        for _ in range(_RUNS_BEFORE_CRASH):
            answer = await self._ask(content)
            if answer.error in ("timeout", "memory", "crash"):
                await self._stop_process()
            if answer.error != "crash":
                break
        if self._sandbox.limits_memory and (answer.error, answer.detail) == ("crash", _KILLED):
            answer = _Answer(error="memory")  # nothing else kills it every time
        await _mask(answer)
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
        if self._process and self._process.is_out_of_memory:  # through no fault of this submission
            await self._stop_process()
        try:
            process = await self._warm_process()
        except EngineError as error:
            if why := await asyncio.to_thread(docker_engine.why_unavailable, with_compose=False):
                # That says nothing of the submission, which stays owed a verdict.
                raise EngineError(f"nothing can be scored, since {why}: fix that first") from error
            return _Answer(error="crash", detail=str(error))
        request = self._sandbox.request_for(self._submission, content)
        try:
            async with asyncio.timeout(self._rules.scorer_timeout_sec):
                if not process.requests.is_closing():
                    process.requests.write(request)
                with process.memory or nullcontext():
                    return _decode_answer(await process.answers.readline())
        except TimeoutError:
            return _Answer(error="timeout")
        except (ValueError, ConnectionError):
            if process.is_out_of_memory:
                return _Answer(error="memory")
            return _Answer(error="crash", detail=f"exit code {await self._stop_process()}")

    async def _warm_process(self) -> _Running:
        if self._process:
            return self._process
        try:
            self._process = process = await self._start_process()
            await self._sandbox.wait_until_started(process.answers)
        except BaseException:
            await self._stop_process()
            raise
        return process

    async def _start_process(self) -> _Running:
        self._output = self._output or MaskedLog(self._output_path, Mask())
        self._sandbox.request_for(self._submission, b"")  # a sandbox may mount its folder
        command = await self._sandbox.command(self._script, self._submission)
        ours, theirs = socket.socketpair()
        with theirs:
            streams = await asyncio.open_unix_connection(sock=ours, limit=_MAX_ANSWER_BYTES)
            tree = SCORERS.start(
                command,
                grace_sec=0,
                cwd=self._sandbox.folder / "task",
                env=self._sandbox.environment(),
                stdin=theirs,
                stdout=theirs,
                stderr=self._output.pipe,
            )
        if self._sandbox.limits_memory:
            return _Running(tree, *streams, None)
        return _Running(tree, *streams, _MemoryWatch(tree, self._rules.scorer_memory_mb))

    async def _stop_process(self) -> int | None:
        process, self._process = self._process, None
        exit_code = None
        if process:
            if process.memory:
                process.memory.close()
            try:
                exit_code = await process.tree.stop()
            finally:
                process.requests.close()
        with suppress(EngineError):
            await self._sandbox.clean_up()
        return exit_code


async def _mask(answer: _Answer) -> None:
    """Masks everything but the `reason`, which the agent may need unchanged."""
    unseen = [answer.diagnostics, answer.detail]
    if re.search(rb'"[,}\]]', msgspec.json.encode(unseen)):  # most hold no text, and need no rules
        masked = await asyncio.to_thread(Mask().for_records.over_json, unseen)
        answer.diagnostics, answer.detail = masked


class _MemoryWatch:
    """Ends a scorer whose processes use more memory than its task allows.

    A resource limit cannot do that. Linux counts what is only reserved, of which OpenBLAS takes
    tens of megabytes for each core, and macOS refuses the limit. As a context manager, it polls
    more often: the scorer is at work on a submission.
    """

    def __init__(self, tree: ProcessTree, megabytes: int) -> None:
        self.is_exceeded = False
        self._tree = tree
        self._limit = megabytes * 2**20
        self._busy = asyncio.Event()
        self._task = asyncio.create_task(self._watch())

    def __enter__(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_BUSY_SEC, self._busy.set)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._busy.clear()

    def close(self) -> None:
        self._task.cancel()

    async def _watch(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._busy.wait(), _IDLE_SEC)
            if await asyncio.to_thread(self._is_over, self._busy.is_set()):
                self.is_exceeded = True
                await self._tree.stop()
                return
            await asyncio.sleep(_BUSY_SEC)

    def _is_over(self, is_busy: bool) -> bool:
        max_age = _POLLS_PER_LISTING * (_BUSY_SEC if is_busy else _IDLE_SEC)
        processes = _descendants(self._tree.reaper_pid, max_age)
        sizes = list(map(_resident, processes))
        if max(sizes, default=0) > self._limit:
            return True
        if sum(sizes) <= self._limit or sum(map(_proportional, processes)) <= self._limit:
            return False
        time.sleep(_BUSY_SEC)  # between vfork and exec, a child shows all of its parent's memory
        return sum(map(_proportional, processes)) > self._limit


def _descendants(pid: int, max_age_sec: float) -> list["Process"]:
    import psutil

    global _listing
    if time.monotonic() - _listing[0] > max_age_sec:
        children = defaultdict(list)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                children[process.ppid()].append(process)
        _listing = time.monotonic(), children
    unvisited = dict(_listing[1])
    found = [*unvisited.pop(pid, ())]
    for process in found:
        found += unvisited.pop(process.pid, ())
    return found


def _resident(process: "Process") -> int:
    import psutil

    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _proportional(process: "Process") -> int:
    """Pages that forks have in common count once, where the system tells which they are."""
    import psutil

    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return getattr(memory, "pss", memory.uss)
    return _resident(process)
