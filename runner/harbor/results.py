"""Turns a Harbor trial's result into an episode's ending, with its rewards.

Trials that run here and imported ones share these rules, so they read the result as plain JSON,
which also suits any version of Harbor.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from scoreledger.foreign_json import MAX_NAME_CHARS, as_name, as_number, part
from scoreledger.judge.protocol import Ending
from scoreledger.ledger.end_causes import OUTAGES, Cause, lacks_primary
from scoreledger.ledger.events import ErrorPolicy, Point
from scoreledger.runner.traces.files import TrialFiles, tail_of
from scoreledger.runner.traces.result_exceptions import TrialException, agent_fault, steps_of

if TYPE_CHECKING:
    from harbor.models.agent.context import AgentContext
    from harbor.models.trial.result import TrialResult

SUBMISSIONS_FILE = "verifier/submissions.jsonl"
_MAX_NAMES = 100  # of rewards, and of models
_MAX_POINTS = 100_000
_MAX_LINE_CHARS = 2**16


def trial_ending(
    trial: "TrialResult", agent_endings: Sequence[Ending], folder: Path, *, was_set_up: bool
) -> Ending:
    """For a trial that ran here. `agent_endings` has one for each step, also of earlier epochs.
    `was_set_up` says whether the sandbox and the agent got ready in this epoch."""
    result = trial.model_dump(mode="json", exclude={"agent_result"})
    if trial.config.verifier.disable:
        del result["reward_valid"]  # the judge grades it
    # An outage in any step decides. Otherwise the last step that failed does.
    failed = [one for one in reversed(agent_endings) if one.cause != "completed"]
    ending = min(failed, key=lambda one: one.cause not in OUTAGES, default=Ending("completed"))
    models = tuple(dict.fromkeys(model for one in agent_endings for model in one.models))
    rewards = rewards_in(result, TrialFiles(folder))
    ending = replace(ending, models=models, reward=rewards.get("reward"), rewards=rewards)
    of_agent = {one.exception_type for one in agent_endings} | {"BudgetExhaustedError"}
    for holder in (result, *steps_of(result)):
        if (error := holder["exception_info"]) and error["exception_type"] not in of_agent:
            # Before the agent starts it is the environment's fault. Later it only costs the reward.
            if not was_set_up or (holder is not result and holder["verifier"] is None):
                ending = replace(ending, cause="environment")
            return with_error_policy(_with_exception(ending, error, folder), result)
    ending = replace(ending, detail=why_no_reward(rewards) or ending.detail)
    return with_error_policy(ending, result)


def regrade_ending(trial: "TrialResult", folder: Path) -> Ending:
    """Harbor copies the agent's old exception into a regrade's result, so a reward overrules it."""
    result = trial.model_dump(mode="json", include={"verifier_result", "exception_info"})
    if rewards := rewards_in(result, TrialFiles(folder)):
        return Ending("completed", reward=rewards.get("reward"), rewards=rewards)
    if error := result["exception_info"]:
        return _with_exception(Ending("verifier"), error, folder)
    return Ending("verifier")


def oracle_ending(logs: Path) -> Ending:
    """Harbor raises nothing for a reference solution that fails."""
    code = tail_of(logs / "exit-code.txt")
    if not code.isdecimal():
        return Ending("completed")
    output = tail_of(logs / "oracle.txt")
    return Ending("agent_crash", int(code), "NonZeroAgentExitCodeError", output or None)


def agent_ending(exception_type: str, message: str) -> Ending:
    """The ending for an exception that was raised while the agent ran."""
    if (cause := agent_fault(exception_type)) == "timeout":
        return Ending(cause, exception_type=exception_type)
    code = re.match(r"Command failed \(exit (\d{1,3})\)", message)
    return Ending(cause, int(code[1]) if code else None, exception_type, _as_detail(message))


def ending_for(raised: TrialException) -> Ending:
    """The ending for an imported trial's exception. Only its phase tells whose fault it was."""
    cause: Cause
    if raised.type == "CancelledError":
        cause = "cancelled"
    elif raised.phase is None or raised.was_overcome:
        cause = "completed"
    elif raised.phase == "agent":
        return agent_ending(raised.type, raised.message)
    else:
        cause = "verifier" if raised.phase == "verifier" else "environment"
    return Ending(cause, None, raised.type, _as_detail(raised.message))


def with_error_policy(ending: Ending, result: dict[str, Any]) -> Ending:
    """Adds whether Harbor counts the trial, and what the user's `override_error_policy` says."""
    valid = result.get("reward_valid")
    ending = replace(ending, reward_valid=valid if isinstance(valid, bool) else None)
    if ending.rewards and (step := _unverified_step(result)):
        ending = replace(ending, reward=None, unverified_step=step)
    kind = ending.exception_type or ""
    override = part(result, "config", "override_error_policy", kind)
    for holder in (result, *steps_of(result)):
        if part(holder, "exception_info").get("exception_type") == kind:
            override = part(holder, "exception_info", "policy_override") or override
    return _overridden(ending, override)


