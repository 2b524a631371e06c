"""Checks all that a lab holds: every signature, the rules, the checkpoints and every blob."""

from collections.abc import Sequence
from dataclasses import dataclass

from scoreledger.ledger.checkpoints import Checkpoint
from scoreledger.ledger.errors import VerificationError
from scoreledger.ledger.events import Event, named_payloads
from scoreledger.ledger.fold.lab import LabState
from scoreledger.ledger.host.folder import LabFolder
from scoreledger.ledger.host.reader import replay_lab
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.records import Record
from scoreledger.ledger.store import names
from scoreledger.ledger.store.blobs import BlobStore
from scoreledger.ledger.trees.manifest import read_page, read_root
from scoreledger.ledger.trees.read_ahead import read_ahead

_HIDDEN_FIELDS = ("private_tree", "hidden_tree")


@dataclass(frozen=True)
class Verified:
    state: LabState
    key: PublicKey
    events: int
    blobs: int
    checkpoint: Checkpoint


async def verify_lab(
    folder: LabFolder, key: PublicKey | None = None, published: Sequence[Checkpoint] = ()
) -> Verified:
    named: dict[tuple[str, str], str] = {}  # by field and ref: the first event to name it

    def note(record: Record, event: Event, _: LabState) -> None:
        for field, ref in named_payloads(event.body):
            if ref not in event.payloads:
                named.setdefault((field, ref), record.place)

    async with replay_lab(
        folder, note, key=key, published=published, every_signature=True
    ) as replay:
        shared, hidden = _Blobs(replay.blobs), _Blobs(BlobStore(replay.link, names.HIDDEN))
        for (field, ref), place in named.items():
            blobs = hidden if field in _HIDDEN_FIELDS else shared
            try:
                await (blobs.check_tree(ref) if field.endswith("_tree") else blobs.check([ref]))
            except VerificationError as error:
                raise VerificationError(f"{error}: it is the {field} of {place}") from error
        blob_count = len(shared.seen) + len(hidden.seen)
        return Verified(replay.state, replay.key, replay.events, blob_count, replay.checkpoint)


class _Blobs:
    """Reads each blob once, however many snapshots share it."""

    def __init__(self, store: BlobStore) -> None:
        self.seen: set[str] = set()
        self._store = store
        self._pages: set[str] = set()

    async def check(self, refs: Sequence[str]) -> None:
        unseen = [ref for ref in dict.fromkeys(refs) if ref not in self.seen]
        async for _ in read_ahead(unseen, self._get):
            pass  # a read fails unless the content fits its ref

    async def check_tree(self, tree: str) -> None:
        for page in await read_root(tree, self._get):
            if page not in self._pages:
                self._pages.add(page)
                entries = await read_page(page, self._get)
                await self.check([piece for entry in entries for piece in entry.pieces])

    async def _get(self, ref: str) -> bytes:
        self.seen.add(ref)
        return await self._store.get(ref)
