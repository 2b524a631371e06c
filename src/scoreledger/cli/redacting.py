"""Finds what a redaction would remove, says so, and has it logged."""

import asyncio
import os
import shlex
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import batched, zip_longest

from scoreledger.api.payload_search import (
    Matches,
    PayloadSearch,
    SecretFinder,
    TextFinder,
    secret_id,
)
from scoreledger.cli.render.output import say
from scoreledger.cli.render.verification import ids
from scoreledger.cli.statement import Statement
from scoreledger.errors import InputError
from scoreledger.files import remove_folder
from scoreledger.judge import protocol as p
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.location import lab_at
from scoreledger.lab.masked_logs import mask_files
from scoreledger.lab.reader import replay_lab
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.lab_session import ask_judge
from scoreledger.text import counted, listed, printable

_PER_EVENT = 2000
_SHORTEST_COPY = 12  # elsewhere a shorter secret may be a word, as in DB_PASSWORD=postgres


def redact_payloads(
    lab: str,
    episode: str | None,
    submissions: list[int],
    texts: list[str],
    secrets: Collection[str],
    said: Statement | None,
) -> None:
    """With no `said`, it logs nothing."""
    folder = lab_at(lab)
    by_id = asyncio.run(_find_secrets(folder, secrets)) if secrets else {}
    texts = texts + [os.fsdecode(value) for value in by_id if len(value) >= _SHORTEST_COPY]
    found = asyncio.run(_find(folder, episode, submissions, texts, by_id.values()))
    if found.in_bodies:
        say(
            f"warning: the text is also in the body of {listed(found.in_bodies, 2, '; ')}. "
            "Bodies, which hold names and tags, are signed and cannot be redacted"
        )
    if not found.what:
        raise InputError(
            "nothing is left to redact: no payload holds that, or it is redacted already"
        )
    say("it is in:")
    for what, count in Counter(found.what.values()).items():
        print(printable(what + (f" ({count:,} payloads)" if count > 1 else "")))
    scope = f"{counted(len(found.what), 'payload')} of {ids(sorted(found.episodes))}"
    say("an audit cannot recompute a score that rests on a redacted submission, scorer or artifact")
    if submissions and not texts:
        say("a copy that differs by a byte, as in a snapshot, stays: --containing TEXT finds those")
    if said is None:
        say(f"this would redact {scope}. Nothing was logged.")
        return
    episodes, refs = (batched(sorted(of), _PER_EVENT) for of in (found.episodes, found.what))
    parts = zip_longest(episodes, refs, fillvalue=())
    ask_judge(folder, [p.Redact(ev.Redaction(*said.fields(), *part)) for part in parts])
    remove_folder(folder.cache)
    mask = Mask(dict.fromkeys(texts, ""))
    for episode_id in found.episodes:
        mask_files(folder.logs(episode_id), mask)
    say(f"redacted {scope}. No table or bundle shows them now, but the lab's store keeps them.")
    say(
        f"Copy the lab without them, and delete it: scoreledger import {shlex.quote(lab)} --lab NEW"
    )


def unfinished(state: LabState, episodes: Iterable[str]) -> list[str]:
    """Those that would go on from what is redacted."""
    return [
        id_
        for id_ in sorted(episodes)
        if state.episodes[id_].status in ("running", "interrupted")
        and state.specs[id_].evidence != "imported"
    ]


async def _find_secrets(folder: LabFolder, wanted: Collection[str]) -> dict[bytes, Matches]:
    search = PayloadSearch(SecretFinder())
    async with replay_lab(folder, search.note) as replay:
        found = await search.finish(replay)
    values = {secret_id(value, replay): value for value in found}
    if missing := sorted(set(wanted) - values.keys()):
        say(f"warning: the lab has no secret {listed(missing)}, or it is redacted already")
    return {values[id_]: found[values[id_]] for id_ in wanted if id_ in values}


async def _find(
    folder: LabFolder,
    name: str | None,
    numbers: list[int],
    texts: list[str],
    known: Iterable[Matches],
) -> Matches:
    search = PayloadSearch(TextFinder(texts))
    async with replay_lab(folder, search.note) as replay:
        state = replay.state
        for n in numbers:
            if not search.add_submission(episode_id := find_episode(state, name or ""), n):
                raise InputError(
                    f"episode {short(episode_id)} made no submission {n}: "
                    f"`scoreledger log {short(episode_id)}` lists them"
                )
        found = Matches.of_all([*known, *(await search.finish(replay)).values()])
    if going_on := unfinished(state, found.episodes):
        raise InputError(
            f"{ids(going_on)} would go on from that: let it finish, or cancel it first"
        )
    return found
