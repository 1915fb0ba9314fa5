"""Reading tracks at one moment: their checked segments, and the provisional rows after them."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from pipeline.events.envelope import Envelope, Trust
from pipeline.events.errors import FormatError, NotFoundError, StoreError, VerificationError
from pipeline.events.rows import Rows
from pipeline.events.state import LOOKBACK_NS
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Log
from pipeline.log.source import Source
from pipeline.log.sqlite import Database
from pipeline.tracks.changes import SortedChanges
from pipeline.tracks.checkpoints import Kind
from pipeline.tracks.damage import Fault
from pipeline.tracks.frames import FrameRules
from pipeline.tracks.segment import Segment, decode_segment
from pipeline.tracks.steady import NEVER_NS, SteadyRun
from pipeline.tracks.timeline import Evidence, Timeline
from pipeline.tracks.transforms import FrameGraph
from pipeline.views.site import SiteView
from pipeline.views.tracks.damage import REMEDY, Hole, note_faults, note_segment
from pipeline.views.tracks.epochs import CheckpointRow, has_source
from pipeline.views.tracks.tables import LOST_FRAME, NOWHERE, STATE_FRAME
from pipeline.views.tracks.tail import Tail
from pipeline.views.tracks.turns import Turns

if TYPE_CHECKING:
    from pipeline.views.tracks.state import State

# About 100 bytes an anchor once decoded, and as much as 40 anchors for a segment's own arrays.
_CACHED_ANCHORS = 2_500_000
_SEGMENT_WEIGHT = 40
_CHECKERS = 2
_MOST_AHEAD = 20_000
# Passing over this many records costs about as much as another read.
_NEAR_RECORDS = 8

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
# The last change by a time is no earlier than the start of the last span that starts by then.
_STATE_BEFORE = f"""
    SELECT last_offset, id, first_ns, last_ns FROM (
        SELECT first_ns - {LOOKBACK_NS} AS from_ns FROM spans INDEXED BY spans_by_first
        WHERE {_MINE} AND first_ns <= ?4 ORDER BY first_ns DESC LIMIT 1)
    CROSS JOIN levels CROSS JOIN spans USING (level)
    WHERE {_MINE} AND first_ns BETWEEN from_ns - width_ns AND ?4 AND last_ns >= from_ns"""
_LAST = f"""
    SELECT last_offset, id, first_ns, last_ns FROM spans INDEXED BY spans_by_last
    WHERE {_MINE} AND last_ns = (SELECT last_ns FROM spans INDEXED BY spans_by_last
        WHERE {_MINE} ORDER BY last_ns DESC LIMIT 1)"""
_INT64 = 2**63 - 1


class Span(NamedTuple):
    """A segment's period in one frame."""

    last_offset: int
    id: bytes
    first_ns: int
    last_ns: int


@dataclass(slots=True)
class Sealed:
    """What is known of a track's segments. All but `frames` is found out when first needed.

    `ending` is the time of their last row, that of their last marker, and their last gap limit.
    `state` is some provisional changes, the time from which they and the segments change nothing,
    and the state from then on.
    """

    frames: set[str]
    ending: tuple[int, int, int] | None = None
    state: "tuple[SortedChanges | None, int, State] | None" = None


