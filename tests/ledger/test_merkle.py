from hashlib import sha256

from scoreledger.ledger.merkle import (
    MerkleTree,
    Prover,
    is_consistent,
    leaf_hash,
    root_from_inclusion,
)

# The vectors that Certificate Transparency publishes with its implementations of RFC 6962.
LEAVES = [
    "",
    "00",
    "10",
    "2021",
    "3031",
    "40414243",
    "5051525354555657",
    bytes(range(96, 112)).hex(),
]
ROOTS = [
    "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
    "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
    "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
]
INCLUSIONS = {
    0: [
        "96a296d224f285c67bee93c30f8a309157f0daa35dc5b87e410b78630a09cfc7",
        "5f083f0a1a33ca076a95279832580db3e0ef4584bdff1f54c8a360f50de3031e",
        "6b47aaf29ee3c2af9af889bc1fb9254dabd31177f16232dd6aab035ca39bf6e4",
    ],
    5: [
        "bc1a0643b12e4d2d7c77918f44e0f4f79a838b6cf9ec5b5c283e1f4d88599e6b",
        "ca854ea128ed050b41b35ffc1b87b8eb2bde461e9e3b5596ece6b9d5975a0ae0",
        "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    ],
}
CONSISTENCIES = {
    1: INCLUSIONS[0],
    2: INCLUSIONS[0][1:],
    6: ["0ebc5d3437fbe2db158b9f126a1d118e308181031d0a949f8dededebc558ef6a", *INCLUSIONS[5][1:]],
}


def by_definition(leaves):
    if len(leaves) <= 1:
        return sha256(b"\0" + leaves[0] if leaves else b"").digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + by_definition(leaves[:split]) + by_definition(leaves[split:])).digest()


def test_every_small_tree_has_the_root_that_rfc_6962_defines():
    tree, leaves = MerkleTree(), []
    for number in range(130):
        assert tree.root() == by_definition(leaves)
        leaves.append(bytes([number]))
        tree.append(leaf_hash(leaves[-1]))


def test_roots_and_proofs_are_the_published_ones():
    tree, prover = MerkleTree(), Prover()
    for leaf, root in zip(map(leaf_hash, map(bytes.fromhex, LEAVES)), ROOTS, strict=True):
        tree.append(leaf)
        prover.append(leaf)
        assert tree.root().hex() == root
    assert {n: [node.hex() for node in prover.inclusion(n)] for n in INCLUSIONS} == INCLUSIONS
    assert {
        n: [node.hex() for node in prover.consistency(n)] for n in CONSISTENCIES
    } == CONSISTENCIES


def spoiled(proof):
    wrong = bytes(32)
    yield [*proof, wrong]
    yield [wrong, *proof]
    for n in range(len(proof)):
        yield [*proof[:n], wrong, *proof[n + 1 :]]
        yield [*proof[:n], *proof[n + 1 :]]


def test_every_proof_of_a_small_tree_holds_and_none_that_is_spoiled():
    tree, prover, leaves, roots = MerkleTree(), Prover(), [], []
    for size in range(1, 41):
        leaves.append(leaf_hash(bytes([size])))
        tree.append(leaves[-1])
        prover.append(leaves[-1])
        roots.append(root := tree.root())
        for n, leaf in enumerate(leaves):
            path, proof = prover.inclusion(n), prover.consistency(n + 1)
            assert root_from_inclusion(leaf, n, size, path) == root
            assert is_consistent(n + 1, roots[n], size, root, proof)
            assert not is_consistent(n + 1, bytes(32), size, root, proof)
            assert root not in [root_from_inclusion(leaf, n, size, bad) for bad in spoiled(path)]
            assert not any(
                is_consistent(n + 1, roots[n], size, root, bad) for bad in spoiled(proof)
            )
