"""The view's checkpoints and segments by their place in the log, as upkeep needs them."""

from collections.abc import Iterator
from typing import NamedTuple

from pipeline.log.sqlite import Database
from pipeline.tracks.checkpoints import Kind

_CHECKPOINT = "start, end, id, cursor, barrier_ns, appended_ms FROM checkpoints"
_SEGMENT = """id, epoch, track, first_offset, last_offset, origin, from_ns, to_ns, observations,
    iif(rows, coalesce(first_row_ns, from_ns), NULL) FROM segments"""
_PAGE = 1024


class CheckpointRow(NamedTuple):
    """`cursor` is the offset in `segments` after the checkpoint."""

    start: int
    end: int
    id: bytes
    cursor: int
    barrier_ns: int | None
    appended_ms: int

    @property
    def offsets(self) -> range:
        return range(self.start, self.end)


class SegmentRow(NamedTuple):
    """`origin` is the offset at which its rows were first stored.

    The period covers its changes of state too. `first_row_ns` is None if it has only those.
    """

    id: bytes
    epoch: int
    track: str
    first_offset: int
    last_offset: int
    origin: int
    from_ns: int
    to_ns: int
    observations: int
    first_row_ns: int | None

    @property
    def offsets(self) -> range:
        return range(self.first_offset, self.last_offset + 1)


def checkpoints_after(database: Database, partition: int, offset: int) -> Iterator[CheckpointRow]:
    """Those that cover `offset` or later ones, in order."""
    first = checkpoint_at(database, partition, offset)
    start = first.start if first else offset
    sql = f"SELECT {_CHECKPOINT} WHERE partition = ? AND start >= ? ORDER BY start LIMIT {_PAGE}"
    while rows := list(map(CheckpointRow._make, database.query(sql, (partition, start)))):
        yield from rows
        if len(rows) < _PAGE:
            return
        start = rows[-1].end


def checkpoint_at(database: Database, partition: int, offset: int) -> CheckpointRow | None:
    found = last_checkpoint(database, partition, offset + 1)
    return found if found and offset < found.end else None


def checkpoint_with(database: Database, partition: int, id_: bytes) -> CheckpointRow | None:
    sql = f"SELECT {_CHECKPOINT} WHERE partition = ? AND id = ?"
    return next(map(CheckpointRow._make, database.query(sql, (partition, id_))), None)


def last_checkpoint(
    database: Database, partition: int, before: int = 2**63 - 1
) -> CheckpointRow | None:
    """The last that starts before that offset."""
    sql = f"SELECT {_CHECKPOINT} WHERE partition = ? AND start < ? ORDER BY start DESC LIMIT 1"
    return next(map(CheckpointRow._make, database.query(sql, (partition, before))), None)


def records_of(database: Database, partition: int, checkpoint: CheckpointRow) -> range:
    """The offsets of `segments` that were written for an epoch."""
    before = last_checkpoint(database, partition, checkpoint.start)
    return range(before.cursor if before else 0, checkpoint.cursor)


def with_strays(database: Database, partition: int) -> list[CheckpointRow]:
    """Those among whose records there may be a second copy of any segment."""
    sql = f"SELECT {_CHECKPOINT} INDEXED BY checkpoints_with_strays WHERE partition = ? AND strays"
    return list(map(CheckpointRow._make, database.query(sql, (partition,))))


def segments_in(
    database: Database, partition: int, offsets: range, limit: int = -1
) -> list[SegmentRow]:
    """Those of the epochs that start at these offsets."""
    sql = f"SELECT {_SEGMENT} WHERE partition = ? AND epoch >= ? AND epoch < ? LIMIT ?"
    rows = database.query(sql, (partition, offsets.start, offsets.stop, limit))
    return list(map(SegmentRow._make, rows))


