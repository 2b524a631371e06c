"""Keeps secrets out of what is stored.

Work, such as a submission, must score and resume the same, so only the user's own secrets are
masked in it. Records, such as traces and logs, also lose whatever looks like a secret.
"""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from scoreledger.ledger.secret_detection import CONTEXT_BYTES, find_secrets

SHORTEST_MASKED = 12  # a shorter value could be any word of a file, as in DB_PASSWORD=postgres

_MOST_REMEMBERED = 64


class Mask:
    """Puts as many asterisks in a secret's place, so that sizes and offsets stay right."""

    def __init__(self, names_by_value: Mapping[str, str] | None = None) -> None:
        self._given = names_by_value or {}
        encoded = {os.fsencode(value): name for value, name in self._given.items()}
        self._names = dict(sorted(encoded.items(), key=lambda item: -len(item[0])))
        self._margin = max(map(len, encoded), default=1) - 1
        self._for_file: Callable[[str], Mask] | None = None

    @cached_property
    def for_records(self) -> "Mask":
        return _RecordMask(self._given)

    def with_secret(self, value: str) -> "Mask":
        return self if value in self._given else Mask({**self._given, value: "API_KEY"})

    def with_records(self, is_record: Callable[[str], bool]) -> "Mask":
        """For a folder that holds both work and records."""
        mixed = Mask(self._given)
        mixed._for_file = lambda path: self.for_records if is_record(path) else self
        return mixed

    def for_file(self, path: str) -> "Mask":
        """`path` is from the top of its folder."""
        return self._for_file(path) if self._for_file else self

    def name_in(self, data: bytes) -> str | None:
        """That of a known secret which it holds."""
        return next((name for value, name in self._names.items() if value in data), None)

    def values_in(self, data: bytes) -> dict[bytes, str]:
        """The known secrets that it holds, with their names."""
        return {value: name for value, name in self._names.items() if value in data}

    def over(self, data: bytes) -> bytes:
        """The data with its secrets masked."""
        for value in self._names:
            data = data.replace(value, b"*" * len(value))
        return data

    def over_text(self, text: str) -> str:
        return self.over(text.encode(errors="replace")).decode(errors="replace")

    def over_name(self, name: str) -> str:
        return os.fsdecode(self.over(os.fsencode(name)))

    def read(self, descriptor: int, offset: int, size: int) -> bytes:
        """A piece of a file, masked also where a secret lies across one of its ends."""
        return self.read_and_tell(descriptor, offset, size)[0]

    def read_and_tell(self, descriptor: int, offset: int, size: int) -> tuple[bytes, bool]:
        """Also whether anything in the piece was masked."""
        if size <= 0:
            return b"", False
        before = min(offset, self._margin)
        window = os.pread(descriptor, before + size + self._margin, offset - before)
        piece = self.over(window)[before : before + size]
        return piece, not window.startswith(piece, before)

    def over_json(self, value: Any) -> Any:
        encoded = msgspec.json.encode(value)
        return value if (masked := self.over(encoded)) == encoded else msgspec.json.decode(masked)


class _RecordMask(Mask):
    """It remembers what it has found, since an agent that saw `TOKEN=…` may use the value alone."""

    def __init__(self, names_by_value: Mapping[str, str]) -> None:
        super().__init__(names_by_value)
        self._margin = max(self._margin, CONTEXT_BYTES)
        self._remembered: tuple[bytes, ...] = ()  # replaced whole, since threads share it

    @cached_property
    def for_records(self) -> Mask:
        return self

    def over(self, data: bytes) -> bytes:
        found, data = find_secrets(data), super().over(data)
        if found:
            masked = bytearray(data)
            for start, end in (span for secret in found for span in secret.spans):
                masked[start:end] = b"*" * (end - start)
            data = bytes(masked)
            sure = (one.value for one in found if one.is_sure and len(one.value) >= 16)
            self._remembered = tuple(dict.fromkeys([*sure, *self._remembered]))[:_MOST_REMEMBERED]
        for value in self._remembered:
            data = data.replace(value, b"*" * len(value))
        return data