def rewards_in(result: dict[str, Any], files: TrialFiles) -> dict[str, float]:
    written = files.object_or_empty("verifier/reward.json")
    return named_rewards(
        {
            # A boolean is no reward, though Harbor has turned true into 1.
            name: None if isinstance(written.get(name), bool) else as_number(value)
            for name, value in part(result, "verifier_result", "rewards").items()
            if name == "reward" or not isinstance(value, list | dict)
        }
    )


def named_rewards(given: Mapping[str, object]) -> dict[str, float]:
    """The rewards that are finite numbers. A single one is also the `reward`. If `reward` itself is
    not a number, the verifier has failed, and the others do not replace it."""
    numbers = {
        name[:MAX_NAME_CHARS]: _strict_number(value)
        for name, value in given.items()
        if not isinstance(value, list | dict)
    }
    if "reward" in given and numbers.get("reward") is None:
        return {}
    if len(numbers) == 1 and "reward" not in given:
        numbers["reward"] = next(iter(numbers.values()))
    first = sorted(numbers, key=lambda name: name != "reward")[:_MAX_NAMES]
    return {name: value for name in first if (value := numbers[name]) is not None}


def why_no_reward(rewards: Mapping[str, float]) -> str | None:
    if not rewards or "reward" in rewards or lacks_primary(rewards):
        return None
    return f"none of the verifier's rewards is named `reward`: {', '.join(rewards)}"


def models_in(contexts: Iterable[dict[str, Any]]) -> tuple[str, ...]:
    """The models that answered, as their provider named them in Harbor's AgentContexts."""
    answered = {
        name: None
        for context in contexts
        for model, used in part(context, "model_usage").items()
        if part(used).get("n_input_tokens") and (name := as_name(model))
    }
    return tuple(answered)[:_MAX_NAMES]


def with_models(ending: Ending, context: "AgentContext | None") -> Ending:
    contexts = [context.model_dump(include={"model_usage"})] if context else []
    return replace(ending, models=models_in(contexts))


def reported_submissions(folder: Path) -> list[Point]:
    """Reads them from the log that a task's own judge leaves, as in tide-eval."""
    files, points = TrialFiles(folder), list[Point]()
    if not files.has(SUBMISSIONS_FILE):
        return points
    with suppress(PermissionError), files.open_text(SUBMISSIONS_FILE) as file:
        while len(points) < _MAX_POINTS and (line := file.readline(_MAX_LINE_CHARS)):
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                entry = json.loads(line)
                if (t := _strict_number(entry["t"])) is not None and t >= 0:
                    points.append((t, _strict_number(entry["score"])))
    return points


def _with_exception(ending: Ending, error: dict[str, Any], folder: Path) -> Ending:
    """If the agent raised an exception of its own, this one goes into the detail."""
    kind, said = error["exception_type"], error["exception_message"]
    if kind == "RewardFileNotFoundError":
        output = tail_of(folder / "verifier" / "test-stdout.txt").rpartition("\n")[2]
        said = "the verifier wrote no reward" + (f", and ended with: {output}" if output else "")
    if ending.exception_type:
        return replace(ending, detail=_as_detail(f"{kind}: {said}"))
    return replace(ending, exception_type=kind, detail=_as_detail(said))


def _as_detail(message: str) -> str | None:
    return message.removesuffix("\nstderr: None").strip() or None


def _unverified_step(result: dict[str, Any]) -> str | None:
    for number, step in enumerate(steps_of(result), start=1):
        if step.get("exception_info") and not part(step, "verifier_result", "rewards"):
            return as_name(step.get("step_name")) or str(number)
    return None


def _overridden(ending: Ending, override: dict[str, Any]) -> Ending:
    given = (override.get(key) for key in ("should_retry", "has_valid_reward"))
    should_retry, is_valid = (one if isinstance(one, bool) else None for one in given)
    if should_retry is None and is_valid is None:
        return ending
    if should_retry is None:
        from harbor.models.trial.error_policy import policy_for

        should_retry = policy_for(ending.exception_type or "").should_retry
    ending = replace(ending, error_policy=ErrorPolicy(should_retry, is_valid))
    if is_valid and ending.cause == "provider":
        return replace(ending, cause="agent_crash")
    if is_valid is False and ending.cause in ("agent_crash", "timeout"):
        why = "override_error_policy says that its reward is not valid"
        return replace(ending, cause="environment", detail=f"{ending.detail or ''}\n{why}".strip())
    return ending


def _strict_number(value: object) -> float | None:
    """Unlike Harbor, it refuses a number in quotes."""
    return None if isinstance(value, str) else as_number(value)
