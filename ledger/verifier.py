"""Checks a log's records in order. The numbered steps are those of docs/log-format.md."""

from hashlib import sha256

from scoreledger.ledger.checkpoints import Checkpoint, heads_root, open_checkpoint
from scoreledger.ledger.errors import UpgradeNeededError, VerificationError
from scoreledger.ledger.events import LAB_CHAIN, CheckpointLogged, LabCreated
from scoreledger.ledger.keys import PublicKey
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.records import DOMAIN, FORMAT_VERSION, Head, Record, parse_record


class ChainVerifier:
    """Checks that records form signed chains. Trust none of them until `finish` has returned.

    Without `every_signature`, only the last record of each chain has its signature checked,
    which vouches for the content of all before it at a fraction of the cost.
    """

    def __init__(self, key: PublicKey, ledger: str | None, *, every_signature: bool) -> None:
        self.key = key
        self.ledger = ledger
        self.heads: dict[str, Head] = {}
        self._every_signature = every_signature
        self._unchecked: dict[str, tuple[str, bytes, bytes]] = {}

    def add(self, line: bytes, where: str) -> Record:
        # 1. The line is a record.
        try:
            record = parse_record(line)
        except (ValueError, RecursionError) as error:
            raise VerificationError(f"{where} is damaged: {error}") from error
        envelope = record.envelope
        place = f"{record.place}, in {where},"

        # 2. The trusted key signed its envelope.
        if envelope.key != self.key.id:
            raise VerificationError(f"{place} is not signed by the key {self.key}")
        if self._every_signature or envelope.version != FORMAT_VERSION:
            self._check_signature(place, record.envelope_bytes, record.signature)
        else:
            self._unchecked[envelope.chain] = (place, record.envelope_bytes, record.signature)

        # 3. It belongs to this ledger, in a known format.
        if envelope.version != FORMAT_VERSION:
            raise UpgradeNeededError(
                f"{place} is in format {envelope.version}: upgrade scoreledger"
            )
        self.ledger = self.ledger or envelope.ledger
        if envelope.domain != DOMAIN or envelope.ledger != self.ledger:
            raise VerificationError(f"{place} belongs to another ledger")

        # 4. Its body is the one that was signed.
        if sha256(record.body_bytes).hexdigest() != envelope.body:
            raise VerificationError(f"{place} was changed after it was signed")

        # 5. It continues its chain.
        head = self.heads.get(envelope.chain, Head())
        if envelope.index != head.length:
            raise VerificationError(
                f"{place} stands where event {head.length} should: "
                "events were dropped, repeated or reordered"
            )
        if envelope.prev != head.hash:
            raise VerificationError(f"{place} does not follow the event before it")
        self.heads[envelope.chain] = record.head
        return record

    def finish(self) -> None:
        for signed in self._unchecked.values():
            self._check_signature(*signed)
        self._unchecked.clear()

    def _check_signature(self, place: str, envelope: bytes, signature: bytes) -> None:
        if not self.key.signed(envelope, signature):
            raise VerificationError(f"{place} has a bad signature")


class LogVerifier(ChainVerifier):
    """Checks a whole log from its first record, and that it extends the `anchor` checkpoint."""

    def __init__(self, key: PublicKey, anchor: Checkpoint | None, *, every_signature: bool) -> None:
        super().__init__(key, anchor.ledger if anchor else None, every_signature=every_signature)
        self._anchor = anchor
        self._tree = MerkleTree()
        self._last_place = ""

    @property
    def size(self) -> int:
        return self._tree.size

    def checkpoint(self) -> Checkpoint:
        assert self.ledger is not None
        return Checkpoint(self.ledger, self.size, self._tree.root(), heads_root(self.heads))

    def add(self, line: bytes, where: str) -> Record:
        record = super().add(line, where)

        # 6. The log begins with its creation, and each logged checkpoint is genuine.
        if self.size == 0 and record.envelope.type != LabCreated.TYPE:
            raise VerificationError(f"the log's beginning is lost: it starts at {record.place}")
        if record.envelope.chain == LAB_CHAIN and record.envelope.type == CheckpointLogged.TYPE:
            logged = record.event().body
            assert isinstance(logged, CheckpointLogged)
            open_checkpoint(logged.text, self.key, record.place)

        # 7. At the anchor's size, the log has the anchor's roots.
        self._tree.append(record.hash)
        self._last_place = record.place
        if self._anchor and self.size == self._anchor.size and self.checkpoint() != self._anchor:
            raise VerificationError(
                f"the log's first {self.size} events, up to {record.place}, are not those that "
                "its checkpoint covers: history was rewritten"
            )
        return record

    def finish(self) -> None:
        super().finish()
        # 8. The log reaches the anchor.
        if self._anchor and self.size < self._anchor.size:
            end = f"ends after {self._last_place}" if self.size else "is empty"
            raise VerificationError(
                f"the log's tail is lost: it {end}, with {self.size} of the "
                f"{self._anchor.size} events that its checkpoint covers"
            )
