"""Checks a log's records in order. The numbered steps are those of docs/log-format.md."""

from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from scoreledger.errors import UpgradeNeededError, VerificationError
from scoreledger.ledger.checkpoint_history import CheckpointHistory
from scoreledger.ledger.checkpoints import Checkpoint, Note, heads_root
from scoreledger.ledger.events import LAB_CHAIN, CheckpointLogged, KeyRotated, LabCreated, Receipt
from scoreledger.ledger.merkle import MerkleTree
from scoreledger.ledger.public_keys import PublicKey
from scoreledger.ledger.records import (
    DOMAIN,
    KNOWN_VERSIONS,
    Envelope,
    Head,
    Record,
    alias_in,
    can_be_withheld,
    decode_envelope,
    parse_record,
)

_NO_EVENTS = Head()


# Which signatures are checked, besides those of the lab's chain:
# - "last": that of each chain's last event, unless an anchor covers it. This proves the content.
# - "unhashed": also those of format 1, which no hash covers. This proves every byte.
# - "every": all. This also finds one that the key's holder had logged wrong.
type Signatures = Literal["last", "unhashed", "every"]
_VERSIONS_ON_CREDIT = {"last": KNOWN_VERSIONS, "unhashed": KNOWN_VERSIONS[1:], "every": ()}


class ChainVerifier:
    """Checks that records form signed chains. Trust none of them until `finish` has returned."""

    may_withhold = False  # only a partial bundle leaves bodies out

    def __init__(
        self, keys: Iterable[PublicKey], ledger: str | None, signatures: Signatures = "last"
    ) -> None:
        self.ledger = ledger
        self.heads: MutableMapping[str, Head] = {}
        # By chain: its name in checkpoints, if that differs.
        self.aliases: MutableMapping[str, str] = {}
        self._signers = {key.id: key for key in keys}
        self._on_credit = _VERSIONS_ON_CREDIT[signatures]
        # By chain: what it takes to check the signature of its last event.
        self._unchecked: dict[str, tuple[bytes, bytes, str, PublicKey]] = {}

    def add(self, line: bytes | Record, where: str) -> Record:
        """Takes a line, or what `parse_record` made of it."""
        # 1. The line is a record.
        try:
            record = line if isinstance(line, Record) else parse_record(line)
        except ValueError as error:
            raise VerificationError(f"{where} is damaged: {error}") from error
        self._check(record, where)
        return record

    def finish(self) -> None:
        self._check_last_signatures()

    @contextmanager
    def naming_damage(self) -> Iterator[None]:
        """For a whole reading. A record that was changed first shows as some other fault."""
        try:
            yield
        except (VerificationError, UpgradeNeededError):
            self._check_last_signatures()
            raise

    def listed_heads(self, chains: Iterable[str]) -> dict[str, Head]:
        """As a checkpoint has them."""
        return {self.aliases.get(chain, chain): self.heads[chain] for chain in chains}

    def _check_last_signatures(self) -> None:
        for signed in self._unchecked.values():
            _check_signature(*signed)
        self._unchecked.clear()

    def _check(self, record: Record, where: str) -> None:
        envelope, chain = record.envelope, record.envelope.chain

        # 2. The key in force signed its envelope.
        if (key := self._signers.get(envelope.key)) is None:
            signers = " or ".join(map(str, self._signers.values()))
            raise _fault(record, where, f"is not signed by the key {signers}")
        # The lab's chain names the keys, so none of it is taken on credit.
        is_on_credit = envelope.version in self._on_credit and chain != LAB_CHAIN
        signed = record.envelope_bytes, record.signature, where, key
        if not is_on_credit:
            _check_signature(*signed)

        # 3. It belongs to this ledger, in a known format.
        if envelope.version not in KNOWN_VERSIONS:
            raise UpgradeNeededError(
                f"{record.place} is in format {envelope.version}: upgrade scoreledger"
            )
        self.ledger = self.ledger or envelope.ledger
        if envelope.domain != DOMAIN or envelope.ledger != self.ledger:
            raise _fault(record, where, "belongs to another ledger")

        # 4. Its body is the one that was signed.
        if record.is_withheld:
            if record.payloads or not (self.may_withhold and can_be_withheld(envelope)):
                raise _fault(record, where, "has lost its body")
        elif not record.is_body_signed:
            raise _fault(record, where, "was changed after it was signed")

        # 5. It continues its chain.
        head = self.heads.get(chain, _NO_EVENTS)
        if envelope.index < head.length:
            raise _fault(record, where, "is repeated")
        if envelope.index > head.length:
            raise _fault(
                record, where, f"comes early: event {head.length} was dropped or reordered"
            )
        if envelope.prev != head.hash:
            raise _fault(record, where, "does not follow the event before it")
        if is_on_credit:
            self._unchecked[chain] = signed
        self.heads[chain] = record.head
        if envelope.alias and (alias := alias_in(envelope)):
            self.aliases[chain] = alias


