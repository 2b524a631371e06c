"""Writes a whole lab as a bundle, in one pass over its log up to its latest checkpoint."""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from scoreledger.errors import InputError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger.blob_references import BlobReferences, WalkResult
from scoreledger.ledger.bundle.contents import may_reveal_hidden_data
from scoreledger.ledger.bundle.reader import open_archive
from scoreledger.ledger.bundle.writer import BundleWriter
from scoreledger.ledger.events import Event
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Record
from scoreledger.ledger.replay_state import Replay, Visit
from scoreledger.ledger.salted_payloads import PayloadReader


@dataclass(frozen=True, kw_only=True)
class BundleOptions:
    with_hidden: bool = False
    backup: bool = False
    projections: Mapping[str, str] = field(default_factory=dict)  # SQL, by name


class Draft(NamedTuple):
    """A bundle that has been written, as its readers would get it."""

    replay: Replay
    has_withheld: bool  # any hidden data


class PayloadFilter:
    """Takes the payloads that a bundle must lack out of its records, and copies the blobs due."""

    def __init__(self, redacted: Collection[str], *, with_hidden: bool) -> None:
        self.references = BlobReferences()
        self._redacted = set(redacted)
        self._with_hidden = with_hidden
        self._quoted: set[str | None] = set()  # the hidden trees whose scorers' notes it took out

    def apply(self, record: Record, event: Event, state: LabState) -> tuple[Record, Event]:
        if payloads := event.payloads:
            if not self._with_hidden and may_reveal_hidden_data(event, state):
                self._quoted.add(state.scored_by(event).hidden_tree)
                event = (record := record.without(payloads)).event()
            elif not self._redacted.isdisjoint(payloads):
                event = (record := record.without(self._redacted)).event()
        self.references.note(event, state.specs.__contains__)
        return record, event

    async def copy_blobs(self, replay: Replay, writer: BundleWriter) -> WalkResult:
        """`replay` has the state at the bundle's end."""
        if replay.state.redacted.keys() != self._redacted:
            raise InputError(
                "a redaction is newer than the bundle's checkpoint or than this export: "
                "export it again, where the lab's key is"
            )
        skipping = () if self._with_hidden else ("hidden_tree",)
        walked = await self.references.walk(replay, writer.copy_blob, skipping=skipping)
        if not self._quoted.isdisjoint(walked.blobs):  # readers would then miss those notes
            raise InputError(
                "one task shows the very files that another hides: "
                "export them apart, or with --reveal"
            )
        return walked


@asynccontextmanager
async def draft_whole_lab(
    folder: LabFolder, path: Path, redacted: Collection[str], options: BundleOptions, visit: Visit
) -> AsyncIterator[Draft]:
    """`visit` gets each record as it is written, and the draft's blobs are read from its file.

    The `redacted` refs must be known beforehand, since a redaction comes after what it removes.
    """
    payloads = PayloadFilter(redacted, with_hidden=options.with_hidden)

    def write(record: Record, event: Event, state: LabState) -> None:
        record, event = payloads.apply(record, event, state)
        writer.add_line(record.line())
        visit(record, event, state)

    with BundleWriter(path, backup=options.backup) as writer:
        async with replay_lab(folder, write, signatures="unhashed", to_checkpoint=True) as replay:
            writer.end_lines()
            walked = await payloads.copy_blobs(replay, writer)
        writer.finish(replay.anchor, None, options.projections)
    with open_archive(path) as archive:
        blobs = PayloadReader(archive, replay.state.redacted)
        as_read = replace(replay, blobs=blobs, hidden=blobs, may_withhold=True)
        yield Draft(replace(as_read, projections=archive.projections()), bool(walked.withheld))
