"""Zones in the view: their shapes, those at a point or near a line, and the phases they outdate."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from sqlite3 import Connection

import numpy as np

from pipeline.events import annotations
from pipeline.events.annotations import Zone
from pipeline.events.rows import Floats, Mask
from pipeline.kernels.degrees import convert_ring, convert_sides, is_geographic
from pipeline.kernels.regions import Region, signed_distance
from pipeline.log.sqlite import Database, insert
from pipeline.views.tiling import BUILT, OUTDATED

_POINTS_IN_A_BOX = 8
_PAIRS_AT_ONCE = 2**20
# For the rounding of positions between two points.
_ROOM_M = 1e-4
# A visit ends on the border, give or take rounding.
_BORDER_M = 1e-6
# For the bend of a side in another projection.
_BEND_M = 1.0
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
            for other in _other_projections(db, "frames", frame):
                if converted := [b for box in boxes if (b := _converted_box(box, frame, other))]:
                    _outdate_near(db, other, np.array(converted))


def _other_projections(db: Connection, table: str, frame: str) -> list[str]:
    """The frames of a table that convert to and from this one."""
    if not is_geographic(frame):
        return []
    rows = db.execute(f"SELECT DISTINCT frame FROM {table} WHERE frame != ? ORDER BY 1", (frame,))
    return [other for (other,) in rows if is_geographic(other)]


def _converted_box(box: Sequence[float], frame: str, into: str) -> list[float] | None:
    x0, y0, x1, y1 = box
    ring = convert_ring(np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]), frame, into)
    return None if ring is None else _round_all(np.hstack([ring - _BEND_M, ring + _BEND_M]))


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
        found = self._near(db, frame, boxes)
        for other in _other_projections(db, "zones", frame):
            if box := _converted_box(_round_all(boxes), frame, other):
                for name, region in self._near(db, other, np.array([box])).items():
                    if sides := convert_sides(region.a, region.b, other, frame):
                        found.setdefault(name, Region(*sides))
        return found

    def _near(self, db: Connection, frame: str, boxes: Floats) -> dict[str, Region]:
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


class ZonesAt:
    """Finds the zones that hold points. It keeps what it reads, so make a new one after an edit."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._nearby = NearbyZones()
        self._boxes: dict[str, tuple[list[str], Floats] | None] = {}
        # None for a zone that fills its box.
        self._regions: dict[tuple[str, str], Region | None] = {}

    def names(self, frame: str, x: float, y: float) -> tuple[str, ...]:
        """In order of name. The border counts as inside."""
        if frame not in self._boxes:
            self._boxes[frame] = self._read_boxes(frame)
        near: Mapping[str, Region | None]
        if (boxes := self._boxes[frame]) is None:
            with self._database.connection() as db:
                near = self._nearby.along(db, frame, np.array([(x, y)]))
        else:
            names, limits = boxes
            places = (
                np.flatnonzero((limits <= (x, y, -x, -y)).all(axis=1)).tolist() if names else []
            )
            near = {names[place]: self._region(names[place], frame) for place in places}
        return tuple(
            name
            for name, region in sorted(near.items())
            if region is None or signed_distance(region, np.array([(x, y)]))[0] <= _BORDER_M
        )

    def _read_boxes(self, frame: str) -> tuple[list[str], Floats] | None:
        """The zones' names and x0, y0, -x1, -y1. None if other frames' zones count too."""
        with self._database.connection() as db:
            if _other_projections(db, "zones", frame):
                return None
            sql = "SELECT name, x0, y0, -x1, -y1 FROM zones WHERE frame = ?"
            rows = db.execute(sql, (frame,)).fetchall()
        return [row[0] for row in rows], np.array([row[1:] for row in rows]) - _BORDER_M

    def _region(self, name: str, frame: str) -> Region | None:
        if (name, frame) not in self._regions:
            rings = [ring for z in stored_zones(self._database, name, frame) for ring in z.rings]
            sides = [side for ring in rings for side in pairwise([*ring, ring[0]])]
            is_box = len(sides) <= 5 and all(a[0] == b[0] or a[1] == b[1] for a, b in sides)
            self._regions[name, frame] = None if is_box else Region.of(rings)
        return self._regions[name, frame]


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
