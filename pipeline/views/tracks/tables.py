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

VERSION = 1

PLACES = """CREATE VIRTUAL TABLE places USING rtree(
    id, t0, t1, x0, x1, y0, y1, +track, +frame, +from_ns, +to_ns)"""

SCHEMA = (
    # `cursor` is the offset in `segments` after the checkpoint.
    """CREATE TABLE checkpoints (
        partition INTEGER, start INTEGER, end INTEGER, id BLOB, cursor INTEGER, barrier_ns INTEGER,
        envelope BLOB, PRIMARY KEY (partition, start))""",
    # `epoch` is the start of the checkpoint that lists the segment.
    """CREATE TABLE segments (
        id BLOB PRIMARY KEY, partition INTEGER, epoch INTEGER, first_offset INTEGER,
        last_offset INTEGER, track TEXT, capture BLOB, rows INTEGER, anchors INTEGER,
        from_ns INTEGER, to_ns INTEGER, dense_bytes INTEGER, bytes INTEGER,
        incompressible INTEGER) WITHOUT ROWID""",
    "CREATE INDEX segments_by_track ON segments (track, first_offset)",
    "CREATE INDEX segments_by_capture ON segments (capture)",
    "CREATE TABLE envelopes (id BLOB UNIQUE, envelope BLOB)",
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
    # The indexes below are built when first asked for. `dirty` says which periods they lack.
    "CREATE TABLE dirty (stage TEXT, track TEXT, from_ns INTEGER, to_ns INTEGER)",
    "CREATE INDEX dirty_by_track ON dirty (stage, track, from_ns)",
    PLACES,
    "CREATE TABLE place_keys (id INTEGER PRIMARY KEY, track TEXT, from_ns INTEGER)",
    "CREATE INDEX place_keys_by_track ON place_keys (track, from_ns)",
    # The next offset of `annotations`.
    "CREATE TABLE cursor AS SELECT 0 AS offset",
    """CREATE TABLE zones (
        name TEXT, frame TEXT, polygons TEXT, PRIMARY KEY (name, frame))""",
    "CREATE TABLE labels (track TEXT PRIMARY KEY, label TEXT, offset INTEGER)",
    # A caption is one wording for one track, however many periods it describes. Its `gist` is
    # what gets embedded, and leaves out the track's name so that tracks share their vectors.
    # Its `kind` holds the words for a kind of phase.
    """CREATE TABLE captions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, track TEXT, kind TEXT, text TEXT, gist TEXT,
        UNIQUE (track, kind, text, gist))""",
    """CREATE VIRTUAL TABLE words USING fts5(
        track, kind, text, content='captions', content_rowid='id',
        tokenize='porter unicode61 remove_diacritics 2')""",
    """CREATE TRIGGER caption_added AFTER INSERT ON captions BEGIN
        INSERT INTO words (rowid, track, kind, text)
        VALUES (new.id, new.track, new.kind, new.text); END""",
    """CREATE TRIGGER caption_removed AFTER DELETE ON captions BEGIN
        INSERT INTO words (words, rowid, track, kind, text)
        VALUES ('delete', old.id, old.track, old.kind, old.text); END""",
    "CREATE TABLE vectors (gist TEXT, model TEXT, vector BLOB, PRIMARY KEY (gist, model))",
    # Phases and annotations. Only an annotation has an `offset`, and perhaps an `embedding`.
    """CREATE TABLE periods (
        track TEXT, frame TEXT, from_ns INTEGER, to_ns INTEGER, kind TEXT, zones TEXT,
        caption INTEGER, offset INTEGER, embedding BLOB)""",
    "CREATE INDEX periods_by_track ON periods (track, from_ns)",
    "CREATE INDEX periods_by_caption ON periods (caption, from_ns)",
    "CREATE INDEX annotations_by_track ON periods (track) WHERE offset IS NOT NULL",
    "CREATE INDEX periods_by_offset ON periods (offset) WHERE offset IS NOT NULL",
)
LOST_FRAME = ""
INDEXES = ("places", "phases")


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
    if not insert(db, "checkpoints", "IGNORE", **row, envelope=epoch.envelope.encode()).rowcount:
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
    from_ns, to_ns = segment.runs.period
    insert(
        db,
        "segments",
        "IGNORE",
        id=id_,
        partition=source.partition,
        epoch=epoch,
        first_offset=source.first_offset,
        last_offset=source.last_offset,
        track=track,
        capture=segment.capture,
        rows=source.count,
        anchors=len(segment.runs.anchors),
        from_ns=from_ns,
        to_ns=to_ns,
        dense_bytes=segment.dense_bytes,
        bytes=len(data),
        incompressible=segment.incompressible,
    )
    insert(db, "envelopes", "IGNORE", id=id_, envelope=data)
    for span in spans_of(segment.runs):
        level = ((span.last_ns - span.first_ns).bit_length() + 3) // 4
        key = {"track": track, "level": level, "last_offset": source.last_offset, "id": id_}
        insert(db, "spans", "IGNORE", **key, **span._asdict())
        insert(db, "frames", "IGNORE", track=track, frame=span.frame)
        for stage in INDEXES:
            insert(db, "dirty", stage=stage, track=track, from_ns=span.first_ns, to_ns=span.last_ns)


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
        for stage in INDEXES:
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
