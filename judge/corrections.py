"""Logs what is said or done about results after they were signed."""

from collections import defaultdict

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.judge import episode_context
from scoreledger.judge import protocol as p
from scoreledger.judge.episode_context import EpisodeContext
from scoreledger.judge.grading import regrade
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.lookup import short


async def correct(case: EpisodeContext, request: p.Correction) -> p.Outcome:
    episode = case.episode
    if not episode.is_sealed:
        raise InputError(f"episode {short(case.id)} has not finished, so it has no result yet")
    match request:
        case p.Regrade():
            await regrade(case, request)
        case p.Dispute(dispute=said) | p.Exclude(exclusion=said) if said not in episode.corrections:
            case.stage(said)
    return episode_context.outcome(episode, episode.current)


async def redact(log: LogWriter, request: p.Redact) -> None:
    """Each series gets an event of its own, so that a bundle need not name another's episodes."""
    whole, by_series = request.redaction, defaultdict[bytes, list[str]](list)
    for episode_id in whole.episodes:
        by_series[log.state.specs[episode_id].conditions()].append(episode_id)
    parts = [replace(whole, episodes=())] if whole.refs else []
    parts += [replace(whole, episodes=tuple(ids), refs=()) for ids in by_series.values()]
    logged = set(log.state.redactions)
    for part in parts:
        if part not in logged:
            log.stage(ev.LAB_CHAIN, part)
    await log.flush(ev.LAB_CHAIN)


async def reveal(log: LogWriter, request: p.Reveal) -> None:
    if trees := set(request.trees) - log.state.revealed.keys():
        log.stage(ev.LAB_CHAIN, ev.Reveal(tuple(sorted(trees))))
    await log.flush(ev.LAB_CHAIN)
