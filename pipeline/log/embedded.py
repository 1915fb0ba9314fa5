"""The embedded log: one SQLite file, for one machine."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.events.errors import InputError
from pipeline.events.topics import Topic
from pipeline.log.interface import (
    DEFAULT_PARTITIONS,
    READ_BYTES,
    Bounds,
    Entry,
    Log,
    Record,
    check_sizes,
)
from pipeline.log.sqlite import Database

_SCHEMA = (
    """CREATE TABLE partitions (
        topic TEXT, partition INTEGER, start INTEGER NOT NULL, end INTEGER NOT NULL,
        PRIMARY KEY (topic, partition)) WITHOUT ROWID""",
    """CREATE TABLE records (
        topic TEXT NOT NULL, partition INTEGER NOT NULL, offset INTEGER NOT NULL,
        appended_ms INTEGER NOT NULL, value BLOB NOT NULL, UNIQUE (topic, partition, offset))""",
)
_PARTITION = "topic = ? AND partition = ?"


class EmbeddedLog(Log):
    """`partitions` of None takes the count that the log has, or the default for a new one."""

    def __init__(self, path: Path, namespace: str, partitions: int | None = None) -> None:
        self.namespace = namespace
        self._database = Database(path, _SCHEMA, 1, durable=True)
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
        offsets = []
        with self._database.transaction() as connection:
            now_ms = time.time_ns() // 1_000_000
            for topic, partition, value in entries:
                key = self._name(topic), partition
                connection.execute(f"UPDATE partitions SET end = end + 1 WHERE {_PARTITION}", key)
                found = connection.execute(f"SELECT end FROM partitions WHERE {_PARTITION}", key)
                offsets.append(found.fetchone()[0] - 1)
                row = *key, offsets[-1], now_ms, value
                connection.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)
        return offsets

    def read(
        self, topic: Topic, partition: int, start: int, stop: int, max_bytes: int = READ_BYTES
    ) -> list[Record]:
        records = []
        with self._database.connection() as connection:
            rows = connection.execute(
                "SELECT offset, appended_ms, CAST(value AS BLOB) FROM records "
                f"WHERE {_PARTITION} AND offset >= ? AND offset < ? ORDER BY offset",
                (self._name(topic), partition, start, stop),
            )
            for row in rows:
                records.append(Record(*row))
                if (max_bytes := max_bytes - len(row[2]) - 64) <= 0:
                    break
            rows.close()
        return records

    def bounds(self, topic: Topic) -> list[Bounds]:
        rows = self._database.query(
            "SELECT start, end FROM partitions WHERE topic = ? ORDER BY partition",
            (self._name(topic),),
        )
        return [Bounds(*row) for row in rows]

    def expire(self, topic: Topic, partition: int, before: int) -> None:
        key = self._name(topic), partition
        with self._database.transaction() as connection:
            connection.execute(
                f"UPDATE partitions SET start = max(start, min(end, ?)) WHERE {_PARTITION}",
                (before, *key),
            )
            connection.execute(
                f"DELETE FROM records WHERE {_PARTITION} AND offset < ?", (*key, before)
            )
        self._database.scrub()

    def remove(self, topic: Topic, partition: int, offsets: Sequence[int]) -> None:
        with self._database.transaction() as connection:
            connection.executemany(
                f"DELETE FROM records WHERE {_PARTITION} AND offset = ?",
                [(self._name(topic), partition, offset) for offset in offsets],
            )
        self._database.scrub()

    def rewrite(self, topic: Topic, partition: int, values: Mapping[int, bytes]) -> bool:
        with self._database.transaction() as connection:
            connection.executemany(
                f"UPDATE records SET value = ? WHERE {_PARTITION} AND offset = ?",
                [(value, self._name(topic), partition, at) for at, value in values.items()],
            )
        self._database.scrub()
        return True

    def repack(self) -> None:
        self._database.scrub(repack=True)

    def close(self) -> None:
        self._database.close()

    def _create_missing_topics(self, partitions: int) -> None:
        with self._database.transaction() as connection:
            # Read under the write lock: another process may have just fixed the count.
            count = len(self.bounds(Topic.OBSERVATIONS)) or partitions
            connection.executemany(
                "INSERT OR IGNORE INTO partitions VALUES (?, ?, 0, 0)",
                [(self._name(t), p) for t in Topic for p in range(t.partitions(count))],
            )
