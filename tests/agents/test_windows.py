from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipeline import Policy
from pipeline.events.records import Slices
from pipeline.events.rows import LOST, Rows
from pipeline.tracks import windows
from pipeline.tracks.segment import source_root


def records_of(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        tracks = [["a"], ["b"], ["a", "b"]][rng.integers(3)]
        counts = rng.integers(1, 9, len(tracks)).tolist()
        frames = [("map",), ("odom", "map"), ("floor-2", "map")][rng.integers(3)]
        size = sum(counts)
        frame = rng.integers(LOST, len(frames), size).astype(np.int32)
        extras = {"yaw": rng.random(size)} if rng.random() < 0.4 else {}
        rows = Rows(rng.integers(0, 10**12, size), rng.random((size, 3)), frame, frames, extras)
        yield Slices(tracks, counts, [Policy()] * len(tracks), rows)


@given(st.integers(0, 2**32))
def test_a_window_holds_the_same_whether_or_not_long_records_wait_as_they_came(seed):
    found = []
    for long_rows in 1, 5, 100:
        with mock.patch.object(windows, "_LONG_ROWS", long_rows):
            open_ = windows.Windows()
            for offset, record in enumerate(records_of(seed)):
                assert not open_.add(offset, record)
            found.append(
                [
                    (source_root(w.track, w.rows()), w.spans(), w.last_offset, w.frames)
                    for w in open_.close_all()
                ]
            )
    assert found[0] == found[1] == found[2]
