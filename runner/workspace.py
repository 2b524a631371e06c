"""The folders that an agent works in."""

import asyncio
import secrets
from pathlib import Path

from scoreledger.judge.protocol import Opened
from scoreledger.ledger.trees.removal import remove_folder
from scoreledger.ledger.trees.restore import restore_tree
from scoreledger.runner.session import Session


class Workspace:
    """Its paths are the same in every epoch, since an agent's files may mention them."""

    def __init__(self, session: Session, opened: Opened) -> None:
        self._root = session.folder.work(opened.spec.id)
        self._session = session
        self._opened = opened
        self.work = self._root / "work"
        self.task = self._root / "task"
        self.state = self._root / "state" if opened.spec.stream is not None else None
        self.session = self._root / "session"  # a Harbor trial's folder, and its agent's memory
        self.scratch = self._root / "scratch"
        self.unreported = self._root / "unreported.jsonl"

    def holds_only_copy(self, folder: Path) -> bool:
        return self._unsaved_marker(folder).exists()

    def mark(self, folder: Path, *, is_saved: bool) -> None:
        if is_saved:
            self._unsaved_marker(folder).unlink(missing_ok=True)
        else:
            self._root.mkdir(parents=True, exist_ok=True)
            self._unsaved_marker(folder).touch()

    async def restore(self) -> None:
        """Back to the last snapshot, except a folder that no snapshot could hold."""
        opened = self._opened
        if not opened.resumed:
            await self._remove(self._root)
        spec = opened.spec
        trees = {self.task: spec.setup_tree or spec.public_tree, self.work: opened.work_tree}
        if spec.setup_tree:
            trees |= {self.session: opened.session_tree, self.scratch: None}
        if self.state:
            trees[self.state] = opened.state_tree
        # Closed to other users, for an agent that is root may leave a set-user-ID file.
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder, tree in trees.items():
            if not (self.holds_only_copy(folder) and folder.is_dir()):
                await self._restore(tree, folder)

    async def remove(self) -> None:
        if not any(map(self.holds_only_copy, filter(None, (self.work, self.state, self.session)))):
            await self._remove(self._root)

    async def _restore(self, tree: str | None, folder: Path) -> None:
        # Built aside, so that a runner frozen half-way never writes into its successor's folder.
        draft = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}")
        try:
            await restore_tree(tree, self._session.blobs.get, draft)
            await self._remove(folder)
            draft.rename(folder)
        finally:
            remove_folder(draft)

    async def _remove(self, folder: Path) -> None:
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
        elif folder.exists():
            await asyncio.to_thread(remove_folder, folder)

    def _unsaved_marker(self, folder: Path) -> Path:
        return folder.with_name(f"{folder.name}.unsaved")
