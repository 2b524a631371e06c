"""Hands verified events to DuckDB as NDJSON, some 200 times faster than inserting rows.

Bodies are encoded anew from the decoded events. The stored bytes could hold a key twice, and
DuckDB would then take the first where the fold took the last.
"""

from typing import IO

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Record

COLUMNS = {
    "seq": "BIGINT",
    "chain": "VARCHAR",
    "try_number": "INTEGER",
    "index": "BIGINT",
    "type": "VARCHAR",
    "time": "BIGINT",
    "hash": "VARCHAR",
    "body": "JSON",
    "notes": "JSON",
    "notes_ref": "VARCHAR",
}

_decode_notes = msgspec.json.Decoder(ev.Notes).decode
_encode = msgspec.json.Encoder().encode


class Stager:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._seq = -1

    def __call__(self, record: Record, event: ev.Event, state: LabState) -> None:
        self._seq += 1
        if isinstance(event.body, ev.SweepEpisode) and event.body.spec.id not in state.specs:
            return  # a partial bundle has its plan, but not what became of it
        ref, notes = _notes(event)
        episode = state.episodes.get(event.chain.removeprefix("episode."))
        row = {
            "seq": self._seq,
            "chain": event.chain,
            "try_number": len(episode.tries) - 1 if episode and episode.tries else None,
            "index": event.index,
            "type": event.type,
            "time": record.envelope.time,
            "hash": event.hash,
            "body": event.body,
            "notes": notes,
            "notes_ref": ref,
        }
        self._file.write(_encode(row) + b"\n")


def _notes(event: ev.Event) -> tuple[str | None, ev.Notes | None]:
    """With their ref."""
    for field, ref in ev.named_payloads(event.body):
        if field in ev.ALWAYS_INLINE:
            if (content := event.payloads.get(ref)) is None:
                return ref, ev.Notes("[withheld]")
            if field != "notes_ref":
                return ref, ev.Notes(detail=content.decode(errors="replace"))
            try:
                return ref, _decode_notes(content)
            except (ValueError, RecursionError) as error:
                raise VerificationError(f"{event.place} has notes that cannot be read") from error
    return None, None
