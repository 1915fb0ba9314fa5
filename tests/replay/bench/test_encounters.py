import numpy as np

from replay.bench.encounters import disagreements

S = 10**9


def test_a_period_that_either_side_lacks_is_a_disagreement():
    peer = np.array([[1, 2], [5, 6]]) * S
    wide = np.array([[0, 7]]) * S
    assert disagreements(peer, wide, peer + 500) == 0
    assert disagreements(peer, peer[:1], peer) == 1
    assert disagreements(peer, wide, peer[1:]) == 1
    assert disagreements(peer, wide, wide) == 1
    assert disagreements(peer[:0], wide[:0], peer) == 2
