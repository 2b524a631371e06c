from hashlib import sha256

from scoreledger.ledger.merkle import MerkleTree, leaf_hash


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
