"""What a published report says of the log behind it, so that a reader can check it."""

import shlex
from pathlib import Path
from typing import NamedTuple

from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.source import Source
from scoreledger.projections.database import Database
from scoreledger.projections.selection import Selection
from scoreledger.projections.views.stored import Stored

BUNDLE = "scores.zip"
CHECKPOINT_FILE = "checkpoint.txt"


class Provenance(NamedTuple):
    checkpoint: Note
    covers_all: bool
    key: str
    export: str | None  # for the lab's owner
    audit: str


def provenance(
    source: Source, database: Database, selection: Selection, stored: Stored
) -> Provenance:
    """A bundle of one sweep can be held only to a checkpoint that the log has published."""
    [(end,)] = database.rows(f"""
        SELECT coalesce(max(seq) + 1, 0) FROM events
        WHERE episode_id IS NOT NULL AND {selection.condition}
    """).values
    key, bundle, export, note = str(stored.keys[-1]), BUNDLE, None, stored.anchor
    if isinstance(database.as_of, Note):
        note = database.as_of
    if isinstance(source.place, Path):
        bundle = source.place.name
    else:
        only = ""
        published = [one for one in _published(database) if one.checkpoint.size >= end]
        if published and not database.as_of:
            note = published[0]
            if selection.sweep is not None and not selection.sweep.startswith("-"):
                only = f" {shlex.quote(selection.sweep)}"
        export = f"scoreledger export{only} --output {BUNDLE}"
    bundle = shlex.quote(f"./{bundle}" if bundle.startswith("-") else bundle)
    audit = f"scoreledger audit {bundle} --key {key} --checkpoint {CHECKPOINT_FILE}"
    return Provenance(note, note.checkpoint.size >= end, key, export, audit)


def _published(database: Database) -> list[Note]:
    rows = database.rows("""
        SELECT body ->> 'text' FROM events
        WHERE type = 'checkpoint' AND (body ->> 'published') = 'true' ORDER BY seq
    """)
    return [Note.parse(text, "a published checkpoint") for (text,) in rows.values]
