"""The index of places, and how it and that of phases are kept up to date.

The places are an R-tree of boxes in time and space, each round a few edges of a track. Both indexes
are built in tiles, each an hour of a track, and only for the period that a question is about.

A tile's rows depend only on the data in and around it. So rebuilding the tiles that new segments
touch gives what a rebuild from the start would.
"""

import json
from collections.abc import Callable, Sequence
from itertools import groupby
from sqlite3 import Connection
from typing import Literal

import numpy as np

from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS
from pipeline.kernels.regions import Region
from pipeline.log.sqlite import Database, insert
from pipeline.tracks.timeline import Timeline
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.tiles import MARGIN_NS, TILE_NS, tile_of, tiles_before

_TILES_AT_ONCE = 24
_EDGES_IN_A_BOX = 32
_ROOM_M = 1e-4

Index = Literal["places", "phases"]
# Replaces a track's rows that start in [from_ns, to_ns), given its timeline in each frame.
Build = Callable[[Connection, str, list[Timeline], int, int], None]


def periods_near(
    reader: TrackReader, tracks: Sequence[str], frame: str, region: Region, from_ns: int, to_ns: int
) -> dict[str, Ints]:
    """For each track, the (from, to) of its sealed boxes that may touch the region then."""
    refresh_places(reader, tracks, (from_ns, to_ns))
    (x0, y0), (x1, y1) = (corner.tolist() for corner in region.bounds)
    t0, t1 = from_ns / SECOND_NS - 1, to_ns / SECOND_NS + 1
    # Joined by SQLite, since a row for each box would cost more than all the geometry.
    rows = reader.database.query(
        "SELECT track, group_concat(from_ns || ',' || to_ns) FROM places WHERE t1 >= ? "
        "AND t0 <= ? AND x1 >= ? AND x0 <= ? AND y1 >= ? AND y0 <= ? AND frame = ? "
        "AND track = coalesce(?, track) GROUP BY track",
        (t0, t1, x0, x1, y0, y1, frame, tracks[0] if len(tracks) == 1 else None),
    )
    return {track: np.fromstring(text, np.int64, sep=",") for track, text in rows}


def refresh_places(reader: TrackReader, tracks: Sequence[str], period: tuple[int, int]) -> None:
    refresh(reader, "places", tracks, period, _build_places)


def unindexed(database: Database, index: Index) -> list[str]:
    """The tracks of which an index lacks some period."""
    sql = f"SELECT DISTINCT track FROM tiles INDEXED BY lacking_{index} WHERE NOT {index}"
    return [track for (track,) in database.query(sql)]


def refresh(
    reader: TrackReader, index: Index, tracks: Sequence[str], period: tuple[int, int], build: Build
) -> None:
    """Bring up to date the tiles on which a question about the period depends."""
    stale = reader.database.query(
        f"SELECT DISTINCT f.track, tile_ns FROM frames AS f CROSS JOIN tiles AS t INDEXED BY "
        f"lacking_{index} USING (track, frame) WHERE f.track IN (SELECT value FROM json_each(?1)) "
        f"AND NOT {index} AND tile_ns BETWEEN {tiles_before('f.track', 'f.frame', '?2')} AND ?3 "
        "ORDER BY 1, 2",
        (json.dumps(list(tracks)), tile_of(period[0]), period[1]),
    )
    for track, rows in groupby(stale, lambda row: row[0]):
        tiles = [tile_ns for _, tile_ns in rows]
        start = 0
        for end, tile_ns in enumerate(tiles, 1):
            if tiles[end : end + 1] != [tile_ns + TILE_NS] or end - start == _TILES_AT_ONCE:
                _rebuild(reader, index, track, tiles[start], tile_ns + TILE_NS, build)
                start = end


def _rebuild(
    reader: TrackReader, index: Index, track: str, from_ns: int, to_ns: int, build: Build
) -> None:
    tiles = "track = ? AND frame IN (SELECT frame FROM frames WHERE track = ?1) "
    tiles += "AND tile_ns >= ? AND tile_ns < ?"
    with reader.database.transaction() as db:
        sql = f"UPDATE tiles SET {index} = 1 WHERE {tiles} AND NOT {index}"
        if db.execute(sql, (track, from_ns, to_ns)).rowcount:  # else another caller has built them
            whole = reader.whole()  # no one can add a segment while we hold the write lock
            period = from_ns - MARGIN_NS, to_ns + MARGIN_NS
            lines = (whole.timeline(track, frame, *period) for frame in whole.frames(track))
            build(db, track, list(filter(None, lines)), from_ns, to_ns)


def _build_places(
    db: Connection, track: str, lines: list[Timeline], from_ns: int, to_ns: int
) -> None:
    old = "FROM place_keys WHERE track = ? AND from_ns >= ? AND from_ns < ?"
    db.execute(f"DELETE FROM places WHERE id IN (SELECT id {old})", (track, from_ns, to_ns))
    db.execute(f"DELETE {old}", (track, from_ns, to_ns))
    for line in lines:
        for first_ns, last_ns, x0, x1, y0, y1 in _boxes(line, from_ns, to_ns):
            key = insert(db, "place_keys", track=track, from_ns=first_ns).lastrowid
            box = {"x0": x0, "x1": x1, "y0": y0, "y1": y1}
            box |= {"t0": first_ns / SECOND_NS, "t1": last_ns / SECOND_NS}
            owner = {"track": track, "frame": line.frame, "from_ns": first_ns, "to_ns": last_ns}
            insert(db, "places", id=key, **box, **owner)


def _boxes(line: Timeline, from_ns: int, to_ns: int) -> list[tuple[float, ...]]:
    edges = line.edges()
    start_ns = line.t_ns[edges.start]
    mine = np.flatnonzero((start_ns >= from_ns) & (start_ns < to_ns))
    mine = mine[np.argsort(start_ns[mine], kind="stable")]
    if not len(mine):
        return []
    start_ns, end = start_ns[mine], edges.end[mine]
    opens = np.arange(len(mine)) % _EDGES_IN_A_BOX == 0
    opens[1:] |= np.diff(start_ns // TILE_NS) != 0
    groups = np.flatnonzero(opens)
    a, b = line.xyz[edges.start[mine], :2], line.xyz[end, :2]
    room = edges.error_m[mine, None] + _ROOM_M
    low = np.minimum.reduceat(np.minimum(a, b) - room, groups)
    high = np.maximum.reduceat(np.maximum(a, b) + room, groups)
    last_ns = np.maximum.reduceat(line.t_ns[end], groups)
    columns = start_ns[groups], last_ns, low[:, 0], high[:, 0], low[:, 1], high[:, 1]
    return list(zip(*(column.tolist() for column in columns), strict=True))
