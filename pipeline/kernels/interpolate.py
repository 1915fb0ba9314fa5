"""The one order of float64 operations behind every position and every measured error.

The simplifier, `verify` and the queries must agree to the last bit, on every CPU. Times are
subtracted as integers first, and nothing here may be reordered or fused.
"""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


def interpolate(anchor_t_ns: Ints, anchor_xyz: Floats, before: Ints, t_ns: Ints) -> Floats:
    """Positions at `t_ns`, each on the line from anchor `before` to the next one.

    At the time of anchor `before` the result is that anchor, so the last one needs no successor.
    """
    elapsed = t_ns - anchor_t_ns[before]
    after = before + (elapsed != 0)
    span = np.maximum(anchor_t_ns[after] - anchor_t_ns[before], 1)
    share = elapsed.astype(np.float64) / span.astype(np.float64)
    start = anchor_xyz.take(before, axis=0)
    result: Floats = start + (anchor_xyz.take(after, axis=0) - start) * share[:, None]
    return result


def distance(a: Floats, b: Floats) -> Floats:
    """Euclidean distances between rows, as sqrt((dx*dx + dy*dy) + dz*dz)."""
    square = a - b
    square *= square
    result: Floats = np.sqrt((square[..., 0] + square[..., 1]) + square[..., 2])
    return result
