"""Disputes, exclusions and disqualifications, and the author and reason of every correction."""

import getpass
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import read_lab
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.episodes import Episode
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.secret_detection import find_secrets
from scoreledger.runner.lab_session import ask_judge

_MAX_AUTHOR_CHARS = 200
_MAX_REASON_CHARS = 4000


@dataclass(frozen=True)
class Marked:
    changed: list[str]
    unchanged: list[str]  # the episodes that were as asked already


def dispute(
    lab: LabFolder,
    episodes: Iterable[str],
    *,
    reason: str,
    author: str | None = None,
    settle: bool = False,
) -> list[str]:
    """Marks results as disputed, or settles their disputes. Returns the episodes' ids."""
    author, reason = author_and_reason(author, reason)
    chosen = _finished_episodes(lab, episodes)
    if settle and (undisputed := [id_ for id_, one in chosen.items() if not one.is_disputed]):
        raise InputError(f"episode {short(undisputed[0])} has no open dispute to settle")
    requests = [
        p.Mark(id_, dispute=ev.Dispute(new_request_id(), author, reason, not settle))
        for id_ in chosen
    ]
    ask_judge(lab, requests)
    return list(chosen)


def exclude(
    lab: LabFolder,
    episodes: Iterable[str],
    *,
    reason: str,
    author: str | None = None,
    undo: bool = False,
) -> Marked:
    """Takes results out of every mean, or lets them count again."""
    author, reason = author_and_reason(author, reason)
    chosen = _finished_episodes(lab, episodes)
    due = [id_ for id_, one in chosen.items() if one.is_excluded == bool(undo)]
    said = partial(ev.Exclusion, author=author, reason=reason, excluded=not undo)
    return _mark(lab, chosen, {id_: p.Mark(id_, exclusion=said(new_request_id())) for id_ in due})


def disqualify(
    lab: LabFolder,
    episodes: Iterable[str],
    *,
    reason: str,
    author: str | None = None,
    undo: bool = False,
) -> Marked:
    """Makes results count as failures, or gives them their scores back."""
    author, reason = author_and_reason(author, reason)
    chosen = _finished_episodes(lab, episodes)
    due = [id_ for id_, one in chosen.items() if one.is_disqualified == bool(undo)]
    if not undo and (excluded := [id_ for id_ in due if chosen[id_].is_excluded]):
        raise InputError(
            f"episode {short(excluded[0])} is excluded, so it could not count as a failure: "
            "run `scoreledger exclude --undo` first"
        )
    said = partial(ev.Disqualification, author=author, reason=reason, disqualified=not undo)
    marks = {id_: p.Mark(id_, disqualification=said(new_request_id())) for id_ in due}
    return _mark(lab, chosen, marks)


def _mark(lab: LabFolder, chosen: Iterable[str], marks: dict[str, p.Mark]) -> Marked:
    if marks:
        ask_judge(lab, list(marks.values()))
    return Marked(list(marks), [id_ for id_ in chosen if id_ not in marks])


def _finished_episodes(lab: LabFolder, names: Iterable[str]) -> dict[str, Episode]:
    state = read_lab(lab).state
    ids = [find_episode(state, name) for name in names]
    chosen = {id_: state.episodes[id_] for id_ in ids}
    for id_, episode in chosen.items():
        if not episode.is_sealed:
            raise InputError(f"episode {short(id_)} has not finished, so it has no result yet")
    return chosen


def author_and_reason(author: str | None, reason: str) -> tuple[str, str]:
    """Returns both, ready to log. The default author is $SCORELEDGER_AUTHOR, or the login name."""
    if author is None:
        author = ""
        with suppress(OSError, KeyError):
            author = os.environ.get("SCORELEDGER_AUTHOR") or getpass.getuser()
    return (
        _signed_text(author, "--author", _MAX_AUTHOR_CHARS),
        _signed_text(reason, "--reason", _MAX_REASON_CHARS),
    )


def _signed_text(given: str, flag: str, max_chars: int) -> str:
    text = given.encode(errors="replace").decode().strip() if isinstance(given, str) else ""
    if not 0 < len(text) <= max_chars:
        raise InputError(f"{flag} must be 1 to {max_chars:,} characters")
    if any(one.is_sure for one in find_secrets(text.encode())):
        raise InputError(f"{flag} can never be redacted, and holds a secret: take it out")
    return text


def new_request_id() -> str:
    """The judge logs a correction once, however often its request is sent."""
    return secrets.token_hex(16)
