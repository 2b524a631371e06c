"""Ends an agent's command when the agent is stopped.

Harbor only stops waiting for it, so in most environments claude-code would go on spending tokens,
and changing files, while its work is graded.
"""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult

_MARKER = "SCORELEDGER_COMMAND"
_PATIENCE_SEC = 8
# Of the processes with the marker, those in the oldest one's group. A server that the agent has
# sent to the background has a group of its own, and stays for the verifier.
_KILL = r"""
found=$(for p in $(grep -las {marker} /proc/[0-9]*/environ | cut -d/ -f3); do
    set -- $(sed 's/.*) //' /proc/$p/stat); echo "${{20}} $3 $p"
done | sort -n)
set -- $found
kill -KILL $(echo "$found" | grep " $2 " | cut -d' ' -f3)
"""
_is_agent = ContextVar("is_agent", default=False)


@contextmanager
def as_agent() -> Iterator[None]:
    token = _is_agent.set(True)
    try:
        yield
    finally:
        _is_agent.reset(token)


def end_cancelled_commands(environment: BaseEnvironment) -> None:
    run = environment.exec

    async def marked(
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        *more: Any,
        **named: Any,
    ) -> ExecResult:
        if not _is_agent.get():
            return await run(command, cwd, env, *more, **named)
        name = secrets.token_hex(8)
        try:
            return await run(command, cwd, (env or {}) | {_MARKER: name}, *more, **named)
        except asyncio.CancelledError:
            # As the same user, since no other may read a process's variables.
            kill = run(_KILL.format(marker=f"{_MARKER}={name}"), user=named.get("user"))
            with suppress(Exception):
                await asyncio.wait_for(kill, _PATIENCE_SEC)
            raise

    environment.exec = marked  # type: ignore[method-assign]
