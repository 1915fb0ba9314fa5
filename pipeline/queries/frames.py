"""Adding, listing and removing the transforms that join a store's frames."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pipeline.events import limits, site
from pipeline.events.errors import InputError, LimitError, NotFoundError, validated
from pipeline.events.rows import Floats
from pipeline.events.rules import RuleEdit, encode_edit
from pipeline.events.site import Removal, SiteEdit, Transform, encode_site_edit
from pipeline.events.topics import Topic
from pipeline.kernels.degrees import is_geographic
from pipeline.keys.pem import File
from pipeline.log.interface import APPEND_BYTES, Entry
from pipeline.log.watching import RULES_LOCK, append_edit, read_rules
from pipeline.queries.point_pairs import PAIRS, read_pairs
from pipeline.queries.scope import Scope
from pipeline.queries.shapes import Numbers, coordinates
from pipeline.queries.zones import find_zones, warn_if_trackless, watched_shapes
from pipeline.tracks.transforms import FrameGraph, Placement, Rigid, fit
from pipeline.views.files import blames_views
from pipeline.views.tracks.view import TrackView

# A loop is judged this far round the origin, and may be this much off beyond its errors.
_LOOP_REACH_M = 10.0
_LOOP_ROUNDING_M = 0.005
# Points that lie closer together fix no angle.
_SPREAD_M = 0.05
# The share of the points' spread past which they are not one shape in two frames.
_MISFIT = 0.25


def frame_graph(view: TrackView) -> FrameGraph:
    """As the log has it now. Take it once for a question, so that no edit splits an answer."""
    return view.site.current().graph


@blames_views
class Frames:
    """The transforms between frames. Adding one again, in the same direction, replaces it."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._view = scope, scope.view

    def __iter__(self) -> Iterator[Transform]:
        return iter(sorted(frame_graph(self._view).transforms, key=lambda t: (t.frame, t.to)))

    def add(
        self,
        name: str,
        *,
        to: str,
        rotate_degrees: float | None = None,
        shift_m: Numbers | None = None,
        points: File | Sequence[Numbers] | None = None,
        error_m: float | None = None,
    ) -> Transform:
        """Join the frame `name` to another: turn it anticlockwise, then shift it by (x, y).

        Or fit that to `points`: a file, or rows of x and y in `name` and then in `to`. The error is
        then at least the worst residual. One that contradicts the others raises InputError.
        """
        if (points is None) == (rotate_degrees is None and shift_m is None):
            raise InputError("Give either an angle and a shift, or points to fit them to.")
        given = validated(
            Transform,
            "The transform",
            frame=name,
            to=to,
            rotate_degrees=rotate_degrees or 0.0,
            shift_m=(0, 0) if shift_m is None else coordinates(shift_m, "X,Y"),
            error_m=error_m or 0.0,
        )
        for frame in name, to:
            if re.fullmatch(r"(?i)EPSG:\d+", frame) and not is_geographic(frame):
                raise InputError(
                    f"{frame} is not a projection in metres. Use the site's UTM zone, such as "
                    "EPSG:32632."
                )
        if is_geographic(name) and is_geographic(to):
            raise InputError("Projected EPSG frames convert into each other with no transform.")
        transform, probes = (given, _probes(given)) if points is None else _fitted(given, points)
        with self._view.log.lock(RULES_LOCK):
            known = self._view.site.current().transforms
            others = [each for key, each in known.items() if key != (name, to)]
            if len(others) >= site.TRANSFORMS:
                raise LimitError(
                    f"A store holds at most {site.TRANSFORMS:,} transforms. Remove some."
                )
            _check_loop(FrameGraph(others), transform, probes)
            self._store([transform], list((known | {(name, to): transform}).values()))
        warn_if_trackless(self._scope, FrameGraph(others), name)
        return transform

    def remove(self, name: str, *, to: str | None = None) -> list[Transform]:
        """Remove the frame's transform into `to`, or all that lead from it. Return those."""
        with self._view.log.lock(RULES_LOCK):
            known = frame_graph(self._view).transforms
            gone = [each for each in known if each.frame == name and to in (None, each.to)]
            if not gone:
                into = "" if to is None else f" into {to!r}"
                raise NotFoundError(
                    f"There is no transform from {name!r}{into}. `trackseal frames` lists them."
                )
            removals = [Removal(frame=each.frame, to=each.to) for each in gone]
            self._store(removals, [each for each in known if each not in gone])
        return gone

    def _store(self, edits: Sequence[SiteEdit], after: Sequence[Transform]) -> None:
        """Then tell the watcher where its zones now lie. The caller holds RULES_LOCK."""
        log, graph = self._view.log, FrameGraph(after)
        rules, moved = read_rules(log), []
        for zone in sorted(rules.zone_names):
            shapes = watched_shapes(graph, find_zones(self._view, zone))
            if list(shapes) != rules.shapes.get(zone):
                moved.append(RuleEdit(zones=shapes))
                if len(encode_edit(moved[-1])) > APPEND_BYTES:
                    raise LimitError(
                        f"A rule watches the zone {zone!r}, which has too many corners to lie in "
                        f"{len(shapes):,} frames. Simplify its outline."
                    )
        log.append([Entry(Topic.SITE, 0, encode_site_edit(edit)) for edit in edits])
        for edit in moved:
            append_edit(log, edit)


