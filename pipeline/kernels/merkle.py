"""The Merkle tree hash of RFC 9162, section 2.1.1, with SHA-256."""

from collections.abc import Sequence
from hashlib import sha256


def merkle_root(leaves: Sequence[bytes | memoryview]) -> bytes:
    """The root over `leaves`, in order. A memoryview must be contiguous."""
    level = [_leaf_hash(leaf) for leaf in leaves]
    if not level:
        return sha256().digest()
    # Pairing from the left and carrying an odd node up builds the RFC's tree without recursion.
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        parents = [sha256(b"\x01" + left + right).digest() for left, right in pairs]
        level = parents + level[2 * len(parents) :]
    return level[0]


def _leaf_hash(leaf: bytes | memoryview) -> bytes:
    state = sha256(b"\x00")
    state.update(leaf)
    return state.digest()
