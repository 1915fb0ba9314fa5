"""One consistent look at some tracks: their checkpointed segments, and the tail after them."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pipeline.events.errors import NotFoundError, VerificationError
from pipeline.events.records import Slices
from pipeline.events.rows import Rows
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Log
from pipeline.log.sqlite import Database
from pipeline.tracks.segment import Segment
from pipeline.tracks.source import proven_rows, slices_in, windows_of
from pipeline.tracks.timeline import Evidence, Timeline
from pipeline.views.checked import CheckedSegments
from pipeline.views.projection import LOST_FRAME
from pipeline.views.tail import Tail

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

# last_offset, id, first_ns, last_ns
Span = tuple[int, bytes, int, int]


class Reading:
    def __init__(
        self, log: Log, database: Database, segments: CheckedSegments, tails: dict[int, Tail]
    ) -> None:
        self.log = log
        self.database = database
        self.segments = segments
        self.tails = tails

    def sealed(self) -> "Reading":
        """The same look without its provisional rows."""
        empty = {p: Tail(self.log, p, tail.start) for p, tail in self.tails.items()}
        return Reading(self.log, self.database, self.segments, empty)

    def whole(self) -> "Reading":
        """Every segment that the view holds at the moment of each read, and no provisional row."""
        empty = {p: Tail(self.log, p, _INT64) for p in self.tails}
        return Reading(self.log, self.database, self.segments, empty)

    def tail(self, track: str) -> Tail:
        return self.tails[partition_of(track, self.log.partitions)]

    def names(self) -> list[str]:
        """Every track, in order. The reading must be of all tracks."""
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

    def _select(self, sql: str, track: str, frame: str, from_ns: int, to_ns: int) -> list[Span]:
        period = max(from_ns, -_INT64), min(to_ns, _INT64)
        return sorted(self.database.query(sql, (track, frame, self.tail(track).start, *period)))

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
