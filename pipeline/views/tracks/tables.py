"""The track view's tables, and how checkpoints, erasures and repairs change them.

A change to the tables needs only a new VERSION: the view is then rebuilt.
"""

from collections.abc import Iterable, Iterator
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from pipeline.events.errors import VerificationError
from pipeline.log.interface import Record
from pipeline.log.sqlite import insert
from pipeline.tracks.checkpoints import Epoch, Erasure, Kind, Repair
from pipeline.tracks.damage import Fault, Suspect
from pipeline.tracks.segment import Segment, content_key
from pipeline.tracks.verify import listed_segment, why_missing
from pipeline.views.search import images, links
from pipeline.views.signers import SIGNERS
from pipeline.views.tracks import damage, tiles

VERSION = 6
SUMMED = ("observations", "anchors", "dense_bytes", "bytes", "incompressible")
# The place of a segment that is known only from its source.
NOWHERE = -1
_ROOT_BYTES = 8

SCHEMA = (
    SIGNERS,
    # `began` is the end of `segments` when the view was made, and `applied` the offset after the
    # last erasure or repair. `traces_ms` is set while the file may hold parts of deleted rows.
    """CREATE TABLE partitions (
        partition INTEGER PRIMARY KEY, began INTEGER, applied INTEGER DEFAULT 0, traces_ms INTEGER,
        erased INTEGER DEFAULT 0, lost INTEGER DEFAULT 0, checkpoint_bytes INTEGER DEFAULT 0)""",
    # `cursor` is the offset in `segments` after the checkpoint. See `Epoch` for `strays`.
    """CREATE TABLE checkpoints (
        partition INTEGER, start INTEGER, end INTEGER, id BLOB, cursor INTEGER, barrier_ns INTEGER,
        bytes INTEGER, strays INTEGER, appended_ms INTEGER, segment_bytes INTEGER,
        dense_bytes INTEGER, PRIMARY KEY (partition, start)) WITHOUT ROWID""",
    "CREATE INDEX checkpoints_with_strays ON checkpoints (partition) WHERE strays",
    # `epoch` is the start of the checkpoint that lists the segment, and `offset` its own place.
    # `origin` is where its rows were first stored, and `root` the start of its `content_key`.
    # The period is that of its rows and changes. With both, `*_row_ns` is that of its rows.
    """CREATE TABLE segments (
        id BLOB UNIQUE, partition INTEGER, epoch INTEGER, offset INTEGER, first_offset INTEGER,
        last_offset INTEGER, origin INTEGER, root BLOB, track TEXT, capture BLOB, rows INTEGER,
        observations INTEGER, anchors INTEGER, from_ns INTEGER, to_ns INTEGER, dense_bytes INTEGER,
        bytes INTEGER, incompressible INTEGER, first_row_ns INTEGER, last_row_ns INTEGER)""",
    "CREATE INDEX segments_by_track ON segments (track, to_ns)",
    "CREATE INDEX segments_by_epoch ON segments (partition, epoch)",
    "CREATE INDEX segments_by_capture ON segments (capture)",
    "CREATE INDEX segments_written_again ON segments (partition) WHERE origin < first_offset",
    # Rows that an erasure kept, until their new segment comes.
    "CREATE TABLE origins (root BLOB PRIMARY KEY, origin INTEGER) WITHOUT ROWID",
    f"CREATE TABLE totals (track TEXT PRIMARY KEY, segments, {', '.join(SUMMED)}) WITHOUT ROWID",
    f"""CREATE TRIGGER segment_added AFTER INSERT ON segments BEGIN
        INSERT INTO totals VALUES (new.track, 1, {", ".join(f"new.{c}" for c in SUMMED)})
        ON CONFLICT DO UPDATE SET segments = segments + 1,
        {", ".join(f"{c} = {c} + new.{c}" for c in SUMMED)}; END""",
    f"""CREATE TRIGGER segment_removed AFTER DELETE ON segments BEGIN
        UPDATE totals SET segments = segments - 1,
        {", ".join(f"{c} = {c} - old.{c}" for c in SUMMED)} WHERE track = old.track;
        DELETE FROM totals WHERE track = old.track AND NOT segments; END""",
    # A segment's period in one frame; its `lost` markers are in LOST_FRAME, and its changes in
    # STATE_FRAME. Spans of one level are about equally long, so those that cover a time start
    # within a known distance of it.
    """CREATE TABLE spans (
        track TEXT, frame TEXT, level INTEGER, first_ns INTEGER, last_offset INTEGER,
        last_ns INTEGER, id BLOB, observations INTEGER, anchors INTEGER,
        PRIMARY KEY (track, frame, level, first_ns, last_offset)) WITHOUT ROWID""",
    "CREATE INDEX spans_by_first ON spans (track, frame, first_ns)",
    "CREATE INDEX spans_by_last ON spans (track, frame, last_ns)",
    "CREATE TABLE levels (level INTEGER PRIMARY KEY, width_ns INTEGER)",
    "INSERT INTO levels VALUES " + ", ".join(f"({n}, {min(16**n, 2**63) - 1})" for n in range(17)),
    "CREATE TABLE frames (track TEXT, frame TEXT, PRIMARY KEY (track, frame)) WITHOUT ROWID",
    # Also what was given up, with its `Kind`. `epoch` is set until its records have been removed.
    """CREATE TABLE erased (
        id BLOB PRIMARY KEY, partition INTEGER, epoch INTEGER, lost INTEGER) WITHOUT ROWID""",
    "CREATE INDEX erased_to_remove ON erased (partition, epoch) WHERE epoch IS NOT NULL",
    *damage.SCHEMA,
    *tiles.SCHEMA,
    *images.SCHEMA,
    *links.SCHEMA,
)
# No real frame has these names, and all sort after them.
LOST_FRAME = ""
STATE_FRAME = "\x01"


