"""Merkle trees, with inclusion and consistency proofs, as in RFC 6962."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

_HASH_BYTES = 32


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def _node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class MerkleTree:
    """An append-only tree that keeps only the roots of its complete subtrees."""

    def __init__(self, leaf_hashes: Iterable[bytes] = ()) -> None:
        self.size = 0
        self._subtrees: list[bytes] = []
        for leaf in leaf_hashes:
            self.append(leaf)

    def append(self, leaf: bytes) -> None:
        # Like a carry in binary addition: two subtrees of one height join into the next.
        node, carries = leaf, self.size
        while carries & 1:
            node = _node_hash(self._subtrees.pop(), node)
            carries >>= 1
        self._subtrees.append(node)
        self.size += 1

    def root(self) -> bytes:
        if not self._subtrees:
            return sha256().digest()
        *lefts, root = self._subtrees
        for left in reversed(lefts):
            root = _node_hash(left, root)
        return root


class Prover:
    """Keeps every complete subtree's root, at 64 bytes for each leaf."""

    def __init__(self, leaves: bytes | bytearray = b"") -> None:
        """It may begin with many leaves, one after the other, which is faster than to append."""
        self.size = len(leaves) // _HASH_BYTES
        self._levels = [level := bytearray(leaves)]
        while len(below := level) >= (pair := 2 * _HASH_BYTES):
            self._levels.append(level := bytearray())
            for at in range(0, len(below) - pair + 1, pair):
                level += sha256(b"\x01" + below[at : at + pair]).digest()

    def leaf(self, position: int) -> bytes:
        return bytes(self._levels[0][position * _HASH_BYTES : (position + 1) * _HASH_BYTES])

    def append(self, leaf: bytes) -> None:
        self.size += 1
        node, height = leaf, 0
        while True:
            (level := self._levels[height]).extend(node)
            if self.size >> height & 1:
                return
            left = bytes(level[-2 * _HASH_BYTES : -_HASH_BYTES])
            node, height = _node_hash(left, node), height + 1
            if height == len(self._levels):
                self._levels.append(bytearray())

    def inclusion(self, position: int, size: int | None = None) -> list[bytes]:
        """In the tree as it was at `size`, by default as it is."""
        low, high, path = 0, size or self.size, []
        while high - low > 1:
            middle = low + _left_size(high - low)
            if position < middle:
                path.append(self._root(middle, high))
                high = middle
            else:
                path.append(self._root(low, middle))
                low = middle
        return path[::-1]

    def consistency(self, earlier_size: int, size: int | None = None) -> list[bytes]:
        """To the tree as it was at `size`, by default as it is."""
        low, high, proof = 0, size or self.size, []
        while high > earlier_size:
            middle = low + _left_size(high - low)
            if earlier_size <= middle:
                proof.append(self._root(middle, high))
                high = middle
            else:
                proof.append(self._root(low, middle))
                low = middle
        # A subtree that begins at 0 is the earlier tree, whose root the checker has.
        return [*([self._root(low, high)] if low else []), *reversed(proof)]

    def _root(self, low: int, high: int) -> bytes:
        if (size := high - low).bit_count() > 1:
            middle = low + _left_size(size)
            return _node_hash(self._root(low, middle), self._root(middle, high))
        start = low // size * _HASH_BYTES
        return bytes(self._levels[size.bit_length() - 1][start : start + _HASH_BYTES])


def root_from_inclusion(
    leaf: bytes, position: int, size: int, path: Sequence[bytes]
) -> bytes | None:
    """None where the path has the wrong shape for that place."""
    if not 0 <= position < size or bool(path) != (size > 1):
        return None
    if size == 1:
        return leaf
    *rest, sibling = path
    if position < (split := _left_size(size)):
        left = root_from_inclusion(leaf, position, split, rest)
        return left and _joined(left, sibling)
    right = root_from_inclusion(leaf, position - split, size - split, rest)
    return right and _joined(sibling, right)


def is_consistent(
    earlier_size: int, earlier_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> bool:
    if not 0 < earlier_size <= size:
        return False
    is_subtree = earlier_size == size or earlier_size.bit_count() == 1
    nodes = [earlier_root, *proof] if is_subtree else proof
    return _both_roots(earlier_size, size, nodes) == (earlier_root, root)


def _both_roots(earlier: int, size: int, nodes: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    if not nodes or any(len(node) != _HASH_BYTES for node in nodes):
        return None
    *rest, node = nodes
    if earlier == size:
        return None if rest else (node, node)
    if earlier <= (split := _left_size(size)):
        left = _both_roots(earlier, split, rest)
        return left and (left[0], _node_hash(left[1], node))
    right = _both_roots(earlier - split, size - split, rest)
    return right and (_node_hash(node, right[0]), _node_hash(node, right[1]))


def _joined(left: bytes, right: bytes) -> bytes | None:
    return _node_hash(left, right) if len(left) == len(right) == _HASH_BYTES else None


def _left_size(size: int) -> int:
    """The largest power of two that is less than `size`."""
    return 1 << (size - 1).bit_length() - 1
