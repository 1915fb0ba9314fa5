"""The track view's tables, and how checkpoints and erasures change them.

A change to the tables needs only a new VERSION: the view is then rebuilt.
"""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple, TypeVar

import numpy as np

from pipeline.events.annotations import Zone
from pipeline.events.envelope import Envelope
from pipeline.events.errors import VerificationError
from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS
from pipeline.log.sqlite import insert
from pipeline.tracks.checkpoints import Epoch, Erasure
from pipeline.tracks.runs import Runs
from pipeline.tracks.segment import Segment
from pipeline.tracks.verify import listed_segment, why_missing
from pipeline.views.signers import SIGNERS

VERSION = 2

PLACES = """CREATE VIRTUAL TABLE places USING rtree(
    id, t0, t1, x0, x1, y0, y1, +track, +frame, +from_ns, +to_ns)"""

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
    # The indexes below are built when asked for, a tile at a time. `places` and `phases` say which
    # of them are up to date in a tile. The box holds the line that its phases were built from.
    """CREATE TABLE tiles (
        track TEXT, frame TEXT, tile_ns INTEGER, places INTEGER DEFAULT 0, phases INTEGER DEFAULT 0,
        x0 REAL, y0 REAL, x1 REAL, y1 REAL, PRIMARY KEY (track, frame, tile_ns)) WITHOUT ROWID""",
    "CREATE INDEX lacking_places ON tiles (track, frame, tile_ns) WHERE NOT places",
    "CREATE INDEX lacking_phases ON tiles (track, frame, tile_ns) WHERE NOT phases",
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
_Times = TypeVar("_Times", int, Ints)
LOST_FRAME = ""
TILE_NS = 3600 * SECOND_NS
# A tile's index rows depend on the data this far around it, and on the next observations beyond.
MARGIN_NS = 60 * SECOND_NS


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
    _add_tiles(db, track, segment.runs)


def _add_tiles(db: Connection, track: str, runs: Runs) -> None:
    """Note the tiles that new runs lie in, and outdate all whose index rows they may change."""
    anchors, (from_ns, to_ns) = runs.anchors, runs.period
    for code, frame in enumerate(anchors.frames):
        t_ns = anchors.t_ns[anchors.frame == code]
        near = np.unique(tile_of(np.concatenate([t_ns - MARGIN_NS, t_ns + MARGIN_NS])))
        rows = [(track, frame, tile_ns) for tile_ns in near.tolist()]
        db.executemany("INSERT OR IGNORE INTO tiles (track, frame, tile_ns) VALUES (?, ?, ?)", rows)
    low, high = tile_of(from_ns - MARGIN_NS), tile_of(to_ns + MARGIN_NS)
    for (frame,) in db.execute("SELECT frame FROM frames WHERE track = ?", (track,)).fetchall():
        db.execute(
            "UPDATE tiles SET places = 0, phases = 0 WHERE track = ?1 AND frame = ?2 AND tile_ns "
            f"BETWEEN {tiles_before('?1', '?2', '?3')} AND {_tiles_after('?1', '?2', '?4')} "
            "AND tile_ns > coalesce((SELECT max(last_ns) FROM spans INDEXED BY spans_by_last WHERE "
            f"track = ?1 AND frame = ?2 AND last_ns < ?5) - {TILE_NS + MARGIN_NS}, tile_ns - 1) "
            "AND (places OR phases)",
            (track, frame, low, high, from_ns),
        )
    # A gap's phase is kept in the tile where it starts, which a question about its end won't build.
    db.execute(
        "DELETE FROM periods WHERE track = ?1 AND kind = 'unobserved' AND to_ns > ?2 AND from_ns "
        "BETWEEN coalesce((SELECT from_ns FROM periods WHERE track = ?1 AND offset IS NULL "
        "AND from_ns < ?2 ORDER BY from_ns DESC LIMIT 1), ?2) AND ?3 - 1",
        (track, from_ns, to_ns),
    )


def tile_of(t_ns: _Times) -> _Times:
    return t_ns - t_ns % TILE_NS


def tiles_before(track: str, frame: str, tile_ns: str) -> str:
    """SQL for a tile no later than the last observation before a tile.

    That is the second tile back, since the first may be only in the observation's margin.
    """
    mine = f"SELECT tile_ns FROM tiles WHERE track = {track} AND frame = {frame}"
    earlier = f"{mine} AND tile_ns < {tile_ns} ORDER BY tile_ns DESC LIMIT 2"
    return f"coalesce((SELECT min(tile_ns) FROM ({earlier})), {tile_ns})"


def _tiles_after(track: str, frame: str, tile_ns: str) -> str:
    mine = f"SELECT tile_ns FROM tiles WHERE track = {track} AND frame = {frame}"
    later = f"{mine} AND tile_ns > {tile_ns} ORDER BY tile_ns LIMIT 2"
    return f"coalesce((SELECT max(tile_ns) FROM ({later})), {tile_ns})"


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
    for track in tracks:
        for statement in (
            "DELETE FROM frames WHERE track = ?1",
            "INSERT INTO frames SELECT DISTINCT track, frame FROM spans WHERE track = ?1",
            "DELETE FROM places WHERE id IN (SELECT id FROM place_keys WHERE track = ?1)",
            "DELETE FROM place_keys WHERE track = ?1",
            "DELETE FROM periods WHERE track = ?1 AND offset IS NULL",
            "UPDATE tiles SET places = 0, phases = 0, x0 = NULL, y0 = NULL, x1 = NULL, y1 = NULL "
            "WHERE track = ?1",
            "DELETE FROM tiles WHERE track = ?1 AND NOT EXISTS (SELECT 1 FROM spans INDEXED BY "
            f"spans_by_last WHERE track = ?1 AND frame = tiles.frame AND last_ns >= tile_ns - "
            f"{MARGIN_NS} AND first_ns < tile_ns + {TILE_NS + MARGIN_NS})",
        ):
            db.execute(statement, (track,))
    return bool(tracks)


def outdate_track(db: Connection, track: str) -> None:
    """Have a track's phases built again."""
    db.execute("UPDATE tiles SET phases = 0 WHERE track = ? AND phases", (track,))


def outdate_near(db: Connection, zone: Zone) -> None:
    """Have phases built again wherever a track came into the zone's bounding box."""
    xs, ys = zip(*(corner for ring in zone.rings for corner in ring), strict=True)
    db.execute(
        "UPDATE tiles SET phases = 0 WHERE phases AND frame = ? "
        "AND x1 >= ? AND x0 <= ? AND y1 >= ? AND y0 <= ?",
        (zone.frame, min(xs), max(xs), min(ys), max(ys)),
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
