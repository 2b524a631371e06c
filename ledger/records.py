"""Records: an event as it is stored, one line that holds its envelope, signature and body."""

from binascii import b2a_base64
from collections.abc import Container, Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec

from scoreledger.ledger.errors import UpgradeNeededError, VerificationError
from scoreledger.ledger.events import BODY_TYPES, Body, Event, named_payloads
from scoreledger.ledger.keys import Signer
from scoreledger.ledger.merkle import leaf_hash
from scoreledger.ledger.payloads import SALT_BYTES, Blob

DOMAIN = "scoreledger.event"
FORMAT_VERSION = 1


class Head(NamedTuple):
    """A chain's length and the hash of its last event."""

    length: int = 0
    hash: str = "0" * 64


class Envelope(msgspec.Struct, frozen=True):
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


class _Line(msgspec.Struct):
    envelope: msgspec.Raw
    signature: bytes
    body: msgspec.Raw
    payloads: list[bytes]


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_envelope = msgspec.json.Decoder(Envelope).decode
_body_decoders = {name: msgspec.json.Decoder(body).decode for name, body in BODY_TYPES.items()}


class Record(msgspec.Struct, frozen=True):
    envelope: Envelope
    envelope_bytes: bytes
    signature: bytes
    body_bytes: bytes
    payloads: Sequence[bytes]
    hash: bytes  # both the chain's link and the Merkle leaf

    @property
    def head(self) -> Head:
        return Head(self.envelope.index + 1, self.hash.hex())

    @property
    def place(self) -> str:
        return f"event {self.envelope.index} ({self.envelope.type}) of {self.envelope.chain}"

    def line(self) -> bytes:
        return b'{"envelope":%b,"signature":%b,"body":%b,"payloads":[%b]}\n' % (
            self.envelope_bytes,
            _quoted_base64(self.signature),
            self.body_bytes,
            b",".join(map(_quoted_base64, self.payloads)),
        )

    def bare(self) -> "Record":
        """Only what it takes to check its signature later."""
        return Record(self.envelope, self.envelope_bytes, self.signature, b"", (), self.hash)

    def without(self, refs: Container[str]) -> "Record":
        """Payloads are not signed, so every proof holds for what is left."""
        kept = [data for data in self.payloads if Blob.of(data).ref not in refs]
        return msgspec.structs.replace(self, payloads=kept)

    def event(self) -> Event:
        """The typed event. Only for a record that has been checked against its chain."""
        envelope = self.envelope
        try:
            body = _body_decoders[envelope.type](self.body_bytes)
        except (KeyError, msgspec.DecodeError) as error:
            raise UpgradeNeededError(
                f"{self.place} is of a kind that this release cannot read: upgrade scoreledger"
            ) from error
        payloads = {sha256(data).hexdigest(): data[SALT_BYTES:] for data in self.payloads}
        if payloads and payloads.keys() - [ref for _, ref in named_payloads(body)]:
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


def _quoted_base64(data: bytes) -> bytes:
    return b'"%b"' % b2a_base64(data, newline=False)


def sign_record(
    signer: Signer,
    ledger: str,
    chain: str,
    head: Head,
    time: float,
    body: Body,
    payloads: Sequence[Blob] = (),
) -> Record:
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
    )
    signed = msgspec.json.encode(envelope)
    inline = [blob.data for blob in payloads]
    return Record(envelope, signed, signer.sign(signed), body_bytes, inline, leaf_hash(signed))


def parse_record(line: bytes) -> Record:
    """Raises ValueError unless the line is, byte for byte, a record."""
    parts = _decode_line(line)
    signed = bytes(parts.envelope)
    record = Record(
        _decode_envelope(signed),
        signed,
        parts.signature,
        bytes(parts.body),
        parts.payloads,
        leaf_hash(signed),
    )
    if record.line() != line:
        raise ValueError("it is not laid out as a record")
    return record
