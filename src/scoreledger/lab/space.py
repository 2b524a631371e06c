"""What a lab's size is made of, and which of its blobs and payloads are still needed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from scoreledger.errors import VerificationError
from scoreledger.lab.folder import LabFolder
from scoreledger.lab.reader import replay_lab
from scoreledger.lab.repack import packed_sizes
from scoreledger.lab.store_blocks import chunks_in
from scoreledger.ledger import events as ev
from scoreledger.ledger.blob_references import HIDDEN_FIELDS, SNAPSHOT_FIELDS, BlobReferences
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.records import Record
from scoreledger.ledger.replay_state import Replay
from scoreledger.ledger.salted_payloads import PayloadReader
from scoreledger.ledger.store import names

END_MARK = "end"  # stands for a ref, in the subject of a message that is no blob

_NAMED_BY = {
    "tasks and agents": ("public_tree", "setup_tree", *HIDDEN_FIELDS, "agent_ref"),
    "large submissions": ("content_ref", "artifact_ref"),
    "traces and large model calls": ("entries_ref", "request_ref", "reply_ref"),
    "snapshots that stay": SNAPSHOT_FIELDS,
}
_INTERMEDIATE, _REDACTED, _UNNAMED = "intermediate snapshots", "redacted", "left over"

type Drops = Mapping[str, Collection[int]]  # by episode: the indexes of snapshots in its chain
type _Blob = tuple[str, str]  # its stream and its ref


class Part(NamedTuple):
    part: str
    size: int  # in bytes
    goes: bool


@dataclass(frozen=True)
class Survey:
    replay: Replay  # whose blobs can no longer be read
    log_bytes: int  # from before the log was read, so any later event changes it
    drops: Drops
    kept: dict[str, set[str]]  # refs, by stream; those of BLOBS may be in packs
    inline: Collection[str]  # the refs of redacted payloads that are to leave their records
    spared: Collection[str]  # the unfinished episodes for whose sake redacted payloads stay
    has_spare_blobs: bool
    parts: list[Part]


def log_bytes(lab: LabFolder) -> int:
    return sum(block.stat().st_size for block in lab.log_blocks())


def size_of(folder: Path) -> int:
    """Of all its files. Links are not followed."""
    total = 0
    for parent, _, files in () if folder.is_symlink() else folder.walk():
        for name in files:
            with suppress(OSError):  # an agent may be at work
                total += (parent / name).lstat().st_size
    return total


async def survey(
    lab: LabFolder, choose: Callable[[LabState], Drops], *, checks_blobs: bool
) -> Survey:
    """As if the snapshots that `choose` gives were dropped. `checks_blobs` reads all that stays."""
    references, size_before = BlobReferences(), log_bytes(lab)

    def note(_: Record, event: ev.Event, state: LabState) -> None:
        references.note(event, state.specs.__contains__)

    async with replay_lab(lab, note, signatures="unhashed" if checks_blobs else "last") as replay:
        drops, due_before = choose(replay.state), references.due()
        for episode_id, indexes in drops.items():
            references.drop(ev.episode_chain(episode_id), indexes)
        due = references.due()
        parts: dict[_Blob, str] = {}
        # A field that no part lists must still keep its blobs.
        part_of = {name: part for part, fields in _NAMED_BY.items() for name in fields}
        for part in (*_NAMED_BY, "other blobs"):
            named = {
                key: at for key, at in due.items() if part_of.get(key[0], "other blobs") == part
            }
            for blob in await _blobs_of(replay, named, checks=checks_blobs):
                parts.setdefault(blob, part)
        redacted = await _find_redacted(lab, replay)
        for blob in redacted.spared_blobs:
            parts.setdefault(blob, "redacted, but still needed")
        kept = {
            stream: {ref for of, ref in parts if of == stream}
            for stream in (names.BLOBS, names.HIDDEN)
        }
        with suppress(VerificationError):  # damage is no reason to keep them
            named = {key: at for key, at in due_before.items() if key not in due}
            for blob in await _blobs_of(replay, named):
                parts.setdefault(blob, _INTERMEDIATE)

    sizes = Counter[str]()
    for stream, ref, size in _stored_sizes(lab):
        if ref != END_MARK:
            unnamed = _REDACTED if ref in replay.state.redacted else _UNNAMED
            sizes[parts.get((stream, ref), unnamed)] += size
    has_spare_blobs = any(sizes[part] for part in (_INTERMEDIATE, _REDACTED, _UNNAMED))
    sizes[_REDACTED] += redacted.inline.total()
    sizes["events"] = size_before - redacted.inline.total()
    sizes[_UNNAMED] += size_of(lab.store_drafts)
    for folder in (lab.cache, lab.all_logs, lab.all_work):
        sizes[f"{folder.name}/"] = size_of(folder)
    sizes["other files"] = size_of(lab.root) - sizes.total()
    going = (_INTERMEDIATE, _REDACTED, _UNNAMED, f"{lab.cache.name}/")
    listed = [Part(part, size, part in going) for part, size in sizes.most_common() if size > 0]
    return Survey(
        replay, size_before, drops, kept, redacted.inline, redacted.spared, has_spare_blobs, listed
    )


def _stored_sizes(lab: LabFolder) -> Iterator[tuple[str, str, int]]:
    for stream in (names.BLOBS, names.HIDDEN):
        yield from ((stream, chunk.ref, chunk.size) for chunk in chunks_in(lab, stream))
    yield from ((names.BLOBS, ref, size) for ref, size in packed_sizes(lab))


async def _blobs_of(
    replay: Replay, named: dict[tuple[str, str], str], *, checks: bool = False
) -> set[_Blob]:
    references, found = BlobReferences(), set[_Blob]()
    references.named = named

    async def add(payloads: PayloadReader, ref: str) -> None:
        found.add((names.HIDDEN if payloads is replay.hidden else names.BLOBS, ref))
        if checks:
            await payloads.check(ref)

    await references.walk(replay, add)
    return found


class _Redacted(NamedTuple):
    inline: Counter[str]  # by ref: the bytes that it takes in records
    spared: list[str]
    spared_blobs: set[_Blob]


async def _find_redacted(lab: LabFolder, replay: Replay) -> _Redacted:
    """Those in the store that an unfinished episode would continue from are spared."""
    state, found = replay.state, _Redacted(Counter(), [], set())
    if not state.redacted:
        return found
    planned = [id_ for id_, episode in state.episodes.items() if episode.status == "planned"]
    lineages = {id_: _lineage(state, id_) for id_ in (*state.resumable(), *planned)}
    named = {id_: set[tuple[str, str]]() for lineage in lineages.values() for id_ in lineage}
    carried = {id_: set[str]() for id_ in named}

    def note(_: Record, event: ev.Event, __: LabState) -> None:
        refs = event.payloads.keys() & state.redacted.keys()
        found.inline.update({ref: len(event.payloads[ref]) * 4 // 3 + 1 for ref in refs})
        if (episode_id := event.chain.removeprefix("episode.")) in named:
            carried[episode_id] |= refs
            for name, ref in ev.named_payloads(event.body):
                if not (ref in event.payloads or name in (*ev.ALWAYS_INLINE, *SNAPSHOT_FIELDS)):
                    named[episode_id].add((name, ref))

    async with replay_lab(lab, note):
        pass
    as_stored = replace(
        replay, blobs=await _as_stored(replay.blobs), hidden=await _as_stored(replay.hidden)
    )
    has_redacted: dict[frozenset[tuple[str, str]], bool] = {}  # most plans need the same
    for episode_id, lineage in lineages.items():
        needed = frozenset(_starts_with(state, episode_id)).union(*map(named.__getitem__, lineage))
        if needed not in has_redacted:
            blobs = await _blobs_of(as_stored, dict.fromkeys(needed, f"episode {episode_id}"))
            found.spared_blobs.update(blobs)
            has_redacted[needed] = any(ref in state.redacted for _, ref in blobs)
        inline = {ref for id_ in lineage for ref in carried[id_]}
        for ref in inline:
            del found.inline[ref]
        if inline or has_redacted[needed]:
            found.spared.append(episode_id)
    return found


def _lineage(state: LabState, episode_id: str) -> list[str]:
    """It, and for a fork all whose submissions and model calls it inherits."""
    fork = state.specs[episode_id].fork
    return [episode_id, *(_lineage(state, fork.episode) if fork else ())]


def _starts_with(state: LabState, episode_id: str) -> Iterator[tuple[str, str]]:
    """The fields and refs of its task, its agent, and the folders that a runner may restore."""
    spec, tries = state.specs[episode_id], state.episodes[episode_id].tries
    yield from ev.named_payloads(ev.SweepEpisode(spec))
    for holder in (*tries[-1:], *state.origins(spec)[-1:]):
        yield from ((name, ref) for name in SNAPSHOT_FIELDS if (ref := getattr(holder, name)))


async def _as_stored(payloads: PayloadReader) -> PayloadReader:
    """It gives out what is redacted, as long as the store has that."""
    source, redacted = payloads.source, payloads.redacted
    return PayloadReader(
        source, {ref: redacted[ref] for ref in redacted if not await source.has(ref)}
    )
