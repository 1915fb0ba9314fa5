"""Replay in step with the capture's own times.

The clock decides only when a batch is written. What is in it follows from the rows and the speed.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from pipeline.events import limits
from pipeline.events.rows import Batch, Rows, recode
from pipeline.events.times import SECOND_NS
from replay.engine.capture import PART_ROWS, to_columns, to_rows
from replay.engine.spool import Scratch, Spool

TICK_S = 0.1
# A capture may pause for a night, or jump by decades when its clock is set.
LONGEST_WAIT_S = 10.0


def in_ticks(
    parts: Iterable[tuple[str, Rows]], stored: Counter[str], speed: float, scratch: Scratch
) -> Iterator[tuple[int, Batch]]:
    """Each tick's rows of all tracks, with the time of its last row.

    A batch also ends where a track fills a window, counting its `stored` rows, so that the anchors
    are the same at any speed.
    """
    spool, count = Spool(scratch), stored.copy()
    tracks: dict[str, int] = {}
    frames: dict[str, int] = {}
    for track, rows in parts:
        frame = recode(rows.frame, rows.frames, frames)
        columns = to_columns(Rows(rows.t_ns, rows.xyz, frame, (), rows.extras))
        columns["track"] = np.full(len(rows), tracks.setdefault(track, len(tracks)), np.int32)
        columns["fills"] = (count[track] + np.arange(1, len(rows) + 1)) % limits.WINDOW_ROWS == 0
        count[track] += len(rows)
        spool.add(np.zeros(len(rows), np.int32), columns)
    tick_ns = min(max(round(TICK_S * speed * SECOND_NS), 1), limits.TIME_NS)
    names = tuple(tracks)
    for _, columns in spool.parts(PART_ROWS):
        batch = Batch(to_rows(columns, tuple(frames)), columns["track"], names)
        ends = (np.diff(batch.rows.t_ns // tick_ns) != 0) | columns["fills"][:-1]
        for start, stop in pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(batch)]):
            yield int(batch.rows.t_ns[stop - 1]), batch.take(slice(start, stop))


class Pacer:
    """Waits until a capture's time is due. Lateness is made up, so the pace doesn't drift."""

    def __init__(
        self,
        speed: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._speed, self._clock, self._sleep = speed, clock, sleep
        self._last: tuple[int, float] | None = None

    def wait_for(self, t_ns: int) -> None:
        last_ns, due_s = self._last or (t_ns, self._clock())
        due_s += min((t_ns - last_ns) / SECOND_NS / self._speed, LONGEST_WAIT_S)
        self._last = t_ns, due_s
        self._sleep(max(due_s - self._clock(), 0))
