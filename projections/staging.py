"""Hands verified events to DuckDB as NDJSON, some 200 times faster than inserting rows.

Bodies are encoded anew from the decoded events. The stored bytes could hold a key twice, and
DuckDB would then take the first where the fold took the last.
"""

from typing import IO

import msgspec

from scoreledger.ledger import events as ev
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
}

_decode_notes = msgspec.json.Decoder(ev.Notes).decode
_encode = msgspec.json.Encoder().encode


class Stager:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._seq = 0

    def __call__(self, record: Record, event: ev.Event, state: LabState) -> None:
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
            "notes": _notes(event),
        }
        self._file.write(_encode(row) + b"\n")
        self._seq += 1


def _notes(event: ev.Event) -> ev.Notes | None:
    match event.body:
        case ev.Verdict(notes_ref=ref) | ev.EpisodeGraded(notes_ref=ref):
            return _decode_notes(event.payloads[ref])
        case ev.AgentEnded(detail_ref=str(ref)) | ev.WarningLogged(text_ref=ref):
            return ev.Notes(detail=event.payloads[ref].decode(errors="replace"))
    return None
