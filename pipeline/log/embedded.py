"""The embedded log: one SQLite file, for one machine."""

import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import accumulate
from pathlib import Path
from sqlite3 import Connection

from pipeline.events import limits
from pipeline.events.errors import InputError, StoreError
from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.log import blocks
from pipeline.log.blocks import BLOCK_BYTES
from pipeline.log.disk import MIB, Reserve, free_bytes
from pipeline.log.interface import (
    DEFAULT_PARTITIONS,
    READ_BYTES,
    Bounds,
    Entry,
    Log,
    Record,
    check_sizes,
)
from pipeline.log.locks import file_lock
from pipeline.log.sqlite import Database

_VERSION = 2
_ENTRIES = (
    """CREATE TABLE entries (
        topic TEXT, partition INTEGER, offset INTEGER, appended_ms INTEGER NOT NULL,
        position INTEGER NOT NULL, size INTEGER NOT NULL, checksum INTEGER,
        PRIMARY KEY (topic, partition, offset)) WITHOUT ROWID""",
    *blocks.SCHEMA,
)
_SCHEMA = (
    """CREATE TABLE partitions (
        topic TEXT, partition INTEGER, start INTEGER NOT NULL, end INTEGER NOT NULL,
        bytes INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (topic, partition)) WITHOUT ROWID""",
    *_ENTRIES,
)
# Version 1 kept each value in its row. The new name stops a process of that release at once.
_FROM_VERSION_1 = (
    "ALTER TABLE records RENAME TO unmoved",
    "ALTER TABLE partitions ADD bytes INTEGER NOT NULL DEFAULT 0",
    *_ENTRIES,
)
_PARTITION = "topic = ? AND partition = ?"
_STEP_BYTES = 8 * MIB
_STEP_RECORDS = 20_000

_Key = tuple[str, int]  # a topic's full name, and a partition


