"""A ROS 2 bag in SQLite."""

import os
import shutil
import sqlite3
import tempfile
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
    size = path.stat().st_size
    with path.open("rb") as stream:
        page = int.from_bytes(stream.read(18)[16:], "big")
    if not (torn := size % (page if page > 1 else 65_536)):
        yield from _pages(path, scan)
        return
    # SQLite would fill the torn page with zeros, and give its messages as if they were whole.
    scan.warn(CUT)
    with tempfile.TemporaryDirectory(prefix="trackseal-") as folder:
        os.truncate(whole := shutil.copyfile(path, Path(folder) / "whole.db3"), size - torn)
        yield from _pages(whole, scan)


def _pages(path: Path, scan: Scan) -> Iterator[Message]:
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
            yield from _whole(database, topics, scan)
    except (sqlite3.Error, TypeError) as error:
        raise ValueError(f"SQLite can't read it ({error})") from None


def _whole(database: sqlite3.Connection, topics: dict[int, Topic], scan: Scan) -> Iterator[Message]:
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
