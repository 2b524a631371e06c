"""Takes snapshots of a workspace: on a timer, on request and at the end."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from scoreledger.judge import protocol as p
from scoreledger.ledger import commit_points
from scoreledger.ledger.errors import ScoreledgerError
from scoreledger.ledger.spec import Pacing
from scoreledger.ledger.trees.capture import Capture, TooLargeError, capture_folder
from scoreledger.ledger.trees.manifest import read_manifest
from scoreledger.ledger.trees.masking import Mask
from scoreledger.runner.epoch import Epoch
from scoreledger.runner.session import Session
from scoreledger.runner.workspace import Workspace

type Warn = Callable[[str, str], Awaitable[None]]  # a code and a text
# Brings the workspace up to date with a sandbox. False means that the agent is not at work, so
# that the work and state folders may hold what a verifier wrote, or nothing yet.
type Gather = Callable[[], Awaitable[bool]]


class Snapshotter:
    def __init__(
        self,
        session: Session,
        epoch: Epoch,
        workspace: Workspace,
        mask: Mask,
        pacing: Pacing,
        warn: Warn,
    ) -> None:
        self.problem: str | None = None  # why the last snapshot left a folder as it was before
        self.max_bytes = pacing.snapshot_max_bytes
        self.gather: Gather | None = None
        self._session = session
        self._epoch = epoch
        self._workspace = workspace
        self._pacing = pacing
        self._warn = warn
        self._mask = mask
        opened = epoch.opened
        self._logged = (opened.work_tree, opened.state_tree, opened.session_tree)
        self._work, self._state, self._trial = map(Capture, self._logged)
        self._taken_at = time.monotonic()
        self._turn = asyncio.Lock()

    async def take_periodically(self) -> None:
        with suppress(ScoreledgerError):  # kept in the epoch's `error`
            while True:
                due_in = self._taken_at + self._pacing.snapshot_every_sec - time.monotonic()
                if due_in > 0:
                    await asyncio.sleep(due_in)
                else:
                    await self.take(only_if_changed=True)

    async def take(self, *, only_if_changed: bool = False) -> p.Trees | None:
        async with self._turn:
            trees = await self._store()
            now = (self._work.tree, self._state.tree, self._trial.tree)
            if trees and not (only_if_changed and self._logged == now):
                await self._epoch.ask(lambda claim: p.LogSnapshot(claim, trees))
                self._logged = now
            self._taken_at = time.monotonic()
            return trees

    async def store_last(self) -> p.Trees | None:
        """Stores the blobs of a snapshot that the caller logs together with the epoch's end."""
        async with self._turn:
            return await self._store()

    async def _store(self) -> p.Trees | None:
        await self._epoch.ask(p.Heartbeat)  # a runner that was replaced stores nothing
        self.problem = None
        workspace = self._workspace
        work = state = trial = None
        try:
            if self.gather is None or await self.gather():
                work = await self._capture(workspace.work, self._work)
                if workspace.state:
                    state = await self._capture(workspace.state, self._state)
            if workspace.session.is_dir():
                trial = await self._capture(workspace.session, self._trial)
            self._work = self._work if work else await self._counted(self._work)
            self._state = self._state if state else await self._counted(self._state)
        except (ScoreledgerError, OSError) as error:
            raise self._epoch.fail(error) from error
        if not (work or state or trial):
            return None
        self._work, self._state = work or self._work, state or self._state
        self._trial = trial or self._trial
        commit_points.reached("snapshot.stored")
        return p.Trees(
            request=secrets.token_hex(16),
            work_tree=self._work.tree,
            state_tree=self._state.tree,
            session_tree=self._trial.tree,
            files=self._work.files + self._state.files,
            size=self._work.size + self._state.size,
        )

    async def _counted(self, kept: Capture) -> Capture:
        """Of an earlier epoch's folder, only the tree is known."""
        if kept.files:
            return kept
        entries = await read_manifest(kept.tree, self._session.blobs.get)
        sizes = [entry.size for entry in entries if entry.kind == "file"]
        return Capture(kept.tree, len(sizes), sum(sizes))

    async def _capture(self, folder: Path, earlier: Capture) -> Capture | None:
        limit = self.max_bytes
        try:
            capture = await self._session.blobs.fill_from_thread(
                self._session.salt_key,
                lambda put: capture_folder(folder, put, earlier, limit, self._mask),
            )
        except (TooLargeError, OSError) as error:
            self.problem = f"no snapshot of the {folder.name} folder, which stays on disk: {error}"
            self._workspace.mark(folder, is_saved=False)
            await self._warn(f"{folder.name}_snapshot_skipped", self.problem)
            return None
        self._workspace.mark(folder, is_saved=True)
        return capture
