"""Refuses an export or a report that would hold a secret, and says how to go on."""

import asyncio
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from hashlib import sha256
from pathlib import Path

from scoreledger.api.payload_search import Matches, PayloadSearch
from scoreledger.api.verify import short_ids
from scoreledger.errors import InputError, ScoreledgerError
from scoreledger.lab.reader import Source
from scoreledger.ledger.bundle.contents import projection_member
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.secret_detection import CONTEXT_BYTES, find_secrets, may_hold_secrets
from scoreledger.ledger.secret_masking import Mask
from scoreledger.runner.agents.secrets import Scrubber
from scoreledger.text import counted, listed, printable

_ID_CHARS = 8
_MAX_LISTED = 20


class SecretsFoundError(ScoreledgerError):
    """Nothing was written. The error's notes list the secrets, and say how to go on."""

    secrets: dict[str, str]  # by the id that `allow` and `redact` take: what and where it is


class SecretFinder:
    """In an agent's own records, it finds all that a run would mask.

    Tasks and the agent's work are full of examples such as DB_PASSWORD=postgres, so there it finds
    only what is surely no placeholder.
    """

    max_length = CONTEXT_BYTES

    def __init__(self) -> None:
        self.kinds: dict[bytes, str] = {}  # of each secret found so far
        self._variables = Scrubber().mask()

    def find(self, data: bytes, *, is_record: bool = False) -> Collection[bytes]:
        found = {one.value: one.kind for one in find_secrets(data) if one.is_sure or is_record}
        found |= {value: f"${name}" for value, name in self._variables.values_in(data).items()}
        self.kinds |= found
        return found.keys()

    def may_find(self, lines: bytes) -> bool:
        return bool(self._variables.name_in(lines)) or may_hold_secrets(lines)


def secret_id(value: bytes, replay: Replay) -> str:
    """Names a secret without showing it. The id is the same in a lab and in its bundles."""
    return sha256(replay.anchor.checkpoint.origin.encode() + value).hexdigest()[:_ID_CHARS]


def parse_secret_ids(given: Iterable[str], flag: str) -> set[str]:
    ids = {one.strip().lower() for part in given for one in part.split(",") if one.strip()}
    if not all(re.fullmatch(f"[0-9a-f]{{{_ID_CHARS}}}", one) for one in ids):
        raise InputError(f"{flag} takes the ids that `export` or `report` printed, as in 3fa91c07")
    return ids


def check_episodes(lab: str, episodes: Collection[str] | None, allowed: set[str]) -> None:
    """Checks what tables and reports show of the episodes: all but their snapshots and tasks."""

    async def run() -> None:
        check = SecretCheck(lab, allowed, episodes=episodes, trees=())
        async with Source.at(lab).replay(check.note) as replay:
            await check.finish(replay)

    asyncio.run(run())


class SecretCheck:
    """Give `note` each event of a replay, and then call `finish`.

    `lab` is where the user would redact a secret. `episodes` and `trees` are as for PayloadSearch.
    """

    def __init__(
        self,
        lab: str,
        allowed: set[str],
        *,
        episodes: Collection[str] | None = None,
        trees: Collection[str] | None = None,
    ) -> None:
        self._lab = lab
        self._allowed = allowed
        self._with_projections = trees is None
        self._finder = SecretFinder()
        self._search = PayloadSearch(self._finder, episodes=episodes, trees=trees, by_number=False)
        self.note = self._search.note

    async def finish(self, replay: Replay) -> None:
        """Raises SecretsFoundError if it holds a secret whose id is not allowed."""
        found = await self._search.finish(replay)
        files: dict[bytes, list[str]] = {}
        for name, text in replay.projections.items() if self._with_projections else ():
            for value in self._finder.find(text.encode()):
                found.setdefault(value, Matches())
                files.setdefault(value, []).append(projection_member(name))
        ids = {secret_id(value, replay): value for value in found}
        if not (values := {id_: value for id_, value in ids.items() if id_ not in self._allowed}):
            return
        how_many = "a secret" if len(values) == 1 else counted(len(values), "secret")
        error = SecretsFoundError(
            f"nothing was written, since it would hold what looks like {how_many}"
        )
        # The name of a file may itself hold a secret.
        mask = Mask({value.decode(errors="replace"): "" for value in found})
        error.secrets = {
            id_: mask.over_text(
                f"{self._finder.kinds[value]}, in {_places(found[value], files.get(value, []))}"
            )
            for id_, value in values.items()
        }
        matches = {id_: found[value] for id_, value in values.items()}
        edited = sorted({file for value in values.values() for file in files.get(value, ())})
        edits = [f"Edit {listed(edited)}, or export without it."] if edited else []
        for line in (
            *_listing(error.secrets),
            *edits,
            *_remedies(self._lab, replay.state, matches),
        ):
            error.add_note(printable(line))
        raise error


def _places(found: Matches, files: list[str]) -> str:
    places = [listed(files)] if files else []
    if found.payloads:
        what = listed(list(dict.fromkeys(found.payloads.values())), 3)
        places.append(f"{what} of {short_ids(sorted(found.episodes))}")
    if found.in_bodies:
        places.append(f"the body of {listed(found.in_bodies, 1, '; ')}")
    return ", and in ".join(places)


def _listing(secrets: dict[str, str]) -> Iterator[str]:
    for id_, description in list(secrets.items())[:_MAX_LISTED]:
        yield f"{id_}  {description}"
    if len(secrets) > _MAX_LISTED:
        yield f"and {len(secrets) - _MAX_LISTED:,} more"


def _remedies(lab: str, state: LabState, secrets: dict[str, Matches]) -> Iterator[str]:
    removable = {id_: found for id_, found in secrets.items() if found.payloads}
    if removable and isinstance(Source.at(lab).place, Path):
        yield "A bundle cannot be changed: redact in the lab that it came from, and export again"
    elif removable:
        if unfinished := Matches.union(removable.values()).unfinished_episodes(state):
            yield f"First let {short_ids(unfinished)} finish with `resume`, or use `cancel`."
        yield "To withhold what holds them for good (--dry-run lists it first):"
        yield (
            f"  scoreledger redact --secret {','.join(removable)} "
            f'--reason "a leaked secret" --lab {shlex.quote(lab)}'
        )
    if signed := [id_ for id_, found in secrets.items() if found.in_bodies]:
        ids = listed(signed)
        yield f"A body is signed and cannot be redacted: revoke {ids}, and then allow it."
    yield "To let through those that are no secret, such as a task's fixtures, name them:"
    yield f"  --allow {','.join(secrets)}"
