"""Reads the messages in the requests and replies of the four model APIs.

A request's items and a reply's have the same shapes, so one reader serves both.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from scoreledger.foreign_json import parse, part
from scoreledger.ledger.events import ModelApi
from scoreledger.projections.transcripts.messages import Message, Role, command, output, text_of

type _Document = dict[str, Any]  # a whole reply, or one event of a stream

_DATA = re.compile(r"(?m)^data: ?(\{.*)")
_ROLES: dict[object, Role] = {"assistant": "model", "model": "model"}
_STREAMED_TEXTS = ("content", "reasoning_content", "reasoning", "refusal")


def item_messages(item: object, role: Role = "prompt") -> Iterator[Message]:
    """The messages in one item of a conversation, or one part of an item that `role` has said."""
    if isinstance(item, str):
        yield from [Message(role, item)] if item.strip() else ()
    elif isinstance(item, list):
        for one in item:
            yield from item_messages(one, role)
    elif isinstance(item, dict):
        yield from _object_messages(item, _ROLES.get(str(item.get("role")), role))


def _object_messages(item: _Document, role: Role) -> Iterator[Message]:
    kind = str(item.get("type"))
    match item:
        case {"role": "tool" | "function"}:
            yield output(item.get("content"), item.get("tool_call_id"))
        case {"role": _} | {"parts": _} | {"tool_calls": _}:
            thought = item.get("reasoning_content") or item.get("reasoning")
            yield from item_messages(text_of(thought), "reasoning")
            said = [item.get(name) for name in ("content", "parts", "refusal", "tool_calls")]
            yield from item_messages(said, role)
            if cited := [part(one, "url_citation") for one in _listed(item.get("annotations"))]:
                yield from _search([], cited)
        case {"function": dict(call)}:
            yield command(call.get("name"), call.get("arguments"), item.get("id"))
        case {"functionCall": dict(call)}:
            yield command(call.get("name"), call.get("args"), call.get("id"))
        case {"functionResponse": dict(result)}:
            yield output(result.get("response"), result.get("id"))
        case _ if kind.endswith("tool_use"):
            yield command(item.get("name"), item.get("input"), item.get("id"))
        case _ if kind.endswith("tool_result"):
            yield output(item.get("content"), item.get("tool_use_id"))
        case _ if kind.endswith("_call"):
            yield from _responses_call(item, kind.removesuffix("_call"))
        case _ if kind.endswith("_call_output"):
            yield output(item.get("output"), item.get("call_id"))
        case {"type": "thinking" | "reasoning"} | {"thought": True}:
            thought = [item.get(name) for name in ("thinking", "summary", "content", "text")]
            yield from item_messages(text_of(thought), "reasoning")
        case {"text": str(text)}:
            yield from item_messages(text, role)
            if cited := [one for one in _listed(item.get("annotations")) if "url" in part(one)]:
                yield output([[one.get("title"), one["url"]] for one in cited])
        case {"type": "image" | "image_url" | "input_image"} | {"inlineData": _}:
            yield Message(role, text_of(item))


def _responses_call(item: _Document, tool: str) -> Iterator[Message]:
    """A tool that runs at the provider has its result in the same item."""
    given: object = next(
        filter(None, map(item.get, ("arguments", "input", "action", "operation"))), {}
    )
    call_id = item.get("call_id") or item.get("id")
    sources = part(given).get("sources")
    if sources:
        given = {name: value for name, value in part(given).items() if name != "sources"}
    yield command(item.get("name") or tool, given or {"code": item.get("code")}, call_id)
    if result := sources or item.get("output") or item.get("outputs") or item.get("results"):
        yield output(result, call_id)


def _search(queries: object, found: list[_Document]) -> Iterator[Message]:
    """A provider's own search, of which the reply has only the queries and the pages cited."""
    yield command("web_search", {"query": text_of(queries) or None})
    yield output([[one.get("title"), one.get("url") or one.get("uri")] for one in found])


def reply_messages(api: ModelApi, body: bytes) -> list[Message]:
    text, documents = body.decode(errors="replace"), list[_Document]()
    for piece in [text] if text.lstrip().startswith(("{", "[")) else _DATA.findall(text):
        with suppress(ValueError):  # a stream may have broken off
            value = parse(piece)
            documents += map(part, value if isinstance(value, list) else [value])
    return list(_REPLY_READERS[api](documents))


def _chat_reply(documents: list[_Document]) -> Iterator[Message]:
    texts = {name: list[str]() for name in _STREAMED_TEXTS}
    calls: dict[str, _Document] = {}
    cited: list[object] = []
    for choice in (part(one) for each in documents for one in _listed(each.get("choices"))):
        if whole := part(choice, "message"):
            yield from item_messages(whole | {"role": "assistant"})
        delta = part(choice, "delta") or {"content": choice.get("text")}
        for name in texts.keys() & delta.keys():
            texts[name].append(text_of(delta[name]))
        cited += _listed(delta.get("annotations"))
        for piece in map(part, _listed(delta.get("tool_calls"))):
            empty = {"id": piece.get("id"), "function": {"name": "", "arguments": ""}}
            function = calls.setdefault(str(piece.get("index", piece.get("id"))), empty)["function"]
            for name in function:
                function[name] += text_of(part(piece, "function").get(name))
    streamed = {name: "".join(pieces) for name, pieces in texts.items()}
    others = {"role": "assistant", "tool_calls": [*calls.values()], "annotations": cited}
    yield from item_messages(streamed | others)


def _responses_reply(documents: list[_Document]) -> Iterator[Message]:
    done = [one.get("item") for one in documents if one.get("type") == "response.output_item.done"]
    last = documents[-1] if documents else {}
    yield from item_messages(done or (part(last, "response") or last).get("output"), "model")


def _messages_reply(documents: list[_Document]) -> Iterator[Message]:
    blocks: list[tuple[_Document, dict[str, list[str]]]] = []
    for document in documents:
        if document.get("type") == "content_block_start":
            blocks.append((part(document, "content_block"), {}))
        elif document.get("type") == "content_block_delta" and blocks:
            for name, piece in part(document, "delta").items():
                if name in ("text", "thinking", "partial_json"):
                    field = "input" if name == "partial_json" else name
                    blocks[-1][1].setdefault(field, []).append(text_of(piece))
        else:
            yield from item_messages(document.get("content"), "model")
    for block, pieces in blocks:
        streamed = {name: text for name in pieces if (text := "".join(pieces[name]))}
        yield from item_messages(block | streamed, "model")


def _gemini_reply(documents: list[_Document]) -> Iterator[Message]:
    parts: list[_Document] = []
    grounding: _Document = {}
    for candidate in (part(one) for each in documents for one in _listed(each.get("candidates"))):
        grounding |= part(candidate, "groundingMetadata")
        for new in map(part, _listed(part(candidate, "content").get("parts"))):
            last = parts[-1] if parts else {}
            if "text" in new and "text" in last and new.get("thought") == last.get("thought"):
                last["text"] = text_of(last["text"]) + text_of(new["text"])
            else:
                parts.append(new)
    if queries := grounding.get("webSearchQueries"):
        chunks = _listed(grounding.get("groundingChunks"))
        yield from _search(queries, [part(one, "web") for one in chunks])
    yield from item_messages(parts, "model")


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


_REPLY_READERS = {
    "chat_completions": _chat_reply,
    "responses": _responses_reply,
    "messages": _messages_reply,
    "gemini": _gemini_reply,
}