class EmbeddedLog(Log):
    """`partitions` of None takes the count that the log has, or the default for a new one."""

    def __init__(self, path: Path, namespace: str, partitions: int | None = None) -> None:
        self.namespace = namespace
        self._path = path
        self._reserve = Reserve(path.with_suffix(".reserve"))
        self._reserve.release_if_full()
        self._database = Database(
            path, _SCHEMA, _VERSION, durable=True, upgrades={1: _FROM_VERSION_1}
        )
        self._move_old_records()
        if not all(self.bounds(topic) for topic in Topic):
            self._create_missing_topics(partitions or DEFAULT_PARTITIONS)
        self.partitions = len(self.bounds(Topic.OBSERVATIONS))
        if partitions not in (None, self.partitions):
            self.close()
            raise InputError(
                f"{path} has {self.partitions} partitions, and the settings ask for {partitions}. "
                "The count is fixed: remove the setting, or use a new store."
            )

    def append(self, entries: Sequence[Entry]) -> list[int]:
        if not entries:
            return []
        check_sizes(entries)
        places: dict[_Key, list[int]] = defaultdict(list)
        for place, (topic, partition, _) in enumerate(entries):
            places[self._name(topic), partition].append(place)
        offsets = [0] * len(entries)
        with self._database.transaction() as db:
            now_ms = time.time_ns() // 1_000_000
            for key, mine in places.items():
                sql = f"UPDATE partitions SET end = end + ? WHERE {_PARTITION} RETURNING end"
                ((end,),) = db.execute(sql, (len(mine), *key)).fetchall()
                for offset, place in enumerate(mine, end - len(mine)):
                    offsets[place] = offset
                _put(db, key, [Record(offsets[at], now_ms, entries[at].value) for at in mine])
            size = self._check_room(db, entries)
        self._reserve.fit(size)
        return offsets

    def read(
        self, topic: Topic, partition: int, start: int, stop: int, max_bytes: int = READ_BYTES
    ) -> list[Record]:
        records = []
        with self._database.connection() as db:
            db.execute("BEGIN")
            rows = db.execute(
                "SELECT offset, appended_ms, position, size, checksum, "
                f"substr(data, position % {BLOCK_BYTES} + 1, size) FROM entries "
                f"LEFT JOIN blocks ON id = position / {BLOCK_BYTES} "
                f"WHERE {_PARTITION} AND offset >= ? AND offset < ? ORDER BY offset",
                (self._name(topic), partition, start, stop),
            )
            for offset, appended_ms, position, size, checksum, value in rows:
                if value is None or len(value) < size:
                    value = blocks.read(db, position, min(size, limits.RECORD_BYTES))
                if zlib.crc32(value) != checksum:
                    value = Damaged(value)
                    value.checksum = checksum
                records.append(Record(offset, appended_ms, value))
                if (max_bytes := max_bytes - size - 64) <= 0:
                    break
            rows.close()
        return records

    def bounds(self, topic: Topic) -> list[Bounds]:
        rows = self._database.query(
            "SELECT start, end FROM partitions WHERE topic = ? ORDER BY partition",
            (self._name(topic),),
        )
        return [Bounds(*row) for row in rows]

    def expire(self, topic: Topic, partition: int, before: int, keep: Collection[int] = ()) -> None:
        key = self._name(topic), partition
        self._reserve.release_if_full()
        start, end = self.bounds(topic)[partition]
        if start < (before := max(start, min(before, end))):
            with self._database.transaction() as db:
                sql = f"UPDATE partitions SET start = max(start, ?) WHERE {_PARTITION}"
                db.execute(sql, (before, *key))
        sql = f"SELECT offset FROM entries WHERE {_PARTITION} AND offset > ? AND offset < ? "
        sql += f"ORDER BY offset LIMIT {_STEP_RECORDS}"
        done, deleted = -1, False
        while rows := self._database.query(sql, (*key, done, before)):
            deleted |= self._delete(key, [offset for (offset,) in rows if offset not in keep])
            done = rows[-1][0]
        if deleted:
            self._shrink_file()

    def remove(self, topic: Topic, partition: int, offsets: Sequence[int]) -> None:
        self._delete((self._name(topic), partition), offsets)
        self._shrink_file()

    def rewrite(self, topic: Topic, partition: int, values: Mapping[int, bytes]) -> None:
        key, records = (self._name(topic), partition), []
        with self._database.transaction() as db:
            sql = f"SELECT appended_ms FROM entries WHERE {_PARTITION} AND offset = ?"
            for offset, value in values.items():
                found = db.execute(sql, (*key, offset)).fetchone()
                records.append(
                    Record(offset, found[0] if found else time.time_ns() // 10**6, value)
                )
            _drop(db, key, values, 2**63)
            _put(db, key, records)
        self._shrink_file()

    def lock(self, name: str) -> AbstractContextManager[None]:
        return file_lock(self._path.parent, f"{self.namespace}/{name}")

    def stored_bytes(self) -> dict[Topic, int]:
        sums = dict(self._database.query("SELECT topic, sum(bytes) FROM partitions GROUP BY topic"))
        return {topic: sums[self._name(topic)] for topic in Topic}

    def close(self) -> None:
        self._database.close()

    def _check_room(self, db: Connection, entries: Sequence[Entry]) -> int:
        """Refuse a write that would leave too little room to prune. Return the log's size."""
        size: int = db.execute("PRAGMA page_count").fetchone()[0] * self._database.page_bytes
        waiting = max(0, size - self._path.stat().st_size)  # still only in the write-ahead log
        # Sealing and packing may go on a little longer, since they make room.
        margin = MIB if entries[0].topic is Topic.OBSERVATIONS else MIB // 8
        needed = waiting + sum(len(entry.value) for entry in entries) + margin
        if free_bytes(self._path.parent) < needed:
            raise StoreError(
                f"Can't use {self._path}: the disk is full. Free some space, or run `trackseal "
                "prune`, then try again: nothing acknowledged is lost."
            )
        return size

    def _step_bytes(self) -> int:
        """What one transaction may change. It all passes through the write-ahead log."""
        return max(BLOCK_BYTES, min(_STEP_BYTES, free_bytes(self._path.parent) // 4))

    def _delete(self, key: _Key, offsets: Sequence[int]) -> bool:
        done = 0
        while done < len(offsets):
            step = self._step_bytes()
            with self._database.transaction() as db:
                done += _drop(db, key, offsets[done : done + _STEP_RECORDS], step)
            if step < _STEP_BYTES:
                with suppress(StoreError):  # the file may have to shrink further first
                    self._shrink_file()
        return bool(offsets)

    def _shrink_file(self) -> None:
        """Shrink the file, and empty the write-ahead log, which still holds deleted bytes."""
        while self._database.shrink(step := self._step_bytes()):
            if step < _STEP_BYTES:
                with suppress(StoreError):
                    self._database.empty_wal()
        self._database.empty_wal()
        self._reserve.fit(self._path.stat().st_size)

    def _move_old_records(self) -> None:
        """Finish the upgrade from version 1, in steps that need little room and may be cut off."""
        unmoved = "SELECT 1 FROM sqlite_schema WHERE name = 'unmoved'"
        while self._database.query(unmoved):
            with self._database.transaction() as db:
                if db.execute(unmoved).fetchone() and not _move(db, self._step_bytes() // 2):
                    db.execute("DROP TABLE unmoved")
            self._shrink_file()

    def _create_missing_topics(self, partitions: int) -> None:
        with self._database.transaction() as db:
            # Read under the write lock: another process may have just fixed the count.
            count = len(self.bounds(Topic.OBSERVATIONS)) or partitions
            db.executemany(
                "INSERT OR IGNORE INTO partitions (topic, partition, start, end) "
                "VALUES (?, ?, 0, 0)",
                [(self._name(t), p) for t in Topic for p in range(t.partitions(count))],
            )


def _stream(topic: str, partition: int) -> int:
    """Source leaves a partition at a time. All else shares one stream, and so wastes no room."""
    if topic.endswith(f".{Topic.OBSERVATIONS}"):
        return 1 + partition
    return 1 + limits.PARTITIONS + partition if topic.endswith(f".{Topic.PACKED}") else 0


def _put(db: Connection, key: _Key, records: Sequence[Record]) -> None:
    data = b"".join([record.value for record in records])
    first = blocks.append(db, _stream(*key), data)
    positions = accumulate((len(record.value) for record in records), initial=first)
    db.executemany(
        "INSERT INTO entries (topic, partition, offset, appended_ms, position, size, checksum) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        [
            (*key, offset, appended_ms, position, len(value), _checksum(value))
            for (offset, appended_ms, value), position in zip(records, positions, strict=False)
        ],
    )
    db.execute(f"UPDATE partitions SET bytes = bytes + ? WHERE {_PARTITION}", (len(data), *key))


def _checksum(value: bytes) -> int | None:
    return None if isinstance(value, Damaged) else zlib.crc32(value)


def _drop(db: Connection, key: _Key, offsets: Iterable[int], most_bytes: int) -> int:
    """Delete records until their blocks come to `most_bytes`. Return how many offsets it took."""
    sql = f"DELETE FROM entries WHERE {_PARTITION} AND offset = ? RETURNING position, size"
    extents, touched, count = [], set[int](), 0
    for offset in offsets:
        count += 1
        for position, size in db.execute(sql, (*key, offset)).fetchall():
            extents.append((position, min(size, limits.RECORD_BYTES)))
            touched.update(blocks.touched(*extents[-1]))
        if len(touched) * BLOCK_BYTES + 64 * count >= most_bytes:
            break
    blocks.wipe(db, extents)
    freed = sum(size for _, size in extents)
    db.execute(f"UPDATE partitions SET bytes = bytes - ? WHERE {_PARTITION}", (freed, *key))
    return count


def _move(db: Connection, most_bytes: int) -> bool:
    """Move the last records of version 1 into blocks. False if there are none."""
    found: dict[_Key, list[Record]] = defaultdict(list)
    rows = db.execute(
        "SELECT rowid, topic, partition, offset, appended_ms, CAST(value AS BLOB) FROM unmoved "
        "ORDER BY rowid DESC"
    )
    lowest = None
    for rowid, topic, partition, offset, appended_ms, value in rows:
        lowest = rowid
        found[topic, partition].append(Record(offset, appended_ms, value))
        if (most_bytes := most_bytes - len(value) - 64) <= 0:
            break
    rows.close()
    db.execute("DELETE FROM unmoved WHERE rowid >= ?", (lowest,))
    for key, records in found.items():
        _put(db, key, records[::-1])
    return bool(found)
