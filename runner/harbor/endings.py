"""Harbor's exceptions and rewards, as the ending of an episode."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harbor.models.agent.context import AgentContext
from harbor.models.trial.error_policy import policy_for
from harbor.models.trial.result import ExceptionInfo, StepResult, TrialResult
from msgspec.structs import replace

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.causes import OUTAGES, Cause
from scoreledger.ledger.events import Point
from scoreledger.runner.output_tail import tail_of

_MAX_NAMES = 100
_MAX_NAME_CHARS = 200
_MAX_POINTS = 100_000
_MAX_LINE_BYTES = 2**16


def agent_ending(exception_type: str, message: str) -> Ending:
    """For an exception in the agent's turn. Harbor's own policy says whose fault it is."""
    if exception_type == "AgentTimeoutError":
        return Ending("timeout", exception_type=exception_type)
    policy = policy_for(exception_type)
    cause: Cause = "agent_crash"
    if exception_type == "SandboxError" or (policy.should_retry and not policy.should_grade):
        cause = "environment"
    elif not policy.has_valid_reward:
        cause = "provider"
    code = re.match(r"Command failed \(exit (\d{1,3})\)", message)
    return Ending(cause, int(code[1]) if code else None, exception_type, _detail(message))


def oracle_ending(logs: Path) -> Ending:
    """Harbor raises nothing for a reference solution that fails."""
    code = tail_of(logs / "exit-code.txt")
    if not code.isdecimal():
        return Ending("completed")
    output = tail_of(logs / "oracle.txt")
    return Ending("agent_crash", int(code), "NonZeroAgentExitCodeError", output or None)


def trial_ending(
    result: TrialResult, turns: Sequence[Ending], folder: Path, *, got_ready: bool
) -> Ending:
    """`turns` say how the agent ended in each step, also in earlier epochs. `got_ready` says
    whether this trial's sandbox and agent were set up."""
    models = tuple(dict.fromkeys(model for turn in turns for model in turn.models))
    failed = [turn for turn in turns if turn.cause != "completed"]
    ending = min(failed, key=lambda turn: turn.cause not in OUTAGES, default=Ending("completed"))
    ending = replace(ending, models=models)
    own = {turn.exception_type for turn in turns} | {"BudgetExhaustedError"}
    parts: list[TrialResult | StepResult] = [result, *(result.step_results or ())]
    for part in parts:
        if (error := part.exception_info) and error.exception_type not in own:
            # Before the agent's turn it is the environment's, and in the verifier's no grade.
            is_unstarted = not got_ready or (part is not result and part.verifier is None)
            cause: Cause = "environment" if is_unstarted else ending.cause
            return _with_error(replace(ending, cause=cause), error, folder)
    rewards = _rewards(result, folder)
    # An agent that had no fair chance earns no zero.
    reward = None if ending.cause in OUTAGES else rewards.get("reward")
    if rewards and "reward" not in rewards:
        detail = f"none of the verifier's rewards is named `reward`: {', '.join(rewards)}"
        ending = replace(ending, detail=_detail(detail))
    return replace(ending, reward=reward, rewards=rewards)


def regrade_ending(result: TrialResult, folder: Path) -> Ending:
    """Harbor carries the agent's old exception over, which is of no account here."""
    if rewards := _rewards(result, folder):
        return Ending("completed", reward=rewards.get("reward"), rewards=rewards)
    if error := result.exception_info:
        return _with_error(Ending("verifier"), error, folder)
    return Ending("verifier")


def turns_in(result: TrialResult) -> list[Ending]:
    """Of a trial that Harbor ran by itself."""
    turns = []
    parts: list[TrialResult | StepResult] = [result, *(result.step_results or ())]
    for part in parts:
        if part.agent_execution:
            error, verified_at = part.exception_info, part.verifier and part.verifier.started_at
            ending = Ending("completed")
            if error and not (verified_at and error.occurred_at > verified_at):
                ending = agent_ending(error.exception_type, error.exception_message)
            turns.append(replace(ending, models=models_in(part.agent_result)))
    return turns


def models_in(context: AgentContext | None) -> tuple[str, ...]:
    """As the provider named them in its replies."""
    used = (context and context.model_usage) or {}
    names = [name[:_MAX_NAME_CHARS] for name, usage in used.items() if usage.n_input_tokens]
    return tuple(names[:_MAX_NAMES])


def reported_submissions(folder: Path) -> list[Point]:
    """From the log that a task's own judge leaves, as tide-eval's do."""
    path, points = folder / "verifier" / "submissions.jsonl", list[Point]()
    if path.is_symlink() or not path.is_file():
        return points
    with path.open("rb") as file:
        while len(points) < _MAX_POINTS and (line := file.readline(_MAX_LINE_BYTES)):
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                entry = json.loads(line)
                if (t := _number(entry["t"])) is not None:
                    points.append((t, _number(entry["score"])))
    return points


def _with_error(ending: Ending, error: ExceptionInfo, folder: Path) -> Ending:
    said = error.exception_message
    if error.exception_type == "RewardFileNotFoundError":
        output = tail_of(folder / "verifier" / "test-stdout.txt").rpartition("\n")[2]
        said = "the verifier wrote no reward" + (f", and ended with: {output}" if output else "")
    if ending.exception_type:
        said = f"{error.exception_type}: {said}"
    kind = ending.exception_type or error.exception_type
    return replace(ending, exception_type=kind, detail=_detail(said))


def _rewards(result: TrialResult, folder: Path) -> dict[str, float]:
    given = dict(result.verifier_result.rewards or {}) if result.verifier_result else {}
    with suppress(OSError, ValueError, AttributeError):  # Harbor has turned true into 1
        written = json.loads((folder / "verifier" / "reward.json").read_bytes())
        given = {name: written.get(name, value) for name, value in given.items()}
    numbers = {name[:_MAX_NAME_CHARS]: _number(value) for name, value in given.items()}
    if len(numbers) == 1 and "reward" not in numbers:
        numbers["reward"] = next(iter(numbers.values()))
    first = sorted(numbers, key=lambda name: name != "reward")[:_MAX_NAMES]
    return {name: value for name in first if (value := numbers[name]) is not None}


def _number(value: object) -> float | None:
    with suppress(OverflowError):
        if isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value):
            return float(value)
    return None


def _detail(message: str) -> str | None:
    return message.removesuffix("\nstderr: None").strip() or None
