"""Stops what is made for others where it would hold a secret, and says how to go on."""

import asyncio
import re
import shlex
from collections.abc import Callable, Collection
from pathlib import Path

from scoreledger.api.payload_search import (
    SECRET_ID_CHARS,
    Matches,
    PayloadSearch,
    SecretFinder,
    secret_id,
)
from scoreledger.cli.redacting import unfinished
from scoreledger.cli.render.output import say
from scoreledger.cli.render.verification import ids
from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.lab.reader import Source
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.secret_masking import Mask
from scoreledger.text import counted, listed

_MOST_LISTED = 20


def read_secret_ids(given: list[str] | None, flag: str) -> set[str]:
    found = {one.strip().lower() for part in given or () for one in part.split(",") if one.strip()}
    if not all(re.fullmatch(f"[0-9a-f]{{{SECRET_ID_CHARS}}}", one) for one in found):
        raise InputError(f"{flag} takes the ids that `export` or `report` printed, as in 3fa91c07")
    return found


def check_bundle(lab: str, bundle: Path, allowed: Collection[str]) -> None:
    """It reads the bundle itself, and so just what its readers would get."""
    _check(lab, Source(bundle), allowed, None, lambda _: True)


def check_episodes(
    lab: str, episodes: Collection[str] | None, allowed: Collection[str], *trees: str
) -> None:
    """All that is logged of them, but of their folders only those in the fields `trees`."""
    _check(lab, Source.at(lab), allowed, episodes, trees.__contains__)


def _check(
    lab: str,
    source: Source,
    allowed: Collection[str],
    episodes: Collection[str] | None,
    reads_tree: Callable[[str], bool],
) -> None:
    finder = SecretFinder()
    search = PayloadSearch(finder, episodes=episodes, reads_tree=reads_tree)

    async def run() -> tuple[LabState, dict[str, tuple[bytes, Matches]]]:
        async with source.replay(search.note) as replay:
            found = await search.finish(replay)
            return replay.state, {secret_id(one, replay): (one, found[one]) for one in found}

    state, secrets = asyncio.run(run())
    # A file's name may be where it is.
    mask = Mask({value.decode(errors="replace"): "" for value, _ in secrets.values()})
    if not (secrets := {id_: one for id_, one in secrets.items() if id_ not in allowed}):
        return
    for id_, (value, found) in list(secrets.items())[:_MOST_LISTED]:
        say(f"{id_}  {mask.over_text(f'{finder.kinds[value]}, in {_places(found)}')}")
    if len(secrets) > _MOST_LISTED:
        say(f"and {len(secrets) - _MOST_LISTED:,} more")
    _say_remedies(lab, state, {id_: found for id_, (_, found) in secrets.items()})
    raise ScoreledgerError(f"nothing was written, since it would hold {_count(secrets)}")


def _places(found: Matches) -> str:
    places = []
    if found.what:
        what = listed(list(dict.fromkeys(found.what.values())), 3)
        places.append(f"{what} of {ids(sorted(found.episodes))}")
    if found.in_bodies:
        places.append(f"the body of {listed(found.in_bodies, 1, '; ')}")
    return ", and in ".join(places)


def _say_remedies(lab: str, state: LabState, secrets: dict[str, Matches]) -> None:
    if removable := {id_: found for id_, found in secrets.items() if found.what}:
        if isinstance(Source.at(lab).place, Path):
            say("A bundle cannot be changed: redact in the lab that it came from, and export again")
        else:
            if going_on := unfinished(state, Matches.of_all(removable.values()).episodes):
                say(f"First let {ids(going_on)} finish with `resume`, or use `cancel`.")
            say("To withhold what holds them for good (--dry-run lists it first):")
            say(
                f"  scoreledger redact --secret {','.join(removable)} "
                f'--reason "a leaked secret" --lab {shlex.quote(lab)}'
            )
    if signed := [id_ for id_, found in secrets.items() if found.in_bodies]:
        say(f"A body is signed and cannot be redacted: revoke {listed(signed)}, and then allow it.")
    say("To let through those that are no secret, such as a task's fixtures, name them:")
    say(f"  --allow {','.join(secrets)}")


def _count(secrets: Collection[str]) -> str:
    return f"what looks like {'a secret' if len(secrets) == 1 else counted(len(secrets), 'secret')}"
