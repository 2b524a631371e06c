"""What the agent of an Inspect sample saw and did, as the steps of a trajectory."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inspect_ai.event import ModelEvent
    from inspect_ai.log import EvalSample
    from inspect_ai.model import ChatMessage, ModelUsage

_SOURCES = {"system": "system", "user": "user", "assistant": "agent", "tool": "system"}


def input_tokens(usage: "ModelUsage") -> int:
    """Includes cached tokens. Older logs already count those as input, as their total shows."""
    if usage.input_tokens + usage.output_tokens == usage.total_tokens:
        return usage.input_tokens
    cached = (usage.input_tokens_cache_read or 0) + (usage.input_tokens_cache_write or 0)
    return usage.input_tokens + cached


def agent_calls(sample: "EvalSample") -> Iterator["ModelEvent"]:
    """The agent's calls, without those of the scorers."""
    scoring: set[str | None] = set()
    open_steps = 0  # as older logs have them, in place of spans
    for event in sample.events:
        if event.event == "span_begin":
            if event.type in ("scorer", "scorers") or event.parent_id in scoring:
                scoring.add(event.id)
        elif event.event == "step" and event.type == "scorer":
            open_steps += 1 if event.action == "begin" else -1
        elif event.event == "model" and not open_steps and event.span_id not in scoring:
            yield event


def steps_in(sample: "EvalSample") -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = []
    results: dict[str | None, list[dict[str, Any]]] = {}  # of the step that made each call
    for message, call in _messages(sample):
        step: dict[str, Any] = {"step_id": len(steps) + 1, "source": _SOURCES[message.role]}
        if message.role == "tool":
            said = [*_texts(message), *([message.error.message] if message.error else [])]
            result = {"source_call_id": message.tool_call_id, "content": _content(said)}
            if message.tool_call_id in results:
                results[message.tool_call_id].append(result)
            else:
                steps.append(step | {"observation": {"results": [result]}})
            continue
        steps.append(step | {"message": _content(_texts(message))})
        if message.role == "assistant":
            steps[-1] |= _turn(message, call)
            for one in message.tool_calls or ():
                results[one.id] = steps[-1]["observation"]["results"]
    return steps


def _messages(sample: "EvalSample") -> Iterator[tuple["ChatMessage", "ModelEvent | None"]]:
    """Yields each message once, with the call that produced it. The calls come first, since a
    sample's own messages lack its subagents' and those lost to compaction."""
    seen, keys = Counter[Hashable](), dict[int, Hashable]()

    def unseen(messages: list["ChatMessage"]) -> Iterator[tuple["ChatMessage", None]]:
        here = Counter[Hashable]()
        for message in messages:
            if (key := keys.get(id(message))) is None:  # calls share their messages
                key = keys[id(message)] = _key(message)
            here[key] += 1
            if here[key] > seen[key]:
                seen[key] += 1
                yield message, None

    for call in agent_calls(sample):
        yield from unseen(call.input)
        if call.output.choices and not call.error:
            seen[_key(call.output.message)] += 1
            yield call.output.message, call
    yield from unseen(sample.messages)


def _key(message: "ChatMessage") -> Hashable:
    """Ignores the id: older logs lack it, and a bridged agent renews it for each call."""
    if message.role == "assistant" and message.tool_calls:
        return tuple(one.id for one in message.tool_calls)
    return message.role, getattr(message, "tool_call_id", None), *_texts(message)


def _turn(message: "ChatMessage", call: "ModelEvent | None") -> dict[str, Any]:
    assert message.role == "assistant"
    asked = [(one.id, one.function, one.arguments) for one in message.tool_calls or ()]
    calls: list[tuple[str, str, object]] = [*asked]
    thoughts, results = [], []
    for one in message.content_list:
        if one.type == "reasoning":
            thoughts.append((one.summary or "") if one.redacted else one.reasoning)
        elif one.type == "tool_use":  # the provider ran it
            calls.append((one.id, one.name, one.arguments))
            results.append({"source_call_id": one.id, "content": one.error or one.result})
    turn: dict[str, Any] = {"reasoning_content": _content(thoughts)} if thoughts else {}
    if calls:
        names = ("tool_call_id", "function_name", "arguments")
        turn["tool_calls"] = [dict(zip(names, one, strict=True)) for one in calls]
        turn["observation"] = {"results": results}
    if call:
        # A role's model is declared in the log, where `review` would not find it.
        name = "model_name" if call.role is None else "role_model_name"
        turn |= {"timestamp": call.timestamp.isoformat(), name: call.model}
    if call and (usage := call.output.usage) and usage.total_tokens:
        turn["metrics"] = {
            "prompt_tokens": input_tokens(usage),
            "completion_tokens": usage.output_tokens,
            "cost_usd": usage.total_cost,
        }
    return turn


def _texts(message: "ChatMessage") -> list[str]:
    return [
        one.text if one.type == "text" else f"[{one.type}]"
        for one in message.content_list
        if one.type not in ("reasoning", "tool_use")
    ]


def _content(texts: list[str]) -> object:
    """Does not join the parts, since each may be the same large attachment."""
    if len(texts) <= 1:
        return "".join(texts)
    return [{"type": "text", "text": text} for text in texts]
