"""Keeps known secrets out of what is stored."""

import os
from collections.abc import Mapping


class Mask:
    """Puts as many asterisks in a secret's place, so that sizes and offsets stay right."""

    def __init__(self, names_by_value: Mapping[str, str] | None = None) -> None:
        encoded = {os.fsencode(value): name for value, name in (names_by_value or {}).items()}
        self._names = dict(sorted(encoded.items(), key=lambda item: -len(item[0])))
        self._margin = max(map(len, encoded), default=1) - 1

    def name_in(self, data: bytes) -> str | None:
        return next((name for value, name in self._names.items() if value in data), None)

    def over(self, data: bytes) -> bytes:
        for value in self._names:
            data = data.replace(value, b"*" * len(value))
        return data

    def over_text(self, text: str) -> str:
        return self.over(text.encode(errors="replace")).decode(errors="replace")

    def over_name(self, name: str) -> str:
        return os.fsdecode(self.over(os.fsencode(name)))

    def read(self, descriptor: int, offset: int, size: int) -> bytes:
        """A piece of a file, masked also where a secret lies across one of its ends."""
        before = min(offset, self._margin)
        window = os.pread(descriptor, before + size + self._margin, offset - before)
        return self.over(window)[before : before + size]
