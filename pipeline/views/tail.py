"""The observations of one partition that no checkpoint covers yet, read straight from the log."""

import threading
from collections import defaultdict

from pipeline.events import limits
from pipeline.events.errors import StoreError
from pipeline.events.topics import Topic
from pipeline.log.interface import Log
from pipeline.tracks.runs import dense_runs
from pipeline.tracks.source import slices_in
from pipeline.tracks.timeline import Evidence
from pipeline.tracks.windows import Window, Windows

_MOST_ROWS = 4 * limits.EPOCH_ROWS


class Tail:
    """Holds the offsets from `start` on. A new checkpoint calls for a new tail."""

    def __init__(self, log: Log, partition: int, start: int) -> None:
        self.start = start
        self._log = log
        self._partition = partition
        self._next = start
        self._rows = 0
        self._lock = threading.Lock()
        self._windows = Windows()
        self._closed: dict[str, list[Window]] = defaultdict(list)
        self._spans: dict[tuple[str, int], tuple[int, list[tuple[str, int, int, int]]]] = {}
        self._evidence: dict[tuple[str, int], tuple[int, Evidence]] = {}

    def advance(self, end: int) -> None:
        log, partition = self._log, self._partition
        with self._lock:
            records = log.scan(Topic.OBSERVATIONS, partition, self._next, end)
            for offset, record in slices_in(records, partition, log.partitions):
                if self._rows > _MOST_ROWS:
                    raise StoreError(
                        f"Over {_MOST_ROWS:,} observations of partition {partition} wait to be "
                        "compacted. Start `trackseal worker`, or run `trackseal flush`."
                    )
                for window in self._windows.add(offset, record):
                    self._closed[window.track].append(window)
                self._next, self._rows = offset + 1, self._rows + len(record.rows)
            self._next = max(self._next, end)

    def spans(self, track: str) -> list[tuple[str, int, int, int]]:
        """For each frame of each window: its name, first and last time, and observations."""
        with self._lock:
            return [span for window in self._of(track) for span in self._spans_of(window)]

    def tracks(self) -> set[str]:
        with self._lock:
            return {*self._closed, *self._windows.open}

    def windows(self, track: str) -> list[tuple[Window, Evidence]]:
        with self._lock:
            return [(window, self._dense(window)) for window in self._of(track)]

    def evidence(self, track: str) -> list[Evidence]:
        return [evidence for _, evidence in self.windows(track)]

    def _of(self, track: str) -> list[Window]:
        last = self._windows.open.get(track)
        return [*self._closed.get(track, ()), *([last] if last else [])]

    def _spans_of(self, window: Window) -> list[tuple[str, int, int, int]]:
        key = window.track, window.first_offset
        if key not in self._spans or self._spans[key][0] != window.count:
            self._spans[key] = window.count, window.spans()
        return self._spans[key][1]

    def _dense(self, window: Window) -> Evidence:
        key = window.track, window.first_offset
        if key not in self._evidence or self._evidence[key][0] != window.count:
            if len(self._evidence) >= 256:  # a second copy of the whole tail would be too much
                del self._evidence[next(iter(self._evidence))]
            runs = dense_runs(window.rows(), window.policy)
            self._evidence[key] = window.count, Evidence(runs, window.policy)
        return self._evidence[key][1]
