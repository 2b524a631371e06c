"""Keeps one copy of what many specs have in common. It would be most of a fold's memory."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from scoreledger.ledger.spec import EpisodeSpec

_OWN_FIELDS = ("id", "attempt", "key", "position", "predecessor", "fork")
_COMMON_FIELDS = [name for name in EpisodeSpec.__struct_fields__ if name not in _OWN_FIELDS]


@dataclass(slots=True)
class Commons:
    values: dict[object, Any] = field(default_factory=dict)

    def shared(self, spec: EpisodeSpec) -> EpisodeSpec:
        fields = {}
        for name in _COMMON_FIELDS:
            if (value := getattr(spec, name)) is not None:
                # A dict goes by its text, in which 1, 1.0 and true differ.
                key = msgspec.json.encode(value) if isinstance(value, dict) else value
                fields[name] = self.values.setdefault(key, value)
        return msgspec.structs.replace(spec, **fields)
