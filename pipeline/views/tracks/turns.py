"""Reading what it takes to break a track's line where it left for another frame."""

import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from cachetools import LRUCache

from pipeline.events.errors import NotFoundError, VerificationError
from pipeline.events.rows import Rows
from pipeline.tracks.frames import REACH_GAPS, FrameRules, broken, departures
from pipeline.tracks.segment import SourceRange
from pipeline.tracks.timeline import Evidence, Timeline

if TYPE_CHECKING:
    from pipeline.views.tracks.reader import TrackReader

_CACHED_ROWS = 2**19


class Turns:
    """Keeps the source rows that it last read, since questions about a period come in numbers."""

    def __init__(self, rules: FrameRules) -> None:
        self._rules = rules
        self._lock = threading.Lock()
        self._sources: LRUCache[SourceRange, Rows] = LRUCache(_CACHED_ROWS, len)

    def apply(
        self, reader: "TrackReader", track: str, line: Timeline, from_ns: int, to_ns: int
    ) -> Timeline:
        """`line` with its breaks: right throughout each segment that comes near the period."""
        if not line or not (rivals := self._rules.rivals(track, line.frame, reader.frames(track))):
            return line
        gap_ns = int(line.max_gap_ns.max())
        periods = [item.runs.period for item in line.evidence]
        periods = [(a, b) for a, b in periods if a <= to_ns + gap_ns and b >= from_ns - gap_ns]
        if not periods:
            return line
        low, high = min(a for a, _ in periods) - gap_ns, max(b for _, b in periods) + gap_ns
        around = low - REACH_GAPS * gap_ns, high + REACH_GAPS * gap_ns
        others = (reader.timeline(track, rival, *around, as_signed=True) for rival in rivals)
        if not (near := [o for o in others if ((o.first_ns < high) & (o.last_ns > low)).any()]):
            return line

        def source_of(item: Evidence) -> Rows | None:
            return self._source(reader, item)

        own = reader.timeline(track, line.frame, *around, as_signed=True)
        always = self._rules.always_in_turn(track)
        left_ns = np.concatenate([departures(own, other, source_of, always) for other in near])
        left_ns = np.unique(left_ns[(left_ns >= low) & (left_ns <= high)])
        return broken(line, left_ns, source_of) if len(left_ns) else line

    def _source(self, reader: "TrackReader", item: Evidence) -> Rows | None:
        assert item.segment is not None
        with self._lock:
            rows = self._sources.get(item.segment.receipt)
        if rows is None:
            with suppress(NotFoundError, VerificationError):
                ((_, rows),) = reader.source([item.segment])
                with self._lock:
                    self._sources[item.segment.receipt] = rows
        return rows
