"""The exceptions in a trial's result.json, each with the phase in which it was raised."""

import re
from typing import Any, Literal, NamedTuple

from scoreledger.foreign_json import as_moment, as_name, as_number, as_time, part
from scoreledger.ledger.end_causes import Cause, passes
from scoreledger.runner.agents.secrets import without_assigned_secrets

type Phase = Literal["environment", "agent_setup", "agent", "verifier"]

_MAX_MESSAGE_CHARS = 128 * 2**10
_TIMINGS: dict[Phase, str] = {
    "environment": "environment_setup",
    "agent_setup": "agent_setup",
    "agent": "agent_execution",
    "verifier": "verifier",
}
_PHASES_BY_TYPE: dict[str, Phase] = {
    "EnvironmentStartTimeoutError": "environment",
    "AgentSetupTimeoutError": "agent_setup",
    "AgentTimeoutError": "agent",
    "VerifierTimeoutError": "verifier",
    "VerifierOutputParseError": "verifier",
    "RewardFileNotFoundError": "verifier",
    "RewardFileEmptyError": "verifier",
    "AddTestsDirError": "verifier",
    "DownloadVerifierDirError": "verifier",
}


class TrialException(NamedTuple):
    """Its fields are logged under these names, as the data of a `trial.exception` entry."""

    type: str
    message: str
    phase: Phase | None
    module: str | None = None  # of its class, as the traceback names it
    step: str | None = None
    was_overcome: bool | None = None  # its step passed all the same, and another did not


def steps_of(result: dict[str, Any]) -> list[dict[str, Any]]:
    steps = result.get("step_results")
    return list(map(part, steps)) if isinstance(steps, list) else []


def exceptions_in(result: dict[str, Any]) -> list[TrialException]:
    """The trial's own exception, and then each step's."""
    steps = steps_of(result)
    # The trial's own exception came in or after the last step that began, so use its timings.
    latest = {key: value for step in steps[-1:] for key, value in step.items() if value}
    parts = [(result, latest | {key: value for key, value in result.items() if value})]
    found = []
    for holder, context in parts + [(step, step) for step in steps]:
        if info := part(holder, "exception_info"):
            kind = as_name(info.get("exception_type")) or "Exception"
            message = without_assigned_secrets(shortened(str(info.get("exception_message") or "")))
            phase, step = _phase(kind, info.get("occurred_at"), context), context.get("step_name")
            overcome = (
                holder is not result and _has_passed(holder) and not all(map(_has_passed, steps))
            )
            module = _module(kind, info)
            found.append(
                TrialException(kind, message, phase, module, as_name(step), overcome or None)
            )
    return list(dict.fromkeys(found))


def agent_fault(exception_type: str) -> Cause:
    """The cause for an exception while the agent ran. Harbor's policy says whose fault it is."""
    if exception_type == "AgentTimeoutError":
        return "timeout"
    from harbor.models.trial.error_policy import policy_for

    policy = policy_for(exception_type)
    if exception_type == "SandboxError" or (policy.should_retry and not policy.should_grade):
        return "environment"
    return "agent_crash" if policy.has_valid_reward else "provider"


def _has_passed(step: dict[str, Any]) -> bool:
    rewards = part(step, "verifier_result", "rewards")
    return passes({name: as_number(value) or 0 for name, value in rewards.items()})


def _module(kind: str, info: dict[str, Any]) -> str | None:
    traceback = str(info.get("exception_traceback") or "")[-_MAX_MESSAGE_CHARS:]
    found = re.findall(rf"(?m)^([\w.]{{1,200}})\.{re.escape(kind)}\b", traceback)
    return str(found[-1]) if found else None


def _phase(kind: str, occurred_at: object, trial: dict[str, Any]) -> Phase | None:
    """Returns None for an exception after the reward, such as in taking the sandbox down."""
    if kind in _PHASES_BY_TYPE:
        return _PHASES_BY_TYPE[kind]
    begun = [phase for phase, key in _TIMINGS.items() if part(trial, key).get("started_at")]
    has_reward = bool(part(trial, "verifier_result", "rewards"))
    if "verifier" not in begun:
        if has_reward or (not begun and (trial.get("agent_result") or _comes_from_agents(kind))):
            return "agent"
        return begun[-1] if begun else "environment"
    # Older versions wrote this one time in the host's own zone, which they did not name.
    moment, verifying_from = as_moment(occurred_at), as_time(trial["verifier"]["started_at"])
    if moment and moment.tzinfo and verifying_from:
        if moment.timestamp() <= verifying_from:
            return "agent"
        if not has_reward:
            return "verifier"
        return "agent" if _comes_from_agents(kind) else None
    return "agent" if has_reward or _comes_from_agents(kind) else "verifier"


def _comes_from_agents(kind: str) -> bool:
    if kind == "CancelledError":
        return False
    return kind == "NonZeroAgentExitCodeError" or agent_fault(kind) == "provider"


def shortened(message: str) -> str:
    half = _MAX_MESSAGE_CHARS // 2
    return message if len(message) <= 2 * half else f"{message[:half]}\n…\n{message[-half:]}"
