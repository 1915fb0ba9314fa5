"""A ROS 2 bag in SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from replay.readers.ros.storage import CUT, Message, Scan, Topic

MAGIC = b"SQLite format 3\0"
_TABLES = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name IN ('topics', 'messages')"
_TOPICS = "SELECT id, name || '', type || '', serialization_format || '' FROM topics"
_MESSAGES = """
    SELECT rowid, topic_id, CAST(data AS BLOB)
    FROM messages NOT INDEXED WHERE topic_id IN ({}) ORDER BY rowid
"""


def messages(path: Path, scan: Scan) -> Iterator[Message]:
    """Raises ValueError if the database is not a bag."""
    # A killed recorder leaves its last messages in the write-ahead log, which `immutable` ignores.
    logged = path.with_name(f"{path.name}-wal").exists()
    address = f"{path.resolve().as_uri()}?mode=ro&immutable={int(not logged)}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            # Without this, SQLite refuses every page of a file that is shorter than it should be.
            database.execute("PRAGMA writable_schema = ON")
            if len(database.execute(_TABLES).fetchall()) != 2:
                raise ValueError("it is an SQLite database with no `topics` and `messages` tables")
            known = {
                int(key): Topic.of(*map(str, rest)) for key, *rest in database.execute(_TOPICS)
            }
            topics = {key: topic for key, topic in known.items() if scan.wanted(topic)}
            yield from _whole(database, topics, scan, path.stat().st_size)
    except (sqlite3.Error, TypeError) as error:
        raise ValueError(f"SQLite can't read it ({error})") from None


def _whole(
    database: sqlite3.Connection, topics: dict[int, Topic], scan: Scan, size: int
) -> Iterator[Message]:
    (page,) = database.execute("PRAGMA page_size").fetchone()
    if size % page:
        scan.warn(CUT)
    try:
        (last,) = database.execute("SELECT max(rowid) FROM messages").fetchone()
    except sqlite3.DatabaseError:
        last = None
    try:
        query = _MESSAGES.format(",".join(map(str, topics)))
        for row, key, data in database.execute(query):
            if last and row % 1024 == 0:
                scan.progress(row / last)
            if key in topics:
                yield Message(topics[key], data or b"")
    except sqlite3.DatabaseError:
        scan.warn(CUT)
