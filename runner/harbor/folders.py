"""The folders of a sandbox that come back after a crash, and their twins in the workspace."""

import posixpath
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment
from msgspec.structs import replace

from scoreledger.ledger.trees.removal import remove_folder
from scoreledger.ledger.trees.selection import LeftOut
from scoreledger.runner.bubblewrap.environment import BubblewrapEnvironment
from scoreledger.runner.episode.sandbox import CopyReport
from scoreledger.runner.harbor.bookmark import Bookmark
from scoreledger.runner.harbor.messages import ARTIFACT, Order
from scoreledger.runner.harbor.mirror import Mirror, Mirrors
from scoreledger.runner.harbor.pausing import SandboxPause
from scoreledger.runner.harbor.transfer import Transfer
from scoreledger.runner.harbor.usage import MOVED_RECORDS

STATE = "/scoreledger/state"
_LOGS = ("/logs/agent", "/logs/artifacts")


def as_bubblewrap(environment: BaseEnvironment) -> BubblewrapEnvironment | None:
    """A subclass may have changed anything, so it is treated as any other environment."""
    return environment if type(environment) is BubblewrapEnvironment else None


class Folders:
    """bubblewrap mounts the work and state folders. Elsewhere they are copied: a remote sandbox
    has no mounts, and a container's root would leave files that the user cannot read."""

    def __init__(self, order: Order, transfer: Transfer, bookmark: Bookmark) -> None:
        self.work = ""
        self.records: str | None = None  # where the agent keeps its conversation
        self.gathered = CopyReport()
        is_own = order.spec.isolation in ("bubblewrap", "docker")
        self.pause = SandboxPause(transfer, has_own_processes=is_own)
        self._mirrors: Mirrors | None = None
        self._order = order
        self._transfer = transfer
        self._bookmark = bookmark
        self._session = Path(order.session)
        self._copied: dict[str, Path] = {}

    def mount(self) -> None:
        """Before the sandbox starts."""
        if sandbox := as_bubblewrap(self._transfer.environment):
            self.work, work = _work_folder(sandbox.workdir), Path(self._order.work)
            if not self._bookmark.has_files:
                remove_folder(work)
                work.mkdir()
            sandbox.share(work, self.work, fill=not self._bookmark.has_files)
            if self._order.state:
                sandbox.share(Path(self._order.state), STATE)

    async def restore(self) -> None:
        order, transfer = self._order, self._transfer
        if not self.work:
            self.work = _work_folder((await transfer.environment.exec("pwd")).stdout or "/")
            self._copied = {self.work: Path(order.work)}
            await transfer.environment.ensure_dirs([self.work], chmod=False)
            if order.state:
                self._copied[STATE] = Path(order.state)
                await self._put(Path(order.state), STATE)
                await transfer.run(f"chmod -R a+rwX {STATE}")  # the last step had other users
        if not self._bookmark.has_files:
            return
        if self.work in self._copied:
            await self._put(Path(order.work), self.work)
        for inside in _LOGS:
            await self._put(self._twin(inside), inside)
        if self.records and not self.records.startswith("/logs/agent/"):
            await self._restore_records(self.records)
        if (outside := self._artifact_outside()) and (self._session / ARTIFACT).is_file():
            await transfer.environment.ensure_dirs([posixpath.dirname(outside)], chmod=False)
            await transfer.environment.upload_file(self._session / ARTIFACT, outside)

    async def gather(self) -> None:
        """Raises where the sandbox has died. Any other failure is told of in `gathered`."""
        mirrors = self._mirrors = self._mirrors or self._new_mirrors()
        try:
            await mirrors.catch_up(is_paused=self.pause.is_on)
            if self._artifact_outside():
                await self.gather_artifact()
            is_consistent = await mirrors.are_consistent(is_paused=self.pause.is_on)
        except Exception:  # a file went, or the image lacks a tool, or its /tmp is full
            await self._check_sandbox()
            if is_consistent := self.pause.is_on:
                await self._fetch_whole(mirrors)
        left_out = []
        for mirror in mirrors.all:
            left_out += [self._placed(mirror, one) for one in mirror.left_out]
            if mirror.owners is not None:
                self._bookmark.owners[mirror.inside] = mirror.owners
        # An empty copy must not take the place of the image's files.
        self._bookmark.has_files |= mirrors.all[0].owners is not None or not self._copied
        self.gathered = CopyReport(left_out, is_consistent)

    def _new_mirrors(self) -> Mirrors:
        apart = [self.records] if self.records and not self.records.startswith("/logs/") else []
        mirrors = [Mirror(inside, folder, links=True) for inside, folder in self._copied.items()]
        mirrors += [Mirror(inside, self._twin(inside), links=False) for inside in (*_LOGS, *apart)]
        return Mirrors(self._transfer, mirrors, self._artifact_outside())

    async def _fetch_whole(self, mirrors: Mirrors) -> None:
        """Docker's engine can do that with no command in the container."""
        for mirror in mirrors.all:
            try:
                await mirror.fetch_whole(self._transfer)
            except Exception:  # each environment fails in its own way
                await self._check_sandbox()
                mirror.left_out = [LeftOut(path="", why="not copied")]
        if self._artifact_outside():
            await self.gather_artifact()

    async def _check_sandbox(self) -> None:
        if (result := await self._transfer.run(":")).return_code:
            raise RuntimeError(f"it runs no command: {result.stderr or result.stdout}")

    def _placed(self, mirror: Mirror, one: LeftOut) -> LeftOut:
        if mirror.inside in self._copied:
            return replace(one, folder="state" if mirror.inside == STATE else "work")
        path = mirror.folder.relative_to(self._session) / one.path
        return replace(one, folder="session", path=str(path))

    async def gather_artifact(self) -> None:
        if (rules := self._order.spec.rules) and rules.artifact:
            inside = posixpath.join(self.work, rules.artifact)
            limit = rules.max_submission_bytes
            await self._transfer.fetch_file(inside, self._session / ARTIFACT, limit)

    async def _restore_records(self, records: str) -> None:
        """Harbor moves them to the logs when the agent stops, and resumes it from there."""
        if any(step.ending is None for step in self._bookmark.steps.values()):
            await self._put(self._twin(MOVED_RECORDS), records)
        await self._put(self._twin(records), records)
        await self._put(self._twin(records), MOVED_RECORDS)

    def _artifact_outside(self) -> str | None:
        rules = self._order.spec.rules
        artifact = PurePosixPath(self.work, rules.artifact or "" if rules else "")
        return None if artifact.is_relative_to(self.work) else str(artifact)

    def _twin(self, inside: str) -> Path:
        return self._session / "sandbox" / inside.lstrip("/")

    async def _put(self, folder: Path, inside: str) -> None:
        if folder.is_dir() and (inside in self._copied or any(folder.iterdir())):
            await self._transfer.put(folder, inside, self._bookmark.owners.get(inside, {}))


def _work_folder(workdir: str) -> str:
    workdir = posixpath.normpath(workdir.strip())
    return "/app" if workdir == "/" else workdir