class FrameSpan(NamedTuple):
    frame: str
    first_ns: int
    last_ns: int
    observations: int
    anchors: int = 0


def spans_of(segment: Segment) -> Iterator[FrameSpan]:
    runs, anchors = segment.runs, segment.runs.anchors
    if times := [change.t_ns for change in segment.changes]:
        yield FrameSpan(STATE_FRAME, min(times), max(times), 0)
    if len(runs.lost_ns):
        yield FrameSpan(LOST_FRAME, int(runs.lost_ns[0]), int(runs.lost_ns[-1]), 0)
    run_frames = anchors.frame[runs.starts]
    for code, frame in enumerate(anchors.frames):
        if len(t_ns := anchors.t_ns[anchors.frame == code]):
            observations = int(np.sum(runs.observations[run_frames == code]))
            yield FrameSpan(frame, int(t_ns.min()), int(t_ns.max()), observations, len(t_ns))


def add_epoch(db: Connection, epoch: Epoch, record: Record) -> None:
    checkpoint, id_ = epoch.checkpoint, epoch.envelope.id
    partition, size = checkpoint.partition, len(record.value)
    row = {"partition": partition, "start": checkpoint.start, "end": checkpoint.end, "id": id_}
    row |= {"cursor": record.offset + 1, "barrier_ns": checkpoint.barrier_ns, "bytes": size}
    row |= {"strays": epoch.strays, "appended_ms": record.appended_ms}
    if not insert(db, "checkpoints", "IGNORE", **row).rowcount:
        return  # another process got here first
    _count(db, partition, "checkpoint_bytes", size)
    if epoch.gap:
        causes = [refused.reason for refused in epoch.refused[:1]]
        why = " ".join([f"No checkpoint ends at offset {checkpoint.start}.", *causes])
        damage.add_fault(db, Fault(Kind.CHECKPOINT, id_, partition, why, epoch.gap), Suspect())
    for segment_id in checkpoint.segments:
        sql = f"UPDATE erased SET epoch = ? WHERE id = ? AND lost IS NOT {Kind.SOURCE}"
        if db.execute(sql, (checkpoint.start, segment_id)).rowcount:
            continue  # its checkpoint was written again, after the erasure
        try:
            if (envelope := epoch.segments.get(segment_id)) is None:
                raise VerificationError(why_missing(segment_id, epoch.refused))
            place = epoch.offsets[segment_id], len(envelope.encode())
            add_segment(db, listed_segment(envelope, checkpoint), checkpoint.start, *place)
        except VerificationError as error:
            why = f"Segment {segment_id.hex()[:12]}: {error}"
            fault = Fault(Kind.SEGMENT, segment_id, partition, why, checkpoint.offsets)
            db.execute("DELETE FROM damage WHERE key = ?", (segment_id,))
            damage.add_fault(db, fault, Suspect())
    db.execute(
        "UPDATE checkpoints SET (segment_bytes, dense_bytes) = (SELECT total(bytes), "
        "total(dense_bytes) FROM segments WHERE partition = ?1 AND epoch = ?2) "
        "WHERE partition = ?1 AND start = ?2",
        (partition, checkpoint.start),
    )