class LedgerVerifier(ChainVerifier):
    """Follows the lab's keys from its creation. `trusted`, if given, must be one of them."""

    def __init__(self, trusted: PublicKey | None, signatures: Signatures = "last") -> None:
        super().__init__([], None, signatures)
        self.keys: list[PublicKey] = []
        self.size = 0
        self.last_time = 0.0
        self._trusted = trusted
        self._heads_at: dict[Note, dict[str, Head]] = {}

    def anchored(self, notes: Iterable[Note]) -> dict[str, int]:
        """By chain, how many events the latest of these anchors covers."""
        if (latest := max(notes, key=lambda note: note.checkpoint.size, default=None)) is None:
            return {}
        heads = self._heads_at[latest]
        listed = ((chain, heads.get(self.aliases.get(chain, chain))) for chain in self.heads)
        return {chain: head.length for chain, head in listed if head}

    def finish(self) -> None:
        super().finish()
        if self._trusted and self.keys and self._trusted not in self.keys:
            raise VerificationError(
                f"the log is not signed by the key {self._trusted}, but by another: {self.keys[-1]}"
            )

    def _check(self, record: Record, where: str) -> None:
        # 6. The log begins with its creation, and each later key signs for the log before it.
        if not self.keys:
            self._begin(record, where)
        super()._check(record, where)
        if record.envelope.chain == LAB_CHAIN and not record.is_withheld:
            match record.event().body:
                case CheckpointLogged(text=text) | Receipt(text=text):
                    self._check_logged(Note.parse(text, record.place), must_be_latest=False)
                case KeyRotated(public_key=successor, text=text):
                    self._check_logged(note := Note.parse(text, record.place), must_be_latest=True)
                    self._put_in_force(successor, record)
                    note.check_signature(self.keys[-1])
        self.size += 1
        self.last_time = record.envelope.time / 1e6

    def _begin(self, record: Record, where: str) -> None:
        if record.envelope.version not in KNOWN_VERSIONS:
            raise UpgradeNeededError(
                f"the log is in format {record.envelope.version}: upgrade scoreledger"
            )
        if record.envelope.type != LabCreated.TYPE:
            raise VerificationError(f"the log's beginning is lost: it starts at {record.place}")
        try:
            body = record.event().body
        except UpgradeNeededError as error:
            raise _fault(record, where, "is damaged") from error
        assert isinstance(body, LabCreated)
        self._put_in_force(body.public_key, record)

    def _put_in_force(self, text: str, record: Record) -> None:
        try:
            key = PublicKey.parse(text)
        except ValueError as error:
            raise VerificationError(f"{record.place} names no public key") from error
        self.keys.append(key)
        self._signers = {key.id: key}

    def _check_logged(self, note: Note, *, must_be_latest: bool) -> None:
        self._check_ledger_of(note)
        note.check_signature(self.keys[-1])

    def _check_ledger_of(self, note: Note) -> None:
        if note.checkpoint.ledger != self.ledger:
            raise VerificationError(f"{note.place} is of another ledger than this log")


class Progress(NamedTuple):
    """All that it takes to go on verifying a log from its middle."""

    ledger: str | None
    keys: list[PublicKey]
    heads: MutableMapping[str, Head]
    aliases: MutableMapping[str, str]
    changed: MutableMapping[str, int]
    history: CheckpointHistory
    tree: MerkleTree
    last_time: float


