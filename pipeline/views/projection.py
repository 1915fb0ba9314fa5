"""How checkpoints and erasures change the view's tables."""

from collections.abc import Iterator
from sqlite3 import Connection

import numpy as np

from pipeline.events.envelope import Envelope
from pipeline.events.errors import VerificationError
from pipeline.tracks.checkpoints import Epoch, Erasure
from pipeline.tracks.runs import Runs
from pipeline.tracks.segment import Segment
from pipeline.tracks.verify import listed_segment, why_missing
from pipeline.views.schema import PLACES

LOST_FRAME = ""
STAGES = ("places", "phases")


def spans_of(runs: Runs) -> Iterator[tuple[str, int, int, int, int]]:
    """Each frame's name, first and last time, observations and anchors."""
    anchors = runs.anchors
    if len(runs.lost_ns):
        yield LOST_FRAME, int(runs.lost_ns[0]), int(runs.lost_ns[-1]), 0, 0
    run_frames = anchors.frame[runs.starts]
    for code, frame in enumerate(anchors.frames):
        if len(t_ns := anchors.t_ns[anchors.frame == code]):
            observations = int(np.sum(runs.observations[run_frames == code]))
            yield frame, int(t_ns.min()), int(t_ns.max()), observations, len(t_ns)


def add_epoch(db: Connection, epoch: Epoch, cursor: int) -> None:
    checkpoint, id_ = epoch.checkpoint, epoch.envelope.id
    partition = checkpoint.partition
    head = partition, checkpoint.start, checkpoint.end, id_, cursor, checkpoint.barrier_ns
    row = *head, epoch.envelope.encode()
    if not db.execute("INSERT OR IGNORE INTO checkpoints VALUES (?,?,?,?,?,?,?)", row).rowcount:
        return  # another process got here first
    missing = {}
    if not epoch.follows:
        causes = [record.reason for record in epoch.refused[:1]]
        missing[id_] = " ".join([f"No checkpoint ends at offset {checkpoint.start}.", *causes])
    for segment_id in checkpoint.segments:
        try:
            if (envelope := epoch.segments.get(segment_id)) is None:
                raise VerificationError(why_missing(segment_id, epoch.refused))
            _add_segment(db, listed_segment(envelope, checkpoint), envelope, checkpoint.start)
        except VerificationError as error:
            missing[segment_id] = f"Segment {segment_id.hex()[:12]}: {error}"
    rows = [(key, partition, reason) for key, reason in missing.items()]
    db.executemany("INSERT OR IGNORE INTO missing VALUES (?, ?, ?)", rows)


def _add_segment(db: Connection, segment: Segment, envelope: Envelope, epoch: int) -> None:
    source, track, id_, data = segment.receipt, segment.track, envelope.id, envelope.encode()
    spans = list(spans_of(segment.runs))
    row = (
        *(id_, source.partition, epoch, source.first_offset, source.last_offset),
        *(track, segment.capture, source.count, len(segment.runs.anchors)),
        *(min(span[1] for span in spans), max(span[2] for span in spans)),
        *(segment.dense_bytes, len(data), segment.incompressible),
    )
    db.execute(f"INSERT OR IGNORE INTO segments VALUES ({','.join('?' * len(row))})", row)
    db.execute("INSERT OR IGNORE INTO envelopes VALUES (?, ?)", (id_, data))
    for frame, first_ns, last_ns, *counts in spans:
        level = ((last_ns - first_ns).bit_length() + 3) // 4
        span = track, frame, level, first_ns, source.last_offset, last_ns, id_, *counts
        db.execute("INSERT OR IGNORE INTO spans VALUES (?,?,?,?,?,?,?,?,?)", span)
        db.execute("INSERT OR IGNORE INTO frames VALUES (?, ?)", (track, frame))
        dirty = [(stage, track, first_ns, last_ns) for stage in STAGES]
        db.executemany("INSERT INTO dirty VALUES (?,?,?,?)", dirty)


def erase(db: Connection, erasure: Erasure) -> bool:
    """Drop the erased segments and all that was derived from them. Return whether any was here."""
    tracks = set()
    for id_ in erasure.segments:
        db.execute("INSERT OR IGNORE INTO erased VALUES (?, ?)", (id_, erasure.partition))
        db.execute("DELETE FROM missing WHERE id = ?", (id_,))
        for (track,) in db.execute("SELECT track FROM segments WHERE id = ?", (id_,)).fetchall():
            tracks.add(track)
            db.execute("DELETE FROM spans WHERE track = ? AND id = ?", (track, id_))
            db.execute("DELETE FROM segments WHERE id = ?", (id_,))
            db.execute("DELETE FROM envelopes WHERE id = ?", (id_,))
    for track in tracks:
        for statement in (
            "DELETE FROM frames WHERE track = ?1",
            "INSERT INTO frames SELECT DISTINCT track, frame FROM spans WHERE track = ?1",
            "DELETE FROM places WHERE id IN (SELECT id FROM place_keys WHERE track = ?1)",
            "DELETE FROM place_keys WHERE track = ?1",
            "DELETE FROM periods WHERE track = ?1 AND offset IS NULL",
            "DELETE FROM dirty WHERE track = ?1",
        ):
            db.execute(statement, (track,))
        for stage in STAGES:
            mark_dirty(db, stage, "track", track)
    return bool(tracks)


def mark_dirty(db: Connection, stage: str, column: str, value: str) -> None:
    """Have `stage` rebuilt for a whole track, or for every track in a frame."""
    db.execute(
        "INSERT INTO dirty SELECT ?, track, min(first_ns), max(last_ns) FROM spans "
        f"WHERE {column} = ? GROUP BY track",
        (stage, value),
    )


def drop_traces(db: Connection) -> None:
    """Rewrite the indexes that keep parts of deleted rows in their own pages."""
    db.execute("DELETE FROM captions WHERE id NOT IN (SELECT caption FROM periods)")
    db.execute("DELETE FROM vectors WHERE gist NOT IN (SELECT gist FROM captions)")
    db.execute("INSERT INTO words (words) VALUES ('rebuild')")
    db.execute("CREATE TABLE kept AS SELECT * FROM places")
    db.execute("DROP TABLE places")
    db.execute(PLACES)
    db.execute("INSERT INTO places SELECT * FROM kept")
    db.execute("DROP TABLE kept")
