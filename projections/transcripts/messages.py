"""The messages that make up a transcript, and how a tool call is written as one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, get_args

import msgspec

from scoreledger.foreign_json import as_name, parse
from scoreledger.ledger.events import Usage, UsageEvidence

type Role = Literal["prompt", "reasoning", "model", "command", "output"]

ROLES: tuple[Role, ...] = get_args(Role.__value__)
_SHELL_ARGUMENTS = ("command", "cmd", "keystrokes", "chars", "script", "commands")
_FILE_ARGUMENTS = ("path", "file_path", "absolute_path", "filePath", "filename", "notebook_path")
# They say how long to wait for a command, or describe it.
_UNSHOWN_ARGUMENTS = {
    *("description", "justification", "security_risk", "is_input", "duration"),
    *("timeout", "timeout_ms", "timeout_sec", "timeout_secs", "yield_time_ms", "max_output_tokens"),
}
_NOT_TEXT = ("type", "cache_control", "signature", "encrypted_content", "encrypted_index")
# How agents without tool calls, such as Terminus and mini-swe-agent, have a model write commands.
_COMMAND_IN_TEXT = re.compile(
    r'"keystrokes"\s*:\s*(?P<quoted>"(?:[^"\\]|\\.)*+")'
    r"|<keystrokes\b[^<>]*>(?P<tagged>(?:[^<]|<(?!/?keystrokes))*+)</keystrokes>"
    r"|^```(?:sh|shell|\w*bash\w*)\n(?P<fenced>(?:(?!```).*\n)*+)```",
    re.MULTILINE,
)


class Message(msgspec.Struct, eq=False):
    role: Role
    text: str
    tool: str | None = None
    call_id: str | None = None  # which pairs a command with its output
    arguments: dict[str, Any] = {}  # of a command
    answers: "Message | None" = None  # an output's command
    is_system: bool = False  # a prompt that is the agent's own, and not the task's
    step: int = 0
    time: float | None = None
    model: str | None = None
    usage: Usage | None = None
    call: int | None = None
    entry: int | None = None
    evidence: UsageEvidence = "reported"

    @property
    def file(self) -> str | None:
        """The one that a command's tool is given."""
        given = (self.arguments.get(name) for name in _FILE_ARGUMENTS)
        return next((one for one in given if isinstance(one, str)), None)

    @property
    def shell_code(self) -> str | None:
        """None for any other tool. An editor's `command` is a word such as `view`."""
        for name in () if self.file else _SHELL_ARGUMENTS:
            match self.arguments.get(name):
                case str(code) | [str(), "-c" | "-lc", str(code)]:
                    return code
                case list(words):
                    return ("\n" if name == "commands" else " ").join(map(text_of, words))
        return None


type Transcripts = dict[str, list[Message]]  # by episode


def command(tool: object, arguments: object, call_id: object = None) -> Message:
    """A shell command is shown as it was typed, and any other argument as `name: value`."""
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = parse(arguments)
    given = arguments if isinstance(arguments, dict) else {"input": arguments}
    message = Message("command", "", as_name(tool), as_name(call_id), given)
    lines = [] if (code := message.shell_code) is None else [code]
    unshown = _UNSHOWN_ARGUMENTS.union(_SHELL_ARGUMENTS) if lines else ()
    lines += [
        f"{name}: {value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
        for name, value in given.items()
        if name not in unshown and value is not None
    ]
    message.text = "\n".join(lines)
    return message


def commands_in_text(said: list[Message]) -> Iterator[Message]:
    for found in _COMMAND_IN_TEXT.finditer("\n".join(m.text for m in said if m.role == "model")):
        if found["fenced"]:
            yield command("bash", {"command": found["fenced"].strip()})
        elif found["tagged"]:
            yield command("keystrokes", {"keystrokes": found["tagged"]})
        elif found["quoted"]:
            with suppress(ValueError):
                yield command("keystrokes", {"keystrokes": parse(found["quoted"])})


def output(content: object, call_id: object = None) -> Message:
    return Message("output", text_of(content), call_id=as_name(call_id))


def text_of(content: object) -> str:
    """The text of a string, an API's list of parts, or a tool's structured result."""
    return content if isinstance(content, str) else "\n".join(filter(None, _texts(content)))


def pair_outputs(messages: list[Message]) -> None:
    """Gives each output its command: the one with its id, or else the first that has none yet."""
    by_id: dict[str | None, Message] = {}
    waiting: dict[Message, None] = {}
    answered, last = set[Message](), None
    for message in messages:
        if message.role == "command":
            if last and last.step != message.step:
                waiting.clear()
            last = by_id[message.call_id] = message
            waiting[message] = None
        elif message.role == "output":
            named = by_id.get(message.call_id) if message.call_id else None
            is_due = named and named not in answered  # some agents use an id again
            if asked := named if is_due else next(iter(waiting), named or last):
                answered.add(asked)
                message.answers, message.tool = asked, asked.tool
                waiting.pop(asked, None)


def _texts(content: object) -> Iterator[str]:
    match content:
        case {"type": "image" | "image_url" | "input_image"} | {"inlineData": _}:
            yield "[image]"
        case {"text": str(text), "type": _}:
            yield text
        case dict():
            yield from _texts([one for name, one in content.items() if name not in _NOT_TEXT])
        case list():
            for one in content:
                yield from _texts(one)
        case str() | int() | float():
            yield str(content)
