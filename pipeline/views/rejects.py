"""The `rejects` topic, read in place: nothing of a reject is stored twice, so none outlives it."""

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from pipeline.events.errors import FormatError
from pipeline.events.rejects import Reject, decode_rejects
from pipeline.events.topics import Topic
from pipeline.log.interface import Log, Record

# These number their lines within one write, so two equal rejects are two faults.
_UNNUMBERED_SOURCES = ("http", "python")
_RECORDS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class LoggedReject:
    """One unusable row or record. `line` is its line, row or offset in `source`."""

    logged_ns: int
    reason: str
    message: str
    source: str
    line: int | None
    track: str | None
    text: str


def newest_rejects(log: Log) -> Iterator[LoggedReject]:
    start, stop = log.bounds(Topic.REJECTS)[0]
    seen: set[int] = set()
    for end in range(stop, start, -_RECORDS_AT_ONCE):
        records = list(log.scan(Topic.REJECTS, 0, max(start, end - _RECORDS_AT_ONCE), end))
        for record in reversed(records):
            for reject in _unseen(reversed(_rejects_in(record)), seen):
                fields = reject.model_dump(exclude={"capture"})
                yield LoggedReject(record.appended_ms * 1_000_000, **fields)


def count_capture_rejects(log: Log, captures: Collection[bytes]) -> int:
    ids, count = {capture.hex() for capture in captures}, 0
    for record in log.scan(Topic.REJECTS, 0):
        if any(id_.encode() in record.value for id_ in ids):
            count += sum(reject.capture in ids for reject in _rejects_in(record))
    return count


class RejectCounts:
    """Counts by reason and track. Pruning and erasing move the topic's start, which resets them."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._start = self._next = 0
        self._seen: set[int] = set()
        self._counts: Counter[tuple[str, str | None]] = Counter()

    def count(self) -> Counter[tuple[str, str | None]]:
        with self._lock:
            start, end = self._log.bounds(Topic.REJECTS)[0]
            if start != self._start or end < self._next:
                self._start = self._next = start
                self._seen.clear()
                self._counts.clear()
            for record in self._log.scan(Topic.REJECTS, 0, self._next, end):
                fresh = _unseen(_rejects_in(record), self._seen)
                self._counts.update((reject.reason, reject.track) for reject in fresh)
                self._next = record.offset + 1
            return self._counts.copy()


def _rejects_in(record: Record) -> list[Reject]:
    try:
        return decode_rejects(record.value)
    except FormatError as error:
        source = Topic.REJECTS.value
        return [Reject(reason="undecodable", message=str(error), source=source, line=record.offset)]


def _unseen(rejects: Iterable[Reject], seen: set[int]) -> Iterator[Reject]:
    """Drop what a restarted agent, bridge or replay refused for a second time."""
    for reject in rejects:
        if reject.line is not None and reject.source not in _UNNUMBERED_SOURCES:
            if (key := hash(reject)) in seen:
                continue
            seen.add(key)
        yield reject