class LogVerifier(LedgerVerifier):
    """Checks a whole log, and that it extends each of the `anchors`. Its own comes last."""

    def __init__(
        self, trusted: PublicKey | None, anchors: Sequence[Note], signatures: Signatures = "last"
    ) -> None:
        super().__init__(trusted, signatures)
        # The chains that have grown since the latest logged heads, with their last positions.
        self.changed: MutableMapping[str, int] = {}
        self.history = CheckpointHistory()
        self._anchors = anchors
        self._anchor_sizes = {anchor.checkpoint.size for anchor in anchors}
        self._tree = MerkleTree()
        self._last: Record | None = None

    def checkpoint(self) -> Checkpoint:
        assert self.ledger is not None
        return Checkpoint(self.ledger, self.size, self._tree.root())

    def progress(self) -> Progress:
        """It changes with the next record."""
        chains = self.heads, self.aliases, self.changed
        return Progress(self.ledger, self.keys, *chains, self.history, self._tree, self.last_time)

    def resume(self, progress: Progress) -> None:
        """From what a verifier that then finished had seen. No anchor may lie before that."""
        self.ledger, self.keys, self.heads, self.aliases, self.changed = progress[:5]
        self.history, self._tree, self.last_time = progress[5:]
        self.size, self._signers = self._tree.size, {self.keys[-1].id: self.keys[-1]}
        assert all(size >= self.size for size in self._anchor_sizes)
        self._check_anchors()

    def finish(self) -> None:
        super().finish()
        # 8. The log reaches every anchor.
        for anchor in self._anchors:
            if self.size < anchor.checkpoint.size:
                if self._last:
                    self._check_ledger_of(anchor)
                end = "ends early" if self.size else "is empty"
                end = f"ends after {self._last.place}" if self._last else end
                older = (
                    "" if anchor is self._anchors[-1] else ". Or else this copy is older than that"
                )
                raise VerificationError(
                    f"events were removed, or the log's tail is lost: it {end}, with {self.size} "
                    f"of the {anchor.checkpoint.size} events that {anchor.place} covers"
                    f"{anchor.advice or older}"
                )

    def _check(self, record: Record, where: str) -> None:
        super()._check(record, where)
        self._tree.append(record.hash)
        self._last = record
        if record.envelope.chain == LAB_CHAIN:
            self._check_history(record)
        self.changed[record.envelope.chain] = self.size - 1
        if self.size in self._anchor_sizes:
            self._check_anchors()

    def _check_history(self, record: Record) -> None:
        # Logged heads are those of the chains that changed, and a receipt's checkpoint binds some.
        match body := record.event().body:
            case CheckpointLogged():
                note = Note.parse(body.text, record.place)
                if body.heads:
                    self._check_heads(body.heads, note, record)
                self.history.add(body, note.checkpoint, self.checkpoint())
            case Receipt():
                note = Note.parse(body.text, record.place)
                if not self.history.binds_heads(note.checkpoint):
                    raise rewritten(note)
                self.history.receipts.add(record.envelope.body)

    def _check_heads(self, claimed: bytes, note: Note, record: Record) -> None:
        size = note.checkpoint.size
        if size == self.size - 1:  # or else other chains went on while it was written
            before = {LAB_CHAIN: Head(record.envelope.index, record.envelope.prev)}
            if claimed != heads_root(self.listed_heads(self.changed) | before):
                raise rewritten(note)
        for chain in [chain for chain, position in self.changed.items() if position < size]:
            del self.changed[chain]

    def _check_anchors(self) -> None:
        # 7. At an anchor's size, the log has that anchor's key and roots.
        for anchor in self._anchors:
            if self.size == anchor.checkpoint.size:
                self._check_ledger_of(anchor)
                anchor.check_signature(self.keys[-1])
                self._check_roots(anchor)
                self._unchecked.clear()
                if anchor is not self._anchors[-1]:
                    self._heads_at[anchor] = self.listed_heads(self.heads)

    def _check_roots(self, note: Note) -> None:
        _, _, root, heads = note.checkpoint
        if root != self._tree.root() or (
            heads and heads != heads_root(self.listed_heads(self.heads))
        ):
            raise rewritten(note)

    def _check_logged(self, note: Note, *, must_be_latest: bool) -> None:
        super()._check_logged(note, must_be_latest=must_be_latest)
        logged = note.checkpoint
        if logged.size > self.size:
            raise VerificationError(
                f"events were removed: {note.place} covers {logged.size}, "
                f"and only {self.size} come before it"
            )
        # Other chains may have gone on between a checkpoint's signing and its landing.
        if (must_be_latest or logged.size == self.size) and logged.root != self._tree.root():
            raise rewritten(note)


class LoggedHeads(NamedTuple):
    note: Note
    root: bytes  # over the heads that changed since the last such event, at the note's size


def logged_heads(record: Record) -> LoggedHeads | None:
    """Of a `checkpoint` event that has `heads`. A checkpoint whose last leaf it is binds them."""
    if record.envelope.type == CheckpointLogged.TYPE and not record.is_withheld:
        body = record.event().body
        if isinstance(body, CheckpointLogged) and body.heads:
            return LoggedHeads(Note.parse(body.text, record.place), body.heads)
    return None


def rewritten(note: Note) -> VerificationError:
    return VerificationError(
        f"the log's first {note.checkpoint.size} events are not those that {note.place} covers: "
        f"history was rewritten or reordered{note.advice}"
    )


def _check_signature(envelope: bytes, signature: bytes, where: str, key: PublicKey) -> None:
    if not key.signed(envelope, signature):
        raise _fault(decode_envelope(envelope), where, "has a bad signature")


def _fault(record: Record | Envelope, where: str, what: str) -> VerificationError:
    return VerificationError(f"{record.place}, in {where}, {what}")
