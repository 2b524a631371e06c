"""What is left out of all that is made for others, beside a task's hidden data itself."""

import msgspec

from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lab import LabState


def may_tell_of_hidden_data(event: ev.Event, state: LabState) -> bool:
    """Whether it has a scorer's notes that no agent saw. A traceback quotes source and values."""
    if "notes_ref" not in ev.PAYLOAD_FIELDS[event.type] or not event.payloads:
        return False
    task = state.scored_by(event)
    if not (task.hidden_tree and task.rules):
        return False
    notes = msgspec.json.decode(*event.payloads.values(), type=ev.Notes)
    if task.rules.final_scorer and isinstance(event.body, ev.EpisodeGraded | ev.RegradeGraded):
        return event.body.submission is not None and notes != ev.Notes()
    is_unseen = notes.reason and isinstance(event.body, ev.RegradeVerdict | ev.RegradeGraded)
    return task.rules.has_hidden_data and bool(is_unseen or notes.detail or notes.diagnostics)
