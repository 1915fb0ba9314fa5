"""Floor plans: the one that lies under a frame."""

from dataclasses import dataclass

import numpy as np

from pipeline.events.site import Map
from pipeline.tracks.transforms import Rigid
from pipeline.views.tracks.view import TrackView


@dataclass(frozen=True, slots=True)
class FloorPlan:
    """A map as it lies in `frame`, brought there by the `transforms` that it names.

    With `affine` as (a, b, c, d, e, f), the point `column` pixels right of the image's top left
    corner and `row` below it is at x = a * column + c * row + e, y = b * column + d * row + f.
    That is the order of a canvas's `transform` and of SVG's `matrix`.
    """

    frame: str
    map: Map
    affine: tuple[float, ...]
    transforms: tuple[str, ...]
    error_m: float


def floor_plan(view: TrackView, frame: str) -> tuple[FloorPlan, bytes] | None:
    """The frame's own map, or else that of the nearest frame that reaches it, and its image."""
    site = view.site.current()
    for placement in site.graph.placements(site.maps, frame):
        stored = site.maps[placement.frame]
        plan = stored.map
        corners = np.array([(0, plan.height), (plan.width, plan.height), (0, 0)], np.float64)
        own = Rigid(plan.rotate_degrees, *plan.origin_m).apply(corners * plan.resolution_m)
        top_left, top_right, bottom_left = placed = placement.apply(own)
        if not np.isnan(placed).any():
            steps = (top_right - top_left) / plan.width, (bottom_left - top_left) / plan.height
            affine = tuple(np.concatenate([*steps, top_left]).tolist())
            found = FloorPlan(frame, plan, affine, placement.transforms, placement.error_m)
            return found, view.site.image(stored)
    return None
