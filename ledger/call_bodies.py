"""The payloads of a model call: its request, as a patch on an earlier one, and its reply.

Each request holds the whole conversation so far. A patch copies what an earlier request has, and
adds the rest, so a conversation is stored once.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from heapq import nlargest
from itertools import accumulate
from typing import NamedTuple

import msgspec

from scoreledger.errors import VerificationError
from scoreledger.ledger import gzipped

MAX_BODY_BYTES = 64 * 2**20

# Requests are compared in pieces that end where an object of a JSON list does, such as a message.
_PIECE_END = re.compile(rb"\}(?=[,\]])")
_LEAST_COPY_BYTES = 64
_PIECES_COMPARED = 32  # to choose a base
_MOST_BASES = 32  # conversations that take turns, as those of subagents do
_BEFORE_WORD_BYTES = 40
_MOST_BASE_BYTES = 2 * MAX_BODY_BYTES
# The strings in which the four APIs stream a reply's text, a few characters at a time.
_FRAGMENT = re.compile(
    rb'"(content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content)": ?'
    rb'"((?:[^"\\]+|\\.)*+)"'
)

type Step = int | tuple[int, int]  # so many of the added bytes, or the base's from one to another


class Request:
    """A request's body, in pieces."""

    def __init__(self, body: bytes) -> None:
        *whole, last = _PIECE_END.split(body)
        self.body = body
        self.pieces = [*whole, last]
        sizes = (len(piece) + 1 for piece in whole)
        self.offsets = [0, *accumulate(sizes), len(body)]
        # The last has no end, so no other piece can stand for it.
        self.places = dict(zip(reversed(whole), reversed(range(len(whole))), strict=True))


class Patch(NamedTuple):
    base: int | None  # the number of the call that it copies from
    steps: list[Step]
    added: bytes

    def pack(self) -> bytes:
        return gzipped.pack(msgspec.json.encode(self.steps) + b"\n" + self.added)

    @classmethod
    def unpack(cls, base: int | None, content: bytes) -> "Patch":
        data = gzipped.unpack(content, 2 * MAX_BODY_BYTES, "a model's request")
        steps, _, added = data.partition(b"\n")
        try:
            return cls(base, msgspec.json.decode(steps, type=list[Step]), added)
        except ValueError as error:
            raise VerificationError(f"a model's request is no patch: {error}") from error

    def applied_to(self, base: bytes) -> bytes:
        body, used = bytearray(), 0
        for step in self.steps:
            if isinstance(step, int):
                body += self.added[used : (used := used + step)]
            else:
                body += base[step[0] : step[1]]
            if len(body) > MAX_BODY_BYTES:
                raise VerificationError(f"a model's request is over {MAX_BODY_BYTES:,} bytes")
        return bytes(body)


class RecentRequests:
    """The latest request of each conversation, as bases for patches."""

    def __init__(self) -> None:
        self._by_call: dict[int, Request] = {}

    def patch(self, request: Request) -> Patch:
        """Patches the latest of the bases that share most of the request's largest pieces."""
        bases, largest = self._by_call, nlargest(_PIECES_COMPARED, request.pieces, key=len)

        def shared_bytes(n: int) -> int:
            return sum(len(piece) for piece in largest if piece in bases[n].places)

        if (n := max(reversed(bases), key=shared_bytes, default=None)) is None:
            return Patch(None, [len(request.body)], request.body)
        steps: list[Step] = []
        added, done = [], 0
        for start, (source, end) in _copies(request, bases[n]):
            if start > done:
                steps.append(start - done)
                added.append(request.body[done:start])
            steps.append((source, end))
            done = start + end - source
        rest = request.body[done:]
        return Patch(n if steps else None, [*steps, len(rest)], b"".join([*added, rest]))

    def add(self, n: int, request: Request, patch: Patch) -> None:
        """It takes the place of its base, if it has nearly all of that."""
        kept = self._by_call
        if patch.base in kept:
            copied, base_size = len(request.body) - len(patch.added), len(kept[patch.base].body)
            if copied >= 0.9 * base_size and len(request.body) >= base_size:
                del kept[patch.base]
        kept[n] = request
        while len(kept) > _MOST_BASES or sum(len(r.body) for r in kept.values()) > _MOST_BASE_BYTES:
            del kept[next(iter(kept))]


