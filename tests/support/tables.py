"""The tables of a log that was made in memory."""

from scoreledger.ledger.fold.lab import LabState
from scoreledger.projections.database import Database
from scoreledger.projections.tables.loader import LoadedLog
from scoreledger.projections.tables.segments import LogSegment


def database_of(log, *, is_live=False):
    state = LabState()
    with LogSegment(0) as segment:
        for record in log.records:
            state.apply(event := record.event())
            segment.add(record, event, state)
        return Database(LoadedLog(None, [segment], lambda: state, is_live))
