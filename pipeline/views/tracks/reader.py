"""Reading tracks at one moment: their checked segments, and the provisional rows after them."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cachetools import FIFOCache, LRUCache

from pipeline.events import limits
from pipeline.events.envelope import Envelope, Trust
from pipeline.events.errors import FormatError, NotFoundError, StoreError, VerificationError
from pipeline.events.records import Slices
from pipeline.events.rows import Rows
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Log
from pipeline.log.sqlite import Database
from pipeline.tracks.runs import dense_runs
from pipeline.tracks.segment import Segment, decode_segment
from pipeline.tracks.source import proven_rows, slices_in, windows_of
from pipeline.tracks.timeline import Evidence, Timeline
from pipeline.tracks.windows import Window, Windows
from pipeline.views.tracks.tables import LOST_FRAME

# About 100 bytes an anchor once decoded, and as much as 40 anchors for a segment's own arrays.
_CACHED_ANCHORS = 2_500_000
_SEGMENT_WEIGHT = 40
_MOST_ROWS = 4 * limits.EPOCH_ROWS
_DENSE_WINDOWS = 256  # caching all would hold the tail twice

_MINE = "track = ?1 AND frame = ?2 AND last_offset < ?3"
_OVERLAPPING = f"""
    SELECT last_offset, id, first_ns, last_ns FROM levels CROSS JOIN spans USING (level)
    WHERE {_MINE} AND first_ns BETWEEN ?4 - width_ns AND ?5 AND last_ns >= ?4"""
_AROUND = f"""{_OVERLAPPING}
    UNION SELECT last_offset, id, first_ns, last_ns FROM spans INDEXED BY spans_by_last
    WHERE {_MINE} AND last_ns = (SELECT last_ns FROM spans INDEXED BY spans_by_last
        WHERE {_MINE} AND last_ns < ?4 ORDER BY last_ns DESC LIMIT 1)
    UNION SELECT last_offset, id, first_ns, last_ns FROM spans INDEXED BY spans_by_first
    WHERE {_MINE} AND first_ns = (SELECT first_ns FROM spans INDEXED BY spans_by_first
        WHERE {_MINE} AND first_ns > ?5 ORDER BY first_ns LIMIT 1)"""
_INT64 = 2**63 - 1


class Span(NamedTuple):
    """A segment's period in one frame."""

    last_offset: int
    id: bytes
    first_ns: int
    last_ns: int


class CheckedSegments:
    """Segments from the log, where the view says that they lie, each with its signature checked."""

    def __init__(self, log: Log, database: Database, trust: Trust) -> None:
        self._log = log
        self._database = database
        self.trust = trust
        self._lock = threading.Lock()
        self._cache: LRUCache[bytes, Evidence] = LRUCache(_CACHED_ANCHORS, _weight)

    def evidence(self, id_: bytes) -> Evidence:
        with self._lock:
            found = self._cache.get(id_)
        if found is None:
            envelope = self.envelope(id_)
            found = Evidence.of(decode_segment(envelope), envelope)
            with self._lock:
                self._cache[id_] = found
        return found

    def segment(self, id_: bytes) -> Segment:
        segment = self.evidence(id_).segment
        assert segment is not None
        return segment

    def envelope(self, id_: bytes) -> Envelope:
        sql = "SELECT partition, offset FROM segments WHERE id = ?"
        for partition, offset in self._database.query(sql, (id_,)):
            try:
                return self.signed_at(partition, offset, id_)
            except VerificationError:
                if self._database.query(sql, (id_,)):  # else it was erased meanwhile
                    raise
        raise NotFoundError(f"There is no segment {id_.hex()}.")

    def signed_at(self, partition: int, offset: int, id_: bytes) -> Envelope:
        """The segment or checkpoint that the view found at this offset of `segments`."""
        try:
            if not (found := self._log.read(Topic.SEGMENTS, partition, offset, offset + 1)):
                raise VerificationError("It is missing from the log.")
            envelope = Envelope.decode(found[0].value)
            self.trust.check(envelope)
            if envelope.id != id_:
                raise VerificationError("Another record is in its place.")
        except (FormatError, VerificationError) as error:
            raise VerificationError(
                f"Record {id_.hex()[:12]} of segments fails, so it gives no position. {error} Run "
                f"`trackseal verify`. If that passes, delete {self._database.path.parent} to "
                "rebuild the views."
            ) from None
        return envelope


def _weight(evidence: Evidence) -> int:
    return len(evidence.runs.anchors) + _SEGMENT_WEIGHT


class Tail:
    """A partition's provisional rows, from the offset `start` on. A checkpoint starts a new one."""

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
        self._evidence: FIFOCache[tuple[str, int], tuple[int, Evidence]] = FIFOCache(_DENSE_WINDOWS)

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
            runs = dense_runs(window.rows(), window.policy)
            self._evidence[key] = window.count, Evidence(runs, window.policy)
        return self._evidence[key][1]


