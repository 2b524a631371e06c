"""Writes a lab's log as a bundle, up to its latest checkpoint."""

import os
import zipfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from scoreledger.errors import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.blob_references import BlobReferences, WalkResult
from scoreledger.ledger.bundle import contents
from scoreledger.ledger.bundle.contents import Disclosure, may_reveal_hidden_data, required_episodes
from scoreledger.ledger.bundle.excerpt_proofs import ExcerptProver, is_shown, published_size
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

    def held(self, state: LabState) -> set[str] | None:
        """None for the whole lab."""
        if not (self.sweeps or self.episodes):
            return None
        return required_episodes(state, self.sweeps, self.episodes)


class Written(NamedTuple):
    state: LabState
    episodes: Collection[str]
    walked: WalkResult


async def write_bundle(
    folder: LabFolder, path: Path, selection: Selection, *, reveal: bool, backup: bool
) -> Written:
    """`path` is a new file, which an error leaves half written."""
    with_hidden, published = reveal or backup, list[int]()

    def note(record: Record, event: Event, state: LabState) -> None:
        is_secret = not with_hidden and may_reveal_hidden_data(event, state)
        spool.add(record.without(event.payloads) if is_secret else record)
        if size := published_size(event):
            published.append(size)

    with Spool() as spool:
        async with replay_lab(folder, note, every_signature=True, to_checkpoint=True) as replay:
            try:
                path.touch(0o600 if backup else 0o666)
                with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zip_file:
                    writer = _Writer(zip_file, replay, selection, spool)
                    written = await writer.write(published, with_hidden=with_hidden, backup=backup)
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            except OSError as error:
                raise InputError(f"cannot write in {path.parent}: {error.strerror}") from error
    return written


class _Writer:
    def __init__(
        self, zip_file: zipfile.ZipFile, replay: Replay, selection: Selection, spool: Spool
    ) -> None:
        self._zip = zip_file
        self._replay = replay
        self._selection = selection
        self._spool = spool
        if not set(selection.sweeps) <= replay.state.sweeps.keys():
            raise InputError("that sweep is newer than the lab's checkpoint: export it again")
        held = selection.held(replay.state)
        self._is_whole = held is None
        self._episodes = replay.state.specs.keys() if held is None else held
        self._refs: set[str] = set()

    async def write(self, published: Iterable[int], *, with_hidden: bool, backup: bool) -> Written:
        state, references, excerpt = self._replay.state, BlobReferences(), None
        skipping = () if with_hidden else ("hidden_tree",)
        if self._is_whole:
            with self._zip.open(_member(contents.EVENTS), "w", force_zip64=True) as lines:
                for record in self._spool.records(state.redacted):
                    lines.write(record.line())
                    references.note(record.event(), self._episodes.__contains__)
            walked = await references.walk(self._replay, self._copy, skipping=skipping)
        else:
            # The blobs go first, since they decide which redactions have to be shown.
            prover = ExcerptProver(published)
            for record in self._spool.records(state.redacted):
                prover.add(record)
                if is_shown(record.envelope.chain, self._episodes):
                    references.note(record.event(), self._episodes.__contains__)
            walked = await references.walk(self._replay, self._copy, skipping=skipping)
            self._write_excerpt(
                Disclosure(state, self._episodes, walked.redacted | references.absent)
            )
            excerpt = prover.excerpt(self._selection.sweeps, self._episodes)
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
            for record in self._spool.records(self._replay.state.redacted):
                if is_shown(record.envelope.chain, self._episodes):
                    shown = record if disclosure.shows(record.event()) else record.withheld()
                    lines.write(shown.line())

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
