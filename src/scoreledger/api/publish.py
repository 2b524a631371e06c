"""What a published report rests on: submitted bytes, checked signatures, and how to audit it."""

import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from scoreledger.errors import RedactedError
from scoreledger.lab.reader import Source, replay_chains
from scoreledger.ledger import events as ev
from scoreledger.ledger.blob_references import BlobReferences
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.records import Head
from scoreledger.ledger.sql import literals
from scoreledger.projections.database import Database
from scoreledger.projections.groups import make_groups
from scoreledger.projections.rows import Record
from scoreledger.projections.selection import Selection

type Contents = Mapping[str, bytes | None]  # by ref. None where it was redacted.


class Payloads(NamedTuple):
    contents: Contents
    keys: list[PublicKey]
    anchor: Note
    events: int
    blobs: int
    withholds: bool


class PayloadReader:
    """It asks the tables all that it needs when it is made, so it can run while they change."""

    def __init__(self, source: Source, database: Database, episodes: Collection[str]) -> None:
        self._source, self._state = source, database.state
        heads = database.rows(f"""
            SELECT chain, max(index) + 1, arg_max(hash, index), max(seq)
            FROM events WHERE episode_id IN ({literals(episodes)}) GROUP BY chain ORDER BY chain
        """).values
        self._heads = {chain: Head(length, hash_) for chain, length, hash_, _ in heads}
        self.end: int = max((seq + 1 for *_, seq in heads), default=0)

    async def run(self, refs: Collection[str] = (), *, verify: bool = False) -> Payloads:
        """Fetches payloads. With `verify`, it checks every signature and stored file too."""
        contents: dict[str, bytes | None] = {}
        inventory, wanted = BlobReferences(), set(refs) - self._state.redacted.keys()

        def visit(event: ev.Event) -> None:
            inventory.note(event, self._state.specs.__contains__)
            contents.update((ref, data) for ref, data in event.payloads.items() if ref in wanted)

        reading = replay_chains(
            self._source, self._state, self._heads, visit, every_signature=verify
        )
        async with reading as replay:
            for ref in set(refs) - contents.keys():
                try:
                    contents[ref] = await replay.blobs.get_submission(ref)
                except RedactedError:
                    contents[ref] = None
            blobs, withheld = set[str](), set[str]()
            if verify:
                walked = await inventory.walk(replay, lambda shelf, ref: shelf.shelf.check(ref))
                blobs, withheld = walked.blobs, walked.withheld
        keys = list(replay.keys)
        return Payloads(contents, keys, replay.anchor, replay.events, len(blobs), bool(withheld))


BUNDLE = "scores.zip"
CHECKPOINT_FILE = "checkpoint.txt"


class AuditInstructions(NamedTuple):
    checkpoint: Note
    covers_all: bool
    key: str
    export: str | None  # for the lab's owner
    audit: str


def audit_instructions(
    source: Source, database: Database, selection: Selection, stored: Payloads
) -> AuditInstructions:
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
    return AuditInstructions(note, note.checkpoint.size >= end, key, export, audit)


def _published(database: Database) -> list[Note]:
    rows = database.rows("""
        SELECT body ->> 'text' FROM events
        WHERE type = 'checkpoint' AND (body ->> 'published') = 'true' ORDER BY seq
    """)
    return [Note.parse(text, "a published checkpoint") for (text,) in rows.values]


_CLAIM = "hash(contender, split)"


def claimed(database: Database, selection: Selection) -> list[Record]:
    """Every episode, with the tries that it replaced. Those of one `claim` come together."""
    make_groups(database, selection)
    return database.rows(f"""
        SELECT {_CLAIM} AS claim, _groups.*, earlier
        FROM _groups LEFT JOIN (
            SELECT episode_id, list((cause, reward) ORDER BY try_number)[:-2] AS earlier
            FROM tries GROUP BY episode_id HAVING count(*) > 1
        ) USING (episode_id)
        ORDER BY agent, model, claim, stream NULLS FIRST, position, task, budget_sec,
            budget_max_submissions, budget_max_tokens, budget_max_cost_usd, attempt, planned_at
    """).records()


def best_submissions(database: Database) -> list[Record]:
    """Of `_groups`: for each claim and task, the one that earned the highest reward."""
    return database.rows(f"""
        WITH winners AS (
            SELECT {_CLAIM} AS claim, episode_id, task, reward, tries - 1 AS try_number
            FROM _groups WHERE counts AND reward IS NOT NULL AND evidence = 'judged'
            QUALIFY 1 = row_number()
                OVER (PARTITION BY claim, problem ORDER BY reward DESC, episode_id)
        ),
        own AS (FROM events SEMI JOIN winners USING (episode_id, try_number)),
        graded AS (
            SELECT episode_id, (arg_max(body, index) ->> 'submission')::BIGINT AS n
            FROM own WHERE type IN ('episode.graded', 'regrade.graded') GROUP BY episode_id
        )
        FROM winners JOIN graded USING (episode_id) JOIN (
            SELECT episode_id, (body ->> 'n')::BIGINT AS n, (body ->> 't')::DOUBLE AS t,
                body ->> 'content_ref' AS ref, (body ->> 'size')::BIGINT AS size
            FROM own WHERE type = 'submission'
        ) USING (episode_id, n)
        ORDER BY task, episode_id
    """).records()