def _probes(transform: Transform) -> Floats:
    """Points round the origin of whichever frame is the local one: a projection's is far away."""
    ring = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1)]) * _LOOP_REACH_M
    return Placement.of(transform).inverse().apply(ring) if is_geographic(transform.frame) else ring


def _check_loop(graph: FrameGraph, transform: Transform, probes: Floats) -> None:
    if (known := graph.placement(transform.frame, transform.to)) is None:
        return
    new, ahead = Placement.of(transform), np.zeros(len(probes))
    apart_m = float(np.hypot(*(new.apply(probes) - known.apply(probes)).T).max())
    if apart_m <= (allowed_m := known.error_m + new.error_m) + _LOOP_ROUNDING_M:
        return
    turned = float((new.turn(ahead, probes) - known.turn(ahead, probes))[0])
    degrees = abs(math.remainder(math.degrees(turned), 360))
    place = "at its points" if transform.points else f"within {_LOOP_REACH_M:g} m of the origin"
    by = f"by up to {apart_m:.3f} m {place}, and by {degrees:.3f} degrees"
    raise InputError(
        f"That contradicts {', '.join(known.transforms)}, by which {transform.frame!r} already "
        f"leads into {transform.to!r}. They disagree {'altogether' if math.isnan(apart_m) else by}"
        f", and their errors allow {allowed_m:g} m. Correct one, remove one, or state its error."
    )


def _fitted(given: Transform, points: File | Sequence[Numbers]) -> tuple[Transform, Floats]:
    if isinstance(points, str | os.PathLike):
        what = f"The points of {points}"
        pairs, names = read_pairs(Path(points), given.frame, given.to)
    else:
        if len(points) > PAIRS:
            raise LimitError(f"That is over {PAIRS:,} points. A few dozen are enough.")
        what, names = "The points", [f"point {n}" for n in range(1, len(points) + 1)]
        pairs = np.array([coordinates(row, "X,Y,X,Y") for row in points]).reshape(-1, 4)
    if not (np.abs(pairs) <= limits.COORDINATE_M).all():
        raise InputError(f"{what} must lie within {limits.COORDINATE_M:g} m of the origin.")
    rigid, worst_m = _checked_fit(pairs[:, :2], pairs[:, 2:], what, names)
    fields = given.model_dump() | {
        "rotate_degrees": rigid.degrees,
        "shift_m": (rigid.x, rigid.y),
        "error_m": max(given.error_m, math.ceil(worst_m * 1e9) / 1e9),
        "points": len(pairs),
    }
    return validated(Transform, "The transform", **fields), pairs[:, :2]


def _checked_fit(
    source: Floats, target: Floats, what: str, names: Sequence[str]
) -> tuple[Rigid, float]:
    """The fit and its worst residual, if a turn and a shift can explain the points."""
    if len(source) < 2 or min(spread := _spread(source), _spread(target)) < _SPREAD_M:
        raise InputError(f"{what} fix no angle. Give two or more that lie well apart.")
    rigid, residuals = fit(source, target)
    worst_m, mirrored_m = float(residuals.max()), fit(source * (1, -1), target).residuals_m.max()
    # Points on a line fit their mirror image too, but no better.
    if worst_m > max(3 * mirrored_m, 0.05 * spread):
        raise InputError(
            f"{what} are a mirror image of their pairs, which no turn can match. "
            "Check whether x and y are swapped, or one axis is reversed."
        )
    if abs((scale := _spread(target) / spread) - 1) > _MISFIT:
        raise InputError(
            f"{what} lie {scale:.3g} times as far apart in one frame as in the other. "
            "Give both in metres."
        )
    if worst_m > _MISFIT * spread:
        raise InputError(
            f"{what} are not the same shape in both frames: {names[int(residuals.argmax())]} is "
            f"{worst_m:.3g} m off the best fit. Check that each point is beside its own pair."
        )
    return rigid, worst_m


def _spread(xy: Floats) -> float:
    """The root mean square of the points' distances from their centre."""
    return math.sqrt(xy.var(axis=0).sum())
