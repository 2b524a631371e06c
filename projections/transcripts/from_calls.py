"""The transcript that the gateway saw: what was new in each request, and each reply."""

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from typing import Any, NamedTuple

import msgspec

from scoreledger.errors import VerificationError
from scoreledger.foreign_json import parse
from scoreledger.ledger import events as ev
from scoreledger.ledger.call_bodies import Patch, unpack_reply
from scoreledger.projections.transcripts.messages import Message, commands_in_text, pair_outputs
from scoreledger.projections.transcripts.model_apis import item_messages, reply_messages

_MOST_BASES = 64  # twice as many as the gateway patches on
_NO_CONVERSATION = re.compile(r"(?i)(/embeddings|_tokens|countTokens)$")
_NOTHING = msgspec.Raw(b"null")


class Call(NamedTuple):
    """A body is None where it was redacted, or never came."""

    request: ev.ModelRequest
    time: float
    patch: bytes | None
    reply: ev.ModelReply | None = None
    reply_time: float | None = None
    reply_body: bytes | None = None

    @property
    def is_conversation(self) -> bool:
        return not _NO_CONVERSATION.search(self.request.route)


class _Fields(msgspec.Struct):
    """Items stay unparsed, since all but the last few were in the request before."""

    system: msgspec.Raw = _NOTHING
    instructions: msgspec.Raw = _NOTHING
    system_instruction: msgspec.Raw = _NOTHING
    gemini_system: msgspec.Raw = msgspec.field(default=_NOTHING, name="systemInstruction")
    messages: list[msgspec.Raw] | None = None
    contents: list[msgspec.Raw] | None = None
    input: list[msgspec.Raw] | str | None = None
    prompt: Any = None
    tools: list[msgspec.Raw] | None = None

    def items(self) -> list[msgspec.Raw]:
        given = self.messages or self.contents or self.input or [_raw(self.prompt)]
        system = [self.system, self.instructions, self.system_instruction, self.gemini_system]
        return [*system, *(given if isinstance(given, list) else [_raw(given)])]


class _Request(NamedTuple):
    body: bytes
    items: list[msgspec.Raw]


_decode_fields = msgspec.json.Decoder(_Fields).decode


def observed_messages(calls: Iterable[Call]) -> tuple[list[Message], bool]:
    """Also returns whether every call could be read. An output has the step of its command."""
    reader = _CallReader()
    for call in calls:
        reader.add(call)
    messages = reader.messages
    pair_outputs(messages)
    for message in messages:
        message.step = message.answers.step if message.answers else message.step
    return sorted(messages, key=lambda message: message.step), reader.is_whole


class _CallReader:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.is_whole = True
        self._step = 0
        self._bases: OrderedDict[int, _Request] = OrderedDict()
        self._seen: set[str] = set()
        self._unanswered: set[str] = set()  # what it was told since the last reply
        self._typed: list[Message] = []  # commands in the last reply's text, that have no output
        self._has_replies = self._has_tools = False

    def add(self, call: Call) -> None:
        told, said = list[Message](), list[Message]()
        try:
            told = self._new_in_request(call)
        except (ValueError, RecursionError, VerificationError):
            self.is_whole = False
        if not call.is_conversation:
            return
        if call.reply and call.reply_body is None:
            self.is_whole = False
        elif call.reply and call.reply_body and call.reply.fault != "error":
            try:
                said = reply_messages(call.request.api, unpack_reply(call.reply_body))
            except VerificationError:
                self.is_whole = False
        self._add_told(told, call)
        self._add_said(said, call)

    def _new_in_request(self, call: Call) -> list[Message]:
        number = call.request.base
        base = _Request(b"", []) if number is None else self._bases.get(number)
        if call.patch is None or base is None:
            raise ValueError("it was redacted, or its base was")
        body = Patch.unpack(number, call.patch).applied_to(base.body)
        try:
            fields = _decode_fields(body)
        except ValueError:  # as for half a surrogate pair
            fields = _decode_fields(msgspec.json.encode(parse(body.decode(errors="replace"))))
        items, self._has_tools = fields.items(), bool(fields.tools)
        if number is not None:
            self._bases.move_to_end(number)
        self._bases[call.request.n] = _Request(body, items)
        if len(self._bases) > _MOST_BASES:
            self._bases.popitem(last=False)
        known = base.items
        changed = (item for at, item in enumerate(items) if at >= len(known) or item != known[at])
        texts = (bytes(item).decode(errors="replace") for item in changed)
        return list(self._without_repeats([*item_messages(list(map(parse, texts)))]))

    def _without_repeats(self, messages: list[Message]) -> Iterator[Message]:
        """A model's turn that the gateway did not see, as in a loaded history, is `reported`."""
        is_models = [one.role in ("model", "command", "reasoning") for one in messages]
        end = max((at + 1 for at, is_so in enumerate(is_models) if is_so), default=0)
        start = max((at + 1 for at in range(end) if not is_models[at]), default=0)
        for at, message in enumerate(messages):
            if message.role == "reasoning" or (self._has_replies and start <= at < end):
                continue
            # A command may well give the same output twice.
            is_latest = 0 < end <= at and message.text not in self._unanswered
            if is_latest or message.text not in self._seen:
                message.evidence = "reported" if is_models[at] else "observed"
                yield message

    def _add_told(self, told: list[Message], call: Call) -> None:
        if self._typed and len(told) == 1 and told[0].role == "prompt":
            told[0].role = "output"
            self.messages += filter(_is_code_block, self._typed)
            self._typed = []
        for message in told:
            self._step += message.role != "output" or not self._step
            message.step, message.time, message.call = self._step, call.time, call.request.n
        self._unanswered.update(one.text for one in told)
        self._keep(told)

    def _add_said(self, said: list[Message], call: Call) -> None:
        if not (said and call.reply):
            return
        self._step += 1
        self._has_replies, self._unanswered = True, set()
        typed = [] if self._has_tools else list(commands_in_text(said))
        for message in (*said, *typed):
            message.step, message.time, message.call = self._step, call.reply_time, call.request.n
            message.evidence = "observed"
        said[0].model, said[0].usage = call.reply.model or call.request.model, call.reply.usage
        self._typed = typed
        self._keep([*said, *filterfalse(_is_code_block, typed)])

    def _keep(self, messages: list[Message]) -> None:
        self.messages += messages
        self._seen.update(one.text for one in messages)


def _is_code_block(typed: Message) -> bool:
    """It may be only an example, so it counts as a command once an output follows it."""
    return typed.tool == "bash"


def _raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))
