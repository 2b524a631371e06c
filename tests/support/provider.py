"""A local endpoint in a paid provider's place. It speaks all four APIs, streamed or not, to any
agent that has a shell among its tools, and keeps its own count of tokens."""

import json
import re
import threading
from contextlib import contextmanager
from typing import NamedTuple

from tests.support.endpoint import JsonHandler, endpoint
from tests.support.model import keystrokes

KEY = "sk-planted-7c1e9a4f2b6d8035"
# The tools that run a command, with the argument that holds it.
_SHELLS = {
    "Bash": "command",
    "bash": "command",
    "run_command": "command",
    "exec_command": "cmd",
    "run_shell_command": "command",
}
_PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages"}


class Counts(NamedTuple):
    """As the gateway has them: the cache's and the reasoning are parts of the totals."""

    input: int
    cache_read: int
    cache_write: int
    output: int
    reasoning: int


class Call(NamedTuple):
    api: str
    path: str
    headers: dict
    body: dict
    counts: Counts

    @property
    def model(self):
        return self.body.get("model") or re.search(r"models/(.*):", self.path)[1]

    @property
    def is_stream(self):
        return bool(self.body.get("stream")) or ":streamGenerate" in self.path

    @property
    def tools(self):
        return set(re.findall(r'"name": "(\w+)"', json.dumps(self.body.get("tools", []))))

    @property
    def is_terminus(self):
        return not self.tools and "task_complete" in json.dumps(self.body.get("messages", [])[:1])

    @property
    def turn(self):
        """How many commands its conversation has had."""
        items = self.body.get("messages") or self.body.get("input") or self.body.get("contents")
        marks = r'"role": "tool"|"type": "(tool_result|function_call_output)"|"functionResponse":'
        pattern = '"role": "assistant"' if self.is_terminus else marks
        return len(re.findall(pattern, json.dumps(items)))


class Says(NamedTuple):
    text: str = ""
    tool: str | None = None
    arguments: dict | None = None


class Raw(NamedTuple):
    """`body` is bytes, or gives them in chunks. A chunk of None drops the connection."""

    status: int
    body: object
    headers: dict = {}


def error(status, message="no", **headers):
    body = json.dumps({"error": {"type": "some_error", "message": message}}).encode()
    named = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return Raw(status, body, {"Content-Type": "application/json"} | named)


def stream(chunks):
    return Raw(200, chunks, {"Content-Type": "text/event-stream"})


def running(*commands):
    """A script that has any agent run these in turn, and then end."""

    def script(call):
        command = commands[call.turn] if call.turn < len(commands) else None
        if call.is_terminus:
            return Says(keystrokes(command, done=command is None))
        if not (shell := next((name for name in _SHELLS if name in call.tools), None)):
            return Says("A side call's answer.")
        if command is None and "finish" in call.tools:
            return Says("", "finish", {"summary": "Done.", "succeeded": False})
        if command is None and shell == "bash":
            command = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        if command is None:
            return Says("Done.")
        return Says("I will run it.", shell, {_SHELLS[shell]: command})

    return script


class Provider:
    def __init__(self, script):
        self.script = script
        self.calls = []  # all that it was sent
        self.billed = []  # those that it answered
        self.others = []  # the paths of requests that are no calls
        self.closing = threading.Event()
        self.url = ""

    @property
    def root(self):
        return self.url.removesuffix("/v1")

    @property
    def tokens(self):
        return Counts(*map(sum, zip(*(call.counts for call in self.billed), strict=True)))

    @property
    def variables(self):
        return {
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY),
            "OPENAI_BASE_URL": self.url,
            "ANTHROPIC_BASE_URL": self.root,
            "GOOGLE_GEMINI_BASE_URL": self.root,
        }

    def url_for(self, api, model="m", *, is_stream=False):
        return self.root + path_of(api, model, is_stream=is_stream)


def path_of(api, model, *, is_stream):
    action = "streamGenerateContent?alt=sse" if is_stream else "generateContent"
    return f"/v1/{_PATHS[api]}" if api in _PATHS else f"/v1beta/models/{model}:{action}"


