"""Keeps what an agent has installed, or changed outside its folders, for a resume.

It is not on the log: it may hold gigabytes, and keys. Where it cannot come back, a warning says so,
by which the try counts as restored in part.
"""

import asyncio
import re
import secrets
import shlex
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from harbor.environments.base import BaseEnvironment

_WAIT_SEC = 5.0  # after which the snapshot goes on, and so does the saving
_CHEAP_SEC = 1.0
_REST_PER_WORK = 10
# A change there is no reason to save: they are the kernel's, Harbor's and ours.
_FLEETING = (
    *("/dev", "/proc", "/sys", "/run", "/logs", "/tests", "/solution"),
    *("/tmp/.scoreledger*", "/tmp/.steady*"),
)

type Warn = Callable[[str, str], Awaitable[None]]


def folder_beside(work: Path) -> Path:
    return work.with_name("system")


class NotSavedError(Exception):
    pass


class SystemStore:
    """Where a sandbox's files are kept. This one keeps none, as for a cloud's sandbox."""

    prefix = ""  # of the names
    keeps_copies = False

    def __init__(self, environment: BaseEnvironment) -> None:
        self.environment = environment

    async def inspect(self, script: str) -> tuple[int, str]:
        """Runs it at the top of the sandbox's files. Gives its exit code and its output."""
        result = await self.environment.exec(script, cwd="/", user="root")
        return result.return_code, result.stdout or ""

    async def save(self, name: str) -> None:
        """In the place of an earlier one of that name. Raises NotSavedError."""

    async def start_from(self, name: str) -> bool:
        """Before the sandbox starts. False where there is none of that name."""
        return False


class SavedSystem:
    """`names` is the bookmark's list of the systems that may have been saved, the newest first.
    `folder` is the episode's own on this machine, and outlasts an epoch."""

    def __init__(
        self, store: SystemStore, folder: Path, owner: str, names: list[str], warn: Warn
    ) -> None:
        self.is_restored = False
        self._store = store
        self._outdated = folder / "outdated"  # there while a snapshot is ahead of what is saved
        self._prefix = f"{store.prefix}{owner}-"
        self._name = self._prefix + secrets.token_hex(4)
        self._names = names
        self._warn = warn
        self._ignored: Sequence[str] = ()
        self._since: str | None = None  # on the sandbox's clock
        self._saving: asyncio.Task[None] | None = None
        self._due = self._passed_over_at = 0.0

    async def restore(self) -> None:
        """Before the sandbox starts. A fork's list names another episode's systems."""
        for name in self._names:
            if name.startswith(self._prefix) and await self._store.start_from(name):
                self.is_restored = True
                if name != self._names[0] or self._outdated.exists():
                    text = "the agent's last changes outside its folders had not been saved"
                    await self._warn("saved_system_outdated", text)
                return
        if self._names:
            await self._warn(
                "saved_system_gone",
                "this sandbox does not have what the agent had installed or written elsewhere, so "
                "it goes on with its folders alone",
            )
        self._names.clear()

    async def watch(self, ignored: Sequence[str]) -> None:
        """From now on: what was installed until now would be installed again."""
        self._ignored = (*_FLEETING, *ignored)
        self._since, _ = await self._look()

    async def keep_up(self, *, may_rest: bool = True) -> None:
        """Where time presses: the agent's clock runs, or its runner is leaving."""
        if not self._store.keeps_copies and self._name in self._names:
            return  # it is known already that a resume would lose something
        is_idle = self._saving is None or self._saving.done()
        if is_idle and not (may_rest and time.monotonic() < self._due):
            self._saving = asyncio.create_task(self._save_if_changed())
            if (await asyncio.wait([self._saving], timeout=_WAIT_SEC))[1]:
                self._mark_outdated()
            return
        with suppress(Exception):  # the sandbox has died, which the agent hears of too
            if self._outdated.exists() or (await self._look())[1]:
                self._passed_over_at = time.monotonic()
                self._mark_outdated()

    async def save(self) -> None:
        await self.finish()
        await self.keep_up(may_rest=False)
        await self.finish()

    async def finish(self) -> None:
        """Before the sandbox is taken down."""
        if self._saving:
            await asyncio.wait([self._saving])

    async def _save_if_changed(self) -> None:
        began = time.monotonic()
        try:
            now, has_changed = await self._look()
            if has_changed:
                if self._name not in self._names:
                    self._names.insert(0, self._name)
                await self._store.save(self._name)
                self._since = now
            if self._passed_over_at < began:
                self._outdated.unlink(missing_ok=True)
        except NotSavedError as error:
            self._mark_outdated()
            await self._warn(
                "system_not_saved", f"not all that the agent installs is saved: {error}"
            )
        except Exception:  # the sandbox has died, and each environment says so in its own way
            return
        cost = time.monotonic() - began
        self._due = time.monotonic() + (cost > _CHEAP_SEC) * cost * _REST_PER_WORK

    def _mark_outdated(self) -> None:
        with suppress(OSError):  # with a full disk, the run stops anyway
            self._outdated.parent.mkdir(exist_ok=True)
            self._outdated.touch()

    async def _look(self) -> tuple[str | None, bool]:
        """The time, and whether anything changed. `docker diff` is slower, and has no times."""
        left_out = " -o ".join(f"-path {shlex.quote(f'.{path}')}" for path in self._ignored)
        search = (
            rf"find . -mindepth 1 -xdev -ignore_readdir_race \( {left_out} -o -name __pycache__ "
            rf"-o -type d ! -writable \) -prune -o -newerct @{self._since} ! -path ./tmp "
            # A folder has not changed by getting a __pycache__.
            r"-exec test {} -nt {}/__pycache__ \; -print -quit"
        )
        code, said = await self._store.inspect(f"date +%s.%N; {search if self._since else 'false'}")
        now, _, found = said.partition("\n")
        # Without GNU's find and date, there is no telling.
        return now if re.fullmatch(r"\d+\.\d+", now) else None, bool(found or code)
