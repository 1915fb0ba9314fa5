"""Which zones a position lies in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.events.annotations import Zone
from pipeline.events.rows import Floats
from pipeline.kernels.degrees import convert_sides, is_geographic
from pipeline.kernels.regions import Region, signed_distance

# A visit ends on the border, give or take rounding.
_BORDER_M = 1e-6


class _Shapes(NamedTuple):
    """The zones of a frame, by name. Column `i` of `boxes` is x0, y0, x1, y1 of zone `i`."""

    names: list[str]
    regions: list[Region]
    boxes: Floats
    is_box: list[bool]


class ZoneShapes:
    """A zone in one projection has a place in the others too, as it has for `visits`."""

    def __init__(self, zones: Sequence[Zone]) -> None:
        self._zones = zones
        self._frames: dict[str, _Shapes] = {}

    def names_at(self, frame: str, xy: Floats) -> list[tuple[str, ...]]:
        """For each point, the zones that hold it, border included."""
        if not self._zones:
            return [()] * len(xy)
        if frame not in self._frames:
            self._frames[frame] = self._shapes_in(frame)
        names, regions, (x0, y0, x1, y1), is_box = self._frames[frame]
        found = []
        for place, (x, y) in enumerate(xy.tolist()):
            near = ((x0 <= x) & (x <= x1) & (y0 <= y) & (y <= y1)).nonzero()[0].tolist()
            found.append(
                tuple(
                    names[zone]
                    for zone in near
                    if is_box[zone]
                    or signed_distance(regions[zone], xy[place : place + 1])[0] <= _BORDER_M
                )
            )
        return found

    def _shapes_in(self, frame: str) -> _Shapes:
        found = {z.name: Region.of(z.rings) for z in self._zones if z.frame == frame}
        for zone in self._zones if is_geographic(frame) else ():
            if zone.name not in found and is_geographic(zone.frame):
                region = Region.of(zone.rings)
                if sides := convert_sides(region.a, region.b, zone.frame, frame):
                    found[zone.name] = Region(*sides)
        names = sorted(found)
        regions = [found[name] for name in names]
        boxes = np.array([region.bounds for region in regions]).reshape(-1, 4)
        boxes += np.array([-1, -1, 1, 1]) * _BORDER_M
        is_box = [len(r.a) <= 5 and bool((r.a == r.b).any(axis=1).all()) for r in regions]
        return _Shapes(names, regions, np.ascontiguousarray(boxes.T), is_box)
