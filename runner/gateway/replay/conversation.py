"""Reads a request of any of the APIs as a conversation: what the model said, and what it was told.

Ids are left out, since agents invent them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from scoreledger.foreign_json import parse, part

_SYSTEM_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")
_MESSAGE_KEYS = ("messages", "input", "contents", "prompt")
_NOT_TEXT = re.compile(r"(^|_)id$|^(type|role|cache_control)$|metadata|(?i:signature)|^encrypted")
_MODEL_ITEM = re.compile(r"reasoning|\w+_call")
_ACTION = re.compile(r"^/v\d\w*|/(models|tunedModels)/.*(:|%3A)")  # a route, less version and model


class Turn(NamedTuple):
    said: str  # by the model. It is empty in the first turn.
    told: str  # after that: the prompt, or what the sandbox answered


class Place(NamedTuple):
    """A call's place in a conversation. Only a call with the same place can get its reply."""

    action: str
    is_stream: bool
    has_tools: bool
    depth: int  # how often the model has spoken
    previous: str  # the id of the reply that it follows, where the provider keeps the history


@dataclass(frozen=True)
class Conversation:
    place: Place
    turns: list[Turn]

    @classmethod
    def of(cls, route: str, body: bytes) -> "Conversation":
        """Raises ValueError for a body that is not JSON."""
        fields = part(parse(body.decode(errors="replace")))
        given: object = next((fields[key] for key in _MESSAGE_KEYS if fields.get(key)), [])
        items: list[object] = [[fields.get(key) for key in _SYSTEM_KEYS]]
        items += given if isinstance(given, list) else [given]
        texts = ["", *("\n".join(_texts([*run])) for _, run in groupby(items, _is_from_model))]
        # The model's text at the very end is a beginning that the agent has written for it.
        turns = [Turn(*pair) for pair in zip(texts[::2], texts[1::2], strict=False)]
        place = Place(
            _ACTION.sub("", route),
            bool(fields.get("stream")),
            bool(fields.get("tools")),
            len(turns) - 1,
            str(fields.get("previous_response_id") or ""),
        )
        return cls(place, turns)


def _is_from_model(item: object) -> bool:
    fields = part(item)
    is_item = _MODEL_ITEM.fullmatch(str(fields.get("type")))
    return fields.get("role") in ("assistant", "model") or bool(is_item)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = [inner for key, inner in value.items() if not _NOT_TEXT.search(key)]
    if isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
    elif value is not None and value is not False:
        yield str(value)
