"""`verify`: checks a lab or a bundle against what its reader trusts, and says what holds."""

import asyncio
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scoreledger.api.receipt_summary import summarize_receipts
from scoreledger.api.receipts import TrustedParties
from scoreledger.errors import InputError
from scoreledger.files import read_text
from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.lab.verify import Verified, verified
from scoreledger.ledger.bundle.contents import other_attempts, planned_specs
from scoreledger.ledger.checkpoints import Note, find_note
from scoreledger.ledger.events import sweep_chain
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.replay_state import Replay
from scoreledger.text import counted, listed, printable, utc_time

type Given = str | os.PathLike[str] | None  # a text, or the file that holds it


def open_source(location: str | Path, key: Given, checkpoint: Given) -> Source:
    """A lab or a bundle, with the key and the published checkpoint that its reader trusts."""
    if os.path.isfile(os.path.join(location, "events.jsonl")):
        raise InputError(f"{location} is a bundle that was unpacked: name its zip file")
    for name, given in (("key", key), ("checkpoint", checkpoint)):
        if not isinstance(given, str | os.PathLike | None):
            raise InputError(f"the {name} must be text, or the path of a file that holds it")
    trusted = None if key is None else _parse_key(os.fspath(key))
    published = [] if checkpoint is None else [parse_checkpoint(os.fspath(checkpoint))]
    return Source.at(location, trusted, published)


def _parse_key(given: str) -> PublicKey:
    is_file = os.path.isfile(given)
    text = read_text(Path(given), errors="replace") if is_file else given
    # In a file it must have its prefix, so that a private key's file is not taken for one.
    quoted = set(re.findall(r"ed25519:[0-9a-f]{64}\b", text.lower()))
    try:
        return PublicKey.parse(quoted.pop() if len(quoted) == 1 else "" if is_file else text)
    except ValueError as error:
        raise InputError(
            "--key takes what `scoreledger key` prints (ed25519: and 64 hex digits), "
            f"or a file that holds one such key{'' if is_file else ', and this is neither'}"
        ) from error


def parse_checkpoint(given: str) -> Note:
    """Reads a checkpoint from its text, or from the file of that name."""
    if "\n" in given.strip():
        return find_note(given, "the text given")
    return find_note(read_text(Path(given), errors="replace"), given)


type SummaryLine = tuple[str, str]  # a heading, and what is said under it


@dataclass(frozen=True)
class Verification:
    """A log that has passed every check. One that fails raises VerificationError instead."""

    events: int
    episodes: int
    key: str  # the public key that is in force
    key_checked: bool  # whether the caller gave a key; without one, anyone could have signed
    checkpoint_checked: bool  # whether the caller gave a checkpoint, which rules out a rewrite
    # Whether the given parties vouch for each registered sweep. None where none was given.
    receipts_proved: bool | None
    left_out: list[str] = field(repr=False)  # other attempts, which a partial bundle lacks
    summary: list[SummaryLine] = field(repr=False)  # for people

    def __str__(self) -> str:
        return "\n".join(printable(summary_text(line)) for line in self.summary)


def verify(
    source: Source, trusted: TrustedParties | None = None, every_signature: bool = False
) -> Verification:
    """Checks every hash, chain, rule and stored file. It runs nobody's code."""

    async def check() -> Verification:
        async with verified(source, needs_scorers=False, every_signature=every_signature) as found:
            return summarize(source, found, trusted)

    result = asyncio.run(check())
    result.summary.append(("scores", "none was recomputed: `audit` does that"))
    return result


def summarize(source: Source, found: Verified, trusted: TrustedParties | None) -> Verification:
    replay, state = found.replay, found.replay.state
    left_out = [] if state.held is None else other_attempts(state, state.episodes)
    receipts, receipts_proved = summarize_receipts(replay, trusted or TrustedParties())
    return Verification(
        events=replay.events,
        episodes=len(state.episodes),
        key=str(replay.keys[-1]),
        key_checked=source.key is not None,
        checkpoint_checked=bool(source.published),
        receipts_proved=receipts_proved,
        left_out=left_out,
        summary=[*_summary(source, found, left_out), *receipts],
    )


