"""A finished Harbor trial's rewards, ending, time and usage."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from scoreledger.judge.protocol import Ending
from scoreledger.ledger.causes import OUTAGES
from scoreledger.ledger.events import Usage
from scoreledger.runner.foreign_json import as_name, as_number, as_time, part
from scoreledger.runner.harbor.results import (
    ending_for,
    exceptions_in,
    steps_of,
    with_harbor_s_verdict,
)
from scoreledger.runner.harbor.rewards import MAX_NAMES, named_rewards, reported_submissions
from scoreledger.runner.importing.trials import Result, usage_in, with_rewards
from scoreledger.runner.traces.files import Files
from scoreledger.runner.traces.trial import trial_entries

_SHAPES = {"verifier_result": dict, "exception_info": dict, "step_results": list}


def read_result_file(files: Files) -> dict[str, Any]:
    """Raises ValueError, with the reason, unless it is a trial's whole result."""
    result = files.json("result.json")
    if not (isinstance(result, dict) and (result.get("task_name") or result.get("trial_name"))):
        raise ValueError("result.json names no task and no trial")
    for key, kind in _SHAPES.items():
        if not isinstance(result.get(key), kind | None):
            raise ValueError(f"the {key} in result.json is not as Harbor writes it")
    if not isinstance(part(result, "verifier_result").get("rewards"), dict | None):
        raise ValueError("the rewards in result.json have no names")
    if not any(result.get(key) for key in ("finished_at", *_SHAPES)):
        raise ValueError("result.json tells of no end, no reward and no exception")
    return result


def result_of(result: dict[str, Any], files: Files) -> Result:
    parts = [result, *steps_of(result)]
    contexts = [context for one in parts if (context := part(one, "agent_result"))]
    if part(result, "agent_result"):
        del contexts[1:]  # it is the total
    ending = with_rewards(_ending(result, contexts), _rewards(result, files))
    timed = [result] if _agent_seconds(result) else parts
    return Result(
        ending=with_harbor_s_verdict(ending, result),
        seconds=round(sum(map(_agent_seconds, timed)), 6),
        usage=sum(map(usage_in, contexts), Usage()),
        was_verified=any(one.get("verifier") or one.get("verifier_result") for one in parts),
        points=partial(reported_submissions, files.folder),
        entries=partial(trial_entries, files),
    )


def _ending(result: dict[str, Any], contexts: list[dict[str, Any]]) -> Ending:
    def rank(ending: Ending) -> tuple[bool, ...]:
        return ending.cause != "cancelled", ending.cause not in OUTAGES, ending.cause == "completed"

    ending = min(map(ending_for, exceptions_in(result)), key=rank, default=Ending("completed"))
    answered = {
        name: None
        for context in contexts
        for model, used in part(context, "model_usage").items()
        if part(used).get("n_input_tokens") and (name := as_name(model))
    }
    return replace(ending, models=tuple(answered)[:MAX_NAMES])


def _rewards(result: dict[str, Any], files: Files) -> dict[str, float]:
    written = files.object_or_empty("verifier/reward.json")
    return named_rewards(
        {
            # Harbor has turned true into 1.
            name: None if isinstance(written.get(name), bool) else as_number(value)
            for name, value in part(result, "verifier_result", "rewards").items()
            if name == "reward" or not isinstance(value, list | dict)
        }
    )


def _agent_seconds(trial: dict[str, Any]) -> float:
    timing = part(trial, "agent_execution")
    start, end = as_time(timing.get("started_at")), as_time(timing.get("finished_at"))
    return max(end - start, 0.0) if start and end else 0.0
