"""The conversation as a fold of the agent's events, and how it is cut to fit the context."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

type Message = dict[str, Any]  # in OpenAI's chat format
_HEADING = "[Earlier steps were dropped to fit the context. Your files are as you left them.]"
_LINE_CHARS = 160
_SHORTEST_PART = 200


class Event(msgspec.Struct, frozen=True):
    """A line of agent-runtime.jsonl, which is also what POST /events takes."""

    event_type: str
    event_id: int
    run_id: str  # the task's step
    iteration: int
    timestamp: float
    t: float  # seconds of this run's time
    harness: Literal["steady"]  # a command in the sandbox may post events too
    data: dict[str, Any]


@dataclass
class Progress:
    """The progress of one run: a task, or one of its steps."""

    steps: int = 0
    reminded_at: float = 0.0  # the share of the budget at its last reminder
    is_asking: bool = False  # a request is under way, and a retry must repeat it as it was
    failures: Counter[str] = field(default_factory=Counter)  # in a row, by kind
    pending: list[Message] = field(default_factory=list)  # tool calls
    is_coding: bool = False
    files: list[str] = field(default_factory=list)  # that it is known to have written
    is_finished: bool = False  # `finish` was accepted
    has_ended: bool = False


class Conversation:
    """Built from events alone, so a resume finds it as it was."""

    def __init__(self) -> None:
        self.run_id: str | None = None
        self.progress = Progress()
        self.opening: list[Message] = []
        self.summary: Message | None = None  # stands for the exchanges that were dropped
        self.exchanges: list[list[Message]] = []  # each is a reply, with what answered it
        self.replies = 0  # in all runs
        self.chars_per_token = 3.0
        self._asked_chars = 0

    @property
    def steps(self) -> int:
        return self.progress.steps

    @property
    def next_label(self) -> str:
        """Names the tool call that is due. A model's own ids may repeat."""
        return f"{self.replies}-{len(self.exchanges[-1])}"

    def messages(self) -> list[Message]:
        later = [message for exchange in self.exchanges for message in exchange]
        return [*self.opening, *filter(None, [self.summary]), *later]

    def apply(self, event: Event) -> None:
        data, progress = event.data, self.progress
        match event.event_type:
            case "agent.start":
                self._start(event.run_id, data)
            case "agent.resume":
                progress.failures.clear()
            case "agent.message":
                self._say(data["text"])
                progress.reminded_at = data.get("share", progress.reminded_at)
                progress.is_finished = progress.has_ended = False
            case "context.cut":
                self._cut(data["dropped"], data["summary"], data["longest"])
            case "llm.start":
                progress.is_asking, self._asked_chars = True, data["chars"]
            case "llm.error":
                progress.failures[data["kind"]] += 1
            case "llm.end":
                self._take_reply(data)
            case "tool.end" if progress.pending:
                self._take_result(data)
            case "agent.end":
                progress.has_ended = data["status"] in ("success", "out_of_steps")

    def _start(self, run_id: str, data: dict[str, Any]) -> None:
        unanswered = self.progress.pending
        self.run_id, self.progress = run_id, Progress()
        if data["keeps_conversation"] and self.opening:
            for call in unanswered:
                self._answer(call, "Not run: the time for that step ran out.")
            self._say(data["instruction"])
        else:
            system = {"role": "system", "content": data["system"]}
            self.opening = [system, {"role": "user", "content": data["instruction"]}]
            self.summary, self.exchanges = None, []

    def _take_reply(self, data: dict[str, Any]) -> None:
        progress = self.progress
        if tokens := data["usage"].get("n_input_tokens"):
            self.chars_per_token = min(max(self._asked_chars / tokens, 0.5), 6)
        if data["fault"]:
            progress.failures["reply"] += 1
        else:
            progress.steps, progress.is_asking = progress.steps + 1, False
            self.replies += 1
            progress.failures.clear()
            progress.pending = list(data["message"].get("tool_calls", ()))
            self.exchanges.append([data["message"]])
        if data["note"]:
            self._say(data["note"])

    def _take_result(self, data: dict[str, Any]) -> None:
        progress = self.progress
        self._answer(progress.pending.pop(0), data["output"])
        progress.is_coding |= data["is_coding"]
        progress.files += [path for path in data["files"] if path not in progress.files]
        progress.is_finished |= data["finishes"]

    def _answer(self, call: Message, text: str) -> None:
        self.exchanges[-1].append({"role": "tool", "tool_call_id": call["id"], "content": text})

    def _say(self, text: str) -> None:
        (self.exchanges or [self.opening])[-1].append({"role": "user", "content": text})

    def _cut(self, dropped: int, summary: str, longest: int | None) -> None:
        if dropped:
            self.summary = {"role": "user", "content": summary}
            del self.exchanges[:dropped]
        if longest:
            self.exchanges = [
                [_shortened(message, longest) for message in exchange]
                for exchange in self.exchanges
            ]


def plan_cut(conversation: Conversation, most_chars: int) -> dict[str, Any] | None:
    """The data of a `context.cut`, or None if nothing more can go. It costs no model call."""
    exchanges, most_summary = conversation.exchanges, most_chars // 8
    room = most_chars - size_of(conversation.opening) - most_summary
    sizes, dropped = list(map(size_of, exchanges)), 0
    while dropped < len(exchanges) - 1 and sum(sizes[dropped:]) > room:
        dropped += 1
    kept = [message for exchange in exchanges[dropped:] for message in exchange]
    lengths = [len(part) for message in kept for part in _long_parts(message) if part]
    longest = None
    if lengths and sum(sizes[dropped:]) > room:
        share = max(room // len(lengths), _SHORTEST_PART)
        longest = share if max(lengths) > share + _SHORTEST_PART else None
    if not (dropped or longest):
        return None
    earlier = conversation.summary["content"].split("\n")[1:] if conversation.summary else []
    lines = earlier + [
        line for exchange in exchanges[:dropped] for line in _summary_lines(exchange)
    ]
    while lines and sum(map(len, lines)) > most_summary:
        del lines[0]
    return {"dropped": dropped, "summary": "\n".join([_HEADING, *lines]), "longest": longest}


def size_of(content: object) -> int:
    return len(json.dumps(content, ensure_ascii=False))


def cut_middle(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters cut]\n{text[-(most // 2) :]}"


def _long_parts(message: Message) -> list[str]:
    """The parts that a cut may shorten."""
    arguments = [call["function"]["arguments"] for call in message.get("tool_calls", ())]
    return [] if message["role"] == "user" else [message["content"] or "", *arguments]


def _shortened(message: Message, longest: int) -> Message:
    if all(len(part) <= longest for part in _long_parts(message)):
        return message
    short = message | {"content": message["content"] and cut_middle(message["content"], longest)}
    if calls := message.get("tool_calls"):
        short["tool_calls"] = [_shortened_call(call, longest) for call in calls]
    return short


def _shortened_call(call: Message, longest: int) -> Message:
    if len(arguments := call["function"]["arguments"]) > longest:
        # Half, since escaping may double it.
        short = cut_middle(arguments, longest // 2)
        arguments = json.dumps({"shortened": short}, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _summary_lines(exchange: list[Message]) -> list[str]:
    reply, *answers = exchange
    said = [f"You said: {reply['content']}"] if reply.get("content") else []
    for call, answer in zip(reply.get("tool_calls", ()), answers, strict=False):
        asked = f"{call['function']['name']} {call['function']['arguments']}"
        said.append(f"{asked[: _LINE_CHARS // 2]} gave: {answer['content']}")
    return [" ".join(cut_middle(line, _LINE_CHARS).split()) for line in said]
