"""Zones in the view: their shapes, those near a line, and the phases that an edit outdates."""

import json
from collections import defaultdict
from collections.abc import Sequence
from sqlite3 import Connection

import numpy as np

from pipeline.events import annotations
from pipeline.events.annotations import Zone
from pipeline.events.rows import Floats, Mask
from pipeline.kernels.regions import Region
from pipeline.log.sqlite import Database, insert
from pipeline.views.tiling import BUILT, OUTDATED

_POINTS_IN_A_BOX = 8
_PAIRS_AT_ONCE = 2**20
# For the rounding of positions between two points.
_ROOM_M = 1e-4
_TOUCHES = "frame = ? AND x1 >= ? AND y1 >= ? AND x0 <= ? AND y0 <= ?"


def stored_zones(
    database: Database, name: str | None = None, frame: str | None = None
) -> list[Zone]:
    named = "?1 IS NULL" if name is None else "name = ?1"
    rows = database.query(
        f"SELECT name, frame, polygons FROM zones WHERE {named} "
        "AND frame = coalesce(?2, frame) ORDER BY name, frame",
        (name, frame),
    )
    return [Zone(name=name, frame=frame, polygons=json.loads(text)) for name, frame, text in rows]


def edit_zones(db: Connection, zones: Sequence[Zone]) -> None:
    """Add, replace or remove each in turn, and outdate the phases near its old and new shape."""
    if not zones:
        return
    count = db.execute("SELECT count(*) FROM zones").fetchone()[0]
    edited: dict[str, list[Sequence[float]]] = defaultdict(list)
    for zone in zones:
        sql = "DELETE FROM zones WHERE (name, frame) = (?, ?) RETURNING x0, y0, x1, y1"
        old = db.execute(sql, (zone.name, zone.frame)).fetchall()
        edited[zone.frame] += old
        count -= len(old)
        if zone.polygons and count < annotations.ZONES:
            xs, ys = zip(*(corner for ring in zone.rings for corner in ring), strict=True)
            box = {"x0": min(xs), "y0": min(ys), "x1": max(xs), "y1": max(ys)}
            polygons = json.dumps(zone.polygons)
            insert(db, "zones", name=zone.name, frame=zone.frame, **box, polygons=polygons)
            edited[zone.frame].append(list(box.values()))
            count += 1
    for frame, boxes in edited.items():
        if boxes:
            _outdate_near(db, frame, np.array(boxes))


def _outdate_near(db: Connection, frame: str, boxes: Floats) -> None:
    sql = f"SELECT track, tile_ns, x0, y0, x1, y1 FROM tiles WHERE phases = {BUILT} AND {_TOUCHES}"
    tiles = db.execute(sql, (frame, *_round_all(boxes))).fetchall()
    near = _touching(np.array([tile[2:] for tile in tiles]).reshape(-1, 4), boxes)
    db.executemany(
        f"UPDATE tiles SET phases = {OUTDATED} WHERE (track, tile_ns, frame) = (?, ?, ?)",
        [(*tiles[index][:2], frame) for index in np.flatnonzero(near).tolist()],
    )


class NearbyZones:
    """Finds the zones near lines, and keeps the shapes that it has read."""

    def __init__(self) -> None:
        self._regions: dict[str, Region] = {}

    def along(self, db: Connection, frame: str, xy: Floats) -> dict[str, Region]:
        """By name, at least those that the line through the points touches."""
        if not len(xy):
            return {}
        starts, following = np.arange(0, len(xy), _POINTS_IN_A_BOX), np.vstack([xy[1:], xy[-1:]])
        low = np.minimum.reduceat(np.minimum(xy, following), starts) - _ROOM_M
        high = np.maximum.reduceat(np.maximum(xy, following), starts) + _ROOM_M
        boxes = np.hstack([low, high])
        sql = f"SELECT rowid, x0, y0, x1, y1 FROM zones WHERE {_TOUCHES}"
        zones = np.array(db.execute(sql, (frame, *_round_all(boxes))).fetchall()).reshape(-1, 5)
        near = zones[_touching(zones[:, 1:], boxes), 0].astype(np.int64)
        rows = db.execute(
            "SELECT name, polygons FROM zones WHERE rowid IN (SELECT value FROM json_each(?))",
            (json.dumps(near.tolist()),),
        )
        return {name: self._region(polygons) for name, polygons in rows}

    def _region(self, polygons: str) -> Region:
        if polygons not in self._regions:
            rings = [ring for polygon in json.loads(polygons) for ring in polygon]
            self._regions[polygons] = Region.of(rings)
        return self._regions[polygons]


def _round_all(boxes: Floats) -> list[float]:
    return [*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist()]


def _touching(boxes: Floats, others: Floats) -> Mask:
    """Which of `boxes` touch any of `others`. Each row is x0, y0, x1, y1."""
    found = np.zeros(len(boxes), np.bool_)
    x0, y0, x1, y1 = np.ascontiguousarray(others.T)
    step = max(_PAIRS_AT_ONCE // len(others), 1)
    for start in range(0, len(boxes), step):
        left, bottom, right, top = boxes[start : start + step].T[:, :, None]
        touch = (right >= x0) & (top >= y0) & (left <= x1) & (bottom <= y1)
        found[start : start + step] = touch.any(axis=1)
    return found
