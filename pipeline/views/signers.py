"""Whose signatures a view has counted and refused, so that it can outlive a change of keys.

A key counts in a partition up to some offset. A view is right under any keys that put that offset
after all that it counted, and not after the first record that it refused.
"""

from contextlib import suppress
from sqlite3 import Connection

from pipeline.events.envelope import Envelope, Trust
from pipeline.events.errors import FormatError
from pipeline.events.topics import Topic
from pipeline.log.interface import Record
from pipeline.log.sqlite import Database

SIGNERS = """CREATE TABLE signers (
    key_id BLOB, topic TEXT, partition INTEGER, last_counted INTEGER, first_refused INTEGER,
    PRIMARY KEY (key_id, topic, partition)) WITHOUT ROWID"""
_NEVER = 2**63 - 1


class Signers:
    """Collects the signers of one partition's records, until they are saved with their effect."""

    def __init__(self, trust: Trust, topic: Topic, partition: int) -> None:
        self._trust, self._topic, self._partition = trust, topic, partition
        self._seen: dict[bytes, tuple[int, int]] = {}

    def note(self, record: Record) -> None:
        with suppress(FormatError):
            key = Envelope.decode(record.value).key_id
            counted, refused = self._seen.get(key, (-1, _NEVER))
            if record.offset < _counts_below(self._trust, key, self._topic, self._partition):
                self._seen[key] = record.offset, refused
            else:
                self._seen[key] = counted, min(refused, record.offset)

    def save(self, db: Connection) -> None:
        db.executemany(
            "INSERT INTO signers VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET "
            "last_counted = max(last_counted, ?4), first_refused = min(first_refused, ?5)",
            [(key, self._topic, self._partition, *seen) for key, seen in self._seen.items()],
        )
        self._seen = {}


def holds_under(database: Database, trust: Trust) -> bool:
    """Whether `trust` would count and refuse the same records as the view did."""
    rows = database.query(
        "SELECT key_id, topic, partition, last_counted, first_refused FROM signers"
    )
    return all(
        counted < _counts_below(trust, key, topic, partition) <= refused
        for key, topic, partition, counted, refused in rows
    )


def _counts_below(trust: Trust, key: bytes, topic: str, partition: int) -> int:
    if key not in trust.keys:
        return 0
    return retired.end(topic, partition) if (retired := trust.retired.get(key)) else _NEVER
