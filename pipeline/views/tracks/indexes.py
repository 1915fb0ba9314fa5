"""The index of places, and how it and that of phases are kept up to date.

The places are an R-tree of boxes in time and space, each round a few edges of a track. Both indexes
are built an hour of a track at a time.

An hour's rows depend only on the data in it and a margin around it. So rebuilding the hours that
new segments touch gives what a rebuild from the start would.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from sqlite3 import Connection

import numpy as np

from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS
from pipeline.kernels.regions import Region
from pipeline.log.sqlite import Database, insert
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.visits import merge_periods
from pipeline.views.tracks.reader import TrackReader

TILE_NS = 3600 * SECOND_NS
MARGIN_NS = 60 * SECOND_NS

_TILES_AT_ONCE = 24
_DIRTY_AT_ONCE = 256
_EDGES_IN_A_BOX = 32
_ROOM_M = 1e-4

# Replaces a track's rows that start in [from_ns, to_ns), given its timeline in each frame.
Build = Callable[[Connection, str, list[Timeline], int, int], None]


def periods_near(
    reader: TrackReader, tracks: Sequence[str], frame: str, region: Region, from_ns: int, to_ns: int
) -> dict[str, Ints]:
    """For each track, the (from, to) of its sealed boxes that may touch the region then."""
    refresh_places(reader, tracks)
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


def refresh_places(reader: TrackReader, tracks: Sequence[str]) -> None:
    refresh(reader, "places", tracks, _build_places)


def unindexed(database: Database, stage: str) -> list[str]:
    """The tracks of which an index lacks some period."""
    rows = database.query("SELECT DISTINCT track FROM dirty WHERE stage = ?", (stage,))
    return [track for (track,) in rows]


def refresh(reader: TrackReader, stage: str, tracks: Sequence[str], build: Build) -> None:
    waiting = "SELECT DISTINCT track FROM dirty WHERE stage = ?"
    mine = f"{waiting} AND track IN (SELECT value FROM json_each(?))"
    for (track,) in reader.database.query(mine, (stage, json.dumps(list(tracks)))):
        while _refresh_some(reader, stage, track, build):
            pass


def _refresh_some(reader: TrackReader, stage: str, track: str, build: Build) -> bool:
    with reader.database.transaction() as db:
        # No one can add a segment while we hold the write lock.
        whole = reader.whole()
        rows = db.execute(
            "SELECT rowid, from_ns, to_ns FROM dirty WHERE stage = ? AND track = ? "
            "ORDER BY from_ns LIMIT ?",
            (stage, track, _DIRTY_AT_ONCE),
        ).fetchall()
        changed = _joined([(low, high + TILE_NS) for _, low, high in rows])
        periods = [(low, high - TILE_NS) for low, high in changed]
        periods += [(t, t) for period in periods for t in _neighbours(whole, track, *period)]
        tiles = [
            (_tile(low - MARGIN_NS), _tile(high + MARGIN_NS) + TILE_NS) for low, high in periods
        ]
        for from_ns, to_ns in _joined(tiles):
            _rebuild(db, whole, track, from_ns, to_ns, build)
        db.executemany("DELETE FROM dirty WHERE rowid = ?", [row[:1] for row in rows])
    return len(rows) == _DIRTY_AT_ONCE


def _joined(periods: list[tuple[int, int]]) -> list[tuple[int, int]]:
    _, lows, highs = merge_periods(*np.array(sorted(periods), np.int64).reshape(-1, 2).T)
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def _neighbours(reader: TrackReader, track: str, from_ns: int, to_ns: int) -> Iterator[int]:
    """The observations on either side of a period, from which an edge or a gap leads to it."""
    for frame in reader.frames(track):
        ends = reader.timeline(track, frame, from_ns, from_ns).last_ns
        yield from np.sort(ends[ends < from_ns])[-1:].tolist()
        starts = reader.timeline(track, frame, to_ns, to_ns).first_ns
        yield from np.sort(starts[starts > to_ns])[:1].tolist()


def _rebuild(
    db: Connection, reader: TrackReader, track: str, from_ns: int, to_ns: int, build: Build
) -> None:
    frames = reader.frames(track)
    while from_ns < to_ns:
        stop_ns = min(from_ns + _TILES_AT_ONCE * TILE_NS, to_ns)
        period = from_ns - MARGIN_NS, stop_ns + MARGIN_NS
        lines = [line for frame in frames if (line := reader.timeline(track, frame, *period))]
        build(db, track, lines, from_ns, stop_ns)
        # Leap over empty years, such as a clock reset leaves.
        later = [line.t_ns[line.t_ns >= stop_ns].min(initial=to_ns) for line in lines]
        from_ns = max(stop_ns, _tile(int(min(later, default=to_ns))) - TILE_NS)


def _tile(t_ns: int) -> int:
    return t_ns - t_ns % TILE_NS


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
