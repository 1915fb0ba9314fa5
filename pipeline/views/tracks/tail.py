"""A partition's provisional rows: those that no checkpoint covers yet."""

import threading
from collections import defaultdict
from typing import TYPE_CHECKING

from cachetools import FIFOCache

from pipeline.events import limits
from pipeline.events.errors import StoreError
from pipeline.events.rows import Rows
from pipeline.events.state import Change
from pipeline.events.topics import Topic
from pipeline.log.interface import Log
from pipeline.tracks.changes import SortedChanges
from pipeline.tracks.damage import lost_rows
from pipeline.tracks.runs import dense_runs
from pipeline.tracks.source import slices_in
from pipeline.tracks.steady import NEVER_NS, SteadyRun, extended
from pipeline.tracks.timeline import Evidence
from pipeline.tracks.windows import Window, Windows

if TYPE_CHECKING:
    from pipeline.views.tracks.reader import Sealed

_MOST_ROWS = 4 * limits.EPOCH_ROWS
_DENSE_WINDOWS = 256  # caching all would hold the tail twice


class Tail:
    """The rows from the offset `start` on. A checkpoint starts a new tail.

    `sealed` holds what readers have found out about the segments of its tracks.
    """

    def __init__(self, log: Log, partition: int, start: int) -> None:
        self.start = start
        self.damaged: list[tuple[int, bytes]] = []
        self.sealed: dict[str, Sealed] = {}
        self._log = log
        self._partition = partition
        self._next = start
        self._rows = 0
        self._lock = threading.Lock()
        self._windows = Windows()
        self._sorted: dict[str, SortedChanges] = {}
        self._restated: set[str] = set()  # since they were sorted
        self._closed: dict[str, list[Window]] = defaultdict(list)
        self._steady: dict[str, SteadyRun | None] = {}  # None until an unsteady window closes
        self._grown: set[str] = set()  # since their runs were extended
        self._spans: dict[tuple[str, int], tuple[int, list[tuple[str, int, int, int]]]] = {}
        self._evidence: FIFOCache[tuple[str, int], tuple[int, Evidence]] = FIFOCache(_DENSE_WINDOWS)

    def advance(self, end: int) -> bool:
        """Take in the records up to `end`. False if some of them are gone."""
        log, partition = self._log, self._partition
        with self._lock:
            for stored in log.scan(Topic.OBSERVATIONS, partition, self._next, end):
                if stored.offset != self._next:
                    break
                if self._rows > _MOST_ROWS:
                    raise StoreError(
                        f"Over {_MOST_ROWS:,} observations of partition {partition} wait to be "
                        "compacted. Start `trackseal worker`, or run `trackseal flush`."
                    )
                if lost_rows(stored.value):
                    self.damaged.append((stored.offset, stored.value))
                for offset, record in slices_in([stored], partition, log.partitions):
                    for window in self._windows.add(offset, record):
                        self._closed[window.track].append(window)
                        self._steady.pop(window.track, None)
                    self._grown.update(record.tracks)
                    self._restated.update(record.changes)
                    self._rows += len(record.rows) + sum(map(len, record.changes.values()))
                self._next += 1
            return self._next >= end

    def steady_run(self, track: str) -> SteadyRun | None:
        """The track's last run, if its window is steady and its earlier ones are like it."""
        with self._lock:
            if self._grown:
                self._extend_runs()
            return self._steady.get(track)

    def frames(self, track: str) -> set[str]:
        run = self.steady_run(track)
        return {run.frame} if run else {span[0] for span in self.spans(track)}

    def spans(self, track: str) -> list[tuple[str, int, int, int]]:
        """For each frame of each window: its name, first and last time, and observations."""
        with self._lock:
            return [span for window in self._of(track) for span in self._spans_of(window)]

    def periods(self, track: str, frame: str) -> list[tuple[int, int, int]]:
        """Each window's first and last time in `frame`, and its gap limit."""
        with self._lock:
            return [
                (first_ns, last_ns, window.policy.max_gap_ns)
                for window in self._of(track)
                for name, first_ns, last_ns, _ in self._spans_of(window)
                if name == frame
            ]

    def changes(self, track: str) -> list[Change]:
        with self._lock:
            return [change for window in self._of(track) for change in window.changes]

    def sorted_changes(self, track: str) -> SortedChanges | None:
        with self._lock:
            if track in self._restated:
                self._sorted[track] = SortedChanges([c for w in self._of(track) for c in w.changes])
                self._restated.remove(track)
            return self._sorted.get(track)

    def has(self, track: str) -> bool:
        with self._lock:
            return track in self._closed or track in self._windows.open

    def tracks(self) -> set[str]:
        with self._lock:
            return {*self._closed, *self._windows.open}

    def windows(self, track: str) -> list[tuple[Window, Evidence]]:
        with self._lock:
            return [(window, self._dense(window)) for window in self._of(track)]

    def contents(self, window: Window) -> tuple[Rows, tuple[Change, ...]]:
        """Of one of its windows, which another thread may be adding to."""
        with self._lock:
            return window.rows(), tuple(window.changes)

    def evidence(self, track: str) -> list[Evidence]:
        return [evidence for _, evidence in self.windows(track)]

    def _of(self, track: str) -> list[Window]:
        last = self._windows.open.get(track)
        return [*self._closed.get(track, ()), *([last] if last else [])]

    def _extend_runs(self) -> None:
        """All tracks together, which costs little more than one."""
        grown, windows = [], self._windows.open
        for track in self._grown:
            if (window := windows.get(track)) and window.count:
                if run := self._steady[track] if track in self._steady else self._opening(window):
                    grown.append((run, window))
                self._steady[track] = None
        self._steady.update((run.track, run) for run in extended(grown))
        self._grown.clear()

    def _opening(self, window: Window) -> SteadyRun | None:
        earlier = self._closed.get(window.track, ())
        spans = [span for each in earlier for span in self._spans_of(each)]
        run = SteadyRun.opening(window, max((span[2] for span in spans), default=NEVER_NS))
        alike = all(each.policy == window.policy for each in earlier)
        return run if run and alike and all(span[0] == run.frame for span in spans) else None

    def _spans_of(self, window: Window) -> list[tuple[str, int, int, int]]:
        key = window.track, window.first_offset
        if key not in self._spans or self._spans[key][0] != window.count:
            self._spans[key] = window.count, window.spans()
        return self._spans[key][1]

    def _dense(self, window: Window) -> Evidence:
        key = window.track, window.first_offset
        if key not in self._evidence or self._evidence[key][0] != window.count:
            runs = dense_runs(window.rows(), window.policy)
            self._evidence[key] = window.count, Evidence(runs, window.policy)
        return self._evidence[key][1]
