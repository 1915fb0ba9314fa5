"""Where a step between two fixes meets the zones that rules name, in one frame."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import shapely

from pipeline.events.annotations import Zone
from pipeline.kernels.degrees import convert_ring

Xy = tuple[float, float]
_ROUNDING_M = 1e-6


class Borders:
    """A zone includes its border. One in another geographic frame is converted into `frame`."""

    def __init__(self, shapes: Mapping[str, Sequence[Zone]], frame: str) -> None:
        found = ((name, _area_in(shapes[name], frame)) for name in sorted(shapes))
        self.areas = {name: area for name, area in found if area is not None}
        self._names, areas = list(self.areas), list(self.areas.values())
        shapely.prepare(areas)
        self._tree = shapely.STRtree(areas)
        self._outlines = shapely.STRtree(shapely.boundary(areas))

    def around(self, at: Xy) -> tuple[list[str], float]:
        """The zones that hold the point, and how far it may move without meeting any border."""
        point = shapely.Point(at)
        _, distances = self._outlines.query_nearest(point, return_distance=True, all_matches=False)
        return self._touching(point), min(distances.tolist(), default=math.inf) - _ROUNDING_M

    def crossed(self, start: Xy, stop: Xy) -> list[str]:
        return self._touching(shapely.LineString([start, stop])) if start != stop else []

    def shares_inside(self, name: str, start: Xy, stop: Xy) -> tuple[float, float]:
        """How far along the step it is first and last in the zone, from 0 to 1."""
        inside = shapely.intersection(shapely.LineString([start, stop]), self.areas[name])
        length = math.dist(start, stop)
        shares = [math.dist(start, xy) / length for xy in shapely.get_coordinates(inside).tolist()]
        return min(1.0, min(shares, default=0.0)), min(1.0, max(shares, default=0.0))

    def distance_m(self, name: str, at: Xy) -> float:
        area = self.areas.get(name)
        return math.inf if area is None else area.distance(shapely.Point(at))

    def _touching(self, shape: shapely.Geometry) -> list[str]:
        found = self._tree.query(shape, "intersects")
        return [self._names[index] for index in sorted(found.tolist())]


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
