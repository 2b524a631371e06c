"""Harbor's exceptions and rewards, as the ending of an episode."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harbor.models.agent.context import AgentContext
from harbor.models.trial.result import ExceptionInfo, StepResult, TrialResult
from msgspec.structs import replace

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.causes import OUTAGES, Cause
from scoreledger.runner.foreign_json import MAX_NAME_CHARS
from scoreledger.runner.harbor.results import (
    MAX_NAMES,
    named_rewards,
    why_no_reward,
    with_error_policy,
)
from scoreledger.runner.traces.exceptions import agent_ending, as_detail
from scoreledger.runner.traces.files import tail_of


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
    failed = [turn for turn in reversed(turns) if turn.cause != "completed"]
    ending = min(failed, key=lambda turn: turn.cause not in OUTAGES, default=Ending("completed"))
    ending = replace(ending, models=models)
    rewards = _rewards(result, folder)
    ending = replace(ending, reward=rewards.get("reward"), rewards=rewards)
    own = {turn.exception_type for turn in turns} | {"BudgetExhaustedError"}
    parts: list[TrialResult | StepResult] = [result, *(result.step_results or ())]
    for part in parts:
        if (error := part.exception_info) and error.exception_type not in own:
            # Before the agent's turn it is the environment's, and in the verifier's no grade.
            is_unstarted = not got_ready or (part is not result and part.verifier is None)
            cause: Cause = "environment" if is_unstarted else ending.cause
            ending = _with_error(replace(ending, cause=cause), error, folder)
            break
    else:
        ending = replace(ending, detail=why_no_reward(rewards) or ending.detail)
    written = result.model_dump(mode="json", exclude={"agent_result": True})
    if result.config.verifier.disable:
        del written["reward_valid"]  # the judge grades it
    return with_error_policy(ending, written)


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
    names = [name[:MAX_NAME_CHARS] for name, usage in used.items() if usage.n_input_tokens]
    return tuple(names[:MAX_NAMES])


def _with_error(ending: Ending, error: ExceptionInfo, folder: Path) -> Ending:
    said = error.exception_message
    if error.exception_type == "RewardFileNotFoundError":
        output = tail_of(folder / "verifier" / "test-stdout.txt").rpartition("\n")[2]
        said = "the verifier wrote no reward" + (f", and ended with: {output}" if output else "")
    if ending.exception_type:
        said = f"{error.exception_type}: {said}"
    kind = ending.exception_type or error.exception_type
    return replace(ending, exception_type=kind, detail=as_detail(said))


def _rewards(result: TrialResult, folder: Path) -> dict[str, float]:
    given = dict(result.verifier_result.rewards or {}) if result.verifier_result else {}
    with suppress(OSError, ValueError, AttributeError):  # Harbor has turned true into 1
        written = json.loads((folder / "verifier" / "reward.json").read_bytes())
        given = {name: written.get(name, value) for name, value in given.items()}
    return named_rewards(given)