def live_segments(
    database: Database, track: str, from_ns: int, to_ns: int, first_offset: int
) -> list[bytes]:
    """The ids of the segments that hold a period's live rows, which lay from that offset on."""
    mine = "SELECT id, from_ns FROM segments WHERE track = ?1 AND NOT length(capture)"
    rows = database.query(
        f"{mine} AND last_offset >= ?4 AND to_ns BETWEEN ?2 AND ?3 UNION SELECT * FROM "
        f"({mine} AND to_ns > ?3 ORDER BY to_ns LIMIT 4) WHERE from_ns <= ?3 ORDER BY from_ns",
        (track, from_ns, to_ns, first_offset),
    )
    return [id_ for id_, _ in rows]


def segment_row(database: Database, id_: bytes) -> SegmentRow:
    return SegmentRow._make(database.query(f"SELECT {_SEGMENT} WHERE id = ?", (id_,))[0])


def last_before(
    database: Database, track: str, t_ns: int, excluded: list[bytes]
) -> SegmentRow | None:
    """Of the track's other segments that start before that time, the one that ends last."""
    mine = f"SELECT {_SEGMENT} WHERE track = ?1 AND observations AND"
    rows = database.query(f"{mine} to_ns >= ?2 AND from_ns < ?2", (track, t_ns))
    rows += database.query(f"{mine} to_ns < ?2 ORDER BY to_ns DESC LIMIT 1", (track, t_ns))
    others = (row for row in map(SegmentRow._make, rows) if row.id not in excluded)
    return max(others, key=lambda row: row.to_ns, default=None)


def with_root(database: Database, of: SegmentRow, root: bytes) -> SegmentRow | None:
    """A later segment of the same track and period that has this `content_key`."""
    rows = database.query(
        f"SELECT {_SEGMENT} WHERE track = ? AND to_ns BETWEEN ? AND ? AND first_offset > ? "
        "AND root = substr(?, 1, length(root))",
        (of.track, of.from_ns, of.to_ns, of.last_offset, root),
    )
    return next(map(SegmentRow._make, rows), None)


def has_source(database: Database, id_: bytes, start: int) -> bool:
    """Whether a segment's source should be in the log, which is pruned below `start`."""
    sql = "SELECT 1 FROM segments WHERE id = ?1 AND origin >= ?2 "
    sql += "AND NOT EXISTS (SELECT 1 FROM erased WHERE id = ?1)"
    return bool(database.query(sql, (id_, start)))


def written_again(database: Database, partition: int, before: int) -> list[SegmentRow]:
    """Those from the offset `before` on that hold rows which a `forget` kept of earlier ones."""
    rows = database.query(
        f"SELECT {_SEGMENT} INDEXED BY segments_written_again WHERE partition = ?1 "
        "AND origin < first_offset AND origin < ?2 AND first_offset >= ?2",
        (partition, before),
    )
    return list(map(SegmentRow._make, rows))


def all_written_again(database: Database, partition: int) -> list[SegmentRow]:
    sql = f"SELECT {_SEGMENT} WHERE partition = ? AND origin < first_offset"
    return list(map(SegmentRow._make, database.query(sql, (partition,))))


def erased_ids(database: Database, partition: int) -> set[bytes]:
    sql = "SELECT id FROM erased WHERE partition = ? AND lost IS NULL"
    return {id_ for (id_,) in database.query(sql, (partition,))}


def to_remove(database: Database) -> dict[int, dict[int, set[bytes]]]:
    """The erased and lost segments that may still be in the log, by partition and epoch."""
    found: dict[int, dict[int, set[bytes]]] = {}
    sql = "SELECT partition, epoch, id FROM erased INDEXED BY erased_to_remove WHERE epoch NOT NULL"
    for partition, epoch, id_ in database.query(sql):
        found.setdefault(partition, {}).setdefault(epoch, set()).add(id_)
    return found


def mark_removed(database: Database, ids: set[bytes]) -> None:
    with database.transaction() as db:
        db.executemany("UPDATE erased SET epoch = NULL WHERE id = ?", [(id_,) for id_ in ids])


def is_gone(database: Database, key: bytes) -> bool:
    """Whether it was erased or given up. A segment that lost only its source is not."""
    sql = f"SELECT 1 FROM erased WHERE id = ? AND lost IS NOT {Kind.SOURCE}"
    return bool(database.query(sql, (key,)))
