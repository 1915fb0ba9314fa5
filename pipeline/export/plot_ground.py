"""A plot's floor plan and zones. They lie under the tracks, and don't widen the view by much."""

import io
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, offset_copy
from PIL import Image

from pipeline.events.annotations import Zone
from pipeline.events.rows import Floats
from pipeline.queries.maps import FloorPlan

_ZONE, _ZONE_INK = "#7b8794", "#3e4c59"
_NAMED_ZONES = 60
_PIXELS_ACROSS = 3000
# Enough of the plan round the tracks to tell where they are.
_AROUND_M = 2.0
# Equal axes widen the view by up to this much, so what lies further off can't be seen.
_REACH = 2.0


def draw_ground(
    axes: Axes, zones: Sequence[tuple[Zone, str]], plan: tuple[FloorPlan, bytes] | None
) -> None:
    """Call it once the tracks are drawn. Each zone comes with its name as it is to be shown."""
    seen = axes.dataLim.get_points().copy()
    if plan:
        seen = _with_surroundings(seen, plan[0])
        axes.update_datalim(seen)
    centre, half = seen.mean(axis=0), _REACH * max(float(np.ptp(seen, axis=0).max()), 1.0)
    reach = np.array([centre - half, centre + half])
    if plan:
        _draw_plan(axes, *plan, reach)
    shapes = [(_shape(zone), name) for zone, name in zones]
    near = [(shape, name) for shape, name in shapes if shape.intersects(shapely.box(*reach.flat))]
    outlines = PathCollection([_outline(shape) for shape, _ in near], zorder=1.6, in_layout=False)
    outlines.set(facecolor=(_ZONE, 0.12), edgecolor=_ZONE, linewidth=0.8, linestyle="--")
    axes.add_collection(outlines, autolim=False)
    view = shapely.box(*(seen + np.array([[-0.02], [0.02]]) * half).flat)
    look: dict[str, Any] = {
        "size": 7.5,
        "color": _ZONE_INK,
        "ha": "center",
        "va": "top",
        "zorder": 2.5,
    }
    # Names lie over the tracks, on a backing that lets those show through.
    look["bbox"] = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.8}
    below = offset_copy(axes.transData, cast(Figure, axes.figure), y=-2, units="points")
    for shape, name in sorted(near, key=lambda pair: pair[0].distance(view))[:_NAMED_ZONES]:
        # At the top of what can be seen of it, since tracks tend to hide the middle.
        shown = shape.envelope.intersection(view)
        left, _, right, top = (shape if shown.is_empty else shown).bounds
        axes.text(
            (left + right) / 2, top, name, look, transform=below, clip_on=True, in_layout=False
        )


def _to_frame(plan: FloorPlan) -> Affine2D:
    return Affine2D.from_values(*plan.affine)


def _corners(low: Sequence[float] | Floats, high: Sequence[float] | Floats) -> Floats:
    return np.array([low, (low[0], high[1]), (high[0], low[1]), high], np.float64)


def _with_surroundings(seen: Floats, plan: FloorPlan) -> Floats:
    """The whole plan, if the tracks still fill half of the view each way."""
    corners = _to_frame(plan).transform(_corners((0, 0), (plan.map.width, plan.map.height)))
    both = np.vstack([corners, seen])
    around: Floats = seen + np.array([[-_AROUND_M], [_AROUND_M]])
    if np.ptp(both, axis=0).max() <= 2 * np.ptp(around, axis=0).max():
        return np.array([both.min(axis=0), both.max(axis=0)])
    return around


def _draw_plan(axes: Axes, plan: FloorPlan, data: bytes, reach: Floats) -> None:
    """Only the part within reach, and no finer than can be seen: matplotlib copies it as floats."""
    size = plan.map.width, plan.map.height
    pixels = _to_frame(plan).inverted().transform(_corners(*reach))
    left, top = np.floor(pixels.min(axis=0)).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(pixels.max(axis=0)).clip(0, size).astype(int).tolist()
    if left == right or top == bottom:
        return
    part = Image.open(io.BytesIO(data), formats=("PNG", "JPEG")).crop((left, top, right, bottom))
    part.thumbnail((_PIXELS_ACROSS, _PIXELS_ACROSS))
    image = AxesImage(axes, origin="upper", extent=(left, right, bottom, top), alpha=0.55, zorder=0)
    image.set_data(np.asarray(part.convert("RGBA")))
    image.set_transform(_to_frame(plan) + axes.transData)
    image.set_clip_path(axes.patch)
    axes.add_image(image)
    axes.grid(visible=False)


def _shape(zone: Zone) -> shapely.MultiPolygon:
    return shapely.MultiPolygon([(rings[0], rings[1:]) for rings in zone.polygons])


def _outline(shape: shapely.MultiPolygon) -> Path:
    # A hole is left empty only if it runs the other way round.
    polygons = map(shapely.geometry.polygon.orient, shape.geoms)
    rings = [ring for polygon in polygons for ring in (polygon.exterior, *polygon.interiors)]
    return Path.make_compound_path(*(Path(np.array(ring.coords), closed=True) for ring in rings))