class TrackReader:
    """Sees the segments before each tail's start, and the tails, so no row counts twice."""

    def __init__(
        self, log: Log, database: Database, segments: CheckedSegments, tails: dict[int, Tail]
    ) -> None:
        self.log = log
        self.database = database
        self.segments = segments
        self.tails = tails

    def sealed(self) -> "TrackReader":
        """The same reader without its provisional rows."""
        empty = {p: Tail(self.log, p, tail.start) for p, tail in self.tails.items()}
        return TrackReader(self.log, self.database, self.segments, empty)

    def whole(self) -> "TrackReader":
        """Every segment that the view holds at the moment of each read, and no provisional row."""
        empty = {p: Tail(self.log, p, _INT64) for p in self.tails}
        return TrackReader(self.log, self.database, self.segments, empty)

    def tail(self, track: str) -> Tail:
        return self.tails[partition_of(track, self.log.partitions)]

    def names(self) -> list[str]:
        """Every track, in order. The reader must be of all tracks."""
        names = {name for (name,) in self.database.query("SELECT DISTINCT track FROM frames")}
        return sorted(names.union(*(tail.tracks() for tail in self.tails.values())))

    def has(self, track: str) -> bool:
        sql = "SELECT 1 FROM frames WHERE track = ? LIMIT 1"
        return bool(self.database.query(sql, (track,))) or track in self.tail(track).tracks()

    def frames(self, track: str) -> list[str]:
        rows = self.database.query("SELECT frame FROM frames WHERE track = ?", (track,))
        return sorted({row[0] for row in (*rows, *self.tail(track).spans(track))} - {LOST_FRAME})

    def spans(self, track: str, frame: str, from_ns: int, to_ns: int) -> list[Span]:
        """The segments that overlap the period in `frame`, in log order."""
        return self._select(_OVERLAPPING, track, frame, from_ns, to_ns)

    def timeline(
        self,
        track: str,
        frame: str,
        from_ns: int,
        to_ns: int,
        *,
        exact: bool = False,
        needs: Callable[[list[Span]], list[Span]] | None = None,
    ) -> Timeline:
        """A timeline that is right for the period, and holds the observation on either side of it.

        `needs` narrows the segments for a caller that will look at only parts of the period.
        """
        spans = self._select(_AROUND, track, frame, from_ns, to_ns)
        found = {at: self.segments.evidence(id_) for at, id_, *_ in (needs or list)(spans)}
        live = self.tail(track).evidence(track)
        reach_ns = max((item.max_gap_ns for item in (*found.values(), *live)), default=0)
        if exact:
            rows = self.source([item.segment for item in found.values() if item.segment])
            for segment, source in rows:
                at = segment.receipt.last_offset
                found[at] = found[at].exact(source)
        markers = self.spans(track, LOST_FRAME, from_ns - reach_ns, to_ns + reach_ns)
        for at, id_, *_ in markers:
            if at not in found:
                found[at] = _markers_of(self.segments.evidence(id_))
        return Timeline([*(found[at] for at in sorted(found)), *live], frame)

    def source(self, segments: Sequence[Segment]) -> Iterator[tuple[Segment, Rows]]:
        """Each segment's exact rows, proven against its receipt. All must be of one partition."""
        if not segments:
            return
        partition = segments[0].receipt.partition
        start = self.log.bounds(Topic.OBSERVATIONS)[partition].start
        if any(segment.receipt.first_offset < start for segment in segments):
            raise NotFoundError(
                "The exact observations for this time were pruned. Ask without --exact or "
                "--source: the anchors and their bound remain."
            )
        left = len(segments)
        for segment, window in windows_of(segments, self._records(partition, segments)):
            if segment:
                left -= 1
                yield segment, proven_rows(segment, window)
        if left:
            raise VerificationError("Source rows are missing from the log. Run `trackseal verify`.")

    def segment_ids(
        self, tracks: Sequence[str], from_ns: int, to_ns: int, also: Sequence[bytes] = ()
    ) -> dict[int, dict[int, list[bytes]]]:
        """The tracks' segments that overlap the period or are in `also`, by partition and epoch."""
        rows = self.database.query(
            "SELECT partition, epoch, id FROM segments WHERE track IN (SELECT value FROM "
            "json_each(?)) AND (to_ns >= ? AND from_ns <= ? OR hex(id) IN (SELECT upper(value) "
            "FROM json_each(?))) ORDER BY partition, last_offset, track",
            (json.dumps(list(tracks)), from_ns, to_ns, json.dumps([id_.hex() for id_ in also])),
        )
        found: dict[int, dict[int, list[bytes]]] = defaultdict(lambda: defaultdict(list))
        for partition, epoch, id_ in rows:
            found[partition][epoch].append(id_)
        return found

    def segments_of(self, tracks: Sequence[str], from_ns: int, to_ns: int) -> list[bytes]:
        """The same ids as one list."""
        by_partition = self.segment_ids(tracks, from_ns, to_ns).values()
        return [id_ for epochs in by_partition for ids in epochs.values() for id_ in ids]

    def last_times(self, frame: str, until_ns: int) -> dict[str, int]:
        """The last sealed time in `frame` of each track that had been there by `until_ns`."""
        return dict(
            self.database.query(
                "SELECT track, (SELECT max(last_ns) FROM spans INDEXED BY spans_by_last "
                "WHERE track = f.track AND frame = ?1) FROM frames AS f WHERE frame = ?1 AND "
                "EXISTS (SELECT 1 FROM spans INDEXED BY spans_by_first "
                "WHERE track = f.track AND frame = ?1 AND first_ns <= ?2)",
                (frame, until_ns),
            )
        )

    def _select(self, sql: str, track: str, frame: str, from_ns: int, to_ns: int) -> list[Span]:
        period = max(from_ns, -_INT64), min(to_ns, _INT64)
        rows = self.database.query(sql, (track, frame, self.tail(track).start, *period))
        return list(map(Span._make, sorted(rows)))

    def _records(self, partition: int, segments: Sequence[Segment]) -> Iterator[tuple[int, Slices]]:
        done = 0
        for first, last in sorted(
            (s.receipt.first_offset, s.receipt.last_offset) for s in segments
        ):
            records = self.log.scan(Topic.OBSERVATIONS, partition, max(first, done), last + 1)
            yield from slices_in(records, partition, self.log.partitions)
            done = max(done, last + 1)


def _markers_of(evidence: Evidence) -> Evidence:
    anchors = replace(evidence.runs.anchors, frames=())
    return Evidence(replace(evidence.runs, anchors=anchors), evidence.policy)
