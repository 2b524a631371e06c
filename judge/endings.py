"""Logs how an agent ended, with its trace."""

from scoreledger.judge import protocol as p
from scoreledger.judge.writer import LogWriter
from scoreledger.ledger import events as ev
from scoreledger.ledger.fold.tries import Try


def stage_ending(
    log: LogWriter, current: Try, t: float, ending: p.Ending, artifact_size: int | None = None
) -> None:
    """`artifact_size` is None unless the artifact stands in for submissions."""
    chain, first = ev.episode_chain(current.spec.id), ending.trace_from
    for ref, count in ending.trace:
        if first == current.trace_entries:  # or else an earlier judge has logged it
            log.stage(chain, ev.Trace(t, str(first), first, count, ref))
        first += count
    details = [log.salted(ending.detail.encode())] if ending.detail else []
    has_artifact = artifact_size is not None and current.takes_artifact
    ended = ev.AgentEnded(
        t=t,
        cause=ending.cause,
        exit_code=ending.exit_code,
        exception_type=ending.exception_type,
        detail_ref=details[0].ref if details else None,
        models=ending.models,
        artifact_ref=ending.artifact.ref if ending.artifact and has_artifact else None,
        artifact_size=artifact_size,
        reward=ending.reward,
        rewards=ending.rewards,
        reward_valid=ending.reward_valid,
        unverified_step=ending.unverified_step,
        error_policy=ending.error_policy,
    )
    log.stage(chain, ended, *details)
