"""Rewrites packs for `gc`. A pack is removed whole, so the blobs that stay are first copied out."""

import shutil
from collections.abc import Iterator, Set

from scoreledger.lab.folder import LabFolder
from scoreledger.lab.store_blocks import chunks_in
from scoreledger.ledger.salted_payloads import MAX_BLOB_BYTES, Blob
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.store.connection import NatsConnection
from scoreledger.ledger.store.packs import PackStore, blobs_in, is_full

_ROOM_TO_CUT_BYTES = 10**7  # for the draft of one block


def packed_sizes(lab: LabFolder) -> Iterator[tuple[str, int]]:
    """The ref of each packed blob, and its share of its message's bytes."""
    for chunk in chunks_in(lab, names.PACKS):
        sizes = {ref: at.stop - at.start for ref, at in blobs_in(chunk.ref).items()}
        overhead = chunk.size - sum(sizes.values())
        yield from ((ref, size + overhead // len(sizes)) for ref, size in sizes.items())


class PackPlan:
    """Made from the store's files alone, so it also continues where a `gc` was killed."""

    def __init__(self, lab: LabFolder, kept: Set[str]) -> None:
        self._lab = lab
        packs = [chunk.ref for chunk in chunks_in(lab, names.PACKS)]
        sound = {name for name in packs if (refs := blobs_in(name).keys()) and refs <= kept}
        safe = {ref for name in sound for ref in blobs_in(name)}
        self.to_copy: list[str] = []  # the refs that stay, and are only in packs that should go
        self.needed = set(sound)  # the packs that cannot go yet
        for name in packs:
            if stranded := [ref for ref in blobs_in(name) if ref in kept and ref not in safe]:
                self.to_copy += stranded
                safe.update(stranded)
                self.needed.add(name)
        self._ends_in_waste = any(name not in sound and blobs_in(name) for name in packs[-1:])

    async def mark_end(self, connection: NatsConnection) -> None:
        """A stream's last message is never removed, so an empty pack follows one that is to go."""
        if self._ends_in_waste:
            await (packs := PackStore(connection)).refresh()
            await packs.put([])

    async def copy_some(self, connection: NatsConnection) -> None:
        """As many as half of the free disk holds, and at least one pack."""
        room = (shutil.disk_usage(self._lab.store).free - _ROOM_TO_CUT_BYTES) // 2
        source, packs, blobs = BlobStore(connection), PackStore(connection), list[Blob]()
        await packs.refresh()
        for ref in self.to_copy:
            blobs.append(await source.fetch(ref, MAX_BLOB_BYTES))
            room -= len(blobs[-1].data)
            if is_full(blobs) or ref == self.to_copy[-1]:
                await packs.put(blobs)
                if room <= 0:
                    return
                blobs = []
