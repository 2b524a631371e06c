"""Records: an event as it is stored, one line that holds its envelope, signature and body."""

import tempfile
from collections.abc import Container, Iterator, Sequence
from hashlib import sha256
from typing import Self

import msgspec

from scoreledger.errors import UpgradeNeededError, VerificationError
from scoreledger.ledger import attempt_proofs
from scoreledger.ledger.events import (
    BODY_TYPES,
    PAYLOAD_FIELDS,
    Body,
    Event,
    Redaction,
    SweepEpisode,
)
from scoreledger.ledger.merkle import leaf_hash
from scoreledger.ledger.public_keys import Signer
from scoreledger.ledger.salted_payloads import SALT_BYTES, Blob

DOMAIN = "scoreledger.event"
FORMAT_VERSION = 2
KNOWN_VERSIONS = (1, FORMAT_VERSION)

_WITHHELD = b"null"
_LAST_MICROSECOND = 253_402_214_400 * 10**6  # of the calendar, less a day for time zones


class Head(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A chain's length and the hash of its last event."""

    length: int = 0
    hash: str = "0" * 64


class Envelope(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    domain: str
    version: int
    ledger: str
    chain: str
    index: int
    prev: str
    type: str
    time: int  # microseconds since the Unix epoch
    key: str
    body: str
    series: str | None = None  # in `sweep.episode`: the label of its series
    alias: str | None = None  # in an episode's first event: its name in checkpoints

    @property
    def place(self) -> str:
        return f"event {self.index} ({self.type}) of {self.chain}"


class _Line(msgspec.Struct, gc=False):
    envelope: msgspec.Raw
    signature: bytes
    body: msgspec.Raw
    payloads: Sequence[bytes]


_decode_line = msgspec.json.Decoder(_Line).decode
_encode_line = msgspec.json.Encoder().encode
decode_envelope = msgspec.json.Decoder(Envelope).decode
_body_decoders = {name: msgspec.json.Decoder(body).decode for name, body in BODY_TYPES.items()}


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A line's parts with their hashes, which is all that can be known without the other lines."""

    envelope: Envelope
    envelope_bytes: bytes
    signature: bytes
    body_bytes: bytes
    payloads: Sequence[bytes]
    hash: bytes  # both the chain's link and the Merkle leaf
    refs: Sequence[str]  # of its payloads
    is_body_signed: bool  # whether the body has the hash that the envelope gives

    @property
    def head(self) -> Head:
        return Head(self.envelope.index + 1, self.hash.hex())

    @property
    def place(self) -> str:
        return self.envelope.place

    @property
    def is_withheld(self) -> bool:
        return self.body_bytes == _WITHHELD

    def withheld(self) -> "Record":
        """Without its body. Its signature and its place in its chain can still be checked."""
        signed = self.envelope, self.envelope_bytes, self.signature
        return Record(*signed, _WITHHELD, (), self.hash, (), False)

    def line(self) -> bytes:
        envelope, body = msgspec.Raw(self.envelope_bytes), msgspec.Raw(self.body_bytes)
        return _encode_line(_Line(envelope, self.signature, body, self.payloads)) + b"\n"

    def without(self, refs: Container[str]) -> "Record":
        """Payloads are not signed, so every proof holds for what is left."""
        kept = [blob for blob in map(Blob, self.refs, self.payloads) if blob.ref not in refs]
        return msgspec.structs.replace(
            self, payloads=[blob.data for blob in kept], refs=[blob.ref for blob in kept]
        )

    def event(self) -> Event:
        """The typed event. Only for a record that has been checked against its chain."""
        envelope = self.envelope
        try:
            body = _body_decoders[envelope.type](self.body_bytes)
        except (KeyError, ValueError) as error:
            raise UpgradeNeededError(
                f"{self.place} is of a kind that this release cannot read: upgrade scoreledger"
            ) from error
        payloads = {}
        for position, ref in enumerate(self.refs):
            if ref in payloads:
                raise VerificationError(f"{self.place} carries a payload twice: it was added to")
            for field in PAYLOAD_FIELDS[envelope.type]:
                if getattr(body, field) == ref:
                    payloads[ref] = self.payloads[position][SALT_BYTES:]
            if ref not in payloads:
                raise VerificationError(
                    f"{self.place} carries a payload that its body does not name: it was swapped"
                )
        return Event(
            envelope.chain,
            envelope.index,
            envelope.type,
            envelope.time / 1e6,
            self.hash.hex(),
            body,
            payloads,
        )


def can_be_withheld(envelope: Envelope) -> bool:
    """A plan with no label might be of any series, so it has to be shown."""
    if envelope.type == SweepEpisode.TYPE:
        return envelope.series is not None
    return envelope.chain.startswith("sweep.") or envelope.type == Redaction.TYPE


def alias_in(envelope: Envelope) -> str | None:
    """The name that checkpoints give its chain, if it sets one."""
    is_first = envelope.alias and envelope.index == 0 and envelope.chain.startswith("episode.")
    return f"episode.{envelope.alias}" if is_first else None


def sign_record(
    signer: Signer,
    ledger: str,
    chain: str,
    head: Head,
    time: float,
    body: Body,
    payloads: Sequence[Blob] = (),
    alias: str | None = None,
) -> Record:
    proof = body.proof if isinstance(body, SweepEpisode) else None
    body_bytes = msgspec.json.encode(body)
    envelope = Envelope(
        domain=DOMAIN,
        version=FORMAT_VERSION,
        ledger=ledger,
        chain=chain,
        index=head.length,
        prev=head.hash,
        type=body.TYPE,
        time=round(time * 1e6),
        key=signer.public.id,
        body=sha256(body_bytes).hexdigest(),
        series=attempt_proofs.label(proof) if proof else None,
        alias=alias,
    )
    signed = msgspec.json.encode(envelope)
    signature, inline = signer.sign(signed), [blob.data for blob in payloads]
    hash_, refs = leaf_hash(signed + signature), [blob.ref for blob in payloads]
    return Record(envelope, signed, signature, body_bytes, inline, hash_, refs, True)


def parse_record(line: bytes) -> Record:
    """Raises ValueError unless the line is, byte for byte, a record."""
    try:
        parts = _decode_line(line)
        envelope = decode_envelope(parts.envelope)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if _encode_line(parts) + b"\n" != line:
        raise ValueError("it is not laid out as a record")
    if envelope.version in KNOWN_VERSIONS and not 0 <= envelope.time < _LAST_MICROSECOND:
        raise ValueError("it has a time outside the years 1970 to 9999")
    signed, body = bytes(parts.envelope), bytes(parts.body)
    hashed = signed if envelope.version == 1 else signed + parts.signature
    return Record(
        envelope,
        signed,
        parts.signature,
        body,
        parts.payloads,
        leaf_hash(hashed),
        [sha256(data).hexdigest() for data in parts.payloads],
        sha256(body).hexdigest() == envelope.body,
    )


class Spool:
    """Holds a log's records on disk, for a second pass once the whole has been verified."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, record: Record, *_: object) -> None:
        self._file.write(record.line())

    def records(self, without: Container[str]) -> Iterator[Record]:
        """`without` are the refs of the payloads to leave out."""
        self._file.seek(0)
        for record in map(parse_record, self._file):
            yield record.without(without) if without and record.payloads else record
