"""Checks a log's records in order. The numbered steps are those of docs/log-format.md."""

from collections.abc import Sequence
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
    """Checks a whole log from its first record, and that it extends each of the `anchors`."""

    def __init__(
        self, key: PublicKey, anchors: Sequence[Checkpoint], *, every_signature: bool
    ) -> None:
        ledger = anchors[0].ledger if anchors else None
        super().__init__(key, ledger, every_signature=every_signature)
        self._anchors = anchors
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

        # 6. The log begins with its creation, and bears out each checkpoint that is logged.
        if self.size == 0 and record.envelope.type != LabCreated.TYPE:
            raise VerificationError(f"the log's beginning is lost: it starts at {record.place}")
        if record.envelope.chain == LAB_CHAIN and record.envelope.type == CheckpointLogged.TYPE:
            self._check_logged_checkpoint(record)

        # 7. At an anchor's size, the log has that anchor's roots.
        self._tree.append(record.hash)
        self._last_place = record.place
        for anchor in self._anchors:
            if self.size == anchor.size and self.checkpoint() != anchor:
                raise self._rewritten(record)
        return record

    def finish(self) -> None:
        super().finish()
        # 8. The log reaches every anchor.
        if self.size < (covered := max((anchor.size for anchor in self._anchors), default=0)):
            end = f"ends after {self._last_place}" if self.size else "is empty"
            raise VerificationError(
                f"the log's tail is lost: it {end}, with {self.size} of the "
                f"{covered} events that its checkpoint covers"
            )

    def _check_logged_checkpoint(self, record: Record) -> None:
        body = record.event().body
        assert isinstance(body, CheckpointLogged)
        logged = open_checkpoint(body.text, self.key, record.place)
        # Other chains may have gone on between its signing and its landing.
        if logged.size > self.size or (
            logged.size == self.size and logged.root != self._tree.root()
        ):
            raise self._rewritten(record)

    def _rewritten(self, record: Record) -> VerificationError:
        return VerificationError(
            f"the log's events up to {record.place} are not those that its checkpoint covers: "
            "history was rewritten"
        )
