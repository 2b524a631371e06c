"""What a verified log shows, and what it does not, in words."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from scoreledger.lab.location import RemoteLab
from scoreledger.lab.reader import Source
from scoreledger.lab.verify import Verified
from scoreledger.ledger.bundle.scope import other_attempts, planned
from scoreledger.ledger.events import Correction, Dispute, Exclusion, sweep_chain
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.lookup import short
from scoreledger.ledger.replay import Replay
from scoreledger.text import counted, listed

type Line = tuple[str, str]  # a heading, and what is said under it


def verification_lines(source: Source, found: Verified) -> Iterator[Line]:
    replay, state = found.replay, found.replay.state
    counts = (replay.events, len(state.episodes), len(found.walked.blobs))
    sizes = ", ".join(map(counted, counts, ("event", "episode", "blob")))
    yield "verified", f"{sizes}, up to {utc_time(replay.last_time)}"
    yield "signed", _signer(source, replay)
    yield "anchored", _anchoring(source, replay)
    if state.held is not None:
        yield "attempts", _attempts(state)
    if unfinished := [id_ for id_, episode in state.episodes.items() if not episode.is_sealed]:
        yield "unfinished", f"{counted(len(unfinished), 'episode')}: {ids(unfinished)}"
    if corrected := _corrections(state):
        yield "corrected", corrected
    if state.redacted:
        authors = listed(sorted({redaction.author for redaction in state.redactions}))
        yield "redacted", f"{counted(len(state.redacted), 'payload')}, by {authors}"
    withheld = found.walked.withheld
    if withheld and not replay.reads_hidden:
        yield "withheld", "scorers and hidden data, which only judges read; the log commits to them"
    elif withheld:
        tasks = sorted({spec.task for spec in state.specs.values() if spec.hidden_tree in withheld})
        yield (
            "withheld",
            f"the hidden data of {listed(tasks) or 'a regrade'}; the log commits to it",
        )
    hidden = {ref for name, ref in found.inventory.named if name == "hidden_tree"}
    if isinstance(source.place, Path) and hidden - withheld - state.revealed.keys():
        yield "private", "it holds hidden data that has not been revealed, as a backup does"
    if late := [id_ for id_, episode in state.episodes.items() if state.ran_after_reveal(episode)]:
        yield "note", f"{ids(late)} ran after the task's hidden data had been revealed"
    for time in state.reanchored_at:
        yield (
            "note",
            f"on {utc_time(time)} the checkpoint file was missing; only a checkpoint kept "
            "elsewhere can show that no tail was lost then",
        )


def labelled(line: Line) -> str:
    return f"{line[0] + ':':<16}{line[1]}"


def utc_time(time: float) -> str:
    try:
        return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
    except (OverflowError, ValueError, OSError):
        return "a time that no calendar has"


def ids(episodes: list[str]) -> str:
    return listed(list(map(short, episodes)))


def correction_verb(correction: Correction) -> str:
    match correction:
        case Dispute():
            return "disputed" if correction.is_open else "settled"
        case Exclusion():
            return "excluded" if correction.excluded else "reinstated"
    return "regraded"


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


def _anchoring(source: Source, replay: Replay) -> str:
    if not source.published:
        size = counted(replay.anchor.checkpoint.size, "event")
        return f"only to its own checkpoint, of {size}; give --checkpoint to rule out a rewrite"
    size = counted(source.published[0].checkpoint.size, "event")
    state = replay.state
    fixed = {
        id_
        for sweep_id, sweep in state.sweeps.items()
        if replay.anchored.get(sweep_chain(sweep_id), 0) > sweep.plan.episodes
        for id_ in sweep.specs
    }
    plans = f"{len(fixed & state.episodes.keys()):,} of {counted(len(state.episodes), 'episode')}"
    return f"the log extends the given checkpoint of {size}, which covers the plans of {plans}"


def _attempts(state: LabState) -> str:
    rest = len(planned(state)) - len(state.episodes) + state.withheld
    if others := other_attempts(state, state.episodes):
        return (
            f"this bundle LEAVES OUT {counted(len(others), 'other attempt')} at the same task, by "
            f"the same agent and on the same budget: {ids(others)}"
        )
    return f"none is left out; the lab has planned {counted(rest, 'other episode')}, on other terms"


def _corrections(state: LabState) -> str:
    episodes = state.episodes.items()
    changed = {
        "regraded": [id_ for id_, one in episodes if one.tries and one.current.regraded],
        "excluded": [id_ for id_, one in episodes if one.is_excluded],
        "disputed": [id_ for id_, one in episodes if one.is_disputed],
    }
    return "; ".join(f"{ids(which)} {what}" for what, which in changed.items() if which)