class CheckedSegments:
    """Segments from the log, where the view says that they lie, each with its signature checked."""

    def __init__(self, log: Log, database: Database, trust: Trust, frames: FrameRules) -> None:
        self._log = log
        self._database = database
        self.trust = trust
        self.turns = Turns(frames)
        self._lock = threading.Lock()
        self._cache: LRUCache[bytes, Evidence] = LRUCache(_CACHED_ANCHORS, _weight)
        self._failed: dict[bytes, Kind] = {}

    def evidence(self, id_: bytes) -> Evidence:
        with self._lock:
            found = self._cache.get(id_)
        return self._keep(self.envelope(id_)) if found is None else found

    def read_ahead(self, ids: Iterable[bytes], most_anchors: int) -> None:
        """Cache many segments with few reads of the log. Any that fail are left to `evidence`."""
        ids = list(islice(ids, _MOST_AHEAD))
        with self._lock:
            ids = [id_ for id_ in ids if id_ not in self._cache]
        if not ids:
            return
        sql = "SELECT partition, offset, id, anchors FROM segments WHERE id IN ({})"
        places: dict[int, dict[int, bytes]] = defaultdict(dict)
        for partition, offset, id_, anchors in self._database.query(
            sql.format(",".join("?" * len(ids))), ids
        ):
            if offset != NOWHERE and (most_anchors := most_anchors - anchors) >= 0:
                places[partition][offset] = id_
        records = [
            (value, wanted[offset])
            for partition, wanted in places.items()
            for start, stop in _ranges(sorted(wanted))
            for offset, _, value in self._log.scan(Topic.SEGMENTS, partition, start, stop)
            if offset in wanted
        ]
        # Signatures are checked without the GIL, so threads gain while nothing else is decoded.
        with ThreadPoolExecutor(_CHECKERS, "signatures") as pool:
            shares = [records[n::_CHECKERS] for n in range(min(_CHECKERS, len(records)))]
            passed = list(pool.map(self._passing, shares))
        for envelope in chain.from_iterable(passed):
            with suppress(FormatError):
                self._keep(envelope)

    def _passing(self, records: list[tuple[bytes, bytes]]) -> list[Envelope]:
        passed = []
        for record, id_ in records:
            with suppress(FormatError, VerificationError):
                passed.append(self._checked(record, id_))
        return passed

    def _keep(self, envelope: Envelope) -> Evidence:
        segment = decode_segment(envelope)
        found = Evidence.of(segment, envelope)
        with self._lock:
            self._cache[segment.id] = found
        return found

    def segment(self, id_: bytes) -> Segment:
        segment = self.evidence(id_).segment
        assert segment is not None
        return segment

    def load(self, id_: bytes) -> Segment:
        """As the log holds it now, for upkeep, which passes over many and needs each once."""
        return decode_segment(self.envelope(id_))

    def envelope(self, id_: bytes) -> Envelope:
        sql = "SELECT partition, offset FROM segments WHERE id = ?"
        for partition, offset in self._database.query(sql, (id_,)):
            try:
                return self.signed_at(partition, offset, id_)
            except VerificationError:
                if self._database.query(sql, (id_,)):  # else it was erased meanwhile
                    self.failed(id_, Kind.SEGMENT)
                    raise
        raise NotFoundError(
            f"There is no segment {id_.hex()}. If it wasn't just erased, the view is damaged, and "
            "`trackseal repair` rebuilds it."
        )

    def checkpoint(self, partition: int, row: CheckpointRow) -> Envelope:
        try:
            return self.signed_at(partition, row.cursor - 1, row.id)
        except VerificationError:
            why = f"The checkpoint that ends at offset {row.end} is damaged."
            with suppress(StoreError):
                fault = Fault(Kind.CHECKPOINT, row.id, partition, why, row.offsets)
                note_faults(self._database, [fault])
            raise

    def failed(self, id_: bytes, kind: Kind) -> None:
        """Have `status` show that a segment or its source fails."""
        self._failed[id_] = kind
        if not self._database.is_writing:  # else this may be the thread that builds an index
            self.note_failed()

    def note_failed(self) -> None:
        with suppress(KeyError, StoreError):  # the caller's own error says more
            while True:
                note_segment(self._database, *self._failed.popitem())

    def signed_at(self, partition: int, offset: int, id_: bytes) -> Envelope:
        """The segment or checkpoint that the view found at this offset of `segments`."""
        try:
            if not (found := self._log.read(Topic.SEGMENTS, partition, offset, offset + 1)):
                raise VerificationError("It is missing from the log.")
            return self._checked(found[0].value, id_)
        except (FormatError, VerificationError) as error:
            raise VerificationError(
                f"Record {id_.hex()[:12]} of segments fails, so it gives no position. "
                f"{error} {REMEDY}"
            ) from None

    def _checked(self, record: bytes, id_: bytes) -> Envelope:
        envelope = Envelope.decode(record)
        self.trust.check(envelope)
        if envelope.id != id_:
            raise VerificationError("Another record is in its place.")
        return envelope


def _ranges(offsets: list[int]) -> Iterator[tuple[int, int]]:
    """Half-open ranges that hold the sorted offsets, and few others."""
    cuts = [n for n in range(1, len(offsets)) if offsets[n] - offsets[n - 1] > _NEAR_RECORDS]
    for first, end in pairwise([0, *cuts, len(offsets)]):
        yield offsets[first], offsets[end - 1] + 1


def _weight(evidence: Evidence) -> int:
    return len(evidence.runs.anchors) + 2 * len(evidence.changes) + _SEGMENT_WEIGHT