def add_segment(
    db: Connection, segment: Segment, epoch: int, offset: int | None, size: int
) -> None:
    source, track = segment.receipt, segment.track
    root = content_key(source.root, segment.changes)[:_ROOT_BYTES]
    from_ns, to_ns = segment.period
    first_row_ns, last_row_ns = (
        segment.runs.period if segment.changes and source.count else (None, None)
    )
    kept = db.execute("DELETE FROM origins WHERE root = ? RETURNING origin", (root,)).fetchall()
    insert(
        db,
        "segments",
        "IGNORE",
        id=segment.id,
        partition=source.partition,
        epoch=epoch,
        offset=offset,
        first_offset=source.first_offset,
        last_offset=source.last_offset,
        origin=kept[0][0] if kept else source.first_offset,
        root=root,
        track=track,
        capture=segment.capture,
        rows=source.count,
        observations=segment.observations,
        anchors=len(segment.runs.anchors),
        from_ns=from_ns,
        to_ns=to_ns,
        dense_bytes=segment.dense_bytes,
        bytes=size,
        incompressible=segment.incompressible,
        first_row_ns=first_row_ns,
        last_row_ns=last_row_ns,
    )
    for span in spans_of(segment):
        level = ((span.last_ns - span.first_ns).bit_length() + 3) // 4
        key = {"track": track, "level": level, "last_offset": source.last_offset, "id": segment.id}
        insert(db, "spans", "IGNORE", **key, **span._asdict())
        insert(db, "frames", "IGNORE", track=track, frame=span.frame)
    if source.count:
        tiles.segment_added(db, track, segment.runs)


class Dropped(NamedTuple):
    """Whether any segment left the view, and whether the name of a track or frame did."""

    segments: bool = False
    names: bool = False


def apply(db: Connection, item: Erasure | Repair, offset: int) -> Dropped:
    """Drop what an erasure or a loss names, and all that was derived from it."""
    sql = "UPDATE partitions SET applied = ?1 + 1 WHERE partition = ?2 AND applied <= ?1"
    if not db.execute(sql, (offset, item.partition)).rowcount:
        return Dropped()
    if isinstance(item, Repair):
        damage.drop_checked(db, item)
        return _drop(db, item.partition, item.lost)
    for root, origin, since in item.kept:
        if not db.execute(
            "UPDATE segments SET origin = ? WHERE partition = ? AND epoch >= ? AND root = ?",
            (origin, item.partition, since, root[:_ROOT_BYTES]),
        ).rowcount:
            insert(db, "origins", "REPLACE", root=root[:_ROOT_BYTES], origin=origin)
    return _drop(db, item.partition, ((None, id_) for id_ in item.segments))


def _drop(db: Connection, partition: int, keys: Iterable[tuple[Kind | None, bytes]]) -> Dropped:
    """A kind of None is an erased segment."""
    periods = []
    for kind, key in keys:
        epochs = db.execute("DELETE FROM damage WHERE key = ? RETURNING start", (key,)).fetchall()
        if kind not in (None, Kind.SEGMENT):
            insert(db, "erased", "IGNORE", id=key, partition=partition, lost=kind)
            continue
        sql = "DELETE FROM segments WHERE id = ? RETURNING epoch, track, from_ns, to_ns"
        for epoch, *period in db.execute(sql, (key,)).fetchall():
            epochs.append((epoch,))
            periods.append(period)
            db.execute(
                "DELETE FROM spans INDEXED BY spans_by_first WHERE track = ?1 AND frame IN (SELECT "
                "frame FROM frames WHERE track = ?1) AND first_ns BETWEEN ?2 AND ?3 AND id = ?4",
                (*period, key),
            )
        if epochs:
            insert(
                db, "erased", "REPLACE", id=key, partition=partition, epoch=epochs[-1][0], lost=kind
            )
            _count(db, partition, "erased" if kind is None else "lost", 1)
        else:
            insert(db, "erased", "IGNORE", id=key, partition=partition, lost=kind)
    names = 0
    for track in {track for track, _, _ in periods}:
        sql = "DELETE FROM frames WHERE track = ?1 AND NOT EXISTS "
        sql += "(SELECT 1 FROM spans WHERE track = ?1 AND frame = frames.frame)"
        gone = db.execute(f"{sql} RETURNING frame", (track,)).fetchall()
        last = not db.execute("SELECT 1 FROM frames WHERE track = ?", (track,)).fetchone()
        names += last or any(frame > STATE_FRAME for (frame,) in gone)
    for period in periods:
        tiles.period_erased(db, *period)
    return Dropped(bool(periods), bool(names))


def _count(db: Connection, partition: int, column: str, more: int) -> None:
    sql = f"UPDATE partitions SET {column} = {column} + ? WHERE partition = ?"
    db.execute(sql, (more, partition))
