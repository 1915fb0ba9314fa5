"""The index of places: boxes in time and space, each round a few edges of a track."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from sqlite3 import Connection

import numpy as np
from numpy.typing import NDArray

from pipeline.events.errors import VerificationError
from pipeline.events.rows import Ints
from pipeline.kernels.regions import Region
from pipeline.log.sqlite import insert
from pipeline.tracks.timeline import Timeline
from pipeline.views.tiling import TILE_NS, tile_of
from pipeline.views.tracks.indexes import DamagedTile, refresh
from pipeline.views.tracks.reader import TrackReader

_EDGES_IN_A_BOX = 32
_ROOM_M = 1e-4
_BOX = np.dtype([("t_ns", "<i8", 2), ("low", "<f4", 2), ("high", "<f4", 2)])

_NEAR = """
    SELECT track, boxes FROM json_each(?1) CROSS JOIN places INDEXED BY places_by_tile
    ON track = value AND frame = ?2 WHERE tile_ns BETWEEN ?3 - (SELECT max(reach_ns) FROM places
        INDEXED BY places_by_reach WHERE track = value AND frame = ?2) AND ?4
    AND tile_ns + reach_ns >= ?3 AND x1 >= ?5 AND y1 >= ?6 AND x0 <= ?7 AND y0 <= ?8"""
_ON_EITHER_SIDE = """
    SELECT * FROM (SELECT last_ns, id FROM spans INDEXED BY spans_by_last
        WHERE track = ?1 AND frame = ?2 AND last_ns < ?3 ORDER BY last_ns DESC LIMIT 1)
    UNION ALL SELECT * FROM (SELECT first_ns, id FROM spans INDEXED BY spans_by_first
        WHERE track = ?1 AND frame = ?2 AND first_ns > ?4 ORDER BY first_ns LIMIT 1)"""


def periods_near(
    reader: TrackReader, tracks: Sequence[str], frame: str, region: Region, from_ns: int, to_ns: int
) -> dict[str, Ints]:
    """For each track, the (from, to) of its sealed boxes that may touch the region then.

    Where damage leaves a tile with no index, the track may have been anywhere.
    """
    damaged = refresh_places(reader, tracks, (from_ns, to_ns))
    low, high = region.bounds
    given = json.dumps(list(tracks)), frame, from_ns, to_ns, *low.tolist(), *high.tolist()
    found = {}
    with reader.database.connection() as db:
        for track, rows in groupby(db.execute(_NEAR, given), lambda row: row[0]):
            boxes = np.frombuffer(b"".join(packed for _, packed in rows), _BOX)
            t_ns, near = boxes["t_ns"], (boxes["high"] >= low) & (boxes["low"] <= high)
            near = near[:, 0] & near[:, 1] & (t_ns[:, 1] >= from_ns) & (t_ns[:, 0] <= to_ns)
            if near.any():
                found[track] = t_ns[near].ravel()
    for track, tile_ns, _ in damaged:
        asked = max(from_ns, tile_ns), max(from_ns, min(to_ns, tile_ns + TILE_NS))
        if period := _round_edges(reader, track, frame, *asked):
            found[track] = np.append(found.get(track, np.empty(0, np.int64)), period)
    return found


def refresh_places(
    reader: TrackReader, tracks: Sequence[str], period: tuple[int, int]
) -> list[DamagedTile]:
    return refresh(reader, "places", tracks, period, _build)


def _round_edges(
    reader: TrackReader, track: str, frame: str, from_ns: int, to_ns: int
) -> tuple[int, int] | None:
    """A period that holds each edge in the given one, and takes in no needless segment."""
    if spans := reader.spans(track, frame, from_ns, to_ns):
        first_ns, last_ns = min(s.first_ns for s in spans), max(s.last_ns for s in spans)
        gap_ns = max(reader.segments.evidence(span.id).max_gap_ns for span in spans)
        return first_ns - gap_ns * (first_ns > from_ns), last_ns + gap_ns * (last_ns < to_ns)
    sides = reader.database.query(_ON_EITHER_SIDE, (track, frame, from_ns, to_ns))
    if len(sides) < 2:
        return None
    (before_ns, _), (after_ns, _) = sides
    for _, id_ in sides:
        # The gap limit of either side can rule out a bridge.
        with suppress(VerificationError):
            if reader.segments.evidence(id_).max_gap_ns < after_ns - before_ns:
                return None
    return before_ns, after_ns


def _build(db: Connection, track: str, lines: list[Timeline], from_ns: int, to_ns: int) -> None:
    db.execute(
        "DELETE FROM places WHERE track = ?1 AND frame IN (SELECT frame FROM frames WHERE "
        "track = ?1) AND tile_ns >= ?2 AND tile_ns < ?3",
        (track, from_ns, to_ns),
    )
    for line in lines:
        boxes = _boxes(line, from_ns, to_ns)
        tiles, starts = np.unique(tile_of(boxes["t_ns"][:, 0]), return_index=True)
        for tile_ns, mine in zip(tiles.tolist(), np.split(boxes, starts)[1:], strict=True):
            (x0, y0), (x1, y1) = mine["low"].min(axis=0).tolist(), mine["high"].max(axis=0).tolist()
            key = {"track": track, "frame": line.frame, "tile_ns": tile_ns}
            reach_ns = min(int(mine["t_ns"].max()) - tile_ns, 2**63 - 1)
            outer = {"reach_ns": reach_ns, "x0": x0, "y0": y0, "x1": x1, "y1": y1}
            insert(db, "places", **key, **outer, boxes=mine.tobytes())


def _boxes(line: Timeline, from_ns: int, to_ns: int) -> NDArray[np.void]:
    """The boxes round the edges that start in the period, in time order."""
    edges = line.edges()
    start_ns = line.t_ns[edges.start]
    mine = np.flatnonzero((start_ns >= from_ns) & (start_ns < to_ns))
    mine = mine[np.argsort(start_ns[mine], kind="stable")]
    start_ns, end = start_ns[mine], edges.end[mine]
    opens = np.arange(len(mine)) % _EDGES_IN_A_BOX == 0
    opens[1:] |= np.diff(start_ns // TILE_NS) != 0
    groups = np.flatnonzero(opens)
    a, b = line.xyz[edges.start[mine], :2], line.xyz[end, :2]
    room = edges.error_m[mine, None] + _ROOM_M
    low = np.minimum.reduceat(np.minimum(a, b) - room, groups)
    high = np.maximum.reduceat(np.maximum(a, b) + room, groups)
    boxes = np.empty(len(groups), _BOX)
    boxes["t_ns"] = np.column_stack([start_ns[groups], np.maximum.reduceat(line.t_ns[end], groups)])
    # Rounded outwards, so that a box still holds its edges in 32 bits.
    boxes["low"] = np.nextafter(low.astype(np.float32), np.float32(-np.inf))
    boxes["high"] = np.nextafter(high.astype(np.float32), np.float32(np.inf))
    return boxes
