"""Zones in the view: their shapes, those at a point or near a line, and the phases they outdate.

A zone counts in every frame that its own reaches. The view keeps the transforms by which it did.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from sqlite3 import Connection

import numpy as np
from pydantic import TypeAdapter

from pipeline.events import annotations
from pipeline.events.annotations import Zone
from pipeline.events.rows import Floats, Mask
from pipeline.events.site import Transform
from pipeline.kernels.degrees import is_geographic
from pipeline.kernels.regions import Region, signed_distance
from pipeline.log.sqlite import Database, insert
from pipeline.tracks.transforms import FrameGraph, Placement
from pipeline.views.tiling import BUILT, OUTDATED

TRANSFORMS = "CREATE TABLE transforms AS SELECT '[]' AS list"

_POINTS_IN_A_BOX = 8
_PAIRS_AT_ONCE = 2**20
# For the rounding of positions between two points.
_ROOM_M = 1e-4
# A visit ends on the border, give or take rounding.
_BORDER_M = 1e-6
# For the bend of a side in another projection.
_BEND_M = 1.0
_TOUCHES = "frame = ? AND x1 >= ? AND y1 >= ? AND x0 <= ? AND y0 <= ?"
_LIST = TypeAdapter(tuple[Transform, ...])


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


def zone_names(database: Database) -> tuple[str, ...]:
    return tuple(name for (name,) in database.query("SELECT DISTINCT name FROM zones ORDER BY 1"))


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
            for placement in map(Placement.inverse, _joined(db, "frames", frame)):
                if placed := [b for box in boxes if (b := _placed_box(box, placement))]:
                    _outdate_near(db, placement.into, np.array(placed))


def follow_transforms(database: Database, graph: FrameGraph) -> None:
    """Keep these transforms, and outdate the phases of each frame whose zones that moves."""
    with database.connection() as db:
        if _graph(db).transforms == graph.transforms:
            return
    with database.transaction() as db:
        before, zoned = _graph(db), _frames(db, "zones")
        db.execute("UPDATE transforms SET list = ?", (_LIST.dump_json(graph.transforms).decode(),))
        sql = f"UPDATE tiles SET phases = {OUTDATED} WHERE phases = {BUILT} AND frame = ?"
        for frame in _frames(db, "frames"):
            if before.placements(zoned, frame) != graph.placements(zoned, frame):
                db.execute(sql, (frame,))


def _graph(db: Connection) -> FrameGraph:
    return _parsed(db.execute("SELECT list FROM transforms").fetchone()[0])


@lru_cache(maxsize=4)
def _parsed(text: str) -> FrameGraph:
    return FrameGraph(_LIST.validate_json(text))


def _frames(db: Connection, table: str) -> list[str]:
    return [frame for (frame,) in db.execute(f"SELECT DISTINCT frame FROM {table}")]


def _joined(db: Connection, table: str, frame: str) -> list[Placement]:
    """From the other frames of a table into this one, best first."""
    if not ((graph := _graph(db)).transforms or is_geographic(frame)):
        return []
    return [each for each in graph.placements(_frames(db, table), frame) if each.frame != frame]


def _placed_box(box: Sequence[float], placement: Placement) -> list[float] | None:
    x0, y0, x1, y1 = box
    ring = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    if not (sides := placement.sides(ring, np.roll(ring, -1, axis=0))):
        return None
    return _outer_box(np.hstack([sides[0] - _BEND_M, sides[0] + _BEND_M]))


def _outdate_near(db: Connection, frame: str, boxes: Floats) -> None:
    sql = f"SELECT track, tile_ns, x0, y0, x1, y1 FROM tiles WHERE phases = {BUILT} AND {_TOUCHES}"
    tiles = db.execute(sql, (frame, *_outer_box(boxes))).fetchall()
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
        better = [frame]
        for placement in _joined(db, "zones", frame):
            if box := _placed_box(_outer_box(boxes), placement.inverse()):
                for name, region in self._near(db, placement.frame, np.array([box])).items():
                    sides = placement.sides(region.a, region.b)
                    if sides and not _has_shape(db, name, better):
                        found[name] = Region(*sides)
                better.append(placement.frame)
        return found

    def _near(self, db: Connection, frame: str, boxes: Floats) -> dict[str, Region]:
        sql = f"SELECT rowid, x0, y0, x1, y1 FROM zones WHERE {_TOUCHES}"
        zones = np.array(db.execute(sql, (frame, *_outer_box(boxes))).fetchall()).reshape(-1, 5)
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


def _has_shape(db: Connection, name: str, frames: Sequence[str]) -> bool:
    sql = "SELECT 1 FROM zones WHERE name = ? AND frame IN (SELECT value FROM json_each(?))"
    return bool(db.execute(sql, (name, json.dumps(frames))).fetchall())


class ZonesAt:
    """Finds the zones that hold points. It keeps what it reads, so make a new one after an edit."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._nearby = NearbyZones()
        self._boxes: dict[str, tuple[list[tuple[str, Placement]], Floats] | None] = {}
        # None for a zone that fills its box.
        self._regions: dict[tuple[str, Placement], Region | None] = {}

    def names(self, frame: str, xy: Floats) -> list[tuple[str, ...]]:
        """Those of each point, in order of name. The border counts as inside."""
        if frame not in self._boxes:
            self._boxes[frame] = self._read_boxes(frame)
        if (boxes := self._boxes[frame]) is None:
            return [self._across_projections(frame, point) for point in xy[:, None]]
        zones, limits = boxes
        found: list[tuple[str, ...]] = [()] * len(xy)
        step = _PAIRS_AT_ONCE // (len(zones) + 1) + 1
        for start in range(0, len(xy), step):
            x, y = xy[start : start + step].T
            x0, y0, x1, y1 = limits.T[:, :, None]
            in_box = (x0 <= x) & (y0 <= y) & (x1 <= -x) & (y1 <= -y)
            for zone in np.flatnonzero(in_box.any(axis=1)).tolist():
                points = start + np.flatnonzero(in_box[zone])
                if region := self._region(*zones[zone]):
                    points = points[signed_distance(region, xy[points]) <= _BORDER_M]
                for point in points.tolist():
                    found[point] += (zones[zone][0],)
        return found

    def _across_projections(self, frame: str, xy: Floats) -> tuple[str, ...]:
        with self._database.connection() as db:
            near = self._nearby.along(db, frame, xy)
        return tuple(n for n in sorted(near) if signed_distance(near[n], xy)[0] <= _BORDER_M)

    def _read_boxes(self, frame: str) -> tuple[list[tuple[str, Placement]], Floats] | None:
        """The zones by name, and their x0, y0, -x1, -y1. None if another projection's count too."""
        found: dict[str, tuple[Placement, list[float]]] = {}
        with self._database.connection() as db:
            for placement in [Placement(frame, frame), *_joined(db, "zones", frame)]:
                if placement.rigid is None:
                    return None
                sql = "SELECT name, x0, y0, x1, y1 FROM zones WHERE frame = ?"
                for name, *box in db.execute(sql, (placement.frame,)):
                    placed = _placed_box(box, placement) if placement.steps else None
                    found.setdefault(name, (placement, placed or box))
        found = dict(sorted(found.items()))
        boxes = np.array([box for _, box in found.values()]).reshape(-1, 4) * (1, 1, -1, -1)
        return [(name, each[0]) for name, each in found.items()], boxes - _BORDER_M

    def _region(self, name: str, placement: Placement) -> Region | None:
        if (name, placement) not in self._regions:
            zones = stored_zones(self._database, name, placement.frame)
            rings = [placement.apply(np.array(r)).tolist() for zone in zones for r in zone.rings]
            sides = [side for ring in rings for side in pairwise([*ring, ring[0]])]
            is_box = len(sides) <= 5 and all(a[0] == b[0] or a[1] == b[1] for a, b in sides)
            fills = is_box and not placement.steps
            self._regions[name, placement] = None if fills else Region.of(rings)
        return self._regions[name, placement]


def _outer_box(boxes: Floats) -> list[float]:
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
