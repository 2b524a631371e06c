"""A verifier that follows docs/log-format.md, and shares no code with the ledger's."""

import json
import re
from base64 import b64decode, b64encode
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

RECORD = re.compile(
    rb'\{"envelope":(\{[^{}]*\}),"signature":"([^"]*)","body":(\{.*\}),"payloads":(\[[^\[\]]*\])\}\n'
)


def merkle_root(leaves):
    if len(leaves) <= 1:
        return leaves[0] if leaves else sha256().digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + merkle_root(leaves[:split]) + merkle_root(leaves[split:])).digest()


def read_checkpoint(note, key):
    text, signature_line = note.split("\n\n")
    origin, size, root, heads = text.split("\n")
    dash, name, encoded = signature_line.split()
    signature = b64decode(encoded)
    assert (dash, name) == ("—", origin)
    assert signature[:4] == sha256(origin.encode() + b"\n\1" + key).digest()[:4]
    Ed25519PublicKey.from_public_bytes(key).verify(signature[4:], f"{text}\n".encode())
    return origin, int(size), root, heads


def verify(lines, public_key, checkpoint):
    """Gives the envelopes and bodies, or raises."""
    key = bytes.fromhex(public_key.removeprefix("ed25519:"))
    anchors = [read_checkpoint(checkpoint, key)]
    ledger = anchors[0][0].removeprefix("scoreledger/")
    heads, leaves, events, roots = {}, [], [], {}
    for line in lines:
        signed, signature, body_bytes, payloads = RECORD.fullmatch(line).groups()
        envelope, body = json.loads(signed), json.loads(body_bytes)
        assert envelope["key"] == sha256(key).hexdigest()[:16]
        Ed25519PublicKey.from_public_bytes(key).verify(b64decode(signature), signed)
        assert (envelope["domain"], envelope["version"]) == ("scoreledger.event", 1)
        assert envelope["ledger"] == ledger
        assert envelope["body"] == sha256(body_bytes).hexdigest()
        refs = {value for name, value in body.items() if name.endswith("_ref")}
        assert {sha256(b64decode(data)).hexdigest() for data in json.loads(payloads)} <= refs
        assert (envelope["index"], envelope["prev"]) == heads.get(envelope["chain"], (0, "0" * 64))
        assert (envelope["type"] == "lab.created") == (not leaves)
        if envelope["type"] == "checkpoint":
            anchors.append(read_checkpoint(body["text"], key))

        leaves.append(sha256(b"\0" + signed).digest())
        heads[envelope["chain"]] = (envelope["index"] + 1, leaves[-1].hex())
        head_texts = [f"{chain} {length} {last}" for chain, (length, last) in sorted(heads.items())]
        head_leaves = [sha256(b"\0" + text.encode()).digest() for text in head_texts]
        roots[len(leaves)] = [b64encode(merkle_root(of)).decode() for of in (leaves, head_leaves)]
        events.append((envelope, body))
    for _, size, root, heads_line in anchors:
        assert roots.get(size) == [root, heads_line.removeprefix("heads ")]
    return events
