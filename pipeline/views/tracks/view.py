"""The track view: a SQLite projection of `segments`, kept up with the log on demand."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pipeline.events.envelope import Trust
from pipeline.events.errors import VerificationError
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Log
from pipeline.tracks.checkpoints import Chain, Epoch, Head
from pipeline.views.files import delete_other_files, open_view
from pipeline.views.search.annotations import annotations_read, follow_annotations
from pipeline.views.search.captions import Ranking
from pipeline.views.signers import Signers, holds_under
from pipeline.views.tracks import tables, tiles
from pipeline.views.tracks.reader import CheckedSegments, Tail, TrackReader
from pipeline.views.tracks.summaries import last_checkpoint


@dataclass
class _Follower:
    chain: Chain
    signers: Signers
    next_offset: int


class TrackView:
    """Its file is opened by the first `sync`, `sync_annotations` or `reader`.

    It is rebuilt if the log was replaced, or the keys change what would have counted in it.
    """

    def __init__(self, log: Log, trust: Callable[[], Trust], stem: Path) -> None:
        self.log = log
        self._lock = threading.RLock()
        self._current_trust = trust
        self._stem = self._path = stem
        self._number = 0
        self._trust: Trust | None = None

    def sync(self, partitions: Iterable[int] | None = None) -> None:
        """Take in the checkpoints and erasures that the log has gained."""
        with self._lock:
            self._open_if_needed()
            wanted = range(self.log.partitions) if partitions is None else list(partitions)
            bounds = self.log.bounds(Topic.SEGMENTS)
            if not all(self._still_holds(p, bounds[p].end) for p in wanted):
                self._open(self.segments.trust, anew=True)
            for partition in wanted:
                self._follow(partition, bounds[partition].end)

    def sync_annotations(self) -> None:
        with self._lock:
            self._open_if_needed()
            end = self.log.bounds(Topic.ANNOTATIONS)[0].end
            if annotations_read(self.database) > end:
                self._open(self.segments.trust, anew=True)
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
            tiles.drop_traces(db)
        self.database.vacuum()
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
        start = f"{self._stem.stem}-v{tables.VERSION}-"
        names = (path.stem.removeprefix(start) for path in self._stem.parent.glob(f"{start}*.db"))
        newest = max((int(name) for name in names if name.isdecimal()), default=0)
        number = max(newest, self._number + 1) if anew else newest
        path = self._stem.with_stem(f"{start}{number}")
        self.database = open_view(self._stem, path, tables.SCHEMA, tables.VERSION)
        self._path, self._number, self._trust = path, number, trust
        self._forget_caches(trust)
        self._followers: dict[int, _Follower] = {}
        self._tails: dict[int, Tail] = {}

    def _forget_caches(self, trust: Trust) -> None:
        self.segments = CheckedSegments(self.log, self.database, trust)
        self.ranking = Ranking(self.database)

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
            return False

    def _follow(self, partition: int, end: int) -> None:
        # Taken out until the end, so that after an error the chain starts from what was stored.
        follower = self._followers.pop(partition, None)
        if follower is None or follower.next_offset < end:
            head, cursor = self._stored(partition)
            if follower is None or follower.next_offset < cursor:
                trust = self.segments.trust
                chain = Chain(self.log.namespace, partition, trust, head)
                follower = _Follower(chain, Signers(trust, Topic.SEGMENTS, partition), cursor)
        erased = False
        for record in self.log.scan(Topic.SEGMENTS, partition, follower.next_offset, end):
            follower.signers.note(record)
            if (taken := follower.chain.take(record.value, record.offset)) is not None:
                with self.database.transaction() as db:
                    follower.signers.save(db)
                    if isinstance(taken, Epoch):
                        tables.add_epoch(db, taken, record.offset + 1)
                    else:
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
