"""Logs an episode that another tool ran. No runner holds it, so it has no clock and no handler."""

import msgspec

from scoreledger.errors import InputError
from scoreledger.judge import outcomes
from scoreledger.judge import protocol as p
from scoreledger.judge.final_grading import stage_ending, stage_grade_and_seal
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger import fault_injection
from scoreledger.ledger.fold.sweeps import Sweep
from scoreledger.ledger.fold.tries import Try


async def import_episode(log: LogWriter, request: p.Import) -> None:
    """Skips each step that the fold shows to be done, so an interrupted import can be completed."""
    sweep = log.state.sweeps.get(request.sweep, Sweep())
    spec = sweep.specs.get(request.episode) if sweep.is_planned else None
    if spec is None or spec.evidence != "imported":
        raise InputError(f"{request.sweep} does not plan to import episode {request.episode}")
    await log.flush(ev.sweep_chain(request.sweep))
    episode, chain = log.state.episodes[spec.id], ev.episode_chain(spec.id)
    if not episode.tries:
        details = [log.salted(request.why_unreadable.encode())] if request.why_unreadable else []
        ref = details[0].ref if details else None
        if (source := msgspec.structs.replace(request.source, detail_ref=ref)) != episode.imported:
            log.stage(chain, source, *details)
        if source.has_result:
            start = ev.EpisodeStarted(
                sweep=request.sweep,
                try_number=0,
                epoch=0,
                token_hash="",
                retry=sweep.plan.retry,
                spec=spec,
            )
            log.stage(chain, start)
    if request.source.has_result and not episode.is_sealed:
        _stage_result(log, episode.current, request)
    await log.flush(chain)
    fault_injection.reached("import.logged")


def _stage_result(log: LogWriter, current: Try, request: p.Import) -> None:
    chain, t = ev.episode_chain(request.episode), max(request.t, current.t)
    if current.ending is None:
        if request.usage != current.usage == ev.Usage():
            log.stage(chain, ev.UsageReported(t, "import", request.usage))
        first = request.first_point
        if request.points and first == current.reported_points:
            log.stage(chain, ev.SubmissionsReported(t, str(first), first, request.points))
        if request.ending is None:
            return
        stage_ending(log, current, t, request.ending)
    assert current.ending is not None
    final = outcomes.as_reported(current.ending.reward, current.spec.rules)
    stage_grade_and_seal(log, current, final, was_verified=request.was_verified)
