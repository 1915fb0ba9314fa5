"""The real captures on which anchor counts are compared."""

from pathlib import Path

import numpy as np

from pipeline.events.rows import Rows
from pipeline.kernels.interpolate import Floats, Ints
from replay.readers.formats import detect, reader_for
from replay.readers.interface import ReadOptions
from replay.readers.source import Source


def reference_set(folder: Path) -> dict[str, tuple[Ints, Floats]]:
    """Times and positions by name, in time order. Of rows that share a microsecond, the first."""
    captures = {
        "poses/udel_arl.txt": ReadOptions(),
        "poses/freiburg1_xyz-groundtruth.txt": ReadOptions(),
        "poses/V102_groundtruth.csv": ReadOptions(),
        "poses/KITTI_00_gt.txt": ReadOptions(times=folder / "poses/KITTI_00_gt_times.txt"),
        "uwb-indoor/raw_uwbtags.csv": ReadOptions(unit="mm", timezone="Europe/Copenhagen"),
        "uwb-outdoor/LS.csv": ReadOptions(),
        "uwb-outdoor/ESKF.csv": ReadOptions(),
        "uwb-outdoor/trajectory.csv": ReadOptions(),
    }
    return {Path(name).stem: _load(folder / name, options) for name, options in captures.items()}


def _load(path: Path, options: ReadOptions) -> tuple[Ints, Floats]:
    with Source(path) as source:
        chunks = reader_for(detect(source))(source, options)
        rows = Rows.concat([chunk.batch.rows for chunk in chunks])
    # MobilityDB refuses a repeated time, so neither side is given one.
    first = np.unique(rows.t_ns // 1000, return_index=True)[1]
    return rows.t_ns[first], rows.xyz[first]
