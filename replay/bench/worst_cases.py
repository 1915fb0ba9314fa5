"""Tracks made to be as hard as possible for the simplifier at a bound of 0.1 m."""

import numpy as np

from pipeline.kernels.interpolate import Floats, Ints
from replay.demo.scenarios import START_NS


def worst_cases(n: int) -> dict[str, tuple[Ints, Floats]]:
    """Times and positions by name, `n` rows each. At 200 Hz the time bound seldom helps."""
    random = np.random.default_rng(0)
    row = np.arange(n, dtype=np.int64)
    flip, turn = (row % 2)[:, None], row * 2.4
    shapes = {
        "oscillation above the bound": flip * [0.3, 0, 0],
        "oscillation at the bound": flip * [0.101, 0, 0],
        "diagonal oscillation": flip * [0.06, 0.06, 0.06],
        "circling at the bound": np.stack([np.cos(turn), np.sin(turn), 0 * turn], axis=1) * 0.06,
        "long stop": random.normal(0, 0.02, (n, 3)),
        "noise of 3 cm": random.normal(0, 0.03, (n, 3)),
        "noise of 4 cm": random.normal(0, 0.04, (n, 3)),
        "noise of 6 cm": random.normal(0, 0.06, (n, 3)),
        "noise filling a cube": random.uniform(-0.07, 0.07, (n, 3)),
        "noise far above the bound": random.normal(0, 1, (n, 3)),
        "rare spikes": (row % 97 == 96)[:, None] * [0.06, 0.06, 0.06],
    }
    return {name: (START_NS + row * 5_000_000, xyz.round(4)) for name, xyz in shapes.items()}
