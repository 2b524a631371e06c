"""Writes out a snapshot's files, and compares two snapshots.

A snapshot is named by its episode's id or STREAM:POSITION, with @N for one that is not the last.
`folder` is "work" or "state": by default the state of a stream's step, and otherwise the work.
"""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from scoreledger.errors import InputError, VerificationError
from scoreledger.lab.reader import Source
from scoreledger.ledger.events import Event
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode, find_snapshot
from scoreledger.ledger.trees.manifest import Change, changes, read_manifest
from scoreledger.ledger.trees.restore import restore_tree
from scoreledger.ledger.trees.trim_to_limits import LeftOut
from scoreledger.text import counted


async def write_snapshot(
    source: Source, name: str, destination: Path, folder: str | None, warn: Callable[[str], None]
) -> int:
    """Returns the number of files written. `warn` is told of each that is missing or renamed."""
    check_destination(destination)
    finder = _SnapshotFinder(folder, warn)
    async with source.replay(finder.note) as replay:
        tree, left_out = finder.find(replay.state, name)
        try:
            restored = await restore_tree(
                tree, replay.blobs.get, destination, replay.state.redacted
            )
        except OSError as error:
            raise InputError(f"cannot write to {destination}: {error.strerror}") from error
    for one in left_out:
        warn(f"the snapshot left out {one}")
    for path in restored.withheld:
        warn(f"left out {path}, which was redacted")
    for path, alias in restored.renamed.items():
        warn(f"wrote {path} as {alias}, since this file system cannot hold its name")
    for path in restored.unwritten:
        warn(f"left out {path}, which is too long for this file system")
    return sum(len(files) for _, _, files in os.walk(destination))


def check_destination(folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and not os.listdir(folder)):
        raise InputError(f"{folder} is not a new or empty folder: name one that is")


async def diff_snapshots(
    source: Source, before: str, after: str, folder: str | None, warn: Callable[[str], None]
) -> list[Change]:
    """The files that differ. `warn` is told of each that either snapshot left out."""
    finder, manifests, unknown = _SnapshotFinder(folder, warn), [], set()
    async with source.replay(finder.note) as replay:
        for name in (before, after):
            tree, left_out = finder.find(replay.state, name)
            for one in left_out:
                warn(f"{name} left out {one}")
                unknown.add(one.path)
            manifests.append(await read_manifest(tree, replay.blobs.get))
    old, new = manifests
    return list(changes(old, new, unknown))


class _SnapshotFinder:
    def __init__(self, folder: str | None, warn: Callable[[str], None]) -> None:
        if folder not in (None, "work", "state"):
            raise InputError('a snapshot\'s folder is "work" or "state"')
        self._folder = folder
        self._warn = warn
        self._left_out_lists: dict[str, bytes] = {}  # payloads, which the fold does not keep

    def note(self, _: object, event: Event, __: object) -> None:
        if event.type == "snapshot":
            self._left_out_lists |= event.payloads

    def find(self, state: LabState, name: str) -> tuple[str | None, list[LeftOut]]:
        """The folder's tree, and what that lacks."""
        episode, at, number = name.rpartition("@")
        has_number = bool(at) and number.isdecimal()
        episode_id = find_episode(state, episode if has_number else name)
        snapshot = find_snapshot(state, episode_id, int(number) if has_number else None).snapshot
        is_step = state.specs[episode_id].stream is not None
        if self._folder == "state" and not is_step:
            raise InputError(f"{name} is not a step of a stream, so it has only a work folder")
        folder = self._folder or ("state" if is_step else "work")
        try:
            text = self._left_out_lists.get(snapshot.text_ref or "", b"[]")
            named = msgspec.json.decode(text, type=list[LeftOut])
        except ValueError as error:
            raise VerificationError(f"{name} does not say what it left out: {error}") from error
        unnamed = snapshot.left_out_files - sum(one.files for one in named)
        if folder in snapshot.partial and (unnamed or not named):
            self._warn(f"{name} left out {counted(unnamed, 'file')} that it does not name")
        tree = snapshot.state_tree if folder == "state" else snapshot.work_tree
        return tree, [one for one in named if one.folder == folder]
