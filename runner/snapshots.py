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
from scoreledger.runner.epoch import Epoch
from scoreledger.runner.session import Session
from scoreledger.runner.workspace import Workspace

type Warn = Callable[[str, str], Awaitable[None]]  # a code and a text


class Snapshotter:
    def __init__(
        self,
        session: Session,
        epoch: Epoch,
        workspace: Workspace,
        opened: p.Opened,
        pacing: Pacing,
        warn: Warn,
    ) -> None:
        self.problem: str | None = None  # why the last snapshot left a folder as it was before
        self._session = session
        self._epoch = epoch
        self._workspace = workspace
        self._pacing = pacing
        self._warn = warn
        self._work, self._state = Capture(opened.work_tree), Capture(opened.state_tree)
        self._logged = (opened.work_tree, opened.state_tree)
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
            if trees and not (
                only_if_changed and self._logged == (trees.work_tree, trees.state_tree)
            ):
                await self._epoch.ask(lambda claim: p.LogSnapshot(claim, trees))
                self._logged = (trees.work_tree, trees.state_tree)
            self._taken_at = time.monotonic()
            return trees

    async def store_last(self) -> p.Trees | None:
        """Stores the blobs of a snapshot that the caller logs together with the epoch's end."""
        async with self._turn:
            return await self._store()

    async def _store(self) -> p.Trees | None:
        await self._epoch.ask(p.Heartbeat)  # a runner that was replaced stores nothing
        self.problem = None
        try:
            work = await self._capture(self._workspace.work, self._work)
            state_folder = self._workspace.state
            state = await self._capture(state_folder, self._state) if state_folder else None
        except (ScoreledgerError, OSError) as error:
            raise self._epoch.fail(error) from error
        if work is None and state is None:
            return None
        self._work, self._state = work or self._work, state or self._state
        commit_points.reached("snapshot.stored")
        return p.Trees(
            request=secrets.token_hex(16),
            work_tree=self._work.tree,
            state_tree=self._state.tree,
            files=self._work.files + self._state.files,
            size=self._work.size + self._state.size,
        )

    async def _capture(self, folder: Path, earlier: Capture) -> Capture | None:
        limit = self._pacing.snapshot_max_bytes
        try:
            capture = await self._session.blobs.fill_from_thread(
                self._session.salt_key, lambda put: capture_folder(folder, put, earlier, limit)
            )
        except (TooLargeError, OSError) as error:
            self.problem = f"no snapshot of the {folder.name} folder, which stays on disk: {error}"
            self._workspace.mark(folder, is_saved=False)
            await self._warn(f"{folder.name}_snapshot_skipped", self.problem)
            return None
        self._workspace.mark(folder, is_saved=True)
        return capture
