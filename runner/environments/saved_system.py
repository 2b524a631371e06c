"""Saves a sandbox's system: what an agent has installed, or changed outside its folders.

A resume starts a new sandbox. It restores the work and state folders, `/logs/agent`,
`/logs/artifacts`, the agent's session records and the task's artifact. Volumes and sidecars are
lost, and a step's `setup.sh` does not run again.

On Docker and bubblewrap, a snapshot also saves the rest of the system if it has changed, as an
image or as a copy in the lab's `work/`. That stays off the log, because it may hold gigabytes and
keys. It is removed when the episode has its result. If it does not come back, the episode logs a
warning:

- `saved_system_gone`: this is another machine, a fork or a cloud sandbox.
- `saved_system_unusable`: the sandbox or the agent does not start on it.
- `saved_system_outdated`: the last save was postponed, failed or had not finished, so the episode
  continues from an earlier one.
"""

import asyncio
import itertools
import re
import secrets
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from scoreledger.files import remove_folder
from scoreledger.runner.environments.bubblewrap import root_files
from scoreledger.runner.environments.bubblewrap.description import Description
from scoreledger.runner.environments.docker.cleanup import PROJECT_LABEL
from scoreledger.runner.episode.snapshot_source import Warn
from scoreledger.system.docker_engine import EngineError, docker, no_pause_option
from scoreledger.system.docker_images import image_id

if TYPE_CHECKING:
    from harbor.environments.base import BaseEnvironment

    from scoreledger.runner.environments.bubblewrap.environment import BubblewrapEnvironment
    from scoreledger.runner.environments.docker.environment import ManagedDockerEnvironment

_WAIT_SEC = 5.0  # after which the snapshot continues, and so does the saving
_CHEAP_SEC = 1.0
_REST_RATIO = 10  # after a save that is not cheap, wait this many times as long as it took
# A change there is no reason to save: they are the kernel's, Harbor's and ours.
_ALWAYS_IGNORED = (
    *("/dev", "/proc", "/sys", "/run", "/logs", "/tests", "/solution"),
    *("/tmp/.scoreledger*", "/tmp/.steady*"),
)
# Harbor's logs are in the snapshots, and a socket is of no use without its server.
_SAVE = f"""{root_files.COPY}; test $? -le 1 || exit
rm -rf /to/logs/agent /to/logs/verifier /to/logs/artifacts
find /to -type s -delete
sync --file-system /to"""
_TOO_LONG = "File name too long"
_AGENT_AT_WORK = re.compile(r"No such file or directory$|replaced while being copied$")


def folder_beside(work: Path) -> Path:
    return work.with_name("system")


class NotSavedError(Exception):
    pass


class SavedSystem:
    """`names` is the trial's list of the systems that may have been saved, the newest first.
    `folder` is the episode's own on this machine, and outlasts an epoch."""

    def __init__(
        self, store: "SystemStore", folder: Path, owner: str, names: list[str], warn: Warn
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
        self._due = self._skipped_at = 0.0

    async def restore(self) -> None:
        """Call it before the sandbox starts. A fork's list names another episode's systems."""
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
                "the agent resumes with only its folders",
            )
        self._names.clear()

    async def watch(self, ignored: Sequence[str]) -> None:
        """Only changes from now on count, since a resume sets the agent up again anyway."""
        self._ignored = (*_ALWAYS_IGNORED, *ignored)
        self._since, _ = await self._check_for_changes()

    async def save_if_due(self, *, may_skip: bool = True) -> None:
        """Waits only briefly, since the agent's clock is running or its runner is shutting down."""
        if not self._store.keeps_copies and self._name in self._names:
            return  # it is known already that a resume would lose something
        is_idle = self._saving is None or self._saving.done()
        if is_idle and not (may_skip and time.monotonic() < self._due):
            self._saving = asyncio.create_task(self._save_if_changed())
            if (await asyncio.wait([self._saving], timeout=_WAIT_SEC))[1]:
                self._mark_outdated()
            return
        with suppress(Exception):  # the sandbox has died, which the agent hears of too
            if self._outdated.exists() or (await self._check_for_changes())[1]:
                self._skipped_at = time.monotonic()
                self._mark_outdated()

    async def save(self) -> None:
        await self.wait_until_saved()
        await self.save_if_due(may_skip=False)
        await self.wait_until_saved()

    async def wait_until_saved(self) -> None:
        """Call it before the sandbox is taken down."""
        if self._saving:
            await asyncio.wait([self._saving])

    async def _save_if_changed(self) -> None:
        began = time.monotonic()
        try:
            now, has_changed = await self._check_for_changes()
            if has_changed:
                if self._name not in self._names:
                    self._names.insert(0, self._name)
                await self._store.save(self._name)
                self._since = now
            if self._skipped_at < began:
                self._outdated.unlink(missing_ok=True)
        except NotSavedError as error:
            self._mark_outdated()
            await self._warn(
                "system_not_saved", f"some of what the agent installed was not saved: {error}"
            )
        except Exception:  # the sandbox has died, and each environment says so in its own way
            return
        cost = time.monotonic() - began
        self._due = time.monotonic() + (cost * _REST_RATIO if cost > _CHEAP_SEC else 0)

    def _mark_outdated(self) -> None:
        with suppress(OSError):  # with a full disk, the run stops anyway
            self._outdated.parent.mkdir(exist_ok=True)
            self._outdated.touch()

    async def _check_for_changes(self) -> tuple[str | None, bool]:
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


