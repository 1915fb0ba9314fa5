"""The track view's tables, and how checkpoints and erasures change them.

A change to the tables needs only a new VERSION: the view is then rebuilt.
"""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from pipeline.events.envelope import Envelope
from pipeline.events.errors import VerificationError
from pipeline.log.sqlite import insert
from pipeline.tracks.checkpoints import Epoch, Erasure
from pipeline.tracks.runs import Runs
from pipeline.tracks.segment import Segment
from pipeline.tracks.verify import listed_segment, why_missing
from pipeline.views.signers import SIGNERS
from pipeline.views.tracks import tiles

VERSION = 2

SCHEMA = (
    SIGNERS,
    # `cursor` is the offset in `segments` after the checkpoint.
    """CREATE TABLE checkpoints (
        partition INTEGER, start INTEGER, end INTEGER, id BLOB, cursor INTEGER, barrier_ns INTEGER,
        bytes INTEGER, PRIMARY KEY (partition, start))""",
    # `epoch` is the start of the checkpoint that lists the segment, and `offset` its own place.
    """CREATE TABLE segments (
        id BLOB PRIMARY KEY, partition INTEGER, epoch INTEGER, offset INTEGER, first_offset INTEGER,
        last_offset INTEGER, track TEXT, capture BLOB, rows INTEGER, anchors INTEGER,
        from_ns INTEGER, to_ns INTEGER, dense_bytes INTEGER, bytes INTEGER,
        incompressible INTEGER) WITHOUT ROWID""",
    "CREATE INDEX segments_by_track ON segments (track, first_offset)",
    "CREATE INDEX segments_by_capture ON segments (capture)",
    # A segment's period in one frame; its `lost` markers are in the frame ''. Spans of one level
    # are about equally long, so those that cover a time start within a known distance of it.
    """CREATE TABLE spans (
        track TEXT, frame TEXT, level INTEGER, first_ns INTEGER, last_offset INTEGER,
        last_ns INTEGER, id BLOB, observations INTEGER, anchors INTEGER,
        PRIMARY KEY (track, frame, level, first_ns, last_offset)) WITHOUT ROWID""",
    "CREATE INDEX spans_by_first ON spans (track, frame, first_ns)",
    "CREATE INDEX spans_by_last ON spans (track, frame, last_ns)",
    "CREATE TABLE levels (level INTEGER PRIMARY KEY, width_ns INTEGER)",
    "INSERT INTO levels VALUES " + ", ".join(f"({n}, {min(16**n, 2**63) - 1})" for n in range(17)),
    "CREATE TABLE frames (track TEXT, frame TEXT, PRIMARY KEY (track, frame)) WITHOUT ROWID",
    "CREATE TABLE missing (id BLOB PRIMARY KEY, partition INTEGER, reason TEXT) WITHOUT ROWID",
    "CREATE TABLE erased (id BLOB PRIMARY KEY, partition INTEGER) WITHOUT ROWID",
    *tiles.SCHEMA,
)
LOST_FRAME = ""


class FrameSpan(NamedTuple):
    frame: str
    first_ns: int
    last_ns: int
    observations: int
    anchors: int = 0


def spans_of(runs: Runs) -> Iterator[FrameSpan]:
    anchors = runs.anchors
    if len(runs.lost_ns):
        yield FrameSpan(LOST_FRAME, int(runs.lost_ns[0]), int(runs.lost_ns[-1]), 0)
    run_frames = anchors.frame[runs.starts]
    for code, frame in enumerate(anchors.frames):
        if len(t_ns := anchors.t_ns[anchors.frame == code]):
            observations = int(np.sum(runs.observations[run_frames == code]))
            yield FrameSpan(frame, int(t_ns.min()), int(t_ns.max()), observations, len(t_ns))


def add_epoch(db: Connection, epoch: Epoch, cursor: int) -> None:
    checkpoint, id_ = epoch.checkpoint, epoch.envelope.id
    partition = checkpoint.partition
    row = {"partition": partition, "start": checkpoint.start, "end": checkpoint.end, "id": id_}
    row |= {"cursor": cursor, "barrier_ns": checkpoint.barrier_ns}
    if not insert(db, "checkpoints", "IGNORE", **row, bytes=len(epoch.envelope.encode())).rowcount:
        return  # another process got here first
    missing = {}
    if not epoch.follows:
        causes = [record.reason for record in epoch.refused[:1]]
        missing[id_] = " ".join([f"No checkpoint ends at offset {checkpoint.start}.", *causes])
    for segment_id in checkpoint.segments:
        try:
            if (envelope := epoch.segments.get(segment_id)) is None:
                raise VerificationError(why_missing(segment_id, epoch.refused))
            _add_segment(db, listed_segment(envelope, checkpoint), envelope, epoch)
        except VerificationError as error:
            missing[segment_id] = f"Segment {segment_id.hex()[:12]}: {error}"
    rows = [(key, partition, reason) for key, reason in missing.items()]
    db.executemany("INSERT OR IGNORE INTO missing VALUES (?, ?, ?)", rows)


def _add_segment(db: Connection, segment: Segment, envelope: Envelope, epoch: Epoch) -> None:
    source, track, id_ = segment.receipt, segment.track, envelope.id
    from_ns, to_ns = segment.runs.period
    insert(
        db,
        "segments",
        "IGNORE",
        id=id_,
        partition=source.partition,
        epoch=epoch.checkpoint.start,
        offset=epoch.offsets[id_],
        first_offset=source.first_offset,
        last_offset=source.last_offset,
        track=track,
        capture=segment.capture,
        rows=source.count,
        anchors=len(segment.runs.anchors),
        from_ns=from_ns,
        to_ns=to_ns,
        dense_bytes=segment.dense_bytes,
        bytes=len(envelope.encode()),
        incompressible=segment.incompressible,
    )
    for span in spans_of(segment.runs):
        level = ((span.last_ns - span.first_ns).bit_length() + 3) // 4
        key = {"track": track, "level": level, "last_offset": source.last_offset, "id": id_}
        insert(db, "spans", "IGNORE", **key, **span._asdict())
        insert(db, "frames", "IGNORE", track=track, frame=span.frame)
    tiles.segment_added(db, track, segment.runs)


def erase(db: Connection, erasure: Erasure) -> bool:
    """Drop the erased segments and all that was derived from them. Return whether any was here."""
    periods = []
    for id_ in erasure.segments:
        db.execute("INSERT OR IGNORE INTO erased VALUES (?, ?)", (id_, erasure.partition))
        db.execute("DELETE FROM missing WHERE id = ?", (id_,))
        sql = "DELETE FROM segments WHERE id = ? RETURNING track, from_ns, to_ns"
        for track, from_ns, to_ns in db.execute(sql, (id_,)).fetchall():
            periods.append((track, from_ns, to_ns))
            db.execute("DELETE FROM spans WHERE track = ? AND id = ?", (track, id_))
    for track in {track for track, _, _ in periods}:
        db.execute("DELETE FROM frames WHERE track = ?", (track,))
        sql = "INSERT INTO frames SELECT DISTINCT track, frame FROM spans WHERE track = ?"
        db.execute(sql, (track,))
    for period in periods:
        tiles.period_erased(db, *period)
    return bool(periods)
