"""The tables of the indexes, and how new and erased segments outdate them."""

from sqlite3 import Connection
from typing import TypeVar

import numpy as np

from pipeline.events.annotations import Zone
from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS
from pipeline.tracks.runs import Runs

PLACES = """CREATE VIRTUAL TABLE places USING rtree(
    id, t0, t1, x0, x1, y0, y1, +track, +frame, +from_ns, +to_ns)"""

SCHEMA = (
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
TILE_NS = 3600 * SECOND_NS
# A tile's index rows depend on the data this far around it, and on the next observations beyond.
MARGIN_NS = 60 * SECOND_NS


def segment_added(db: Connection, track: str, runs: Runs) -> None:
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


def period_erased(db: Connection, track: str, from_ns: int, to_ns: int) -> None:
    """Drop what was derived from a segment. Its rows in `spans` must be gone already."""
    for statement in (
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
