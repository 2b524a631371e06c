"""Finds what a redaction would remove, says so, and has it logged."""

import asyncio
import shlex
from collections import Counter
from itertools import batched, zip_longest

from scoreledger.cli.attestation import ids
from scoreledger.cli.statement import Statement
from scoreledger.cli.text import counted, listed, printable, say
from scoreledger.judge import protocol as p
from scoreledger.ledger import events as ev
from scoreledger.ledger.errors import InputError
from scoreledger.ledger.fold.lookup import find_episode, short
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.reader import replay_lab
from scoreledger.ledger.host.remote import lab_at
from scoreledger.ledger.trees.removal import remove_folder
from scoreledger.runner.redaction import Found, Search
from scoreledger.runner.session import ask_judge

_PER_EVENT = 2000


def redact_payloads(
    lab: str,
    episode: str | None,
    submissions: list[int],
    texts: list[str],
    said: Statement | None,
) -> None:
    """With no `said`, it logs nothing."""
    folder = lab_at(lab)
    found = asyncio.run(_find(folder, episode, submissions, texts))
    if found.in_bodies:
        say(
            f"warning: the text is also in the body of {listed(found.in_bodies, 2, '; ')}. "
            "Bodies, which hold names and tags, are signed and cannot be redacted"
        )
    if not found.what:
        raise InputError(
            "nothing is left to redact: no payload holds that, or it is redacted already"
        )
    for what, count in Counter(found.what.values()).items():
        print(printable(what + (f" ({count:,} payloads)" if count > 1 else "")))
    scope = f"{counted(len(found.what), 'payload')} of {ids(sorted(found.episodes))}"
    say("an audit cannot recompute a score that rests on a redacted submission, scorer or artifact")
    if not texts:
        say("a copy that differs by a byte, as in a snapshot, stays: --containing TEXT finds those")
    if said is None:
        say(f"this would redact {scope}. Nothing was logged.")
        return
    episodes, refs = (batched(sorted(of), _PER_EVENT) for of in (found.episodes, found.what))
    parts = zip_longest(episodes, refs, fillvalue=())
    ask_judge(folder, [p.Redact(ev.Redaction(*said.fields(), *part)) for part in parts])
    remove_folder(folder.cache)
    say(f"redacted {scope}. No table or bundle shows them now, but the lab's store keeps them.")
    say(
        f"Copy the lab without them, and delete it: scoreledger import {shlex.quote(lab)} --lab NEW"
    )


async def _find(folder: LabFolder, name: str | None, numbers: list[int], texts: list[str]) -> Found:
    search = Search(texts)
    async with replay_lab(folder, search.note) as replay:
        state = replay.state
        for n in numbers:
            if not search.add_submission(episode_id := find_episode(state, name or ""), n):
                raise InputError(
                    f"episode {short(episode_id)} made no submission {n}: "
                    f"`scoreledger log {short(episode_id)}` lists them"
                )
        found = await search.finish(replay)
    going_on = [
        id_
        for id_ in found.episodes
        if state.episodes[id_].status in ("running", "interrupted")
        and state.specs[id_].evidence != "imported"
    ]
    if going_on:
        raise InputError(
            f"{ids(going_on)} would go on from that: let it finish, or cancel it first"
        )
    return found
