"""The tiles that each track has, and how new and erased segments outdate their indexes."""

from collections.abc import Iterator
from sqlite3 import Connection

import numpy as np

from pipeline.tracks.runs import Runs
from pipeline.views.search import tables as search_tables
from pipeline.views.search.phase_rows import drop_gaps, replace_tile
from pipeline.views.tiling import BUILT, MARGIN_NS, OUTDATED, TILE_NS, UNBUILT, tile_of

_INT64 = 2**63 - 1
_ANY_OUTDATED = f"(places = {OUTDATED} OR phases = {OUTDATED})"

SCHEMA = (
    # A tile has an anchor within its margin. After an erasure it is `unsure` of that until it is
    # built. `places` and `phases` are the states of its indexes, and the box holds the line that
    # its phases were built from.
    f"""CREATE TABLE tiles (
        track TEXT, frame TEXT, tile_ns INTEGER, unsure INTEGER DEFAULT 0,
        places INTEGER DEFAULT {UNBUILT}, phases INTEGER DEFAULT {UNBUILT},
        x0 REAL, y0 REAL, x1 REAL, y1 REAL, PRIMARY KEY (track, frame, tile_ns)) WITHOUT ROWID""",
    f"CREATE INDEX lacking_places ON tiles (track, frame, tile_ns) WHERE places != {BUILT}",
    f"CREATE INDEX lacking_phases ON tiles (track, frame, tile_ns) WHERE phases != {BUILT}",
    f"CREATE INDEX outdated_tiles ON tiles (track, frame, tile_ns) WHERE {_ANY_OUTDATED}",
    # The boxes that start in a tile, and the box round them all. They end within `reach_ns` of the
    # tile's start.
    """CREATE TABLE places (
        track TEXT, frame TEXT, tile_ns INTEGER, reach_ns INTEGER,
        x0 REAL, y0 REAL, x1 REAL, y1 REAL, boxes BLOB)""",
    # Has the outer box, so that a question about a long period reads only the rows near its area.
    "CREATE INDEX places_by_tile ON places (track, frame, tile_ns, reach_ns, x0, y0, x1, y1)",
    "CREATE INDEX places_by_reach ON places (track, frame, reach_ns)",
    *search_tables.SCHEMA,
)


def tiles_before(track: str, frame: str, tile_ns: str) -> str:
    """SQL for a tile no later than the last observation before a tile.

    That is the second tile back, since the first may be only in the observation's margin.
    """
    mine = f"SELECT tile_ns FROM tiles WHERE track = {track} AND frame = {frame} AND NOT unsure"
    second = f"{mine} AND tile_ns < {tile_ns} ORDER BY tile_ns DESC LIMIT 1 OFFSET 1"
    return f"coalesce(({second}), {-_INT64})"


def _tiles_after(track: str, frame: str, tile_ns: str) -> str:
    mine = f"SELECT tile_ns FROM tiles WHERE track = {track} AND frame = {frame} AND NOT unsure"
    second = f"{mine} AND tile_ns > {tile_ns} ORDER BY tile_ns LIMIT 1 OFFSET 1"
    return f"coalesce(({second}), {_INT64})"


_OUTDATE = f"""
    UPDATE tiles SET places = iif(places = {UNBUILT}, places, {OUTDATED}),
        phases = iif(phases = {UNBUILT}, phases, {OUTDATED})
    WHERE track = ?1 AND frame = ?2 AND (places = {BUILT} OR phases = {BUILT})
    AND tile_ns BETWEEN {tiles_before("?1", "?2", "?3")} AND {_tiles_after("?1", "?2", "?4")}
    AND tile_ns > coalesce((SELECT max(last_ns) FROM spans INDEXED BY spans_by_last
        WHERE track = ?1 AND frame = ?2 AND last_ns < ?5) - {TILE_NS + MARGIN_NS}, tile_ns - 1)"""
_SPANNED = f"""EXISTS (SELECT 1 FROM levels CROSS JOIN spans USING (level)
    WHERE track = ?1 AND frame = ?2 AND last_ns >= tile_ns - {MARGIN_NS}
    AND first_ns >= tile_ns - {MARGIN_NS} - width_ns
    AND first_ns < tile_ns + {TILE_NS + MARGIN_NS})"""


def segment_added(db: Connection, track: str, runs: Runs) -> None:
    """Note the tiles that new runs lie in, and outdate all whose index rows they may change."""
    anchors = runs.anchors
    for code, frame in enumerate(anchors.frames):
        t_ns = anchors.t_ns[anchors.frame == code]
        near = np.unique(tile_of(np.concatenate([t_ns - MARGIN_NS, t_ns + MARGIN_NS])))
        db.executemany(
            "INSERT INTO tiles (track, frame, tile_ns) VALUES (?, ?, ?) "
            "ON CONFLICT (track, frame, tile_ns) DO UPDATE SET unsure = 0 WHERE unsure",
            [(track, frame, tile_ns) for tile_ns in near.tolist()],
        )
    _outdate(db, track, *runs.period)
    drop_gaps(db, track, *runs.period)


def period_erased(db: Connection, track: str, from_ns: int, to_ns: int) -> None:
    """Drop what was derived from a segment. Its rows in `spans` must be gone already."""
    _outdate(db, track, from_ns, to_ns)
    # Rows outdated earlier go too: the segment may have been their neighbour when they were built.
    sql = f"SELECT tile_ns FROM tiles INDEXED BY outdated_tiles WHERE track = ? AND {_ANY_OUTDATED}"
    outdated = {tile_ns for (tile_ns,) in db.execute(sql, (track,))}
    unused: set[int] = set()
    for tile_ns in outdated:
        unused |= replace_tile(db, track, tile_ns, [])
    search_tables.drop_unused(db, track, unused)
    low, high = tile_of(from_ns - MARGIN_NS), tile_of(to_ns + MARGIN_NS)
    for frame in _frames(db, track):
        keys = [(track, frame, tile_ns) for tile_ns in outdated]
        db.executemany("DELETE FROM places WHERE (track, frame, tile_ns) = (?, ?, ?)", keys)
        db.executemany(
            f"UPDATE tiles SET places = {UNBUILT}, phases = {UNBUILT}, x0 = NULL, y0 = NULL, "
            "x1 = NULL, y1 = NULL WHERE (track, frame, tile_ns) = (?, ?, ?)",
            keys,
        )
        erased = "track = ?1 AND frame = ?2 AND tile_ns BETWEEN ?3 AND ?4"
        db.execute(
            f"DELETE FROM tiles WHERE {erased} AND NOT {_SPANNED}", (track, frame, low, high)
        )
        db.execute(f"UPDATE tiles SET unsure = 1 WHERE {erased}", (track, frame, low, high))


def drop_traces(db: Connection) -> None:
    """Rewrite the index of words, which keeps deleted texts in its own pages."""
    db.execute("INSERT INTO words (words) VALUES ('rebuild')")


def _outdate(db: Connection, track: str, from_ns: int, to_ns: int) -> None:
    low, high = tile_of(from_ns - MARGIN_NS), tile_of(to_ns + MARGIN_NS)
    for frame in _frames(db, track):
        db.execute(_OUTDATE, (track, frame, low, high, from_ns))


def _frames(db: Connection, track: str) -> Iterator[str]:
    """The frames in which a track has tiles, with one look-up for each."""
    sql, frame = "SELECT min(frame) FROM tiles WHERE track = ? AND frame > ?", ""
    while frame := db.execute(sql, (track, frame)).fetchone()[0]:
        yield frame
