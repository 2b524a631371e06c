"""Reads a user's name for an earlier state of the log."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path

from scoreledger.ledger.checkpoints import Note, find_note
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.quoted import read_quoted

_UNIX_TIME = re.compile(r"\d{10}(\.\d+)?")


def parse_as_of(given: str | os.PathLike[str] | datetime) -> Note | datetime:
    """A time with no zone is UTC, as all times in the tables are."""
    if not isinstance(given, datetime):
        text = os.fspath(given)
        if "\n" in text.strip():
            return find_note(text, "the text given")
        if os.path.exists(text):
            return find_note(read_quoted(Path(text)), text)
        given = _time(text.strip())
    try:
        return given.astimezone(UTC) if given.tzinfo else given.replace(tzinfo=UTC)
    except OverflowError as error:
        raise InputError(f"{given} is outside the calendar: give a later time") from error


def _time(text: str) -> datetime:
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC)
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError as error:
        raise InputError(
            f"{text[:100]!r} is neither a file that holds a checkpoint nor a time, "
            "such as 2026-03-01T14:30 (UTC) or 2026-03-01T14:30+02:00"
        ) from error
