"""The folders that an agent works in, and how a resume brings them back from a snapshot.

With `--local` and bubblewrap, a folder that a snapshot did not hold whole stays in the lab's
`work/`, with a marker file beside it. A resume or a stream's next step on that machine uses the
folder itself. That folder is not synced, so a power cut can lose the agent's last writes to it.

An episode has `restored_in_part` if it continues without something that its agent had made:

- It resumes or forks from a partial snapshot, without the folder itself.
- It is a stream's step, and the state folder was removed from `work/`.
- Its saved system did not come back, or its sidecars started afresh.
- It runs with `--local` on a disk that ignores case, and two of its names differ only in case.

A success then counts. A failure gets a null reward and the category `partial_restore`, and is not
retried. An agent can cause this by killing its sandbox, so read the traces of one that has many.

A stream's step always counts if it lacks state only because it runs in a container, a cloud or a
cluster. Otherwise, an agent could excuse every failure by overfilling that folder. Such a step logs
the warning `state_left_out`.
"""

import asyncio
import os
import secrets
from contextlib import suppress
from pathlib import Path

from scoreledger.errors import InputError
from scoreledger.files import remove_folder, replace_file
from scoreledger.judge.protocol import Opened
from scoreledger.ledger.end_causes import RESTORED_IN_PART
from scoreledger.ledger.events import Folder
from scoreledger.ledger.fold.sweep_membership import PLUGIN_EXECUTOR
from scoreledger.ledger.trees.restore import restore_tree
from scoreledger.runner.lab_session import Session
from scoreledger.system import locks

_LOCK = "in-use"
_STATE_LEFT_OUT = (
    "state_left_out",
    "it starts without what the last step's snapshot left out of the state folder, and its result "
    "counts: keep that folder within the limits",
)


