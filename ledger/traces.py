"""The payload of a `trace` event: a batch of what an agent, its harness and its verifier wrote.

A harness may write the whole conversation into every entry, under a key of its own choosing. So
`Compactor` compares a list or a text with the last few at its JSON path in entries of its type,
and replaces what they have said with a marker. `Expander` puts that back.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from scoreledger.errors import VerificationError
from scoreledger.ledger import gzipped
from scoreledger.ledger.episode_spec import Fields

MAX_BATCH_BYTES = 16 * 2**20  # unpacked
RUNTIME_FILE = "agent-runtime.jsonl"

_REPEAT, _PREFIX, _LITERAL = _MARKERS = ("$repeat", "$prefix", "$literal")
_LEAST_SAVING = 256  # bytes of items, or characters of a text
_KEPT_PER_PATH = 4  # since the conversations of sub-agents take turns
_MOST_PATHS = 1024

type _Path = tuple[str | int, ...]


class TraceEntry(Fields, frozen=True):
    r"""One line of a trace's batch.

    The payload of `entries_ref` is gzip of JSON lines, at most 16 MiB unpacked. Each line has
    `type`, `file` (from the trial's folder), `line` (from 1), `time` (Unix seconds), `step`, `data`
    and `extra`. In a task with several steps, `file` begins with `steps/NAME/`.

    - `harness`: the header of `agent/agent-runtime.jsonl`.
    - Any other line of that file has its `event_type` as `type`, its `data`, its `iteration` as
      `step`, and its other keys in `extra`. A type that begins with `trial.` gets `agent.` in
      front. Events from `POST /events` are the same, but come first and have no `file`.
    - `unknown`: a whole line that has no `event_type`.
    - `trajectory`: `agent/trajectory.json` without its steps, and then each
      `trajectory.cont-N.json`.
    - `step.system`, `step.user`, `step.agent`, `step.other`: a trajectory's step. `step` is its
      `step_id`.
    - `trial.log`: the `text` of an agent's or verifier's log, with `\n` line ends. `line` is where
      that text starts.
    - `trial.tests`: the `summary` of `verifier/ctrf.json`.
    - `trial.scores`: an Inspect sample's `value`, `answer` and `explanation`, by scorer. Its
      messages become steps.
    - `trial.exception`: the exception in `result.json`, or tide's `error`. It has `type`, `message`
      and `phase`, which is `environment`, `agent_setup`, `agent`, `verifier`, or null if it came
      after the reward. It may have its class's `module`, its `step`, and `was_overcome` if that
      step passed anyway.
    - `trial.source`: the URL of the task's repository, from `result.json`.
    - `unreadable`: a line or file that is not JSON, or is too large. `text` is its start, and
      `extra` has `why`.
    """

    type: str
    file: str | None = None  # from the trial's folder
    line: int | None = None  # from 1
    time: float | None = None  # Unix seconds
    step: int | None = None
    data: Any = None
    extra: dict[str, Any] | None = None  # the other keys of an agent's own event


_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(TraceEntry)


def pack(entries: Iterable[TraceEntry]) -> bytes:
    return gzipped.pack(_encoder.encode_lines(entries))


def unpack(content: bytes) -> list[TraceEntry]:
    try:
        return _decoder.decode_lines(unpacked_lines(content))
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"a trace holds a malformed entry: {error}") from error


def unpacked_lines(content: bytes) -> bytes:
    """The entries as JSON, one a line."""
    return gzipped.unpack(content, MAX_BATCH_BYTES, "a trace")


def _is_compacted(entry: TraceEntry) -> bool:
    """Entries that say how a run ended can be read alone."""
    is_outcome = entry.type == "agent.end" or entry.type.startswith("verification.")
    return (entry.file or "").endswith(RUNTIME_FILE) and not is_outcome


class _RecentValues:
    """Both directions fill theirs in the same order, and so forget the same things."""

    def __init__(self) -> None:
        self._by_path: OrderedDict[tuple[type, _Path], deque[tuple[int, Any]]] = OrderedDict()

    def recall(self, kind: type, path: _Path) -> dict[int, Any]:
        """By the number of each one's entry, the latest first."""
        return dict(self._by_path.get((kind, path), ()))

    def keep(self, kind: type, path: _Path, n: int, value: object) -> None:
        self._by_path.setdefault((kind, path), deque(maxlen=_KEPT_PER_PATH)).appendleft((n, value))
        self._by_path.move_to_end((kind, path))
        if len(self._by_path) > _MOST_PATHS:
            self._by_path.popitem(last=False)


class _Rewriter:
    """Give it the entries of one try in order, each with its number."""

    def __init__(self) -> None:
        self._recent = _RecentValues()
        self._n = 0

    def rewrite(self, n: int, entry: TraceEntry) -> TraceEntry:
        if not _is_compacted(entry):
            return entry
        self._n = n
        data = self._value(entry.data, (entry.type, "data"))
        return replace(entry, data=data, extra=self._value(entry.extra, (entry.type, "extra")))

    def _value(self, value: Any, path: _Path) -> Any:
        raise NotImplementedError

    def _members(self, value: dict[str, Any], path: _Path) -> dict[str, Any]:
        return {key: self._value(item, (*path, key)) for key, item in value.items()}


class Compactor(_Rewriter):
    def _value(self, value: Any, path: _Path) -> Any:
        if isinstance(value, str) and len(value) >= _LEAST_SAVING:
            return self._text(value, path)
        if isinstance(value, list) and value:
            return self._list(value, path)
        if isinstance(value, dict):
            members = self._members(value, path)
            return {_LITERAL: members} if _looks_like_marker(value) else members
        return value

    def _text(self, text: str, path: _Path) -> Any:
        earlier = self._recent.recall(str, path)
        shared = {n: _shared_length(other, text) for n, other in earlier.items()}
        self._recent.keep(str, path, self._n, text)
        n, length = max(shared.items(), key=lambda found: found[1], default=(0, 0))
        return {_PREFIX: [n, length, text[length:]]} if length >= _LEAST_SAVING else text

    def _list(self, items: list[Any], path: _Path) -> list[Any]:
        # Compared as JSON, since to Python 1 equals 1.0 and true.
        marks = [(sha256(one).digest(), len(one)) for one in map(_encoder.encode, items)]
        distinct = set(marks)
        n, base = max(
            self._recent.recall(list, path).items(),
            key=lambda found: sum(size for _, size in distinct.intersection(found[1])),
            default=(0, []),
        )
        places = {mark: place for place, mark in reversed(list(enumerate(base)))}
        written: list[Any] = []
        at = 0
        while at < len(items):
            start = at if base[at : at + 1] == [marks[at]] else places.get(marks[at], len(base))
            length, most = 0, min(len(base) - start, len(items) - at)
            while length < most and base[start + length] == marks[at + length]:
                length += 1
            if sum(size + 1 for _, size in marks[at : at + length]) >= _LEAST_SAVING:
                written.append({_REPEAT: [n, start, start + length]})
                at += length
            else:
                written.append(self._value(items[at], (*path, at)))
                at += 1
        self._recent.keep(list, path, self._n, marks)
        return written


class Expander(_Rewriter):
    """Expands markers. One stays if its entry was not given, as after a redaction.

    Entries from `agent-runtime.jsonl`, except `agent.end` and `verification.*`, leave out what an
    earlier entry has said. Their `data` and `extra` may hold the markers below. `N` numbers an
    earlier entry of the same try and type. Expand that entry, and take its value at the same JSON
    path.

    - `{"$repeat": [N, START, END]}`, in a list, stands for that list's items from `START` up to but
      not including `END`.
    - `{"$prefix": [N, LENGTH, REST]}` stands for the first `LENGTH` code points of that text, and
      then `REST`.
    - `{"$literal": OBJECT}` stands for an object of the agent's own whose only key is one of these
      three.
    """

    def _value(self, value: Any, path: _Path) -> Any:
        match value:
            case {"$literal": dict(members)} if len(value) == 1:
                return self._members(members, path)
            case {"$prefix": [int(n), int(length), str(rest)]} if len(value) == 1:
                if (base := self._recent.recall(str, path).get(n)) is None:
                    return value
                value = base[:length] + rest
            case dict():
                return self._members(value, path)
            case [_, *_]:
                return self._list(value, path)
        if isinstance(value, str) and len(value) >= _LEAST_SAVING:
            self._recent.keep(str, path, self._n, value)
        return value

    def _list(self, written: list[Any], path: _Path) -> list[Any]:
        earlier = self._recent.recall(list, path)
        items: list[Any] = []
        for item in written:
            match item:
                case {"$repeat": [int(n), int(start), int(end)]} if len(item) == 1 and n in earlier:
                    items += earlier[n][start:end]
                case _:
                    items.append(self._value(item, (*path, len(items))))
        self._recent.keep(list, path, self._n, items)
        return items


def _looks_like_marker(value: dict[str, Any]) -> bool:
    return len(value) == 1 and next(iter(value)) in _MARKERS


def _shared_length(left: str, right: str) -> int:
    """The length of their common prefix. Bisection leaves the comparing to C."""
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if right.startswith(left[low:middle], low) else (low, middle - 1)
    return low
