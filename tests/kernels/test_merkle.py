import json
from hashlib import sha256

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline.kernels.merkle import merkle_root


def rfc_root(leaves):
    """RFC 9162, section 2.1.1, as written."""
    if len(leaves) < 2:
        return sha256(b"".join(b"\x00" + leaf for leaf in leaves)).digest()
    k = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\x01" + rfc_root(leaves[:k]) + rfc_root(leaves[k:])).digest()


def test_roots_match_the_published_vectors(shared):
    vectors = json.loads((shared / "data" / "vectors" / "rfc6962_merkle.json").read_text())
    leaves = [bytes.fromhex(leaf) for leaf in vectors["leaves"]]
    roots = [merkle_root(leaves[:size]).hex() for size in range(len(leaves) + 1)]
    assert roots == vectors["root_by_tree_size"]


def test_every_tree_shape_matches_the_rfcs_definition():
    leaves = [bytes([i]) for i in range(70)]
    for size in range(len(leaves)):
        assert merkle_root(leaves[:size]) == rfc_root(leaves[:size])


@given(st.lists(st.binary(max_size=80), max_size=20))
def test_any_leaves_match_the_rfcs_definition(leaves):
    assert merkle_root(leaves) == rfc_root(leaves)


def test_a_view_of_an_array_hashes_as_its_bytes():
    column = np.arange(4096, dtype="<f8")
    assert merkle_root([column.data, b"x"]) == rfc_root([column.tobytes(), b"x"])
