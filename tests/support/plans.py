"""A small floor plan, as Nav2 saves it."""

import numpy as np

YAML = """image: hall.pgm
mode: trinary
resolution: 0.5
origin: [10, -10, 0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.25
"""


def hall():
    """40 m by 20 m, free but for a block in the top left quarter."""
    pixels = np.full((40, 80), 254, np.uint8)
    pixels[:20, :40] = 0
    return pixels


def write_nav2(folder):
    (folder / "hall.pgm").write_bytes(b"P5\n# CREATOR: map_saver\n80 40\n255\n" + hall().tobytes())
    (folder / "map.yaml").write_text(YAML)
    return folder / "map.yaml"
