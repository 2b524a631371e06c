"""Takes the sandbox away from an agent that has been stopped.

Harbor only cancels the agent's task. Its running command would continue, spending tokens and
changing files while its work is graded, and so would an agent that catches the cancellation or
blocks.
"""

import asyncio
import secrets
import signal
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult

from scoreledger.runner.harbor.protocol import INTERRUPT

_MARKER = "SCORELEDGER_COMMAND"
_TRIAL = secrets.token_hex(8)
TRIAL_MARKER = f"{_MARKER}={_TRIAL}"  # in the variables of all this trial's commands
_KILL_SEC = 8
_UNWIND_SEC = 1.0
_CLEAN_UP_SEC = 60.0
# Of the processes with the marker, those in the oldest one's group. A server that the agent has
# sent to the background has a group of its own, and stays for the verifier.
_KILL = r"""
found=$(for p in $(grep -las {marker} /proc/[0-9]*/environ | cut -d/ -f3); do
    set -- $(sed 's/.*) //' /proc/$p/stat); echo "${{20}} $3 $p"
done | sort -n)
set -- $found
kill -KILL $(echo "$found" | grep " $2 " | cut -d' ' -f3)
"""


class AgentRun:
    """One run of the agent's code, with all that it starts."""

    def __init__(self, work: Coroutine[Any, Any, None], *, may_clean_up: bool) -> None:
        self.is_stopped = self.is_abandoned = self.was_interrupted = False
        self.may_clean_up = may_clean_up
        self.never = asyncio.Event()
        self.calls: set[asyncio.Future[Any]] = set()
        token = _current.set(self)
        self.task = asyncio.create_task(work)
        _current.reset(token)

    async def stop(self) -> None:
        """Cancels the run, and gives it a while to unwind. After that its calls never return."""
        self.is_stopped, calls = True, list(self.calls)
        for running in (*calls, self.task):
            running.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await asyncio.wait([self.task], timeout=_CLEAN_UP_SEC if self.may_clean_up else _UNWIND_SEC)
        self.is_abandoned = True
        _abandoned.append(self)
        if self.task.done() and not self.task.cancelled():
            self.task.exception()  # seen, so that asyncio does not print it


_current: ContextVar[AgentRun | None] = ContextVar("run", default=None)
# Kept alive: collecting one would wake its code with GeneratorExit, outside its context.
_abandoned: list[AgentRun] = []
may_act = asyncio.Event()  # clear while a snapshot has paused the sandbox
may_act.set()


def install(environment: BaseEnvironment, *, kills_cancelled_commands: bool) -> None:
    """Wraps the environment's methods. Calls from outside an `AgentRun` pass as they are."""
    signal.signal(INTERRUPT, _interrupt)
    if not kills_cancelled_commands:
        setattr(environment, "exec", _killing_on_cancel(environment.exec))  # noqa: B010
    for name in ("exec", "upload_file", "upload_dir"):
        setattr(environment, name, guarded(getattr(environment, name)))


def _interrupt(*_: object) -> None:
    """The runner's signal that the budget is spent, for a process whose event loop is blocked."""
    if run := _current.get():
        run.is_stopped = run.was_interrupted = True
        raise asyncio.CancelledError


def guarded[**P, T](act: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Wraps something that an agent may do only while it runs."""

    async def if_allowed(*arguments: P.args, **named: P.kwargs) -> T:
        if (run := _current.get()) is None:
            return await act(*arguments, **named)
        await may_act.wait()
        if run.is_abandoned:
            await run.never.wait()
        if run.is_stopped and not run.may_clean_up:
            await asyncio.sleep(0.01)
            raise asyncio.CancelledError

        async def unguarded() -> T:
            _current.set(None)
            return await act(*arguments, **named)

        run.calls.add(call := asyncio.create_task(unguarded()))
        call.add_done_callback(run.calls.discard)
        # Shielded, so that a second cancellation does not cut short the killing of its command.
        try:
            return await asyncio.shield(call)
        except asyncio.CancelledError:
            if not call.cancelling():
                call.cancel()
            await asyncio.wait([call])
            raise

    return if_allowed


def _killing_on_cancel(
    run: Callable[..., Awaitable[ExecResult]],
) -> Callable[..., Awaitable[ExecResult]]:
    async def marked(
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        *more: Any,
        **named: Any,
    ) -> ExecResult:
        name = _TRIAL + secrets.token_hex(8)
        try:
            return await run(command, cwd, (env or {}) | {_MARKER: name}, *more, **named)
        except asyncio.CancelledError:
            # As the same user, since no other may read a process's variables.
            kill = run(_KILL.format(marker=f"{_MARKER}={name}"), user=named.get("user"))
            with suppress(Exception):
                await asyncio.wait_for(kill, _KILL_SEC)
            raise

    return marked
