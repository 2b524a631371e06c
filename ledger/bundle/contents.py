"""A bundle's members, and what its bundle.json says. docs/log-format.md describes each field."""

from typing import Annotated

import msgspec
from msgspec import Meta

from scoreledger.errors import InputError, UpgradeNeededError
from scoreledger.ledger.records import Head
from scoreledger.ledger.spec import Fields

FORMAT = 2

CONTENTS = "bundle.json"
EVENTS = "events.jsonl"
CHECKPOINT = "checkpoint"
BLOBS = "blobs/"

MAX_BLOBS = 1_000_000
MAX_CONTENTS_BYTES = 64 * 2**20
MAX_CHECKPOINT_BYTES = 2**16
MAX_LINE_BYTES = 2**20

type _Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
type _Path = Annotated[list[bytes], Meta(max_length=128)]


class Inclusion(Fields, frozen=True):
    """Where a chain's last event stands in the log."""

    position: _Count
    path: _Path


class Stage(Fields, frozen=True):
    """The log at a checkpoint. `heads` has the chains that changed since the stage before."""

    size: _Count
    heads: dict[str, Head]
    consistency: _Path


class Excerpt(Fields, frozen=True):
    sweeps: list[str]
    episodes: list[str]
    stages: list[Stage]
    inclusions: dict[str, Inclusion]


class Contents(Fields, frozen=True):
    format: int
    excerpt: Excerpt | None  # None for a whole lab
    backup: bool = False


class _Version(msgspec.Struct):
    format: int


def decode_contents(data: bytes) -> Contents:
    try:
        if not 1 <= (version := msgspec.json.decode(data, type=_Version).format) <= FORMAT:
            raise UpgradeNeededError(
                f"the bundle is in format {version}, and this release reads up to {FORMAT}: "
                "upgrade scoreledger"
            )
        return msgspec.json.decode(data, type=Contents)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the bundle's {CONTENTS} is damaged ({error}): get a new copy") from error
