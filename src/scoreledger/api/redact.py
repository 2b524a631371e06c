"""Finds the payloads that hold a text, a secret or a submission, and logs their redaction."""

import asyncio
import os
import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import batched, zip_longest
from pathlib import Path

from scoreledger.api.corrections import author_and_reason, new_request_id
from scoreledger.api.payload_search import Matches, PayloadSearch, TextFinder
from scoreledger.api.secret_check import SecretFinder, parse_secret_ids, secret_id
from scoreledger.api.verify import short_ids
from scoreledger.errors import InputError
from scoreledger.files import remove_folder
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.masked_logs import files_holding, mask_file
from scoreledger.lab.reader import read_lab, replay_lab
from scoreledger.ledger import events as ev
from scoreledger.ledger import fault_injection
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.lab_session import ask_judge
from scoreledger.text import listed

_MIN_TEXT_CHARS = 4
# A secret's other copies go too, unless it is so short that it may be an ordinary word there, as
# in DB_PASSWORD=postgres.
_MIN_COPIED_SECRET_BYTES = 12
_MAX_REFS_PER_EVENT = 2000


@dataclass(frozen=True)
class RedactResult:
    """What was redacted or, in a dry run, would be."""

    payloads: dict[str, int]  # how many, by what they are, such as "a submission"
    episodes: list[str]  # all that held any of them
    files: list[str]  # in the lab's logs/ and work/, where the text is masked


def redact(
    lab: LabFolder,
    episode: str | None = None,
    *,
    submissions: Sequence[int] = (),
    containing: Sequence[str] = (),
    secrets: Iterable[str] = (),
    reason: str = "",
    author: str | None = None,
    dry_run: bool = False,
    announce: Callable[[RedactResult], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> RedactResult:
    """Withholds payloads from every table, bundle and copy. It cannot be undone.

    They are the `submissions` of `episode`, and all in the lab that hold one of the texts
    `containing` or one of the `secrets`, by the ids that the secret check gave them. `announce`
    is told what was found before anything is logged, since logging may fail or be cut off.
    """
    attribution = () if dry_run else author_and_reason(author, reason)
    secret_ids = parse_secret_ids(secrets, "--secret")
    if bool(episode) != bool(submissions) or not (episode or containing or secret_ids):
        raise InputError(
            "name what to redact: EPISODE --submission N, or for the whole lab --containing TEXT "
            "or --secret ID"
        )
    if any(len(text) < _MIN_TEXT_CHARS for text in containing):
        raise InputError(f"a text of under {_MIN_TEXT_CHARS} characters would match nearly all")
    if any(text in part for text in containing for part in attribution):
        raise InputError("the author and reason can never be redacted, so must not quote the text")

    known = asyncio.run(_find_secrets(lab, secret_ids, warn)) if secret_ids else {}
    copies = [os.fsdecode(value) for value in known if len(value) >= _MIN_COPIED_SECRET_BYTES]
    texts = [*containing, *copies]
    found = asyncio.run(_find_payloads(lab, episode or "", submissions, texts, known.values()))
    if found.in_bodies:
        warn(
            f"the text is also in the body of {listed(found.in_bodies, 2, '; ')}. "
            "Bodies, which hold names and tags, are signed and cannot be redacted"
        )
    copies_in_files = _find_local_copies(lab, texts)
    if not (found.payloads or copies_in_files):
        raise InputError(
            "nothing is left to redact: no payload holds that, or it is redacted already"
        )
    files = [str(path.relative_to(lab.root)) for path in copies_in_files]
    result = RedactResult(dict(Counter(found.payloads.values())), sorted(found.episodes), files)
    announce(result)
    if attribution:
        # The copies go first: once it is logged, a second call could not find the text again.
        _mask_local_copies(lab, copies_in_files, texts, warn)
        remove_folder(lab.cache)
        fault_injection.reached("redact.masked")
        _log_redaction(lab, found, *attribution)
        fault_injection.reached("redact.logged")
        remove_folder(lab.cache)  # which a reader may have written meanwhile
    if attribution and found.payloads:
        warn(f"the lab's store keeps the redacted bytes: {_how_to_remove(lab)}")
    return result


def _how_to_remove(lab: LabFolder) -> str:
    if isinstance(lab, RemoteLab):
        return "restore a new backup into new servers, and delete these"
    return f"remove them with `scoreledger gc --keep-snapshots --lab {shlex.quote(lab.location)}`"


async def _find_secrets(
    lab: LabFolder, wanted: Collection[str], warn: Callable[[str], None]
) -> dict[bytes, Matches]:
    """By the value of each secret whose id is wanted."""
    search = PayloadSearch(SecretFinder())
    async with replay_lab(lab, search.note) as replay:
        found = await search.finish(replay)
    values = {secret_id(value, replay): value for value in found}
    if missing := sorted(set(wanted) - values.keys()):
        warn(f"the lab has no secret {listed(missing)}, or it is redacted already")
    return {values[id_]: found[values[id_]] for id_ in wanted if id_ in values}


async def _find_payloads(
    lab: LabFolder,
    episode: str,
    submissions: Iterable[int],
    texts: list[str],
    known: Iterable[Matches],
) -> Matches:
    search = PayloadSearch(TextFinder(texts))
    async with replay_lab(lab, search.note) as replay:
        for n in submissions:
            if not search.add_submission(episode_id := find_episode(replay.state, episode), n):
                raise InputError(
                    f"episode {short(episode_id)} made no submission {n}: "
                    f"`scoreledger log {short(episode_id)}` lists them"
                )
        found = Matches.union([*known, *(await search.finish(replay)).values()])
    if unfinished := found.unfinished_episodes(replay.state):
        raise InputError(
            f"{short_ids(unfinished)} would go on from that: let it finish, or cancel it first"
        )
    return found


def _log_redaction(lab: LabFolder, found: Matches, author: str, reason: str) -> None:
    episodes = batched(sorted(found.episodes), _MAX_REFS_PER_EVENT)
    refs = batched(sorted(found.payloads), _MAX_REFS_PER_EVENT)
    requests = [
        p.Redact(ev.Redaction(new_request_id(), author, reason, *part))
        for part in zip_longest(episodes, refs, fillvalue=())
    ]
    ask_judge(lab, requests)


def _find_local_copies(lab: LabFolder, texts: list[str]) -> list[Path]:
    """A folder stays in work/ where its snapshot is partial, and may hold what no payload does."""
    forms = TextFinder(texts).forms
    folders = (lab.all_logs, lab.all_work) if forms else ()
    return sorted(path for folder in folders for path in files_holding(folder, forms))


def _mask_local_copies(
    lab: LabFolder, paths: list[Path], texts: list[str], warn: Callable[[str], None]
) -> None:
    mask = Mask(dict.fromkeys(map(os.fsdecode, TextFinder(texts).forms), ""))
    in_use = [lab.work(id_) for id_ in read_lab(lab).state.resumable()] if paths else []
    for path in paths:
        if any(map(path.is_relative_to, in_use)):
            warn(f"the text stays in {path}, since its episode is unfinished: redact it again then")
            continue
        try:
            mask_file(path, mask)
        except OSError as error:
            warn(f"the text stays in {path} ({error.strerror}): delete that file")
