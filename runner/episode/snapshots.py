"""Takes snapshots of a workspace: on a timer, on request and at the end.

A snapshot stores only content that the lab does not have yet. It keeps modes, times, empty folders
and symlinks, but not sockets or pipes. Until `gc`, a lab holds all that its snapshots ever held, so
keep caches and virtual environments outside the work folder.

A snapshot shows its folders at one moment, as a power cut would leave them. If files change while
they are read, scoreledger briefly stops the agent with SIGSTOP, and the clock keeps running. If
something else keeps writing, the snapshot gets the warning `snapshot_inconsistent`. Changes are
noticed by timestamps, which a write through `mmap` can escape on tmpfs, on macOS, or in a container
whose agent is not root.

In a folder over the limits, subfolders and file types share the room evenly, smallest files first.
Generated folders come last, whole or not at all: virtual environments, `node_modules`,
`site-packages`, `__pycache__`, `.cache`, `.tox`, and any with a `CACHEDIR.TAG`. Unreadable files
are left out too. Such a snapshot is **partial**, and the table `snapshots` names its 50 largest
missing parts.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from scoreledger.errors import ScoreledgerError
from scoreledger.files import remove_folder
from scoreledger.judge import protocol as p
from scoreledger.ledger import fault_injection
from scoreledger.ledger.episode_spec import Pacing
from scoreledger.ledger.events import Folder
from scoreledger.ledger.salted_payloads import Put
from scoreledger.ledger.secret_masking import Mask
from scoreledger.ledger.trees.capture import Capture, FolderReader, Listing
from scoreledger.ledger.trees.file_names import as_text
from scoreledger.ledger.trees.manifest import read_manifest
from scoreledger.ledger.trees.trim_to_limits import LeftOut
from scoreledger.runner.episode.pause_and_kill import paused
from scoreledger.runner.episode.snapshot_source import CopyReport, Sandbox, Warn
from scoreledger.runner.episode.workspace import Workspace
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.lab_session import Session
from scoreledger.runner.traces.files import is_record_file

_MAX_NAMED = 50  # of the parts that a snapshot left out
_NAMED_IN_WARNING = 3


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
        self.problem: str | None = None  # what the last snapshot left out
        self.max_bytes = pacing.snapshot_max_bytes
        self.sandbox: Sandbox | None = None
        self.is_on: Callable[[], bool] = lambda: True  # a replay may want none
        self._session = session
        self._epoch = epoch
        self._workspace = workspace
        self._period_sec = pacing.snapshot_every_sec
        self._warn = warn
        self._mask = mask
        # Its own, so that a pause waits for no other episode, and work that was cancelled ends
        # before the next begins.
        self._thread = ThreadPoolExecutor(1, "snapshot")
        self._spool = workspace.spool / secrets.token_hex(4)
        masks = {"session": mask.with_records(is_record_file)}
        self._readers = {
            name: FolderReader(folder, self._spool / name, self.max_bytes, masks.get(name, mask))
            for name, folder in workspace.folders.items()
        }
        self._captures = {name: Capture(tree) for name, tree in workspace.starting_trees.items()}
        self._partial = set(workspace.partial)
        self._uncopied: list[LeftOut] = []
        self._logged = self._trees()
        self._taken_at = time.monotonic()
        self._lock = asyncio.Lock()

    async def take_periodically(self) -> None:
        with suppress(ScoreledgerError):  # kept in the epoch's `error`
            while True:
                due_in = self._taken_at + self._period_sec - time.monotonic()
                if due_in > 0:
                    await asyncio.sleep(due_in)
                else:
                    await self.take(only_if_changed=True)

    async def take(self, *, only_if_changed: bool = False) -> p.Trees | None:
        async with self._lock:
            trees = await self._store()
            if trees and not (only_if_changed and self._logged == self._trees()):
                await self._epoch.ask(lambda fence: p.LogSnapshot(fence, trees))
                self._logged = self._trees()
            self._taken_at = time.monotonic()
            return trees

    async def store_last(self) -> p.Trees | None:
        """Stores the blobs of a snapshot that the caller logs together with the epoch's end."""
        async with self._lock:
            return await self._store()

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _trees(self) -> dict[Folder, tuple[str | None, bool]]:
        """Each folder's last stored tree, and whether that is partial."""
        return {name: (one.tree, name in self._partial) for name, one in self._captures.items()}

    async def _store(self) -> p.Trees | None:
        await self._epoch.ask(p.Heartbeat)  # a runner that was replaced stores nothing
        if not self.is_on():
            return None
        try:
            if not await self._capture():
                return None
            for name in ("work", "state"):
                self._captures[name] = await self._with_totals(self._captures[name])
        except (ScoreledgerError, OSError) as error:
            raise self._epoch.fail(error) from error
        left_out = [one for capture in self._captures.values() for one in capture.left_out]
        left_out.sort(key=lambda one: (-one.size, -one.files, one.path))
        named = [
            replace(one, path=as_text(self._mask.for_records.over_name(one.path)))
            for one in left_out[:_MAX_NAMED]
        ]
        self.problem = None
        if named:
            more = len(left_out) - _NAMED_IN_WARNING
            listed = ", ".join(map(str, named[:_NAMED_IN_WARNING]))
            self.problem = f"the snapshot leaves out {listed}" + f" and {more:,} more" * (more > 0)
            await self._warn("snapshot_partial", self.problem)
        fault_injection.reached("snapshot.stored")
        work, state = self._captures["work"], self._captures["state"]
        return p.Trees(
            request=secrets.token_hex(16),
            work_tree=work.tree,
            state_tree=state.tree,
            session_tree=self._captures["session"].tree,
            files=work.files + state.files,
            size=work.size + state.size,
            partial=tuple(sorted(self._partial)),
            left_out_files=sum(one.files for one in left_out),
            left_out_size=sum(one.size for one in left_out),
            left_out=msgspec.json.encode(named) if named else b"",
        )

    async def _with_totals(self, kept: Capture) -> Capture:
        """Counts the files of a folder from an earlier epoch, for which only the tree is known."""
        if kept.files:
            return kept
        entries = await read_manifest(kept.tree, self._session.blobs.get)
        sizes = [entry.size for entry in entries if entry.kind == "file"]
        return Capture(kept.tree, len(sizes), sum(sizes), kept.left_out)

    async def _capture(self) -> bool:
        """Stores the folders, and notes what was left out. Returns False if there was none to
        store."""
        try:
            copied = await self._read()
            names = self._folders_to_read(copied)
            captures = await self._in_thread(
                lambda put: {name: self._readers[name].store(put) for name in names}
            )
        finally:
            await self._in_thread(lambda _: remove_folder(self._spool))
        self._uncopied = copied.left_out if copied else self._uncopied
        # The folders that hold more than their snapshots, and that a resume here should prefer.
        fuller_on_disk = {name for name, own in captures.items() if own.left_out}
        if "work" in captures:
            self._workspace.outlasts_episode = bool(fuller_on_disk)
        if any(own.masked for name, own in captures.items() if name != "session"):
            fuller_on_disk.add("work")
        if fuller_on_disk - {"session"}:  # so that the two are of one moment after a resume too
            fuller_on_disk |= {"work", "state"}
        for name, own in captures.items():
            self._readers[name].confirm()
            uncopied = [one for one in self._uncopied if one.folder == name]
            left_out = [*uncopied, *(replace(one, folder=name) for one in own.left_out)]
            if name == "work":  # not the state folder, or each step of a stream could be excused
                left_out += [LeftOut(path=path, why="a secret in it") for path in own.masked]
            keeps = name in fuller_on_disk and not uncopied
            self._workspace.mark(name, self._logged[name][0], own.tree, keeps=keeps)
            self._captures[name] = Capture(own.tree, own.files, own.size, left_out)
            self._partial = self._partial | {name} if left_out else self._partial - {name}
        return bool(captures)

    async def _read(self) -> CopyReport | None:
        """Reads the folders as they were at one moment, and pauses the agent only if it must."""

        def begin(_: Put) -> dict[Folder, Listing]:
            for reader in self._readers.values():
                reader.begin()
            # Listed first, so that they are seen not to change while a sandbox's logs are copied.
            mounted = [] if self._workspace.is_copy else self._readers.keys() - {"session"}
            return {name: self._readers[name].listing() for name in mounted}

        early = await self._in_thread(begin)
        copied = await self.sandbox.gather(pauses=False) if self.sandbox else CopyReport()

        def read(names: Iterable[Folder], put: Put | None) -> bool:
            readers = {name: self._readers[name] for name in names}
            listings = early | {n: one.listing() for n, one in readers.items() if n not in early}
            for name, reader in readers.items():
                reader.read(listings[name], put)
            return all(reader.is_unchanged() for reader in readers.values())

        is_unchanged = await self._in_thread(partial(read, self._folders_to_read(copied)))
        if is_unchanged and (copied is None or copied.is_consistent):
            return copied
        early.clear()
        async with self._paused() as copied:
            is_unchanged = await self._in_thread(
                lambda _: read(self._folders_to_read(copied), None)
            )
        if copied and not (is_unchanged and copied.is_consistent):
            await self._warn(
                "snapshot_inconsistent",
                "files changed while the agent was paused, so a snapshot may mix two moments: "
                "stop whatever else writes to its folders",
            )
        return copied

    @asynccontextmanager
    async def _paused(self) -> AsyncIterator[CopyReport | None]:
        async with AsyncExitStack() as stack:
            copied: CopyReport | None = CopyReport()
            if self.sandbox:
                stack.push_async_callback(self.sandbox.end_pause)
                copied = await self.sandbox.gather(pauses=True)
            await stack.enter_async_context(paused(self._workspace.work, self._thread))
            yield copied

    def _folders_to_read(self, copied: CopyReport | None) -> list[Folder]:
        return [name for name in self._readers if copied or name == "session"]

    async def _in_thread[T](self, work: Callable[[Put], T]) -> T:
        return await self._session.blobs.fill_from_thread(
            self._session.salt_key, work, self._thread
        )
