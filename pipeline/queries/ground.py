"""What lies under the tracks of a frame, for drawing them."""

from dataclasses import dataclass

from pipeline.events.annotations import Zone
from pipeline.queries.maps import FloorPlan, placed_map
from pipeline.queries.scope import Scope
from pipeline.queries.zones import zones_in_frame


@dataclass(frozen=True, slots=True)
class Ground:
    """The zones and the floor plan that reach `frame`, placed in it."""

    frame: str
    zones: list[Zone]
    plan: FloorPlan | None


def ground_of(scope: Scope, frame: str) -> Ground:
    found = placed_map(scope.view, frame)
    return Ground(frame, zones_in_frame(scope.view, frame), found and found[0])
