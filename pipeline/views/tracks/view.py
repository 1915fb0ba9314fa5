"""The track view: a SQLite projection of `segments`, kept up with the log on demand."""

import hashlib
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pipeline.events.envelope import Trust
from pipeline.events.errors import VerificationError
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Log
from pipeline.log.sqlite import Database
from pipeline.tracks.checkpoints import Chain, Epoch, Erasure, Head
from pipeline.views.search.annotations import annotations_read, follow_annotations
from pipeline.views.search.captions import Ranking
from pipeline.views.tracks import tables
from pipeline.views.tracks.reader import CheckedSegments, Tail, TrackReader
from pipeline.views.tracks.summaries import last_checkpoint


@dataclass
class _Follower:
    chain: Chain
    next_offset: int


class TrackView:
    """What counts depends on whose keys are trusted, so each set of keys has a file of its own.

    The file is opened by the first `sync`, `sync_annotations` or `reader`.
    """

    def __init__(self, log: Log, trust: Callable[[], Trust], stem: Path) -> None:
        self.log = log
        self._lock = threading.RLock()
        self._current_trust = trust
        self._stem = self._path = stem
        self._trust: Trust | None = None

    def sync(self, partitions: Iterable[int] | None = None) -> None:
        """Take in the checkpoints and erasures that the log has gained."""
        with self._lock:
            self._open_if_needed()
            wanted = range(self.log.partitions) if partitions is None else list(partitions)
            bounds = self.log.bounds(Topic.SEGMENTS)
            if not all(self._still_holds(p, bounds[p].end) for p in wanted):
                self._open(anew=True)
            for partition in wanted:
                self._follow(partition, bounds[partition].end)

    def sync_annotations(self) -> None:
        with self._lock:
            self._open_if_needed()
            end = self.log.bounds(Topic.ANNOTATIONS)[0].end
            if annotations_read(self.database) > end:
                self._open(anew=True)
            if follow_annotations(self.log, self.database, end):
                self.drop_traces()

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

        A damaged segment can't say whose it was, so when `strict` it stops its whole partition.
        """
        count = self.log.partitions
        wanted = range(count) if tracks is None else {partition_of(t, count) for t in tracks}
        with self._lock:
            self.sync(wanted)
            if strict and self._damage(wanted):
                self.sync(wanted)  # an erasure may have landed just behind what we read
                if damage := self._damage(wanted):
                    raise VerificationError(damage)
            bounds = self.log.bounds(Topic.OBSERVATIONS)
            for partition in wanted:
                start = self.head(partition).end
                if partition not in self._tails or self._tails[partition].start != start:
                    self._tails[partition] = Tail(self.log, partition, start)
            tails = {partition: self._tails[partition] for partition in wanted}
            reader = TrackReader(self.log, self.database, self.segments, tails)
        for partition, tail in tails.items():
            tail.advance(bounds[partition].end)
        return reader

    def drop_traces(self) -> None:
        """Leave nothing of deleted rows in the view's files."""
        with self.database.transaction() as db:
            tables.drop_traces(db)
        self.database.scrub(repack=True)
        self._delete_files(keep=self._path.name)
        self._forget_caches()

    def close(self) -> None:
        if self._trust is not None:
            self.database.close()

    def _open_if_needed(self) -> None:
        if (trust := self._current_trust()) is not self._trust or not self._path.exists():
            keys = repr((tables.VERSION, sorted(trust.keys), sorted(trust.retired.items())))
            name = f"{self._stem.stem}-{hashlib.sha256(keys.encode()).hexdigest()[:8]}"
            self._path, self._trust = self._stem.with_stem(name), trust
            try:
                self._open()
            except BaseException:
                self._trust = None
                raise

    def _open(self, *, anew: bool = False) -> None:
        self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if anew or not self._path.exists():
            self._delete_files(keep=None if anew else self._path.name)
        self.database = Database(self._path, tables.SCHEMA, tables.VERSION, durable=False)
        self._forget_caches()
        self._followers: dict[int, _Follower] = {}
        self._tails: dict[int, Tail] = {}

    def _forget_caches(self) -> None:
        assert self._trust is not None
        self.segments = CheckedSegments(self.database, self._trust)
        self.ranking = Ranking(self.database)

    def _delete_files(self, keep: str | None) -> None:
        for path in self._path.parent.glob(f"{self._stem.stem}-*"):
            if not (keep and path.name.startswith(keep)):
                path.unlink(missing_ok=True)

    def _stored(self, partition: int) -> tuple[Head, int, bytes]:
        last = last_checkpoint(self.database, partition)
        return (Head(last.id, last.end), last.cursor, last.envelope) if last else (Head(), 0, b"")

    def _still_holds(self, partition: int, end: int) -> bool:
        """False if the log was replaced, or restored from a backup, under the view."""
        if follower := self._followers.get(partition):
            return follower.next_offset <= end
        _, cursor, envelope = self._stored(partition)
        found = self.log.read(Topic.SEGMENTS, partition, cursor - 1, cursor) if cursor else []
        return not cursor or [record.value for record in found] == [envelope]

    def _follow(self, partition: int, end: int) -> None:
        # Taken out until the end, so that after an error the chain starts from what was stored.
        follower = self._followers.pop(partition, None)
        if follower is None or follower.next_offset < end:
            head, cursor, _ = self._stored(partition)
            if follower is None or follower.next_offset < cursor:
                follower = _Follower(
                    Chain(self.log.namespace, partition, self.segments.trust, head), cursor
                )
        erased = False
        for record in self.log.scan(Topic.SEGMENTS, partition, follower.next_offset, end):
            taken = follower.chain.take(record.value, record.offset)
            if isinstance(taken, Epoch):
                with self.database.transaction() as db:
                    tables.add_epoch(db, taken, record.offset + 1)
            elif isinstance(taken, Erasure):
                with self.database.transaction() as db:
                    erased |= tables.erase(db, taken)
        follower.next_offset = max(follower.next_offset, end)
        self._followers[partition] = follower
        if erased:
            self.drop_traces()

    def _damage(self, partitions: Iterable[int]) -> str | None:
        sql = "SELECT partition, min(reason) FROM missing GROUP BY partition"
        missing = dict(self.database.query(sql))
        for partition in partitions:
            if reason := missing.get(partition) or self.doubt(partition):
                return (
                    f"Partition {partition} holds a record that fails, so its tracks give no "
                    f"position. {reason} `trackseal verify` tells more."
                )
        return None
