"""The track view: a SQLite projection of `segments`, kept up with the log on demand."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.events.envelope import Domain, Trust
from pipeline.events.errors import NotFoundError, VerificationError
from pipeline.events.topics import Topic, partition_of
from pipeline.events.wire import Damaged
from pipeline.log.interface import Log, Record
from pipeline.log.source import Source
from pipeline.log.sqlite import Database, insert
from pipeline.tracks.checkpoints import Chain, Epoch, Erasure, Head, Repair
from pipeline.tracks.damage import Suspect, record_key, suspects
from pipeline.tracks.frames import FrameRules
from pipeline.views.files import delete_files, delete_other_files, open_view, soundness
from pipeline.views.search.annotations import annotations_read, follow_annotations
from pipeline.views.search.captions import Ranking
from pipeline.views.search.zones import TRANSFORMS, ZonesAt, follow_transforms
from pipeline.views.signers import Signers, holds_under
from pipeline.views.site import SiteView
from pipeline.views.tracks import damage, tables, tiles
from pipeline.views.tracks.damage import Hole
from pipeline.views.tracks.epochs import last_checkpoint, segments_in
from pipeline.views.tracks.reader import CheckedSegments, TrackReader
from pipeline.views.tracks.tail import Tail

# A view up to this size is written again after every erasure. A larger one waits for upkeep.
_SMALL_BYTES = 4 * 2**20
_NOT_A_ZONE = re.compile(b"caption|image|label|removal")


@dataclass
class _Follower:
    chain: Chain
    signers: Signers
    next_offset: int


class TrackView:
    """Its file is opened by the first `sync`, `sync_annotations` or `reader`.

    It is rebuilt if the log was replaced, if damage that it knows of was repaired, or if the keys
    change what would have counted in it. Its phases, and so its name, follow the frame rules.
    """

    def __init__(
        self, log: Log, trust: Callable[[], Trust], stem: Path, frames: FrameRules
    ) -> None:
        self.log = log
        self.site = SiteView(log)
        self._frames = frames
        self._lock = threading.RLock()
        self._current_trust = trust
        self._stem = self._path = stem
        self._prefix = f"{stem.stem}-v{tables.VERSION}{frames.tag}-"
        self._number = 0
        self._trust: Trust | None = None
        # What the file before knew of failed segments, which the log may no longer tell.
        self._whose: dict[bytes, Suspect] = {}
        self._zones_at: tuple[tuple[int, ...], ZonesAt] | None = None

    def sync(self, partitions: Iterable[int] | None = None) -> None:
        """Take in the checkpoints and erasures that the log has gained."""
        with self._lock:
            self._open_if_needed()
            wanted = range(self.log.partitions) if partitions is None else list(partitions)
            bounds, database = self.log.bounds(Topic.SEGMENTS), self.database
            if not all(self._still_holds(p, bounds[p].end) for p in wanted):
                self._open(self.segments.trust, anew=True)
            while not all(self._follow(p, bounds[p].end) for p in wanted):
                self._whose |= damage.periods_of_failed(self.database)
                self._open(self.segments.trust, anew=True)
            if self.database is not database:  # the caller may just have read them into the old one
                self.sync_annotations()

    def open(self) -> Database:
        """The view's file as it is, without taking in anything."""
        with self._lock:
            self._open_if_needed()
            return self.database

    def rebuild(self) -> None:
        """Start a new file, whatever state the present one is in."""
        with self._lock:
            self._number = self._newest()
            self._open(self._current_trust(), anew=True)
            self.sync()

    def renew_damaged(self) -> Iterator[Path | None]:
        """Check all this log's views. It yields None after each table, and each file it drops."""
        log_tag = self._stem.stem.rpartition("-")[2]
        for path in sorted(self._stem.parent.glob(f"*-{log_tag}-*.db")):
            for sound in soundness(path):
                if not sound:
                    break
                yield None
            else:
                continue
            if path.name.startswith(self._stem.stem):
                self.rebuild()
            else:
                delete_files(path)
            yield path

    def sync_annotations(self) -> None:
        with self._lock:
            self._open_if_needed()
            end = self.log.bounds(Topic.ANNOTATIONS)[0].end
            if annotations_read(self.database) > end:
                self._open(self.segments.trust, anew=True)
            start = annotations_read(self.database)
            for offset, _, value in self.log.scan(Topic.ANNOTATIONS, 0, start, end):
                if isinstance(value, Damaged) and not _NOT_A_ZONE.search(value[:20]):
                    why = f"Offset {offset} of annotations/0 is damaged."
                    damage.note_unread(self.database, record_key(Topic.ANNOTATIONS, 0, offset), why)
            with suppress(VerificationError):  # `require_zones` says so, where it matters
                follow_transforms(self.database, self.site.current().graph)
            if follow_annotations(self.log, self.database, end):
                self.drop_traces()

    def require_zones(self) -> None:
        """Raise if a damaged record, which has not been given up, may have moved a zone."""
        self.site.current()
        if why := self.doubt_of_annotations():
            raise VerificationError(f"Any zone may be out of date. {why} {damage.REMEDY}")

    def doubt_of_annotations(self) -> str | None:
        """Why a zone or a link may be out of date, if a damaged record is not given up yet."""
        if not damage.why_zones_are_in_doubt(self.database):
            return None
        self.sync([0])  # a repair may have given it up since
        self.sync_annotations()
        return damage.why_zones_are_in_doubt(self.database)

    def zones_at(self) -> ZonesAt | None:
        """The zones as they stand, or None while any may be out of date. Call it after `reader`."""
        with self._lock:
            end = tuple(self.log.bounds(topic)[0].end for topic in (Topic.ANNOTATIONS, Topic.SITE))
            if self._zones_at is None or self._zones_at[0] != end:
                self.sync_annotations()
                try:
                    self.require_zones()
                except VerificationError:
                    return None
                self._zones_at = end, ZonesAt(self.database)
            return self._zones_at[1]

    def head(self, partition: int) -> Head:
        """The partition's last checkpoint, as of the last `sync`."""
        with self._lock:
            follower = self._followers.get(partition)
            return follower.chain.head if follower else self._stored(partition)[0]

    def doubt(self, partition: int) -> str | None:
        """Why a record after the head was passed over, if one was."""
        follower = self._followers.get(partition)
        return follower.chain.refused[0].reason if follower and follower.chain.refused else None

    def reader(self, tracks: Iterable[str] | None = None, *, strict: bool = True) -> TrackReader:
        """The log as it stands, for questions about `tracks`.

        When `strict`, damage that could hide any rows of their partitions raises at once. Otherwise
        the reader raises for each track and period that is in doubt.
        """
        count = self.log.partitions
        wanted = range(count) if tracks is None else {partition_of(t, count) for t in tracks}
        before = None
        while True:
            reader, ends = self._reader(wanted)
            whole = [p for p, tail in reader.tails.items() if tail.advance(ends[p])]
            state = [tail.start for tail in reader.tails.values()], list(reader.holes)
            # Rows may have been packed, or an erasure may have landed, just behind what we read.
            if (len(whole) == len(wanted) and not reader.holes) or state == before:
                break
            before = state
        for partition, tail in reader.tails.items():
            if partition not in whole:
                why = f"Its raw records from offset {tail.start} on are missing."
                reader.holes.append(Hole(partition, Suspect(), why))
            for offset, value in tail.damaged:
                why = f"Offset {offset} of observations fails its checksum."
                reader.holes += [Hole(partition, s, why) for s in suspects(value, reader.has)]
        for hole in reader.holes:
            if strict and hole.is_everywhere:
                raise VerificationError(hole.message)
        return reader

    def drop_traces(self, older_than_s: float | None = None) -> None:
        """Leave nothing of deleted rows in the view's files.

        With `older_than_s`, only if some were deleted that long ago, since this writes every page.
        """
        with self._lock:
            if older_than_s is not None:
                sql = "SELECT 1 FROM partitions WHERE traces_ms <= ?"
                if not self.open().query(sql, ((time.time() - older_than_s) * 1000,)):
                    return
            with self.database.transaction() as db:
                tiles.drop_traces(db)
            self.database.vacuum()
            with self.database.transaction() as db:
                db.execute("UPDATE partitions SET traces_ms = NULL")
            delete_other_files(self._stem, self._path)
            self._forget_caches(self.segments.trust)

    def close(self) -> None:
        if self._trust is not None:
            self.database.close()

    def _open_if_needed(self) -> None:
        trust = self._current_trust()
        if trust is not self._trust or not self._path.exists():
            self._open(trust)
        if not holds_under(self.database, trust):
            self._open(trust, anew=True)

    def _open(self, trust: Trust, *, anew: bool = False) -> None:
        """Open the newest file. A rebuild takes a new name, since others may hold the old one."""
        number = max(self._newest(), self._number + 1) if anew else self._newest()
        path = self._stem.with_stem(f"{self._prefix}{number}")
        self.database = open_view(self._stem, path, (*tables.SCHEMA, TRANSFORMS), tables.VERSION)
        self._path, self._number, self._trust = path, number, trust
        self._forget_caches(trust)
        self._followers: dict[int, _Follower] = {}
        self._tails: dict[int, Tail] = {}

    def _newest(self) -> int:
        paths = self._stem.parent.glob(f"{self._prefix}*.db")
        names = (path.stem.removeprefix(self._prefix) for path in paths)
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def _forget_caches(self, trust: Trust) -> None:
        self.segments = CheckedSegments(self.log, self.database, trust, self._frames)
        self.ranking = Ranking(self.database)
        self._zones_at = None

    def _stored(self, partition: int) -> tuple[Head, int]:
        """The last checkpoint in the file, and the offset after it."""
        last = last_checkpoint(self.database, partition)
        return (Head(last.id, last.end), last.cursor) if last else (Head(), 0)

    def _still_holds(self, partition: int, end: int) -> bool:
        """False if the log was replaced, or restored from a backup, under the view."""
        if follower := self._followers.get(partition):
            return follower.next_offset <= end
        head, cursor = self._stored(partition)
        try:
            return not cursor or bool(self.segments.signed_at(partition, cursor - 1, head.id))
        except VerificationError:
            found = self.log.read(Topic.SEGMENTS, partition, cursor - 1, cursor)
            return any(isinstance(record.value, Damaged) for record in found)

    def _reader(self, wanted: Iterable[int]) -> tuple[TrackReader, list[int]]:
        """A reader whose tails have yet to advance to the given ends."""
        with self._lock:
            self.sync(wanted)
            self.segments.note_failed()
            holes = damage.holes(self.database, wanted)
            holes += [Hole(p, Suspect(), doubt) for p in wanted if (doubt := self.doubt(p))]
            ends = [bounds.end for bounds in self.log.bounds(Topic.OBSERVATIONS)]
            for partition in wanted:
                start = self.head(partition).end
                if partition not in self._tails or self._tails[partition].start != start:
                    self._tails[partition] = Tail(self.log, partition, start)
            tails = {partition: self._tails[partition] for partition in wanted}
            return TrackReader(
                self.log, self.database, self.segments, tails, holes, self.site
            ), ends

    def _follow(self, partition: int, end: int) -> bool:
        """False if the view must be rebuilt."""
        # Taken out until the end, so that after an error the chain starts from what was stored.
        follower = self._followers.pop(partition, None)
        if follower is not None and follower.next_offset >= end:
            self._followers[partition] = follower
            return True
        if tail := self._tails.get(partition):
            tail.sealed = {}
        head, cursor = self._stored(partition)
        if follower is None or follower.next_offset < cursor:
            trust = self.segments.trust
            chain = Chain(self.log.namespace, partition, trust, head)
            follower = _Follower(chain, Signers(trust, Topic.SEGMENTS, partition), cursor)
        dropped = urgent = False
        for record in self.log.scan(Topic.SEGMENTS, partition, follower.next_offset, end):
            if isinstance(record.value, Damaged) and self._was_applied(partition, record):
                continue
            follower.signers.note(record)
            if (taken := follower.chain.take(record.value, record.offset)) is None:
                continue
            if isinstance(taken, Repair) and self._predates(taken, record.offset):
                return False
            with self.database.transaction() as db:
                insert(db, "partitions", "IGNORE", partition=partition, began=end)
                follower.signers.save(db)
                if isinstance(taken, Epoch):
                    tables.add_epoch(db, taken, record)
                elif (gone := tables.apply(db, taken, record.offset)).segments:
                    sql = "UPDATE partitions SET traces_ms = coalesce(traces_ms, ?) "
                    db.execute(f"{sql} WHERE partition = ?", (time.time() * 1000, partition))
                    asked = isinstance(taken, Erasure) and taken.reason != "retention"
                    dropped, urgent = True, urgent or (gone.names and asked)
        self._examine(partition)
        follower.next_offset = max(follower.next_offset, end)
        self._followers[partition] = follower
        if urgent or (dropped and self._path.stat().st_size <= _SMALL_BYTES):
            self.drop_traces()
        elif dropped:
            self.database.empty_wal()
        return True

    def _was_applied(self, partition: int, record: Record) -> bool:
        """Whether a damaged record is an erasure or a repair that the view has gone past."""
        sql = "SELECT total(applied) FROM partitions WHERE partition = ?"
        last = self.database.query(sql, (partition,))[0][0] - 1
        tagged = Domain.ERASURE.tags(record.value) or Domain.REPAIR.tags(record.value)
        return bool(record.offset == last or (tagged and record.offset < last))

    def _predates(self, repair: Repair, offset: int) -> bool:
        """Whether the view lacks what the repair may have mended, or holds what it gave up."""
        sql = "SELECT 1 FROM partitions JOIN damage USING (partition) "
        sql += "WHERE partition = ? AND max(began, applied) <= ? AND (checked_ns IS NULL OR ?)"
        return bool(self.database.query(sql, (repair.partition, offset, bool(repair.lost))))

    def _examine(self, partition: int) -> None:
        """Learn from the source whose rows the missing segments held, so that others can answer."""
        for epoch, ids in damage.unexamined(self.database, partition).items():
            whose = {id_: [self._whose.get(id_, Suspect())] for id_ in ids}
            records = self.log.scan(Topic.OBSERVATIONS, partition, epoch.start, epoch.stop)
            for offset, _, value in records:
                if (key := record_key(Topic.OBSERVATIONS, partition, offset)) in whose:
                    whose[key] = suspects(value, damage.is_known(self.database))
            others = []
            for row in segments_in(self.database, partition, epoch):
                with suppress(VerificationError, NotFoundError):
                    others.append(self.segments.load(row.id))
            rebuilt = list(Source(self.log, partition).rebuild(epoch, ids, others))
            with self.database.transaction() as db:
                for segment in rebuilt:
                    if damage.narrow(db, segment.id, [Suspect(segment.track)], stops=False):
                        tables.add_segment(db, segment, epoch.start, tables.NOWHERE, 0)
                for key, found in whose.items():
                    damage.narrow(db, key, found, stops=True)