class SystemStore:
    """Where saved systems are kept. This one only detects changes, as for a cloud's sandbox."""

    prefix = ""  # of the names
    keeps_copies = False

    def __init__(self, environment: "BaseEnvironment") -> None:
        self.environment = environment

    async def inspect(self, script: str) -> tuple[int, str]:
        """Runs the script at the root of the sandbox's files. Returns its exit code and output."""
        result = await self.environment.exec(script, cwd="/", user="root")
        return result.return_code, result.stdout or ""

    async def save(self, name: str) -> None:
        """Replaces any earlier system of that name. Raises NotSavedError."""

    async def start_from(self, name: str) -> bool:
        """Call it before the sandbox starts. Returns False if no system has that name."""
        return False


class FolderStore(SystemStore):
    """The store for bubblewrap. Each complete copy of the root is NAME.NUMBER in `folder`."""

    environment: "BubblewrapEnvironment"
    keeps_copies = True

    def __init__(self, environment: "BubblewrapEnvironment", folder: Path) -> None:
        super().__init__(environment)
        self._folder = folder
        self._numbers = itertools.count()

    async def inspect(self, script: str) -> tuple[int, str]:
        """Looks from outside the sandbox, since inside it the host's system is mounted on top."""
        self.environment.sandbox.check_alive()
        return await root_files.run_confined(script, self.environment.sandbox.root)

    async def save(self, name: str) -> None:
        draft, earlier = self._folder / "draft", self._copies(name)
        try:
            await asyncio.to_thread(remove_folder, draft)
            draft.mkdir(parents=True)
            code, said = await root_files.run_confined(_SAVE, self.environment.sandbox.root, draft)
            problems = [line for line in said.splitlines() if not _AGENT_AT_WORK.search(line)]
            fatal = [line for line in problems if not line.endswith(_TOO_LONG)]
            if code or fatal:
                raise OSError(fatal[0] if fatal else "the copying was killed")
            self.environment.description.save(self._description_of(name))
            draft.rename(self._folder / f"{name}.{next(self._numbers):09}")
        except OSError as error:
            await asyncio.to_thread(remove_folder, draft)
            raise NotSavedError(error) from error
        for copy in earlier:
            await asyncio.to_thread(remove_folder, copy)
        if problems:
            raise NotSavedError("a path is too long to be copied, though all else was")

    async def start_from(self, name: str) -> bool:
        if not (copies := self._copies(name)):
            return False

        async def copy_to(root: Path) -> Description | None:
            await root_files.copy(copies[-1], root)
            path = self._description_of(name)
            return Description.load(path) if path.exists() else None

        self.environment.restore_root = copy_to
        for other in set(self._folder.glob("*.*")) - {copies[-1]}:
            await asyncio.to_thread(remove_folder, other)
        return True

    def _description_of(self, name: str) -> Path:
        """Where the image's description is saved, so that a resume needs no cache or registry."""
        return self._folder / f"{name}-image"

    def _copies(self, name: str) -> list[Path]:
        return sorted(self._folder.glob(f"{name}.*"))


class ImageStore(SystemStore):
    """The store for Docker. It commits the container as an image on the engine."""

    environment: "ManagedDockerEnvironment"
    prefix = "scoreledger-saved:"
    keeps_copies = True
    _id: str | None = None

    async def save(self, name: str) -> None:
        if (container := self.environment.main) is None:
            raise RuntimeError("the container has stopped")
        # With the project's label, `compose down` would remove it.
        unlabelled = f'--change=LABEL {PROJECT_LABEL}=""'
        try:
            command = ("commit", await no_pause_option(), unlabelled)
            printed = await docker(*command, container, name, timeout_sec=None)
        except EngineError as error:
            raise NotSavedError(error) from error
        earlier, self._id = self._id, printed.rpartition("\n")[2]
        if earlier and earlier != self._id:
            with suppress(EngineError):
                await docker("rmi", earlier)

    async def start_from(self, name: str) -> bool:
        if is_there := bool(await image_id(name)):
            self.environment.start_from_image(name)
        return is_there
