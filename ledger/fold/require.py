"""Refuses an event that breaks one of the fold's rules."""

from scoreledger.errors import VerificationError
from scoreledger.ledger.events import Event


def require(holds: object, event: Event, rule: str) -> None:
    if not holds:
        raise VerificationError(f"{event.place} breaks a rule: {rule}")
