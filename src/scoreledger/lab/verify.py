"""Checks all that a lab or a bundle holds: every byte, rule, checkpoint and blob."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from scoreledger.errors import RedactedError, VerificationError
from scoreledger.lab.reader import Source
from scoreledger.ledger.blob_references import HIDDEN_FIELDS, BlobReferences, WalkResult
from scoreledger.ledger.events import Event
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.receipts import WholeLogReceipts
from scoreledger.ledger.records import Record
from scoreledger.ledger.replay_state import Replay, Visit
from scoreledger.ledger.salted_payloads import PayloadReader
from scoreledger.ledger.trees.task_from_trees import has_its_digest


@dataclass(frozen=True)
class Verified:
    replay: Replay
    references: BlobReferences
    walked: WalkResult


@asynccontextmanager
async def verified(
    source: Source,
    visit: Visit = lambda *_: None,
    *,
    needs_scorers: bool = True,
    every_signature: bool = False,
) -> AsyncIterator[Verified]:
    """Runs nobody's code. Without `needs_scorers`, a role that may not read them skips them."""
    references, receipts = BlobReferences(), WholeLogReceipts()

    def note(record: Record, event: Event, state: LabState) -> None:
        references.note(event, state.specs.__contains__)
        if state.held is None:
            receipts.add(event)
        visit(record, event, state)

    async with source.replay(note, signatures="every" if every_signature else "unhashed") as replay:
        walked = await references.walk(
            replay,
            PayloadReader.check,
            skipping=() if needs_scorers or replay.reads_hidden else HIDDEN_FIELDS,
        )
        if stray := next((ref for ref in replay.bundled if ref not in walked.blobs), None):
            raise VerificationError(
                f"the bundle holds the blob {stray}, which no event accounts for"
            )
        await _check_tasks(replay, references, walked)
        yield Verified(
            replace(replay, receipts=replay.receipts or receipts.index), references, walked
        )


async def _check_tasks(replay: Replay, references: BlobReferences, walked: WalkResult) -> None:
    """Results are compared by a task's digest, so it must be that of the files that ran."""
    for task, place in references.tasks.values():
        is_withheld = task.hidden_tree in walked.withheld
        if task.private_tree in walked.withheld or (is_withheld and not task.hidden_digest):
            continue
        with suppress(RedactedError):
            if not await has_its_digest(task, replay.blobs, replay.hidden, is_withheld=is_withheld):
                raise VerificationError(
                    f"the task of {place} is not the one that its digest names: "
                    "its scorer or another of its files was swapped"
                )
