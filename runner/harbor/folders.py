"""The folders of a sandbox that come back after a crash, and their twins in the workspace."""

import posixpath
from pathlib import Path, PurePosixPath

from harbor.environments.base import BaseEnvironment

from scoreledger.ledger.trees.removal import remove_folder
from scoreledger.runner.bubblewrap.environment import BubblewrapEnvironment
from scoreledger.runner.harbor.bookmark import Bookmark
from scoreledger.runner.harbor.messages import ARTIFACT, Order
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
        for inside, folder in self._copied.items():
            self._bookmark.owners[inside] = await self._transfer.fetch(inside, folder, links=True)
        apart = [self.records] if self.records and not self.records.startswith("/logs/") else []
        for inside in (*_LOGS, *apart):
            owners = await self._transfer.fetch(inside, self._twin(inside), links=False)
            self._bookmark.owners[inside] = owners
        if self._artifact_outside():
            await self.gather_artifact()
        self._bookmark.has_files = True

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
