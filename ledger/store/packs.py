"""Packs: messages that hold many small blobs, which so share one fsync.

A pack's subject lists its refs and their sizes. So the server's list of subjects is the index,
and it cannot disagree with the packs, whenever a writer or `gc` is killed.
"""

import asyncio
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache

import msgspec

from scoreledger.ledger.salted_payloads import Blob
from scoreledger.ledger.store import names
from scoreledger.ledger.store.connection import NatsConnection, NoAnswerError, Retries
from scoreledger.ledger.store.jetstream import REQUEST_TIMEOUT_SEC, store_once, stream_state

MAX_PACKED_BYTES = 128 * 2**10  # a larger blob is worth an fsync of its own
_FULL_PACK_BYTES = 10**6 - MAX_PACKED_BYTES  # the server takes messages of up to 1 MiB
_FULL_PACK_BLOBS = 48  # and subjects of up to about 4,000 bytes
_PACKS_PER_GROUP = 256  # about as many are listed in one reply
_PACKS_CACHED = 32
_PREFIX = f"{names.SUBJECTS[names.PACKS]}."


def is_full(blobs: Collection[Blob]) -> bool:
    size = sum(len(blob.data) for blob in blobs)
    return len(blobs) >= _FULL_PACK_BLOBS or size >= _FULL_PACK_BYTES


def blobs_in(name: str) -> dict[str, slice]:
    """Where each ref lies in a pack. Its name is `GROUP.ID,REF:SIZE,REF:SIZE…`."""
    places, start = {}, 0
    for member in name.split(",")[1:]:
        ref, _, size = member.partition(":")
        places[ref] = slice(start, start := start + int(size))
    return places


class _CachedPack:
    def __init__(self, name: str) -> None:
        self.places = blobs_in(name)
        self.data = b""
        self.loading = asyncio.Lock()


class PackStore:
    """It knows the packs that it wrote, and those that there were at its last `refresh`."""

    def __init__(self, connection: NatsConnection) -> None:
        self.exists = False  # not in a lab that no judge of this release has opened
        self._connection = connection
        self._names: set[str] = set()
        self._name_by_ref: dict[str, str] = {}
        self._removed = 0  # by `gc`
        self._refreshing = asyncio.Lock()
        self._cached = lru_cache(_PACKS_CACHED)(_CachedPack)

    def __contains__(self, ref: str) -> bool:
        return ref in self._name_by_ref

    async def refresh(self) -> None:
        """Lists groups from the newest back, until it knows as many packs as the stream has."""
        async with self._refreshing:
            known = len(self._names)
            if (state := await stream_state(self._connection, names.PACKS)) is None:
                return
            self.exists, self._removed = True, state.last_seq - state.messages
            if state.messages == known:
                return
            for group in reversed(range(state.last_seq // _PACKS_PER_GROUP + 1)):
                known = len(self._names)
                state = await stream_state(self._connection, names.PACKS, f"{_PREFIX}{group}.>")
                if state is None or state.messages == known:
                    return
                for subject in state.subjects:
                    self._note(subject.removeprefix(_PREFIX).removesuffix(".0"))

    async def put(self, blobs: Sequence[Blob]) -> None:
        """After a `refresh`. The pack is on disk when this returns."""
        # Never above the group of the stream's last number, from which readers list.
        group = (self._removed + len(self._names)) // _PACKS_PER_GROUP
        members = "".join(f",{blob.ref}:{len(blob.data)}" for blob in blobs)
        name = f"{group}.{secrets.token_hex(4)}{members}"
        data = b"".join(blob.data for blob in blobs)
        await store_once(self._connection, names.PACKS, _subject(name), data)
        self._note(name)

    async def read(self, ref: str) -> bytes | None:
        """Unchecked. None if no pack has it, or the server cannot read that pack."""
        if ref not in self:
            await self.refresh()
        if (name := self._name_by_ref.get(ref)) is None:
            return None
        pack = self._cached(name)
        if not pack.data:
            async with pack.loading:
                pack.data = pack.data or await self._download(name)
        return pack.data[pack.places[ref]] or None

    async def _download(self, name: str) -> bytes:
        """A direct get gives the bytes as they are, and the usual one gives base64 in JSON."""
        # Unlike `last_by_subj`, this has the server free each block of the stream once it is read.
        request = msgspec.json.encode({"next_by_subj": _subject(name)})
        async for _ in Retries("read a blob"):
            with suppress(NoAnswerError):
                return await self._connection.request(names.GET_PACK, request, REQUEST_TIMEOUT_SEC)
        raise AssertionError("Retries raises when it gives up")

    def _note(self, name: str) -> None:
        if name not in self._names:
            self._names.add(name)
            self._name_by_ref.update(dict.fromkeys(blobs_in(name), name))


def _subject(name: str) -> str:
    """As that of a blob with one chunk, so that `gc` removes both alike."""
    return f"{_PREFIX}{name}.0"
