"""Writes a lab's log as a bundle, up to its latest checkpoint."""

import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from scoreledger.errors import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.blob_references import BlobReferences, WalkResult
from scoreledger.ledger.bundle import contents
from scoreledger.ledger.bundle.contents import Disclosure, may_reveal_hidden_data, required_episodes
from scoreledger.ledger.bundle.excerpt_proofs import ExcerptProver, LoggedCheckpoints, is_shown
from scoreledger.ledger.events import Event
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Record, Spool
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.salted_payloads import PayloadReader


@dataclass(frozen=True)
class Selection:
    """What the user asked to export."""

    sweeps: Collection[str] = ()
    episodes: Collection[str] = ()
    registration: str | None = None  # a sweep, of which it takes only the plan

    @property
    def is_whole(self) -> bool:
        return not (self.sweeps or self.episodes or self.registration)

    def held(self, state: LabState) -> set[str] | None:
        """None for the whole lab."""
        return None if self.is_whole else required_episodes(state, self.sweeps, self.episodes)


class Written(NamedTuple):
    state: LabState
    episodes: Collection[str]
    walked: WalkResult


def events_beyond(replay: Replay, checkpoints: LoggedCheckpoints, selection: Selection) -> int:
    """How many of the log's events such a bundle would lack, for want of a later checkpoint."""
    end = (replay.anchor, None) if selection.is_whole else checkpoints.end(replay.anchor)
    covered = end[0].checkpoint.size + bool(end[1]) if end else 0
    return replay.events - min(covered, replay.anchor.checkpoint.size)


async def write_bundle(
    folder: LabFolder,
    path: Path,
    selection: Selection,
    *,
    reveal: bool,
    backup: bool,
    projections: Mapping[str, str] | None = None,
) -> Written:
    """`path` is a new file, which an error leaves half written. `projections` are SQL, by name."""
    with_hidden, checkpoints = reveal or backup, LoggedCheckpoints()

    def note(record: Record, event: Event, state: LabState) -> None:
        is_secret = not with_hidden and may_reveal_hidden_data(event, state)
        spool.add(record.without(event.payloads) if is_secret else record)
        checkpoints.add(record)

    with Spool() as spool:
        async with replay_lab(folder, note, signatures="unhashed", to_checkpoint=True) as replay:
            try:
                path.touch(0o600 if backup else 0o666)
                with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zip_file:
                    writer = _Writer(zip_file, replay, selection, spool, checkpoints)
                    written = await writer.write(with_hidden=with_hidden, backup=backup)
                    for name, text in sorted((projections or {}).items()):
                        zip_file.writestr(_member(contents.projection_member(name)), text)
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            except OSError as error:
                raise InputError(f"cannot write in {path.parent}: {error.strerror}") from error
    return written


class _Writer:
    def __init__(
        self,
        zip_file: zipfile.ZipFile,
        replay: Replay,
        selection: Selection,
        spool: Spool,
        checkpoints: LoggedCheckpoints,
    ) -> None:
        self._zip = zip_file
        self._replay = replay
        self._selection = selection
        self._spool = spool
        self._checkpoints = checkpoints
        self._closing: Record | None = None  # the event that has a partial bundle's heads
        if not selection.is_whole:
            self._end_at_signed_heads()
        state = self._replay.state
        if set(selection.sweeps) - state.sweeps.keys() or set(selection.episodes) - {*state.specs}:
            raise InputError("that is newer than the lab's checkpoint: export it again")
        held = selection.held(state)
        self._episodes = state.specs.keys() if held is None else held
        self._refs: set[str] = set()

    def _end_at_signed_heads(self) -> None:
        whole = self._replay
        if end := self._checkpoints.end(whole.anchor):
            anchor, self._closing = end
            self._replay = replace(whole, anchor=anchor)
            if anchor.checkpoint.size + bool(self._closing) < self._checkpoints.size:
                self._replay = replace(self._replay, state=(state := LabState()))
                for record in self._records():
                    state.apply(record.event())
        if end is None or self._replay.state.redacted.keys() != whole.state.redacted.keys():
            raise InputError(
                "a partial bundle ends at a logged checkpoint, and none is late enough: "
                "export it again where the lab's key is, or export the whole lab"
            )

    def _records(self) -> Iterator[Record]:
        replay = self._replay
        return islice(self._spool.records(replay.state.redacted), replay.anchor.checkpoint.size)

    async def write(self, *, with_hidden: bool, backup: bool) -> Written:
        state, references, excerpt = self._replay.state, BlobReferences(), None
        skipping = () if with_hidden else ("hidden_tree",)
        if (selection := self._selection).is_whole:
            with self._zip.open(_member(contents.EVENTS), "w", force_zip64=True) as lines:
                for record in self._records():
                    lines.write(record.line())
                    references.note(record.event(), self._episodes.__contains__)
            walked = await references.walk(self._replay, self._copy, skipping=skipping)
        else:
            # The blobs go first, since they decide which redactions have to be shown.
            prover = ExcerptProver(self._checkpoints)
            for record in self._records():
                prover.add(record)
                if is_shown(record.envelope.chain, self._episodes):
                    references.note(record.event(), self._episodes.__contains__)
            walked = await references.walk(self._replay, self._copy, skipping=skipping)
            met = walked.redacted | references.absent
            self._write_excerpt(Disclosure(state, self._episodes, met, selection.registration))
            excerpt = prover.excerpt(selection.sweeps, self._episodes, selection.registration)
        listing = msgspec.json.encode(contents.Contents(contents.FORMAT, excerpt, backup))
        if len(listing) > contents.MAX_CONTENTS_BYTES:
            raise InputError(
                "the proofs for that many episodes are too large: export the whole lab"
            )
        self._zip.writestr(_member(contents.CONTENTS), listing)
        self._zip.writestr(_member(contents.CHECKPOINT), self._replay.anchor.text)
        return Written(state, self._episodes, walked)

    def _write_excerpt(self, disclosure: Disclosure) -> None:
        with self._zip.open(_member(contents.EVENTS), "w", force_zip64=True) as lines:
            for record in self._records():
                if is_shown(record.envelope.chain, self._episodes):
                    shown = record if disclosure.shows(record.event()) else record.withheld()
                    lines.write(shown.line())
            if self._closing:
                lines.write(self._closing.line())

    async def _copy(self, payloads: PayloadReader, ref: str) -> None:
        if ref in self._refs:
            return
        self._refs.add(ref)
        if len(self._refs) > contents.MAX_BLOBS:
            raise InputError(
                f"that is over {contents.MAX_BLOBS:,} blobs: export fewer sweeps at a time"
            )
        blob = await payloads.blob(ref)
        self._zip.writestr(_member(contents.BLOBS + ref), blob.data)


def _member(name: str) -> zipfile.ZipInfo:
    """It bears no date of its own: the events have theirs."""
    member = zipfile.ZipInfo(name)
    member.compress_type, member.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
    return member
