import re
from typing import Any, Literal, NamedTuple

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.causes import Cause, passes
from scoreledger.runner.agents.secrets import without_assigned_secrets
from scoreledger.runner.foreign_json import as_moment, as_name, as_number, as_time, part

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
    """The trial's own, and then each step's."""
    steps = steps_of(result)
    # What a trial of several steps raises, it raises in or after the last that began.
    latest = {key: value for step in steps[-1:] for key, value in step.items() if value}
    parts = [(result, latest | {key: value for key, value in result.items() if value})]
    found = []
    for holder, context in parts + [(step, step) for step in steps]:
        if info := part(holder, "exception_info"):
            kind = as_name(info.get("exception_type")) or "Exception"
            message = without_assigned_secrets(_shortened(str(info.get("exception_message") or "")))
            phase, step = _phase(kind, info.get("occurred_at"), context), context.get("step_name")
            overcome = (
                holder is not result and _has_passed(holder) and not all(map(_has_passed, steps))
            )
            module = _module(kind, info)
            found.append(
                TrialException(kind, message, phase, module, as_name(step), overcome or None)
            )
    return list(dict.fromkeys(found))


def ending_for(raised: TrialException) -> Ending:
    cause: Cause
    if raised.type == "CancelledError":
        cause = "cancelled"
    elif raised.phase is None or raised.was_overcome:
        cause = "completed"
    elif raised.phase == "agent":
        return agent_ending(raised.type, raised.message)
    else:
        cause = "verifier" if raised.phase == "verifier" else "environment"
    return Ending(cause, None, raised.type, as_detail(raised.message))


def agent_ending(exception_type: str, message: str) -> Ending:
    """For an exception in the agent's turn. Harbor's own policy says whose fault it is."""
    if exception_type == "AgentTimeoutError":
        return Ending("timeout", exception_type=exception_type)
    from harbor.models.trial.error_policy import policy_for

    policy = policy_for(exception_type)
    cause: Cause = "agent_crash"
    if exception_type == "SandboxError" or (policy.should_retry and not policy.should_grade):
        cause = "environment"
    elif not policy.has_valid_reward:
        cause = "provider"
    code = re.match(r"Command failed \(exit (\d{1,3})\)", message)
    return Ending(cause, int(code[1]) if code else None, exception_type, as_detail(message))


def as_detail(message: str) -> str | None:
    return message.removesuffix("\nstderr: None").strip() or None


def _has_passed(step: dict[str, Any]) -> bool:
    rewards = part(step, "verifier_result", "rewards")
    return passes({name: as_number(value) or 0 for name, value in rewards.items()})


def _module(kind: str, info: dict[str, Any]) -> str | None:
    traceback = str(info.get("exception_traceback") or "")[-_MAX_MESSAGE_CHARS:]
    found = re.findall(rf"(?m)^([\w.]{{1,200}})\.{re.escape(kind)}\b", traceback)
    return str(found[-1]) if found else None


def _phase(kind: str, occurred_at: object, trial: dict[str, Any]) -> Phase | None:
    """None for what came after the reward, as in taking the sandbox down."""
    if kind in _PHASES_BY_TYPE:
        return _PHASES_BY_TYPE[kind]
    begun = [phase for phase, key in _TIMINGS.items() if part(trial, key).get("started_at")]
    has_reward = bool(part(trial, "verifier_result", "rewards"))
    if "verifier" not in begun:
        if has_reward or (not begun and _tells_of_agent(kind, trial)):
            return "agent"
        return begun[-1] if begun else "environment"
    # Older versions wrote this one time in the host's own zone, which they did not name.
    moment, verifying_from = as_moment(occurred_at), as_time(trial["verifier"]["started_at"])
    if moment and moment.tzinfo and verifying_from:
        if moment.timestamp() <= verifying_from:
            return "agent"
        if not has_reward:
            return "verifier"
        return "agent" if _is_an_agent_s(kind) else None
    return "agent" if has_reward or _is_an_agent_s(kind) else "verifier"


def _tells_of_agent(kind: str, trial: dict[str, Any]) -> bool:
    return bool(trial.get("agent_result")) or _is_an_agent_s(kind)


def _is_an_agent_s(kind: str) -> bool:
    if kind == "CancelledError":
        return False
    return kind == "NonZeroAgentExitCodeError" or agent_ending(kind, "").cause == "provider"


def _shortened(message: str) -> str:
    half = _MAX_MESSAGE_CHARS // 2
    return message if len(message) <= 2 * half else f"{message[:half]}\n…\n{message[-half:]}"
