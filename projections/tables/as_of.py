"""Finds where the log stood at a checkpoint or a time, and what its fold was then."""

from datetime import UTC, datetime

from scoreledger.errors import InputError
from scoreledger.ledger.checkpoints import Note
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.sql import Connection
from scoreledger.ledger.verifier import rewritten
from scoreledger.projections.tables.segments import read_events

type AsOf = Note | datetime

_HASHES_AT_ONCE = 100_000


def count_events_by(as_of: AsOf, connection: Connection, events: str) -> int:
    """How many of the `events`, which are a whole log's, there were by then."""
    if isinstance(as_of, datetime):
        time = as_of.astimezone(UTC).replace(tzinfo=None)
        # Chains land a little out of order, and only a prefix of the log is consistent.
        first_later = f"min(seq) FILTER (time > '{time.isoformat()}')"
        query = f"SELECT coalesce({first_later}, max(seq) + 1), min(time) FROM ({events})"
        [(size, start)] = connection.execute(query).fetchall()
        if not size:
            raise InputError(
                f"the log begins at {start:%Y-%m-%dT%H:%M:%S} UTC, after "
                f"{time:%Y-%m-%dT%H:%M:%S}: give a later time"
            )
        return int(size)
    size, tree = as_of.checkpoint.size, MerkleTree()
    connection.execute(f"SELECT unhex(hash) FROM ({events}) WHERE seq < {size} ORDER BY seq")
    while hashes := connection.fetchmany(_HASHES_AT_ONCE):
        for (leaf,) in hashes:
            tree.append(leaf)
    if tree.size < size:
        raise InputError(
            f"{as_of.place} covers {size:,} events, and this log has {tree.size:,}: "
            "it is of another lab, or this copy is older or partial"
        )
    if tree.root() != as_of.checkpoint.root:
        raise rewritten(as_of)
    return size


def fold_again(connection: Connection, events: str, latest: LabState) -> LabState:
    """The fold of `events`, which are the first of those that gave `latest`."""
    state = LabState(held=latest.held)
    # What a partial bundle leaves out of its plans is in no row of `events`.
    for sweep_id, sweep in latest.sweeps.items():
        left_out = {id_: spec for id_, spec in sweep.specs.items() if id_ not in latest.specs}
        state.sweeps[sweep_id] = Sweep(specs=left_out, withheld=sweep.withheld)
    for event in read_events(connection, events):
        state.apply(event)
    return state
