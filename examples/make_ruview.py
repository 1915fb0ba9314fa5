"""Write ruview.jsonl: two made-up people in an office, in the shape of a RuView recording.

python examples/make_ruview.py > examples/ruview.jsonl
"""

import json
import random
import sys
from collections.abc import Iterator
from itertools import pairwise

START_S = 1_767_261_600  # 2026-01-01T10:00:00Z
RATE_HZ = 2
SECONDS = 120
CELL_M = (0.6, 0.5)

Walk = list[tuple[float, float, float]]
# Each visit is a person's id and their (second, x, z) waypoints. Person 1 leaves and comes back.
VISITS: list[tuple[int, Walk]] = [
    (0, [(0, -4.8, -4), (9, -4.8, 2), (13, -2.4, 3), (58, -2.4, 3), (67, 3.6, 3), (92, 3.6, 3),
         (101, 3.6, -3), (114, -4.2, -3), (120, -4.8, -4)]),
    (1, [(15, 4.8, -4), (22, 1.2, -1.5), (40, 1.2, -1.5), (47, 4.8, -4)]),
    (1, [(75, 4.8, -4), (83, 4.8, 1), (87, 2.4, 2), (120, 2.4, 2)]),
]  # fmt: skip


def place(walk: Walk, second: float) -> tuple[float, float] | None:
    for (t0, x0, z0), (t1, x1, z1) in pairwise(walk):
        if t0 <= second <= t1:
            share = (second - t0) / (t1 - t0)
            return x0 + share * (x1 - x0), z0 + share * (z1 - z0)
    return None


def person(number: int, at: tuple[float, float], rng: random.Random) -> dict[str, object]:
    """RuView reports the cell of its strongest peak. The floor is x and z, and bbox is pixels."""
    x, z = (
        round(round((value + rng.random() * 0.3 - 0.15) / cell) * cell, 1)
        for value, cell in zip(at, CELL_M, strict=True)
    )
    return {
        "id": number,
        "confidence": round(0.7 + rng.random() * 0.25, 2),
        "bbox": {"x": round(280 + 40 * x), "y": 140, "width": 80, "height": 220},
        "zone": "zone_1",
        "position": [x, 0.0, z],
    }


def messages(seed: int = 0) -> Iterator[dict[str, object]]:
    rng = random.Random(seed)
    for tick in range(SECONDS * RATE_HZ):
        second = tick / RATE_HZ
        present = [(number, at) for number, walk in VISITS if (at := place(walk, second))]
        update = {
            "type": "sensing_update",
            "timestamp": START_S + second,
            "source": "example",
            "tick": tick,
            "persons": [person(number, at, rng) for number, at in present],
        }
        # As in a real recording: frames are dropped and repeated, among messages of other types.
        luck = rng.random()
        yield from [update] * (0 if luck < 0.03 else 2 if luck > 0.97 else 1)
        if tick % 60 == 30:
            yield {"type": "edge_vitals", "node_id": 1, "presence": True}


if __name__ == "__main__":
    sys.stdout.writelines(json.dumps(m, separators=(",", ":")) + "\n" for m in messages())