class Workspace:
    """An episode's folders. Their paths never change, since files may mention them."""

    def __init__(self, session: Session, opened: Opened) -> None:
        spec = opened.spec
        self._root = session.folder.work(spec.id)
        self._session = session
        self._opened = opened
        self.work = self._root / "work"
        self.task = self._root / "task"
        self.state = self._root / "state" if spec.stream is not None else None
        self.session = self._root / "session"  # a Harbor trial's folder, and its agent's memory
        self.scratch = self._root / "scratch"
        self.spool = self._root / "spool"  # for files on their way into a snapshot
        self.unreported = self._root / "unreported.jsonl"
        # Whether the agent works in a sandbox's own folders, of which these are copies.
        self.is_copy = bool(spec.setup_tree) and spec.isolation != "bubblewrap"
        self.folders: dict[Folder, Path] = {"work": self.work}  # those that snapshots hold
        if self.state:
            self.folders["state"] = self.state
        if spec.setup_tree or spec.executor == PLUGIN_EXECUTOR:
            self.folders["session"] = self.session
        self.starting_trees: dict[Folder, str | None] = {
            "work": opened.work_tree,
            "state": opened.state_tree,
            "session": opened.session_tree,
        }
        self.partial = opened.partial  # of those trees
        # False where its folders are kept only for their secrets, which a resume alone needs.
        self.outlasts_episode = True
        self._marked: set[Folder] = set()  # those that hold more than their snapshots
        self._lock: int | None = None

    def mark(self, name: Folder, logged: str | None, new: str | None, *, keeps: bool) -> None:
        """Before `new` is logged. `keeps` says that a resume is to prefer the folder to it.

        The marker lists the trees that the folder completes, since another machine may take the
        episode further before it comes back to this one.
        """
        trees = [logged] if name in self._marked else []
        if keeps:
            trees.append(new)
        if trees:
            _write_marker(self.folders[name], trees)
        else:
            _marker(self.folders[name]).unlink(missing_ok=True)
        self._marked = self._marked | {name} if keeps else self._marked - {name}

    def fuller_than_snapshot(self) -> set[Folder]:
        """The folders that are still here, with what their last snapshot left out."""
        trees = self.starting_trees
        return {name for name, path in self.folders.items() if _completes(path, trees[name])}

    async def restore(self) -> tuple[str, str] | None:
        """Back to the last snapshot, unless that is partial and the folders are still here.

        Returns a warning's code and text, where something did not come back.
        """
        opened, spec, trees = self._opened, self._opened.spec, self.starting_trees
        if not opened.resumed:
            await self._remove(self._root)
        # Closed to other users, for an agent that is root may leave a set-user-ID file.
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = await asyncio.to_thread(locks.acquire, self._root / _LOCK, shared=True)
        await self._remove(self.spool)
        whole = self.fuller_than_snapshot()
        if "state" in opened.partial and "state" not in whole and await self._take_over_state():
            whole.add("state")
        self._marked = whole

        if refused := await self._restore(spec.setup_tree or spec.public_tree, self.task):
            raise InputError(
                f"the lab's file system cannot hold the task's {refused[0]!r}, which is too long "
                "or differs from another name only in case: use a case-sensitive one"
            )
        if spec.setup_tree:
            await self._restore(None, self.scratch)
        losses = [
            f"the last snapshot left out part of the {name} folder"
            for name in opened.partial
            if name not in whole
        ]
        # With no fault in between, an agent could have each step's failure excused in this way.
        is_routine = not (opened.resumed or spec.fork) and (
            self.is_copy or self._session.connection.is_shared
        )
        for name, folder in self.folders.items():
            if name not in whole:
                _marker(folder).unlink(missing_ok=True)
                refused = await self._restore(trees[name], folder)
                losses += [f"this file system cannot hold {path!r}" for path in refused[:1]]
        if not losses:
            return None
        text = f"it is restored in part, so a failure will not count: {'; '.join(losses)}"
        return _STATE_LEFT_OUT if is_routine else (RESTORED_IN_PART, text)

    async def remove(self) -> None:
        if self._marked and self.outlasts_episode:
            await self.remove_restorable()
        else:
            await self._remove(self._root)

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    async def remove_restorable(self) -> None:
        self.release()
        await asyncio.to_thread(remove_restorable, self._root)

    async def _take_over_state(self) -> bool:
        """Moves the state folder itself to a stream's step, if the previous step left it here."""
        spec, tree = self._opened.spec, self._opened.state_tree
        if self.state is None or spec.predecessor is None or spec.fork:
            return False
        earlier = self._session.folder.work(spec.predecessor) / self.state.name
        if self._opened.standing.snapshots or not _completes(earlier, tree):
            return False
        await self._remove(self.state)
        _write_marker(self.state, [tree])
        earlier.chmod(0o700)  # only one that may be written can be moved
        earlier.rename(self.state)
        _marker(earlier).unlink()
        return True

    async def _restore(self, tree: str | None, folder: Path) -> list[str]:
        """Returns the paths that the agent will not find."""
        # Built aside, so that a runner frozen half-way never writes into its successor's folder.
        draft = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}")
        try:
            restored = await restore_tree(tree, self._session.blobs.get, draft)
            await self._discard(folder)
            draft.rename(folder)
        finally:
            remove_folder(draft)
        # On the way into a sandbox, an alias turns back into its name.
        is_sent = folder == self.session or (self.is_copy and folder != self.task)
        return [*restored.unwritten, *(() if is_sent else restored.renamed)]

    async def _discard(self, folder: Path) -> None:
        """The agent does not wait for it: to delete many files can take longer than to write them.

        What a crash leaves of it goes with the spool.
        """
        if folder.is_symlink() or not folder.is_dir():
            await self._remove(folder)
            return
        self.spool.mkdir(exist_ok=True)
        folder.chmod(0o700)  # only one that may be written can be moved
        aside = folder.rename(self.spool / secrets.token_hex(4))
        asyncio.get_running_loop().run_in_executor(None, remove_folder, aside)

    async def _remove(self, folder: Path) -> None:
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
        elif folder.exists():
            await asyncio.to_thread(remove_folder, folder)


def remove_restorable(root: Path) -> None:
    """Removes the folders that a resume restores from the log anyway, unless a runner is using
    them. Unlike a snapshot, they may hold secrets."""
    with suppress(FileNotFoundError):
        if (lock := locks.acquire(root / _LOCK, wait=False)) is not None:
            try:
                for folder in (root / name for name in ("work", "state", "session", "spool")):
                    if not (_marker(folder).exists() or folder.is_symlink()):
                        remove_folder(folder)
            finally:
                os.close(lock)


def _marker(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.unsaved")


def _write_marker(folder: Path, trees: list[str | None]) -> None:
    replace_file(_marker(folder), " ".join(map(str, trees)).encode(), durable=False)


def _completes(folder: Path, tree: str | None) -> bool:
    """Whether the folder holds what that tree lacks. The first release left its markers empty."""
    with suppress(FileNotFoundError):
        trees = _marker(folder).read_text().split()
        return folder.is_dir() and not folder.is_symlink() and (not trees or str(tree) in trees)
    return False
