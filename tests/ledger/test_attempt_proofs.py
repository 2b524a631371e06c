"""The VRF agrees with the examples of RFC 9381, appendix B.3, and takes no other proof."""

import pytest

from scoreledger.ledger import attempt_proofs

EXAMPLES = [
    (
        "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60",
        "",
        "8657106690b5526245a92b003bb079ccd1a92130477671f6fc01ad16f26f723f26f8a57ccaed74ee"
        "1b190bed1f479d9727d2d0f9b005a6e456a35d4fb0daab1268a1b0db10836d9826a528ca76567805",
    ),
    (
        "4ccd089b28ff96da9db6c346ec114e0f5b8a319f35aba624da8cf6ed4fb8a6fb",
        "72",
        "f3141cd382dc42909d19ec5110469e4feae18300e94f304590abdced48aed5933bf0864a62558b3e"
        "d7f2fea45c92a465301b3bbf5e3e54ddf2d935be3b67926da3ef39226bbc355bdc9850112c8f4b02",
    ),
]
KEY = attempt_proofs.VrfKey(bytes(range(32)))


@pytest.mark.parametrize("example", EXAMPLES, ids=["16", "17"])
def test_the_rfcs_examples(example):
    seed, message, proof = map(bytes.fromhex, example)
    key = attempt_proofs.VrfKey(seed)
    assert key.prove(message) == proof
    assert attempt_proofs.is_proof(key.public, message, proof)


def test_no_bit_of_a_proof_or_a_key_can_change():
    whole = KEY.public + KEY.prove(b"message")
    for bit in range(len(whole) * 8):
        changed = (int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole))
        assert not attempt_proofs.is_proof(changed[:32], b"message", changed[32:])


def test_a_proof_is_of_one_message_and_a_weak_key_proves_nothing():
    proof, identity = KEY.prove(b"message"), b"\1" + bytes(31)
    assert not attempt_proofs.is_proof(KEY.public, b"another", proof)
    assert not attempt_proofs.is_proof(KEY.public, b"message", proof[:-1])
    assert not attempt_proofs.is_proof(b"", b"message", proof)
    assert not attempt_proofs.is_proof(identity, b"message", identity + proof[32:])