@contextmanager
def provider(script=lambda _: Says("Hello.")):
    """`script` gets each call, may take its time, and gives `Says` or `Raw`."""
    state, lock = Provider(script), threading.Lock()

    class Handler(JsonHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            state.others.append(self.path)
            self.send(error(404))

        def do_POST(self):
            body = self.read_request()
            api = next((name for name, path in _PATHS.items() if path in self.path), "gemini")
            if re.search("count_tokens|countTokens", self.path):
                state.others.append(self.path)
                self.answer(200, "application/json", '{"input_tokens": 9, "totalTokens": 9}')
                return
            headers = {name.lower(): value for name, value in self.headers.items()}
            with lock:
                n = len(state.calls)
                counts = Counts(1000 + 7 * n, 300, 200 * (api == "messages"), 100 + n, 20)
                state.calls.append(call := Call(api, self.path, headers, body, counts))
            if isinstance(reply := state.script(call), Says):
                state.billed.append(call)
                reply = written(call, reply, n)
            self.send(reply)

        def send(self, reply):
            self.send_response(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            if isinstance(reply.body, bytes):
                self.send_header("Content-Length", str(len(reply.body)))
                self.end_headers()
                self.wfile.write(reply.body)
                return
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in reply.body:
                if chunk is None:
                    self.close_connection = True
                    return
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    with endpoint(Handler) as state.url:
        try:
            yield state
        finally:
            state.closing.set()


def written(call, says, n=0):
    """The reply in the call's API."""
    whole, events = _WRITERS[call.api](call, says, f"id{n}")
    headers = {"x-request-id": f"req{n}", "Content-Type": "application/json"}
    if not call.is_stream:
        return Raw(200, json.dumps(whole).encode(), headers)
    chunks = [
        (
            f"event: {event.get('type')}\n" * ("type" in event) + f"data: {json.dumps(event)}\n\n"
        ).encode()
        for event in events
    ]
    chunks += [b"data: [DONE]\n\n"] * (call.api == "chat")
    return Raw(200, chunks, headers | {"Content-Type": "text/event-stream"})


def _fragments(text):
    return re.findall(r"(?s).{1,5}", text)


def _chat(call, says, id_):
    used, head = call.counts, {"id": id_, "created": 1, "model": call.model}
    usage = {"prompt_tokens": used.input, "completion_tokens": used.output}
    usage |= {"total_tokens": used.input + used.output}
    usage["prompt_tokens_details"] = {"cached_tokens": used.cache_read}
    usage["completion_tokens_details"] = {"reasoning_tokens": used.reasoning}
    tools, reason = {}, "tool_calls" if says.tool else "stop"
    if says.tool:
        function = {"name": says.tool, "arguments": json.dumps(says.arguments)}
        tools["tool_calls"] = [{"index": 0, "id": id_, "type": "function", "function": function}]
    message = {"role": "assistant", "content": says.text} | tools
    choice = {"index": 0, "finish_reason": reason, "message": message}
    deltas = [{"role": "assistant"}, *({"content": one} for one in _fragments(says.text)), tools]
    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    if call.body.get("stream_options", {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, events


def _responses(call, says, id_):
    used, head = (
        call.counts,
        {"id": id_, "object": "response", "created_at": 1, "model": call.model},
    )
    usage = {"input_tokens": used.input, "output_tokens": used.output}
    usage |= {"total_tokens": used.input + used.output}
    usage["input_tokens_details"] = {"cached_tokens": used.cache_read}
    usage["output_tokens_details"] = {"reasoning_tokens": used.reasoning}
    text = {"type": "output_text", "text": says.text, "annotations": []}
    items = [{"type": "message", "id": f"m{id_}", "role": "assistant", "content": [text]}]
    if says.tool:
        tool = {"name": says.tool, "arguments": json.dumps(says.arguments)}
        items.append({"type": "function_call", "id": f"f{id_}", "call_id": id_} | tool)
    whole = head | {"status": "completed", "output": items, "usage": usage}
    return whole, [
        {"type": "response.created", "response": head | {"usage": None, "error": None}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": whole},
    ]


def _messages(call, says, id_):
    used, head = call.counts, {"id": id_, "type": "message", "role": "assistant"}
    usage = {"input_tokens": used.input - used.cache_read - used.cache_write}
    usage["cache_read_input_tokens"] = used.cache_read
    usage["cache_creation_input_tokens"] = used.cache_write
    made = {"output_tokens": used.output}
    made["output_tokens_details"] = {"thinking_tokens": used.reasoning}
    blocks = [{"type": "text", "text": says.text}] * bool(says.text)
    blocks += [{"type": "tool_use", "id": id_, "name": says.tool, "input": says.arguments}]
    blocks = blocks if says.tool else blocks[:-1]
    stop = {"stop_reason": "tool_use" if says.tool else "end_turn", "stop_sequence": None}
    start = head | {"model": call.model, "content": [], "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        empty, kind, field = {"text": ""}, "text_delta", "text"
        if block["type"] == "tool_use":
            empty, kind, field = {"input": {}}, "input_json_delta", "partial_json"
        at, text = {"index": index}, block.get("text") or json.dumps(block["input"])
        events.append({"type": "content_block_start", "content_block": block | empty} | at)
        for one in _fragments(text):
            events.append({"type": "content_block_delta", "delta": {"type": kind, field: one}} | at)
        events.append({"type": "content_block_stop"} | at)
    events += [{"type": "message_delta", "delta": stop, "usage": made}, {"type": "message_stop"}]
    return start | stop | {"content": blocks, "usage": usage | made}, events


def _gemini(call, says, id_):
    used, head = call.counts, {"responseId": id_, "modelVersion": call.model}
    usage = {"promptTokenCount": used.input, "cachedContentTokenCount": used.cache_read}
    usage |= {"candidatesTokenCount": used.output - used.reasoning}
    usage |= {"thoughtsTokenCount": used.reasoning, "totalTokenCount": used.input + used.output}
    tools = [{"functionCall": {"name": says.tool, "args": says.arguments}}] * bool(says.tool)

    def holding(parts, usage, **more):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0} | more
        return head | {"candidates": [candidate], "usageMetadata": usage}

    events = [holding([{"text": one}], {"promptTokenCount": 1}) for one in _fragments(says.text)]
    events.append(holding(tools or [{"text": ""}], usage, finishReason="STOP"))
    return holding([{"text": says.text}, *tools], usage, finishReason="STOP"), events


_WRITERS = {"chat": _chat, "responses": _responses, "messages": _messages, "gemini": _gemini}
