"""MobilityDB's C core as a peer. It needs the `bench` extra."""

import ctypes
import time
import weakref
from functools import cache, partial
from itertools import pairwise
from types import ModuleType

import numpy as np

from pipeline.kernels.interpolate import Floats, Ints
from replay.bench.measuring import timed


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


class MobilityLine:
    """A track's flat positions in MobilityDB, broken at its gaps. Times count from 0."""

    def __init__(self, t_ns: Ints, xy: Floats, max_gap_ns: int) -> None:
        meos = _meos()
        raw, null = meos.functions._lib, meos.functions._ffi.NULL
        cuts = np.flatnonzero(np.diff(t_ns) > max_gap_ns) + 1
        parts = []
        for start, stop in pairwise([0, *cuts.tolist(), len(t_ns)]):
            (x, y), t_us = xy[start:stop].T.tolist(), (t_ns[start:stop] // 1000).tolist()
            parts.append(
                raw.tpointseq_make_coords(
                    x, y, null, t_us, len(t_us), 0, False, True, True, raw.LINEAR, False
                )
            )
        if len(parts) == 1:
            self._value = parts[0]
        else:
            self._value = meos.tsequenceset_make(parts, len(parts), False)
            _free(*parts)
        weakref.finalize(self, _free, self._value)

    def within(self, other: "MobilityLine", distance_m: float) -> tuple[Ints, float]:
        """The periods in which `tdwithin` is true, and the CPU seconds of that call alone."""
        meos = _meos()
        call = partial(meos.tdwithin_tgeo_tgeo, self._value, other._value, distance_m, False, False)
        result, seconds = timed(call, time.process_time)
        spans = result and meos.tbool_when_true(result)
        count = meos.spanset_num_spans(spans) if spans else 0
        found = [meos.spanset_span_n(spans, number + 1) for number in range(count)]
        ends = np.array([(span.lower, span.upper) for span in found], np.int64).reshape(-1, 2)
        _free(*filter(None, [result, spans, *found]))
        return ends * 1000, seconds


def _free(*pointers: object) -> None:
    """The library leaves that to its caller."""
    cast, free = _meos().functions._ffi.cast, ctypes.CDLL(None).free
    for pointer in pointers:
        free(ctypes.c_void_p(int(cast("uintptr_t", pointer))))
