"""The transcript that an agent gave of itself: its trajectory, or else its harness's events."""

from collections.abc import Iterator, Sequence
from typing import Any

from scoreledger.foreign_json import as_amount, as_count, as_name, as_time, part
from scoreledger.ledger.events import Usage
from scoreledger.ledger.traces import Expander, TraceEntry
from scoreledger.projections.transcripts.messages import (
    Message,
    Role,
    command,
    commands_in_text,
    output,
    pair_outputs,
    text_of,
)
from scoreledger.projections.transcripts.model_apis import item_messages

type Numbered = tuple[int, TraceEntry]

ENTRY_TYPES = (
    *("trajectory", "step.system", "step.user", "step.agent", "step.other"),
    *("agent.start", "agent.message", "llm.end", "tool.start", "tool.end"),
)
_MOST_STEP = 10**9


def reported_messages(entries: Sequence[Numbered]) -> list[Message]:
    messages = list(_trajectory_messages(entries)) or list(_event_messages(entries))
    pair_outputs(messages)
    return messages


def lacks_steps(entries: Sequence[Numbered]) -> bool:
    """Whether a trajectory cannot be read, in whole or in part, or refers to one that is absent."""
    heads = [part(one.data) for _, one in entries if one.type == "trajectory"]
    continued = sum(bool(one.get("continued_trajectory_ref")) for one in heads)
    steps = [step for *_, step in _steps(entries)]
    results = (one for step in steps for one in _objects(part(step, "observation").get("results")))
    refs = [ref for one in results for ref in _objects(one.get("subagent_trajectory_ref"))]
    # Terminus has subagents only to summarise, and they run nothing.
    acting = [ref for ref in refs if "summar" not in text_of(ref).lower()]
    return (
        any(one.type in ("unreadable", "step.other") for _, one in entries)
        or continued
        > sum(".cont-" in (one.file or "") for _, one in entries if one.type == "trajectory")
        or len(acting) > sum(len(_objects(one.get("subagent_trajectories"))) for one in heads)
    )


def _trajectory_messages(entries: Sequence[Numbered]) -> Iterator[Message]:
    """A step keeps its `step_id` if it can. Those of a later trajectory continue from there."""
    number, commands = 0, set[tuple[str | None, str]]()
    for n, time, step in _steps(entries):
        given = as_count(step.get("step_id")) or 0
        number = given if number < given < _MOST_STEP else number + 1
        messages = [] if step.get("is_copied_context") else _step_messages(step)
        # OpenHands gives each command again beside its output.
        ids = {(one.call_id, one.text) for one in messages if one.role == "command"}
        if ids and ids == commands and step.get("observation"):
            messages, ids = [one for one in messages if one.role == "output"], set()
        commands = ids if ids and not step.get("observation") else set()
        for message in messages:
            message.step, message.entry, message.time = number, n, time
            message.is_system = step.get("source") == "system"
        if messages and step.get("source") == "agent":
            messages[0].model, messages[0].usage = as_name(step.get("model_name")), _usage(step)
        yield from messages


def _steps(entries: Sequence[Numbered]) -> Iterator[tuple[int, float | None, dict[str, Any]]]:
    """Subagents' steps come last."""
    for n, entry in entries:
        if entry.type.startswith("step."):
            yield n, entry.time, part(entry.data) | {"source": entry.type.removeprefix("step.")}
    holders = [(n, entry.data) for n, entry in entries if entry.type == "trajectory"]
    for n, holder in holders:
        for inner in _objects(part(holder).get("subagent_trajectories")):
            holders.append((n, inner))
            yield from (
                (n, as_time(one.get("timestamp")), one) for one in _objects(inner.get("steps"))
            )


def _step_messages(step: dict[str, Any]) -> list[Message]:
    results = _objects(part(step, "observation").get("results"))
    call_id = part(step, "extra").get("tool_call_id")
    outputs = [output(one.get("content"), one.get("source_call_id") or call_id) for one in results]
    role: Role = "model" if step.get("source") == "agent" else "prompt"
    said = list(item_messages(text_of(step.get("reasoning_content")), "reasoning"))
    text = text_of(step.get("message"))
    if all(text != one.text for one in outputs):  # some agents give an output as the message too
        said += item_messages(text, role)
    commands = [
        command(call.get("function_name"), call.get("arguments"), call.get("tool_call_id"))
        for call in _objects(step.get("tool_calls"))
    ]
    if outputs and not commands:
        commands += commands_in_text(said)
    # A turn that shows nothing may still have its cost.
    return [*said, *commands, *outputs] or [Message(role, "")] * bool(step.get("metrics"))


def _usage(step: dict[str, Any]) -> Usage:
    metrics = part(step, "metrics")
    sent, cached, received = (
        as_count(metrics.get(f"{kind}_tokens")) for kind in ("prompt", "cached", "completion")
    )
    # The cached tokens are a part of the input, but older agents count them apart.
    if cached and cached > (sent or 0):
        sent = cached + (sent or 0)
    return Usage(sent, received, cost_usd=as_amount(metrics.get("cost_usd")) or None)


def _event_messages(entries: Sequence[Numbered]) -> Iterator[Message]:
    expander, number, has_command = Expander(), 0, True
    for n, compacted in entries:
        entry = expander.rewrite(n, compacted)
        data = part(entry.data)
        for message in (messages := list(_one_event(entry.type, data))):
            is_turn = message is messages[0] and entry.type == "llm.end"
            if is_turn or message.role == "prompt":
                number, has_command = number + 1, not is_turn
            elif message.role == "command":
                number, has_command = number + has_command, True
            message.step, message.entry, message.time = max(number, 1), n, entry.time
            if is_turn:
                usage = part(data, "usage")
                counts = (as_count(usage.get(f"n_{kind}_tokens")) for kind in ("input", "output"))
                cost = as_amount(usage.get("cost_usd"))
                message.usage = Usage(next(counts), next(counts), cost_usd=cost)
                message.model = as_name(data.get("model"))
            yield message


def _one_event(kind: str, data: dict[str, Any]) -> Iterator[Message]:
    def first(*names: str) -> Any:
        return next((data[name] for name in names if data.get(name) is not None), None)

    match kind:
        case "agent.start" | "agent.message":
            yield from item_messages([data.get("system"), first("instruction", "task", "text")])
        case "llm.end":
            said = first("message", "content", "text") or _objects(data.get("messages"))[-1:]
            # Its commands come as `tool.start`, if they are run.
            yield from (one for one in item_messages(said, "model") if one.role != "command")
        case "tool.start":
            yield command(first("name", "tool"), first("arguments", "args", "input") or data)
        case "tool.end":
            yield output(first("output", "result", "content", "error"))


def _objects(value: Any) -> list[dict[str, Any]]:
    return list(map(part, value)) if isinstance(value, list) else [value] * isinstance(value, dict)
