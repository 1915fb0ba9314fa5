"""Where a step between two fixes meets the zones that rules name, in one frame."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import shapely

from pipeline.events.annotations import Zone
from pipeline.kernels.degrees import convert_ring

Xy = tuple[float, float]
ROUNDING_M = 1e-6
_NEAR_M = 1.5
_CELL_EDGES = 32
_CACHED_CELLS = 16_384


class Borders:
    """A zone includes its border. One in another geographic frame is converted into `frame`."""

    def __init__(self, shapes: Mapping[str, Sequence[Zone]], frame: str) -> None:
        found = ((name, _area_in(shapes[name], frame)) for name in sorted(shapes))
        self.areas = {name: area for name, area in found if area is not None}
        self._names, areas = list(self.areas), list(self.areas.values())
        shapely.prepare(areas)
        self._tree = shapely.STRtree(areas)
        self._outlines = shapely.STRtree(shapely.boundary(areas))
        self._cell = lru_cache(_CACHED_CELLS)(self._look_at_cell)

    def holding(self, at: Xy) -> list[str]:
        return self._touching(_point(at))

    def room_m(self, at: Xy) -> float:
        """A distance that the point can move without meeting any border.

        It is asked for most rows, so shapely is asked only once for each square metre.
        """
        x, y = at
        centre = round(x), round(y)
        room_m, edges = self._cell(centre)
        room_m -= math.dist(centre, at)
        for x0, y0, dx, dy in edges:
            share = min(1.0, max(0.0, ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy)))
            room_m = min(room_m, math.hypot(x0 + share * dx - x, y0 + share * dy - y))
        return room_m - ROUNDING_M

    def crossed(self, start: Xy, stop: Xy) -> list[str]:
        return self._touching(_step(start, stop)) if start != stop else []

    def shares_inside(self, name: str, start: Xy, stop: Xy) -> tuple[float, float]:
        """How far along the step it is first and last in the zone, from 0 to 1."""
        inside = shapely.intersection(_step(start, stop), self.areas[name])
        length = math.dist(start, stop)
        shares = [math.dist(start, xy) / length for xy in shapely.get_coordinates(inside).tolist()]
        return min(1.0, min(shares, default=0.0)), min(1.0, max(shares, default=0.0))

    def distance_m(self, name: str, at: Xy) -> float:
        area = self.areas.get(name)
        return math.inf if area is None else area.distance(_point(at))

    def _look_at_cell(self, centre: Xy) -> tuple[float, list[list[float]]]:
        """A distance, and the edges (x, y, dx, dy) that may be nearer than it to the centre."""
        point = shapely.Point(centre)
        _, distances = self._outlines.query_nearest(point, return_distance=True, all_matches=False)
        if (nearest_m := min(distances.tolist(), default=math.inf)) > _NEAR_M:
            return nearest_m, []
        near = self._outlines.query(point, "dwithin", 2 * _NEAR_M)
        outlines = self._outlines.geometries[near]
        rings = map(shapely.get_coordinates, shapely.get_parts(outlines))
        ends = np.concatenate([np.stack([ring[:-1], ring[1:]], 1) for ring in rings])
        ends = ends[shapely.distance(shapely.linestrings(ends), point) <= _NEAR_M]
        edges = np.hstack([ends[:, 0], ends[:, 1] - ends[:, 0]])
        edges = edges[np.square(edges[:, 2:]).any(axis=1)]
        return (_NEAR_M, edges.tolist()) if len(edges) <= _CELL_EDGES else (nearest_m, [])

    def _touching(self, shape: shapely.Geometry) -> list[str]:
        found = self._tree.query(shape, "intersects")
        return [self._names[index] for index in sorted(found.tolist())]


# One row's shapes are asked for several times, and making one costs as much as using it.
@lru_cache(4)
def _point(at: Xy) -> shapely.Point:
    return shapely.Point(at)


@lru_cache(4)
def _step(start: Xy, stop: Xy) -> shapely.LineString:
    return shapely.LineString([start, stop])


def _area_in(zones: Iterable[Zone], frame: str) -> shapely.MultiPolygon | None:
    for zone in sorted(zones, key=lambda zone: (zone.frame != frame, zone.frame)):
        polygons = [[np.array(ring) for ring in polygon] for polygon in zone.polygons]
        if zone.frame != frame:
            converted = [[convert_ring(r, zone.frame, frame) for r in rings] for rings in polygons]
            if any(ring is None for rings in converted for ring in rings):
                continue
            polygons = [[ring for ring in rings if ring is not None] for rings in converted]
        area = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in polygons])
        if area.is_valid and area.area:
            return area
    return None
