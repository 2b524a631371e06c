"""Decides whose fault a try's ending is, before it is logged, so that a retry can follow."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from scoreledger.judge import protocol as p
from scoreledger.ledger.end_causes import UNPRICED, Cause, lacks_primary, passes
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.traces import unpacked_lines
from scoreledger.runner.episode.executor_interface import PROVIDER_FAILED
from scoreledger.runner.epoch_lease import Epoch
from scoreledger.runner.gateway.failed_calls import FailedCall

ENDINGS_WITHOUT_ERROR = ("completed", "timeout", "budget_exhausted")
# A refused key counts as the provider's refusal, so that it pauses a sweep and can be retried.
_CAUSES: dict[str, Cause] = {
    "environment": "environment",
    "verifier": "verifier",
    "configuration": "provider",
    "provider": "provider",
}


async def with_classified_cause(
    ending: p.Ending,
    epoch: Epoch,
    failed: FailedCall | None,
    batches: Sequence[str],
    blobs: BlobStore,
) -> p.Ending:
    """The ending, with the classifier's cause. `batches` are the refs of the try's whole trace."""
    if ending.cause == "environment":
        return replace(ending, reward=None)
    spec, standing = epoch.spec, epoch.standing
    is_reported = spec.evidence == "reported"
    rewards = {} if ending.unverified_step else ending.rewards
    has_passed = is_reported and passes(rewards)
    if failed and failed.n is None and not (has_passed and ending.cause in ENDINGS_WITHOUT_ERROR):
        ending = replace(ending, cause="provider", exit_code=None, exception_type=UNPRICED)
        return replace(ending, detail=failed.text, reward=None)
    is_unremarkable = has_passed or not (batches or ending.detail or is_reported or failed)
    # After an error the score is not looked at: to retry only the failures would lift the mean.
    if is_unremarkable and ending.cause in ENDINGS_WITHOUT_ERROR:
        return ending

    from scoreledger.ledger.failures.classifier import TryEnding, classify

    # Harbor names a failed command's exception by its output. The gateway has seen what happened,
    # unless it was in an earlier epoch's step.
    is_guess = ending.cause == "provider" and ending.exit_code not in (None, PROVIDER_FAILED)
    if is_guess and standing.calls and (failed or not epoch.opened.resumed):
        ending = replace(ending, cause="agent_crash")
    ending, policy = replace(ending, failed_call=failed.n if failed else None), ending.error_policy
    facts = TryEnding(
        cause=ending.cause,
        exception_type=ending.exception_type,
        detail=ending.detail,
        evidence=spec.evidence,
        tokens=standing.usage.n_total_tokens,
        submissions=standing.submissions,
        has_rewards=bool(rewards),
        counts_by_policy=bool(policy and policy.has_valid_reward),
        is_observed=standing.calls > 0,
        failed_call=failed.text if failed else None,
    )
    lacks_grade = is_reported and not ("reward" in rewards or lacks_primary(rewards))
    guess: str = ending.cause
    if ending.cause == "completed":
        guess = "verifier" if lacks_grade else "wrong_answer"
    with tempfile.NamedTemporaryFile() as trace:
        for ref in batches:
            trace.write(unpacked_lines(await blobs.get(ref)))
        trace.flush()
        category = await asyncio.to_thread(classify, facts, guess, Path(trace.name))
    if category in _CAUSES and not (has_passed and category == "verifier"):
        return replace(ending, cause=_CAUSES[category], reward=None)
    cause = "agent_crash" if ending.cause == "provider" else ending.cause
    # The agent's own failure is a failure, even if no reward came of it.
    return replace(ending, cause=cause, reward=0.0 if lacks_grade else ending.reward)
