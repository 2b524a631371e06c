"""Logs a sweep's plan, and when it is detached, capped, paused, cancelled or sealed."""

import secrets
from functools import cache
from itertools import batched

from msgspec.structs import replace

from scoreledger.errors import InputError
from scoreledger.judge import protocol as p
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger import fault_injection
from scoreledger.ledger.attempt_proofs import series_of
from scoreledger.ledger.episode_spec import EpisodeSpec
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.fold.sweep_membership import inherited_cap, is_overtaken
from scoreledger.ledger.fold.sweeps import Sweep

_PROOFS_PER_EVENT = 500  # so that the judge is never busy for long


async def plan(log: LogWriter, request: p.Plan) -> None:
    chain = ev.sweep_chain(request.sweep)
    if is_new := not log.state.sweeps.get(request.sweep, Sweep()).is_planned:
        await _log_series_key(log)
    if request.sweep not in log.state.sweeps:
        log.stage(chain, replace(request.header, salt=secrets.token_hex(16)))
    elif log.state.sweeps[request.sweep].is_planned and is_overtaken(log.state, request.sweep):
        log.stage(ev.LAB_CHAIN, ev.SweepRepeated(request.sweep))
        await log.flush(ev.LAB_CHAIN)
    logged = log.state.sweeps[request.sweep].specs
    prove = cache(log.key.series.prove)
    for spec in request.specs:
        if spec.id not in logged:
            spec = _as_first_planned(log.state, spec)
            log.stage(chain, ev.SweepEpisode(spec, prove(series_of(spec).encode())))
    if is_new and (cap_usd := inherited_cap(log.state, request.sweep)):
        log.stage(chain, ev.SweepCapped(cap_usd))
    await log.flush(chain)
    fault_injection.reached("plan.logged")


def _as_first_planned(state: LabState, spec: EpisodeSpec) -> EpisodeSpec:
    """An id stands for one episode, so the plan that logged it first says what it is."""
    if state.accepts(spec):
        return spec
    if spec.evidence == "imported":
        raise InputError(f"another command has just imported {spec.key}: run this again")
    # Settings are logged with their secrets masked, and what counts as a secret can change.
    return replace(spec, settings=state.specs[spec.id].settings)


async def _log_series_key(log: LogWriter) -> None:
    """Before the first plan that has a label. It comes last, so that a crash repeats the rest."""
    if log.state.series_key is None:
        key = log.key.series
        earlier = {
            series_of(spec) for one in log.state.sweeps.values() for spec in one.specs.values()
        }
        for part in batched(sorted(earlier), _PROOFS_PER_EVENT):
            log.stage(ev.LAB_CHAIN, ev.SeriesProofs({one: key.prove(one.encode()) for one in part}))
            await log.flush(ev.LAB_CHAIN)
        if log.state.series_key is None:  # unless another plan got here first
            log.stage(ev.LAB_CHAIN, ev.SeriesKey(key.public))
    await log.flush(ev.LAB_CHAIN)


def find_logged(log: LogWriter, request: p.FindLogged) -> p.Logged:
    sweeps, digests = log.state.sweeps, log.state.task_digests
    return p.Logged([one for one in request.hashes if one in sweeps or one in digests])


async def register(log: LogWriter, request: p.Register) -> None:
    sweep, chain = log.state.sweeps[request.sweep], ev.sweep_chain(request.sweep)
    if not sweep.is_registered:
        if sweep.is_detached or not sweep.is_planned or log.state.started(sweep.specs):
            raise InputError("another command has begun to run the sweep, so it is not registered")
        log.stage(chain, ev.SweepRegistered())
    await log.flush(chain)


def find_registered(log: LogWriter, request: p.FindRegistered) -> p.Logged:
    return p.Logged(log.state.registered.get(request.name, []))


async def detach(log: LogWriter, request: p.Detach) -> p.Detached:
    sweep, chain = log.state.sweeps[request.sweep], ev.sweep_chain(request.sweep)
    if not sweep.is_planned:
        raise InputError("its plan was cut off before anything ran: run its command again")
    if sweep.is_registered and not sweep.is_sealed:
        raise InputError(
            f"the sweep {sweep.plan.name} is registered, and workers get no receipts: "
            "run it without --detach"
        )
    if not sweep.is_sealed and sweep.detachment != request.detachment:
        log.stage(chain, request.detachment)
    left = sum(log.state.episodes[id_].cancelled_at is None for id_ in log.state.unsettled(sweep))
    await log.flush(chain)
    return p.Detached(left)


async def cap(log: LogWriter, request: p.Cap) -> None:
    sweep, chain = log.state.sweeps[request.sweep], ev.sweep_chain(request.sweep)
    if not sweep.is_sealed and sweep.cap_usd != request.cost_usd:
        log.stage(chain, ev.SweepCapped(request.cost_usd))
    await log.flush(chain)


async def pause(log: LogWriter, request: p.Pause) -> None:
    chain = ev.sweep_chain(request.sweep)
    if not log.state.sweeps[request.sweep].is_sealed:
        log.stage(chain, request.pause)
    await log.flush(chain)


async def seal_if_settled(log: LogWriter, sweep_id: str) -> None:
    sweep, chain = log.state.sweeps[sweep_id], ev.sweep_chain(sweep_id)
    if not log.state.unsettled(sweep):
        for episode_id in sweep.specs:
            await log.flush(ev.episode_chain(episode_id))
        if not sweep.is_sealed:
            log.stage(chain, ev.SweepSealed())
    await log.flush(chain)


async def cancel_or_revive(log: LogWriter, request: p.Cancel | p.Revive) -> None:
    cancels = isinstance(request, p.Cancel)
    for episode_id in request.episodes:
        chain = ev.episode_chain(episode_id)
        if cancels == (log.state.episodes[episode_id].cancelled_at is None):
            log.stage(chain, ev.EpisodeCancelled() if cancels else ev.EpisodeRevived())
        await log.flush(chain)