def _summary(source: Source, found: Verified, left_out: list[str]) -> Iterator[SummaryLine]:
    replay, state = found.replay, found.replay.state
    counts = (replay.events, len(state.episodes), len(found.walked.blobs))
    sizes = ", ".join(map(counted, counts, ("event", "episode", "blob")))
    yield "verified", f"{sizes}, up to {utc_time(replay.last_time)}"
    yield "signed", _signer(source, replay)
    yield "anchored", _checkpoint_coverage(source, replay)
    if state.held is not None and state.episodes:
        yield "attempts", _attempts(state, left_out)
    if unfinished := [id_ for id_, episode in state.episodes.items() if not episode.is_sealed]:
        yield "unfinished", f"{counted(len(unfinished), 'episode')}: {short_ids(unfinished)}"
    if corrected := _corrections(state):
        yield "corrected", corrected
    if state.redacted:
        authors = listed(sorted({redaction.author for redaction in state.redactions}))
        yield "redacted", f"{counted(len(state.redacted), 'payload')}, by {authors}"
    if dropped := {id_: len(one.dropped) for id_, one in state.episodes.items() if one.dropped}:
        snapshots = counted(sum(dropped.values()), "intermediate snapshot")
        yield "dropped", f"the files of {snapshots} of {short_ids(dropped)}"
    yield from _hidden_data(source, found)
    if names := ", ".join(sorted(replay.projections)):
        scope = "" if state.held is None else ", and covers only this bundle's episodes"
        yield "projections", f"{names}: their SQL is NOT signed{scope}; `sql` shows it"
    for time in state.reanchored_at:
        yield (
            "note",
            f"on {utc_time(time)} the checkpoint file was missing; only a checkpoint kept "
            "elsewhere can show that no tail was lost then",
        )


def _signer(source: Source, replay: Replay) -> str:
    *earlier, key = replay.keys
    rotated = f", which succeeded {listed(list(map(str, earlier)))}" if earlier else ""
    if source.key is None and isinstance(source.place, RemoteLab):
        return f"by {key}{rotated}, as when this machine first saw the lab; give --key to check it"
    if source.key is None:
        return f"by {key}{rotated}; the signer is unchecked: give --key to check it"
    return f"by {key}{rotated}; " + (
        "that is the given key" if source.key == key else "the given key vouches for it"
    )


def _checkpoint_coverage(source: Source, replay: Replay) -> str:
    if not source.published:
        size = counted(replay.anchor.checkpoint.size, "event")
        return f"only to its own checkpoint, of {size}; give --checkpoint to rule out a rewrite"
    size = counted(source.published[0].checkpoint.size, "event")
    state = replay.state
    covered = {
        id_
        for sweep_id, sweep in state.sweeps.items()
        if replay.anchored.get(sweep_chain(sweep_id), 0) > sweep.plan.episodes
        for id_ in sweep.specs
        if id_ in state.episodes
    }
    plans = f"{len(covered):,} of {counted(len(state.episodes), 'episode')}"
    return f"the lab's first {size} match the given checkpoint. {plans} had been planned by then"


def _attempts(state: LabState, left_out: list[str]) -> str:
    if left_out:
        return (
            f"this bundle LEAVES OUT {counted(len(left_out), 'other attempt')} at the same task, "
            f"by the same agent and on the same budget: {short_ids(left_out)}"
        )
    rest = len(planned_specs(state)) - len(state.episodes) + state.withheld
    others = f"{counted(rest, 'episode')} with another task, agent, model, budget or settings"
    return f"none is left out; the lab also has {others}"


def _corrections(state: LabState) -> str:
    episodes = state.episodes.items()
    changed = {
        "regraded": [id_ for id_, one in episodes if one.tries and one.current.regraded],
        "excluded": [id_ for id_, one in episodes if one.is_excluded],
        "disqualified": [id_ for id_, one in episodes if one.is_disqualified],
        "disputed": [id_ for id_, one in episodes if one.is_disputed],
    }
    return "; ".join(f"{short_ids(which)} {what}" for what, which in changed.items() if which)


def _hidden_data(source: Source, found: Verified) -> Iterator[SummaryLine]:
    state, withheld = found.replay.state, found.walked.withheld
    if withheld and not found.replay.reads_hidden:
        yield "withheld", "scorers and hidden data, which only judges read; the log commits to them"
    elif withheld:
        tasks = sorted({spec.task for spec in state.specs.values() if spec.hidden_tree in withheld})
        whose = listed(tasks) or "a regrade"
        yield "withheld", f"the hidden data of {whose}; the log commits to it"
    hidden = {ref for name, ref in found.references.named if name == "hidden_tree"}
    if isinstance(source.place, Path) and hidden - withheld - state.revealed.keys():
        yield "private", "it holds hidden data that has not been revealed, as a backup does"
    if late := [id_ for id_, episode in state.episodes.items() if state.ran_after_reveal(episode)]:
        yield "note", f"{short_ids(late)} ran after the task's hidden data had been revealed"


def summary_text(line: SummaryLine) -> str:
    heading, text = line
    return f"{heading + ':':<16}{text}"


def short_ids(episodes: Iterable[str]) -> str:
    return listed(list(map(short, episodes)))
