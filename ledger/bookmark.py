"""A place in the log, with all that a reader had worked out by then."""

import io
import pickle
from typing import Any, NamedTuple

from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.verifier import Progress

# Their classes only hold data.
_MODULES = ("bookmark", "events", "fold", "keys", "merkle", "records", "spec", "verifier")


class Bookmark(NamedTuple):
    message: int  # the last that was read
    progress: Progress
    state: LabState

    def encode(self) -> bytes:
        return pickle.dumps(self, pickle.HIGHEST_PROTOCOL)

    @staticmethod
    def decode(data: bytes) -> "Bookmark":
        bookmark: Bookmark = _DataUnpickler(io.BytesIO(data)).load()
        return bookmark


class _DataUnpickler(pickle.Unpickler):
    """A lab may come from a stranger, and a plain pickle could run any code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("msgspec.") and name.lstrip("_") == "rebuild":  # a keyword-only struct
            return super().find_class(module, name)
        package, _, inner = module.partition(".ledger.")
        if package == "scoreledger" and inner.split(".")[0] in _MODULES and name.isidentifier():
            found = super().find_class(module, name)
            if isinstance(found, type) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a bookmark")
