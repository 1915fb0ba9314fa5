"""What lies under the tracks of a frame, for drawing them."""

from dataclasses import dataclass

from pipeline.events.annotations import Zone
from pipeline.queries.maps import FloorPlan, placed_map
from pipeline.queries.scope import Scope
from pipeline.queries.zones import known_frames, zones_in_frame


@dataclass(frozen=True, slots=True)
class Joined:
    """A frame that reaches the one asked about. The angle and shift are None if it is not rigid."""

    frame: str
    transforms: tuple[str, ...]
    error_m: float
    rotate_degrees: float | None
    shift_m: tuple[float, float] | None


@dataclass(frozen=True, slots=True)
class Ground:
    """`zones` and `plan` are placed in `frame`. `joined` includes the frame itself."""

    frame: str
    joined: list[Joined]
    zones: list[Zone]
    plan: FloorPlan | None


def ground_of(scope: Scope, frame: str) -> Ground:
    reader, names = scope.many(None, strict=False)
    graph, joined = reader.graph, []
    for each in graph.placements(graph.connected(frame, known_frames(reader, names)), frame):
        motion = (rigid.degrees, (rigid.x, rigid.y)) if (rigid := each.rigid) else (None, None)
        joined.append(Joined(each.frame, each.transforms, each.error_m, *motion))
    found = placed_map(scope.view, frame)
    return Ground(frame, joined, zones_in_frame(scope.view, frame), found and found[0])
