"""The unsigned details of an incident file: what its page needs beside the bundle.

They say how to place and name the tracks. The page takes no position from them. Times are decimal
text, since JavaScript's numbers don't hold nanoseconds.
"""

import base64
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.events.rows import Floats
from pipeline.events.times import SECOND_NS
from pipeline.keys.pem import PublicKey
from pipeline.queries.alerts import Alert
from pipeline.queries.frames import frame_graph
from pipeline.queries.maps import floor_plan
from pipeline.queries.scope import Period, Scope
from pipeline.queries.zones import zones_in_frame
from pipeline.tracks.frames import is_odometry
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.transforms import FrameGraph, Placement
from pipeline.views.search.captions_of import captions_in, labels_of
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.view import TrackView

Json = dict[str, Any]
_ZONES_WITHIN_M = 25.0


def details_of(
    scope: Scope,
    reader: TrackReader,
    tracks: Sequence[str],
    at_ns: int,
    period: Period,
    keys: Sequence[PublicKey],
    alerts: Sequence[Alert],
) -> Json:
    view = scope.view
    view.sync_annotations()
    labels = labels_of(view.database, tracks)
    # The members of a link are one thing, which doesn't approach itself.
    links = ([name for name in members if name in tracks] for members in scope.links().values())
    points: dict[str, dict[str, Floats]] = defaultdict(dict)
    gaps: list[Json] = []
    for track in tracks:
        for frame in reader.frames(track):
            if not (line := reader.timeline(track, frame, *period)):
                continue
            if len(found := _corners(line, period)):
                points[frame][track] = found
            if len(found) or reader.spans(track, frame, *period):
                gaps += ({"track": track, "frame": frame, **gap} for gap in _gaps(line, period))
    return {
        "v": 1,
        "at_ns": str(at_ns),
        **_times(*period),
        "written_ns": str(time.time_ns()),
        "keys": "".join(key.pem() for key in keys),
        "tracks": [{"name": name, "label": labels.get(name)} for name in tracks],
        "links": [members for members in links if len(members) > 1],
        "places": list(_places(view, points)),
        "gaps": gaps,
        "alerts": [
            {"track": a.track, "rule": a.rule, **_times(a.t_ns, a.ended_ns)} for a in alerts
        ],
        "captions": [
            {"track": track, "text": text, **_times(from_ns, to_ns)}
            for track, text, from_ns, to_ns in captions_in(view.database, tracks, *period)
        ],
    }


def _times(from_ns: int, to_ns: int | None) -> Json:
    return {"from_ns": str(from_ns), "to_ns": None if to_ns is None else str(to_ns)}


def _gaps(line: Timeline, period: Period) -> Iterator[Json]:
    """A signed run may span a stay in another frame, which only the store's rules make a gap."""
    low, high = period[0] - SECOND_NS, period[1] + SECOND_NS
    firsts, lasts = (times.tolist() for times in line.stretches)
    for last, first in zip([low, *lasts], [*firsts, high], strict=True):
        if last < period[1] and first > period[0]:
            yield _times(max(last, low), min(first, high))


def _corners(line: Timeline, period: Period) -> Floats:
    """The ends of the edges that reach into the period."""
    edges = line.edges()
    first, second = edges.start, edges.end
    inside = (line.t_ns[first] <= period[1]) & (line.t_ns[second] >= period[0])
    return line.xyz[np.concatenate([first[inside], second[inside]]), :2]


def _places(view: TrackView, points: dict[str, dict[str, Floats]]) -> Iterator[Json]:
    """One for each set of frames that transforms join, those with the most tracks first."""
    graph, shown = frame_graph(view), set[str]()
    left = sorted(points, key=lambda frame: (is_odometry(frame), -len(points[frame]), frame))
    corners = {frame: np.concatenate([*own.values()]) for frame, own in points.items()}
    while left:
        into = _frame_to_show(view, graph, left[0], corners[left[0]])
        placements, placed = [], []
        for placement in graph.placements(left, into):
            own = corners[placement.frame]
            if np.isfinite(found := placement.apply(own)).all():
                placements.append(_placement(placement, own))
                placed.append(found)
        frames = [each["frame"] for each in placements]
        left = [frame for frame in left if frame not in frames]
        tracks = {track for frame in frames for track in points[frame]}
        # Each robot's odometry has an origin of its own, so it would only mislead.
        if not (all(map(is_odometry, frames)) and tracks <= shown):
            shown |= tracks
            zones = list(_zones(view, into, np.concatenate(placed)))
            plan = _plan(view, into)
            yield {"frame": into, "placements": placements, "plan": plan, "zones": zones}


def _frame_to_show(view: TrackView, graph: FrameGraph, frame: str, points: Floats) -> str:
    """The common one, unless the points lie beyond the reach of its projection."""
    placement = graph.placement(frame, graph.common_frame(frame, view.site.current().maps))
    return placement.into if placement and np.isfinite(placement.apply(points)).all() else frame


def _placement(placement: Placement, points: Floats) -> Json:
    """A conversion between projections is taken as straight, and its error grows by the bend."""
    bend_m = 0.0
    if (rigid := placement.rigid) is not None:
        matrix, shift = rigid.matrix, np.array([rigid.x, rigid.y])
    else:
        middle = points.mean(axis=0)
        centre, *ahead = placement.apply(middle + 10 * np.eye(3, 2, -1))
        matrix = (np.array(ahead) - centre).T / 10
        shift = centre - matrix @ middle
        bend_m = float(np.hypot(*(points @ matrix.T + shift - placement.apply(points)).T).max())
    return {
        "frame": placement.frame,
        "affine": [*matrix.T.ravel().tolist(), *shift.tolist()],
        "error_m": placement.error_m + bend_m,
        "transforms": placement.transforms,
    }


def _plan(view: TrackView, frame: str) -> Json | None:
    if (found := floor_plan(view, frame)) is None:
        return None
    plan, image = found
    size = plan.map.model_dump(include={"width", "height", "media_type"})
    return {**size, "affine": plan.affine, "image": base64.b64encode(image).decode()}


def _zones(view: TrackView, frame: str, points: Floats) -> Iterator[Json]:
    low, high = points.min(axis=0) - _ZONES_WITHIN_M, points.max(axis=0) + _ZONES_WITHIN_M
    for zone in zones_in_frame(view, frame):
        corners = np.concatenate(zone.rings)
        if (corners.min(axis=0) <= high).all() and (corners.max(axis=0) >= low).all():
            yield {"name": zone.name, "rings": zone.rings}