class TrackReader:
    """Sees the segments before each tail's start, and the tails, so no row counts twice."""

    def __init__(
        self,
        log: Log,
        database: Database,
        segments: CheckedSegments,
        tails: dict[int, Tail],
        holes: list[Hole],
        site: SiteView | None = None,
    ) -> None:
        self.log = log
        self.database = database
        self.segments = segments
        self.tails = tails
        self.holes = holes
        self._site = site or SiteView(log)
        self._tail_of: dict[str, Tail] = {}
        self._sealed: dict[str, Sealed] = {}
        # Taken now, since the view gives a tail a new one when its partition's segments change.
        self._shared = {partition: tail.sealed for partition, tail in tails.items()}

    @cached_property
    def graph(self) -> FrameGraph:
        """The transforms, read once, so that no edit splits an answer."""
        return self._site.current().graph

    def sealed(self) -> "TrackReader":
        """The same reader without its provisional rows."""
        empty = {p: Tail(self.log, p, tail.start) for p, tail in self.tails.items()}
        return TrackReader(self.log, self.database, self.segments, empty, self.holes, self._site)

    def whole(self) -> "TrackReader":
        """Every segment that the view holds when a track is first read, and no provisional row."""
        empty = {p: Tail(self.log, p, _INT64) for p in self.tails}
        return TrackReader(self.log, self.database, self.segments, empty, self.holes, self._site)

    def tail(self, track: str) -> Tail:
        if (tail := self._tail_of.get(track)) is None:
            tail = self._tail_of[track] = self.tails[self._partition(track)]
        return tail

    def names(self) -> list[str]:
        """Every track, in order. The reader must be of all tracks."""
        names = {name for (name,) in self.database.query("SELECT DISTINCT track FROM frames")}
        return sorted(names.union(*(tail.tracks() for tail in self.tails.values())))

    def tracks_by_frame(self) -> dict[str, list[str]]:
        """The tracks that have sealed rows in each frame."""
        found = defaultdict(list)
        for track, frame in self.database.query("SELECT track, frame FROM frames"):
            found[frame].append(track)
        return found

    def has(self, track: str) -> bool:
        return bool(self._sealed_frames(track)) or self.tail(track).has(track)

    def has_state(self, track: str) -> bool:
        sealed = STATE_FRAME in self._sealed_frames(track)
        return sealed or bool(self.tail(track).sorted_changes(track))

    def frames(self, track: str) -> list[str]:
        named = self._sealed_frames(track) | self.tail(track).frames(track)
        found = sorted(named - {LOST_FRAME, STATE_FRAME})
        if not found:
            self.require_whole(track, -_INT64, _INT64)
        return found

    def require_whole(self, track: str, from_ns: int, to_ns: int) -> None:
        """Raise if a damaged record may have held rows of the track in the period."""
        for hole in self.holes:
            whose, first_ns, last_ns = hole.suspect
            mine = whose == track if whose else hole.partition == self._partition(track)
            if mine and first_ns <= to_ns and last_ns >= from_ns:
                raise VerificationError(hole.message)

    def spans(self, track: str, frame: str, from_ns: int, to_ns: int) -> list[Span]:
        """The segments that overlap the period in `frame`, in log order."""
        return self._select(_OVERLAPPING, track, frame, from_ns, to_ns)

    def last_spans(self, track: str, frame: str) -> list[Span]:
        """The segments that end last in `frame`."""
        if frame not in self._sealed_frames(track):
            return []
        given = track, frame, self.tail(track).start
        return list(map(Span._make, self.database.query(_LAST, given)))

    def steady_runs(self, tracks: Iterable[str], from_ns: int) -> dict[str, SteadyRun]:
        """For those tracks that have one, the provisional run that is all their line from then on.

        There is none wherever `timeline` might find damage.
        """
        found = {}
        for track in () if self.holes else tracks:
            run = self.tail(track).steady_run(track)
            if run and run.is_alone_from(from_ns, self._sealed_until(run)):
                found[track] = run
        return found

    def sealed_of(self, track: str) -> Sealed:
        """Read once: whatever is sealed later is in the tail."""
        if (sealed := self._sealed.get(track)) is None:
            shared = self._shared.get(self._partition(track), {})
            if (sealed := shared.get(track)) is None:
                rows = self.database.query("SELECT frame FROM frames WHERE track = ?", (track,))
                sealed = Sealed({frame for (frame,) in rows})
                if (tail := self.tails.get(self._partition(track))) and tail.has(track):
                    shared[track] = sealed
            self._sealed[track] = sealed
        return sealed

    def state_spans(self, track: str, at_ns: int) -> list[Span]:
        """The segments whose changes may make up the track's state at that time."""
        if STATE_FRAME not in self._sealed_frames(track):
            return []
        given = track, STATE_FRAME, self.tail(track).start, at_ns
        return list(map(Span._make, self.database.query(_STATE_BEFORE, given)))

    def timeline(
        self,
        track: str,
        frame: str,
        from_ns: int,
        to_ns: int,
        *,
        exact: bool = False,
        as_signed: bool = False,
        needs: Callable[[list[Span]], list[Span]] | None = None,
    ) -> Timeline:
        """A timeline that is right for the period, and holds the observation on either side of it.

        `needs` narrows the segments for a caller that will look at only parts of the period.
        `as_signed` leaves the line whole where the track left for another frame.
        """
        spans = self._select(_AROUND, track, frame, from_ns, to_ns)
        found = self._evidence((needs or list)(spans), from_ns, to_ns)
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
        line = Timeline([*(found[at] for at in sorted(found)), *live], frame)
        if self.holes:
            # Missing rows matter as far as the anchors on either side.
            low = line.t_ns[line.t_ns <= from_ns].max(initial=-_INT64)
            high = line.t_ns[line.t_ns >= to_ns].min(initial=min(to_ns + reach_ns, _INT64))
            self.require_whole(track, int(low), int(high))
        return line if as_signed else self.segments.turns.apply(self, track, line, from_ns, to_ns)

    def source(self, segments: Sequence[Segment]) -> Iterator[tuple[Segment, Rows]]:
        """Each segment's exact rows, proven against its receipt. All must be of one partition."""
        if not segments:
            return
        source = Source(self.log, segments[0].receipt.partition)
        for segment, rows in source.find(segments):
            assert segment is not None
            if not isinstance(rows, VerificationError):
                yield segment, rows
            elif has_source(self.database, segment.id, source.start()):
                self.segments.failed(segment.id, Kind.SOURCE)
                raise VerificationError(f"Segment {segment.id.hex()[:12]}: {rows} {REMEDY}")
            else:
                raise NotFoundError(
                    "The exact observations for this time were pruned, or given up as lost. Ask "
                    "without --exact or --source: the anchors and their bound remain."
                )

    def segment_ids(
        self, tracks: Sequence[str], from_ns: int, to_ns: int, also: Sequence[bytes] = ()
    ) -> dict[int, dict[int, list[bytes]]]:
        """The tracks' segments that overlap the period or are in `also`, by partition and epoch."""
        rows = self.database.query(
            "SELECT partition, epoch, id, last_offset, track FROM segments WHERE track IN (SELECT "
            "value FROM json_each(?)) AND to_ns >= ? AND from_ns <= ?",
            (json.dumps(list(tracks)), from_ns, to_ns),
        )
        sql = "SELECT partition, epoch, id, last_offset, track FROM segments WHERE id = ?"
        rows += [row for id_ in also for row in self.database.query(sql, (id_,))]
        found: dict[int, dict[int, list[bytes]]] = defaultdict(lambda: defaultdict(list))
        for partition, epoch, id_, *_ in sorted(set(rows), key=lambda row: (row[0], *row[3:])):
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
        if frame not in self._sealed_frames(track):
            return []
        period = max(from_ns, -_INT64), min(to_ns, _INT64)
        rows = self.database.query(sql, (track, frame, self.tail(track).start, *period))
        return list(map(Span._make, sorted(rows)))

    def _sealed_frames(self, track: str) -> set[str]:
        return self.sealed_of(track).frames

    def _sealed_until(self, run: SteadyRun) -> int:
        """The last time about which a question may need the segments of the run's track."""
        sealed = self.sealed_of(run.track)
        if not sealed.frames <= {run.frame, LOST_FRAME, STATE_FRAME}:
            return _INT64
        if sealed.ending is None:
            rows, markers = (self.last_spans(run.track, f) for f in (run.frame, LOST_FRAME))
            try:
                gaps = [self.segments.evidence(span.id).max_gap_ns for span in rows]
            except (NotFoundError, VerificationError):
                return _INT64
            row_ns, marker_ns = (each[0].last_ns if each else NEVER_NS for each in (rows, markers))
            sealed.ending = row_ns, marker_ns, max(gaps, default=0)
        row_ns, marker_ns, gap_ns = sealed.ending
        return max(row_ns, marker_ns + max(gap_ns, run.max_gap_ns))

    def _partition(self, track: str) -> int:
        return partition_of(track, self.log.partitions)

    def _evidence(self, spans: list[Span], from_ns: int, to_ns: int) -> dict[int, Evidence]:
        """A damaged neighbour is left out where another segment lies between it and the period."""
        found = {}
        for at, id_, first_ns, last_ns in spans:
            try:
                found[at] = self.segments.evidence(id_)
            except VerificationError:
                before = any(last_ns < s.first_ns <= from_ns <= s.last_ns for s in spans)
                if not (before or any(s.first_ns <= to_ns <= s.last_ns < first_ns for s in spans)):
                    raise
        return found


def _markers_of(evidence: Evidence) -> Evidence:
    anchors = replace(evidence.runs.anchors, frames=())
    return Evidence(replace(evidence.runs, anchors=anchors), evidence.policy)
