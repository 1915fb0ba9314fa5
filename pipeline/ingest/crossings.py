"""Steps across a privacy zone that have one end in a write and the other in the log already.

Any process may have written that other end, so it is looked up in the store. A writer that has a
partition to itself remembers where its tracks ended instead.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from cachetools import LRUCache

from pipeline.events.errors import TracksealError
from pipeline.events.limits import CACHED_TRACKS
from pipeline.events.rows import LOST, Batch, Ints, Rows
from pipeline.events.topics import Topic
from pipeline.ingest.masking import ZoneMask
from pipeline.log.interface import Log

# A track's anchors and markers in a period, with the next on either side of it in each frame.
StoredRows = Callable[[str, int, int], Rows]


class Crossings:
    """Call `markers` before a write, and `follows` after it."""

    def __init__(
        self, log: Log, zones: ZoneMask, stored: StoredRows, partition_of: Callable[[str], int]
    ) -> None:
        self._log = log
        self._zones = zones
        self._stored = stored
        self._partition_of = partition_of
        self._end_offsets: list[int] = []
        # Each track's latest row in each frame, for as long as nobody else writes to its partition.
        self._latest: dict[int, LRUCache[str, Rows]] = {}
        self._pending: dict[str, Rows] = {}

    def markers(self, batch: Batch) -> Batch:
        """The `lost` markers that masked rows need, so that no line joins them across a zone."""
        ends = [end for _, end in self._log.bounds(Topic.OBSERVATIONS)]
        for partition, end in enumerate(self._end_offsets):
            if end != ends[partition]:
                self._latest.pop(partition, None)
        self._end_offsets, self._pending = ends, {}
        starts, stops, unknown = [], [], []
        for track, new in batch.by_track():
            new = Rows(new.t_ns, new.xyz, new.frame, new.frames)
            if (old := self._neighbours(track, new)) is None:
                unknown.append(_markers(track, np.array([new.t_ns.min() - 1])))
                old = Rows.concat([])
            both = Rows.concat([old, new])
            if not len(old) or old.t_ns.max() <= new.t_ns.max():
                self._pending[track] = _last_in_each_frame(both)
            if len((steps := _steps_between(both, len(old)))[0]):
                starts.append(Batch.of_track(track, both.take(steps[0])))
                stops.append(both.xyz[steps[1], :2])
        if not starts:
            return Batch.concat(unknown)
        before = Batch.concat(starts)
        crossing = self._zones.touching(before.rows, before.rows.xyz[:, :2], np.concatenate(stops))
        found = [_markers(track, rows.t_ns + 1) for track, rows in before.take(crossing).by_track()]
        return Batch.concat([*unknown, *found])

    def follows(self, offsets: Mapping[int, Sequence[int]]) -> bool:
        """Note where the write went. False if another came first, which `markers` did not see."""
        for partition, taken in offsets.items():
            if taken[-1] + 1 != self._end_offsets[partition] + len(taken):
                return False
        for partition, taken in offsets.items():
            self._end_offsets[partition] = taken[-1] + 1
        room = CACHED_TRACKS // self._log.partitions
        for track, rows in self._pending.items():
            if (partition := self._partition_of(track)) not in self._latest:
                self._latest[partition] = LRUCache(room)
            self._latest[partition][track] = rows
        return True

    def _neighbours(self, track: str, new: Rows) -> Rows | None:
        """None if the store can't say, and then any step may cross a zone."""
        from_ns, to_ns = int(new.t_ns.min()), int(new.t_ns.max())
        remembered = self._latest.get(self._partition_of(track))
        latest = remembered.pop(track, None) if remembered else None
        if latest is not None and latest.t_ns.max() <= from_ns:
            return latest
        try:
            return self._stored(track, from_ns, to_ns)
        except TracksealError:
            return None


def _last_in_each_frame(rows: Rows) -> Rows:
    """The markers count as a frame."""
    order = np.lexsort((rows.t_ns, rows.frame))
    return rows.take(order[np.diff(rows.frame[order], append=LOST - 1) != 0])


def _steps_between(rows: Rows, old_count: int) -> tuple[Ints, Ints]:
    """The two ends of each unbroken step between one of the first rows and one of the rest.

    After a race the new rows are among the old ones too, so a new row is known by its time.
    """
    order = np.lexsort((rows.t_ns, rows.frame))
    start, stop = order[:-1], order[1:]
    lost_ns = np.sort(rows.t_ns[rows.frame == LOST])
    from_ns, to_ns = rows.t_ns[start], rows.t_ns[stop]
    wanted = (rows.frame[start] == rows.frame[stop]) & (rows.frame[start] != LOST)
    new_ns = rows.t_ns[old_count:]
    touches_new = np.isin(from_ns, new_ns) | np.isin(to_ns, new_ns)
    wanted &= touches_new & (np.minimum(start, stop) < old_count) & (to_ns - from_ns > 1)
    wanted &= np.searchsorted(lost_ns, from_ns) == np.searchsorted(lost_ns, to_ns)
    return start[wanted], stop[wanted]


def _markers(track: str, t_ns: Ints) -> Batch:
    return Batch.of_track(track, Rows.lost_at(t_ns))
