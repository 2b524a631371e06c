"""Copies a sandbox's folders out for a snapshot, and back in for a resume."""

import posixpath
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from scoreledger.files import remove_folder
from scoreledger.ledger.trees.size_limits import LeftOut
from scoreledger.runner.environments.folder_sync import FolderCopy, FolderSync
from scoreledger.runner.episode.sandbox import CopyReport
from scoreledger.runner.harbor.protocol import TrialRequest
from scoreledger.runner.harbor.trial.progress import TrialProgress
from scoreledger.runner.harbor.trial.sandbox import TrialSandbox
from scoreledger.runner.harbor.trial.usage import MOVED_RECORDS
from scoreledger.runner.traces.files import ARTIFACT

STATE_DIR = "/scoreledger/state"
_LOGS = ("/logs/agent", "/logs/artifacts")


class SandboxFolders:
    """bubblewrap mounts the work and state folders. Elsewhere they are copied: a remote sandbox
    has no mounts, and a container's root would leave files that the user cannot read."""

    def __init__(
        self,
        sandbox: TrialSandbox,
        request: TrialRequest,
        progress: TrialProgress,
        records: str | None,
    ) -> None:
        """`records` is the folder in the sandbox where the agent keeps its conversation."""
        self.work = ""  # its path in the sandbox
        self._sandbox = sandbox
        self._transfer = sandbox.transfer
        self._request = request
        self._progress = progress
        self._records = records
        self._session = Path(request.session)
        self._artifact = request.spec.rules and request.spec.rules.artifact
        self._copied: dict[str, Path] = {}  # work and state, unless they are mounted
        self._sync: FolderSync | None = None

    @property
    def paths(self) -> list[str]:
        """What snapshots hold of the sandbox, besides its logs."""
        return [path for path in (self.work, STATE_DIR, self._records, self._artifact) if path]

    def mount(self) -> None:
        """Before the sandbox starts."""
        if bubblewrap := self._sandbox.bubblewrap:
            self.work, work = _work_folder(bubblewrap.workdir), Path(self._request.work)
            if not self._progress.has_files:
                remove_folder(work)
                work.mkdir()
            bubblewrap.share(work, self.work, fill=not self._progress.has_files)
            if self._request.state:
                bubblewrap.share(Path(self._request.state), STATE_DIR)

    async def restore(self) -> None:
        """Once the sandbox has started."""
        request, transfer = self._request, self._transfer
        if not self.work:  # nothing is mounted
            self.work = _work_folder((await transfer.environment.exec("pwd")).stdout or "/")
            self._copied = {self.work: Path(request.work)}
            await transfer.environment.ensure_dirs([self.work], chmod=False)
            if request.state:
                self._copied[STATE_DIR] = Path(request.state)
                await self._put(Path(request.state), STATE_DIR)
                await transfer.run(f"chmod -R a+rwX {STATE_DIR}")  # the last step had other users
        if not self._progress.has_files:
            return
        if self.work in self._copied:
            await self._put(Path(request.work), self.work)
        for inside in _LOGS:
            await self._put(self._on_host(inside), inside)
        if self._records and not self._records.startswith("/logs/agent/"):
            await self._restore_records(self._records)
        if (outside := self._artifact_outside()) and (self._session / ARTIFACT).is_file():
            await transfer.environment.ensure_dirs([posixpath.dirname(outside)], chmod=False)
            await transfer.environment.upload_file(self._session / ARTIFACT, outside)

    async def copy_out(self) -> CopyReport:
        """Raises where the sandbox has died. Any other failure is in the report."""
        sync = self._sync = self._sync or self._new_sync()
        pause = self._sandbox.pause
        try:
            await sync.update(is_paused=pause.is_on)
            if self._artifact_outside():
                await self.copy_artifact_out()
            is_consistent = await sync.are_consistent(is_paused=pause.is_on)
        except Exception:  # a file went, or the image lacks a tool, or its /tmp is full
            await self._check_sandbox()
            if is_consistent := pause.is_on:
                await self._fetch_whole(sync)
        left_out = []
        for copy in sync.copies:
            left_out += [self._in_snapshot(copy, one) for one in copy.left_out]
            if copy.owners is not None:
                self._progress.owners[copy.inside] = copy.owners
        # An empty copy must not take the place of the image's files.
        self._progress.has_files |= sync.copies[0].owners is not None or not self._copied
        return CopyReport(left_out, is_consistent)

    def _new_sync(self) -> FolderSync:
        apart = [self._records] if self._records and not self._records.startswith("/logs/") else []
        copies = [FolderCopy(inside, folder, links=True) for inside, folder in self._copied.items()]
        copies += [FolderCopy(path, self._on_host(path), links=False) for path in (*_LOGS, *apart)]
        return FolderSync(self._transfer, copies, self._artifact_outside())

    async def _fetch_whole(self, sync: FolderSync) -> None:
        """The fallback where commands fail: Docker's engine needs none in the container."""
        for copy in sync.copies:
            try:
                await copy.fetch_whole(self._transfer)
            except Exception:  # each environment fails in its own way
                await self._check_sandbox()
                copy.left_out = [LeftOut(path="", why="not copied")]
        if self._artifact_outside():
            await self.copy_artifact_out()

    async def _check_sandbox(self) -> None:
        if (result := await self._transfer.run(":")).return_code:
            raise RuntimeError(f"it runs no command: {result.stderr or result.stdout}")

    def _in_snapshot(self, copy: FolderCopy, one: LeftOut) -> LeftOut:
        """With the folder and the path that it would have had in the snapshot."""
        if copy.inside in self._copied:
            return replace(one, folder="state" if copy.inside == STATE_DIR else "work")
        path = copy.folder.relative_to(self._session) / one.path
        return replace(one, folder="session", path=str(path))

    async def copy_artifact_out(self) -> None:
        if (rules := self._request.spec.rules) and rules.artifact:
            inside = posixpath.join(self.work, rules.artifact)
            limit = rules.max_submission_bytes
            await self._transfer.fetch_file(inside, self._session / ARTIFACT, limit)

    async def _restore_records(self, records: str) -> None:
        """When the agent stops, Harbor moves its records to the logs, and resumes it from there."""
        if any(step.ending is None for step in self._progress.steps.values()):
            await self._put(self._on_host(MOVED_RECORDS), records)
        await self._put(self._on_host(records), records)
        await self._put(self._on_host(records), MOVED_RECORDS)

    def _artifact_outside(self) -> str | None:
        """The artifact's path, if it is not in the work folder."""
        artifact = PurePosixPath(self.work, self._artifact or "")
        return None if artifact.is_relative_to(self.work) else str(artifact)

    def _on_host(self, inside: str) -> Path:
        return self._session / "sandbox" / inside.lstrip("/")

    async def _put(self, folder: Path, inside: str) -> None:
        if folder.is_dir() and (inside in self._copied or any(folder.iterdir())):
            await self._transfer.put(folder, inside, self._progress.owners.get(inside, {}))


def _work_folder(workdir: str) -> str:
    workdir = posixpath.normpath(workdir.strip())
    return "/app" if workdir == "/" else workdir
