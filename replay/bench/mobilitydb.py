"""MobilityDB's C core as a peer. It needs the `bench` extra."""

from functools import cache
from types import ModuleType

import numpy as np

from pipeline.kernels.interpolate import Floats, Ints


@cache
def _meos() -> ModuleType:
    try:  # Optional: the other peers can be measured without it.
        import pymeos
        import pymeos_cffi
    except ImportError as error:
        raise SystemExit("This benchmark needs its peer. Run: make bench") from error
    pymeos.pymeos_initialize("UTC")
    module: ModuleType = pymeos_cffi
    return module


class MobilityTrack:
    """A track loaded into MobilityDB, so that its simplifier can be timed alone.

    MobilityDB keeps microseconds, so the rows must be at least that far apart.
    """

    def __init__(self, t_ns: Ints, xyz: Floats) -> None:
        meos = _meos()
        self._t_us = t_ns // 1000 - t_ns[0] // 1000
        x, y, z = xyz.T.tolist()
        raw = meos.functions._lib  # The wrapper converts its arrays as if they were scalars.
        self._sequence = raw.tpointseq_make_coords(
            x, y, z, self._t_us.tolist(), len(t_ns), 0, False, True, True, raw.LINEAR, False
        )

    def simplify(self, max_error_m: float) -> object:
        """The one C call behind `simplify_douglas_peucker(max_error_m, synchronized=True)`."""
        return _meos().temporal_simplify_dp(self._sequence, max_error_m, True)

    def anchors(self, max_error_m: float) -> Ints:
        """The rows that `simplify` keeps."""
        times, count = _meos().temporal_timestamps(self.simplify(max_error_m))
        return np.searchsorted(self._t_us, [times[i] for i in range(count)])


def simplify_all(tracks: list[MobilityTrack], max_error_m: float) -> list[object]:
    return [track.simplify(max_error_m) for track in tracks]