def _copies(request: Request, base: Request) -> Iterable[tuple[int, tuple[int, int]]]:
    """Each run of pieces that both have: where it begins in the request, and is in the base."""
    pieces, theirs, at = request.pieces, base.pieces, 0
    last, their_last = len(pieces) - 1, len(theirs) - 1
    while at <= last:
        start = their_last if at == last else base.places.get(pieces[at], len(theirs))
        length, most = 0, min(last - at, their_last - start)
        while length < most and pieces[at + length] == theirs[start + length]:
            length += 1
        if (at + length, start + length) == (last, their_last) and pieces[last] == theirs[-1]:
            length += 1
        if length and base.offsets[start + length] - base.offsets[start] >= _LEAST_COPY_BYTES:
            yield request.offsets[at], (base.offsets[start], base.offsets[start + length])
            at += length
        else:
            at += 1


def pack_reply(body: bytes) -> bytes:
    return gzipped.pack(body)


def unpack_reply(content: bytes) -> bytes:
    return gzipped.unpack(content, MAX_BODY_BYTES, "a model's reply")


def streamed_texts(reply: bytes) -> list[bytes]:
    """The texts of a reply with their fragments joined, as JSON writes them. A stream cuts a
    secret into fragments, where no search of its bytes would find it."""
    return [_joined(reply, spans) for spans in _fragments(reply)]


def masked_reply(reply: bytes, mask: Callable[[bytes], bytes]) -> bytes:
    """`mask` keeps the length of what it is given."""
    masked = bytearray(mask(reply))
    for spans in _fragments(reply):
        if (text := mask(whole := _joined(masked, spans))) != whole:
            at = 0
            for start, end in spans:
                masked[start:end] = text[at : (at := at + end - start)]
    return bytes(masked)


def renamed_reply(
    reply: bytes, words: Iterable[bytes], rename: Callable[[bytes, bytes], bytes | None]
) -> bytes:
    """`rename` gets each of the words where it stands alone, with some of the text before it.

    A word that a stream has cut into fragments is replaced in the first of them.
    """
    either = b"|".join(map(re.escape, words))
    pattern = re.compile(rb"(?:(?<!\w)|(?<=\\[nt]))(?:" + either + rb")(?!\w)")
    texts = list(_fragments(reply))
    edges = [0, *sorted(edge for spans in texts for span in spans for edge in span), len(reply)]
    texts += ([gap] for gap in zip(edges[::2], edges[1::2], strict=True))
    edits: dict[int, bytes] = {}  # what takes the place of single bytes
    for spans in texts:
        text, places = _joined(reply, spans), list[int]()
        for match in pattern.finditer(text):
            start, end = match.span()
            if new := rename(match[0], text[max(start - _BEFORE_WORD_BYTES, 0) : start]):
                places = places or [at for span in spans for at in range(*span)]
                edits |= dict.fromkeys(places[start:end], b"") | {places[start]: new}
    edited = bytearray(reply)
    for at in sorted(edits, reverse=True):
        edited[at : at + 1] = edits[at]
    return bytes(edited)


def _fragments(reply: bytes) -> Iterable[list[tuple[int, int]]]:
    by_key = defaultdict(list)
    for match in _FRAGMENT.finditer(reply):
        by_key[match[1]].append(match.span(2))
    return by_key.values()


def _joined(reply: bytes | bytearray, spans: list[tuple[int, int]]) -> bytes:
    return b"".join(reply[start:end] for start, end in spans)
