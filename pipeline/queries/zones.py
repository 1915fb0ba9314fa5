"""Named zones, and the area that a question is about: a zone, a box or a circle."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain, groupby
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from pipeline.events import annotations, limits
from pipeline.events.annotations import Annotation, Zone, encode_annotation
from pipeline.events.errors import (
    InputError,
    LimitError,
    NotFoundError,
    StaleError,
    VerificationError,
    validated,
)
from pipeline.events.names import encodable
from pipeline.events.notices import warn_caller
from pipeline.events.rows import DEFAULT_FRAME, Floats
from pipeline.events.rules import RuleEdit, RuleSet, zones_named
from pipeline.events.topics import Topic
from pipeline.kernels.degrees import is_geographic
from pipeline.kernels.regions import Region
from pipeline.keys.pem import File
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.interface import Entry, Log
from pipeline.log.watching import RULES_LOCK, append_edit, read_rules, rules_end
from pipeline.queries.placed import unplaced, warn_of_unplaced
from pipeline.queries.scope import ALL_TIME, Scope
from pipeline.queries.shapes import Numbers, box_ring, coordinates, read_document, zones_in
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.transforms import FrameGraph, Placement
from pipeline.views.files import blames_views
from pipeline.views.search.zones import stored_zones
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.view import TrackView

_FAR_M = 1_000
_FAR_ON_EARTH_M = 100_000
_SEGMENTS_SAMPLED = 32


def find_zones(view: TrackView, name: str | None = None, frame: str | None = None) -> list[Zone]:
    """The zones, or those of one name, which must exist.

    If `frame` has none of that name, it is the one of the nearest frame that reaches it.
    """
    if name is not None and frame is not None:
        with suppress(NotFoundError):
            shapes = {zone.frame: zone for zone in _stored(view, name, None)}
            for placement in view.site.current().graph.placements(shapes, frame):
                return [shapes[placement.frame]]
    return _stored(view, name, frame)


def _stored(view: TrackView, name: str | None, frame: str | None) -> list[Zone]:
    view.sync_annotations()
    # A name that can't be encoded can't be a zone's.
    key, place = (text and encodable(text) for text in (name, frame))
    if name is not None:
        view.require_zones()
    found = stored_zones(view.database, key, place)
    if name is not None and not found:
        within = f" in the frame {frame!r}" if frame else ""
        raise NotFoundError(f"There is no zone {name!r}{within}. `trackseal zones` lists them.")
    return found


def areas(
    view: TrackView,
    reader: TrackReader,
    tracks: Sequence[str],
    zone: str | None,
    box: Numbers | None,
    near: Numbers | None,
    within_m: float,
    frame: str | None,
) -> dict[str, Region]:
    """The region in each frame in which it is given."""
    if sum(area is not None for area in (zone, box, near)) != 1:
        raise InputError("Give exactly one of a zone, a box, or a point and radius (near).")
    if not 0 <= within_m <= limits.COORDINATE_M:
        raise InputError(
            f"The distance must be 0 or more metres, and at most {limits.COORDINATE_M:,.0f}."
        )
    frames = known_frames(reader, tracks)
    if zone is not None:
        regions = zone_regions(find_zones(view, zone, frame), within_m=within_m)
    else:
        region = _region(box, near, within_m)
        if frame is not None and frames and len(unplaced(reader, tracks, [frame])) == len(tracks):
            raise NotFoundError(
                f"No such track has the frame {frame!r}. Theirs: {_listed(frames)}."
            )
        regions = {frame or default_frame(frames): region}
    if not frames <= regions.keys():
        warn_of_unplaced(reader, unplaced(reader, tracks, regions), min(regions))
    return regions


def _region(box: Numbers | None, near: Numbers | None, within_m: float) -> Region:
    if box is not None:
        return Region.of([box_ring(box)], within_m)
    x, y, radius_m = coordinates(near or (), "X,Y,R")
    if radius_m < 0:
        raise InputError("The radius must be 0 or more metres.")
    return Region.of([[(x, y)]], radius_m + within_m)


def zone_regions(zones: Iterable[Zone], within_m: float = 0.0) -> dict[str, Region]:
    """The shapes of one name, by their frames."""
    return {zone.frame: Region.of(zone.rings, within_m) for zone in zones}


def zones_in_frame(view: TrackView, frame: str) -> list[Zone]:
    """Every zone that reaches the frame, with its corners there."""
    graph, names = view.site.current().graph, groupby(find_zones(view), lambda zone: zone.name)
    return list(filter(None, (_shape_in(graph, list(shapes), frame) for _, shapes in names)))


def watched_shapes(graph: FrameGraph, shapes: Sequence[Zone]) -> tuple[Zone, ...]:
    """The shapes of one name, and their copies in each frame that a transform joins to them.

    The watcher knows no transform, so that its alerts follow from `rules` alone.
    """
    joined = {frame for each in graph.transforms for frame in (each.frame, each.to)}
    others = sorted(joined - {zone.frame for zone in shapes})
    return (*shapes, *filter(None, (_shape_in(graph, shapes, frame) for frame in others)))


def _shape_in(graph: FrameGraph, shapes: Sequence[Zone], frame: str) -> Zone | None:
    """The frame's own shape, or else that of the nearest frame that reaches it."""
    by_frame = {zone.frame: zone for zone in shapes}
    placed = (_placed(by_frame[each.frame], each) for each in graph.placements(by_frame, frame))
    return next(filter(None, placed), None)


def _placed(zone: Zone, placement: Placement) -> Zone | None:
    """None if it lies beyond the reach of a projection, or the limit of coordinates."""
    if not placement.steps:
        return zone
    rings = [np.array(ring) for ring in zone.rings]
    bent = [placement.sides(ring, np.roll(ring, -1, axis=0)) for ring in rings]
    corners = [sides[0] for sides in bent if sides]
    if len(corners) < len(rings) or sum(map(len, corners)) > annotations.ZONE_CORNERS:
        corners = list(map(placement.apply, rings))
    each = iter(corners)
    polygons = [[next(each).tolist() for _ in polygon] for polygon in zone.polygons]
    try:
        return Zone.model_validate(
            {"name": zone.name, "frame": placement.into, "polygons": polygons}
        )
    except ValidationError:
        return None


def known_frames(reader: TrackReader, tracks: Sequence[str]) -> set[str]:
    return {frame for track in tracks for frame in reader.frames(track)}


def default_frame(frames: set[str]) -> str:
    """The frame that bare coordinates mean: the only one, or else `map`."""
    if len(frames) == 1:
        return next(iter(frames))
    if frames and DEFAULT_FRAME not in frames:
        raise InputError(f"Say which frame the coordinates are in with --frame: {_listed(frames)}.")
    return DEFAULT_FRAME


def warn_if_trackless(scope: Scope, graph: FrameGraph, frame: str) -> None:
    """A misspelt frame would otherwise do nothing, and say nothing."""
    with suppress(VerificationError):
        frames = known_frames(*scope.many(None, strict=False))
        if frames and not graph.placements(frames, frame):
            warn_caller(
                f"No track reports in the frame {frame!r} yet. Theirs: {_listed(frames)}.",
                stacklevel=3,
            )


def _listed(frames: set[str]) -> str:
    return ", ".join(map(repr, sorted(frames)[:10]))


@blames_views
class Zones:
    """A name may be used once in each frame. Adding it again replaces its shape.

    With no `frame`, coordinates are in the tracks' only frame, or else in `map`.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __iter__(self) -> Iterator[Zone]:
        return iter(find_zones(self._scope.view))

    def add(
        self,
        name: str,
        *,
        box: Numbers | None = None,
        polygon: Sequence[Numbers] | None = None,
        frame: str | None = None,
        replace: bool = True,
    ) -> Zone:
        """Name a box (x0, y0, x1, y1), or a polygon of (x, y) corners.

        Without `replace`, a name that the frame has already raises StaleError.
        """
        if (box is None) == (polygon is None):
            raise InputError("Give either a box or a polygon.")
        ring = polygon if box is None else box_ring(box)
        zone = validated(
            Zone,
            "The zone",
            name=name,
            frame=frame or _default_frame(self._scope),
            polygons=[[ring]],
        )
        if replace:
            return _store(self._scope, [zone])[0]
        with self._scope.view.log.lock("zones"):
            if any((z.name, z.frame) == (zone.name, zone.frame) for z in self):
                raise StaleError(
                    f"The frame {zone.frame!r} has a zone {zone.name!r} already. "
                    "Choose another name, or replace it."
                )
            return _store(self._scope, [zone])[0]

    def import_file(self, path: File, *, frame: str | None = None) -> list[Zone]:
        """Add the polygons of GeoJSON or Esri JSON, or the rooms of a WorldGraph: all or none.

        A warning names whatever has no area, and so is left out.
        """
        zones, notes = import_zones(self._scope, read_document(Path(path)), Path(path), frame)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return zones

    def remove(self, name: str, *, frame: str | None = None) -> list[Zone]:
        """Remove the name from `frame`, or from every frame. Return what was removed."""
        view = self._scope.view
        with _editing(view, {name}) as rules:
            zones = _stored(view, name, frame)
            users = [rule.name for rule in rules.rules.values() if name in zones_named(rule)]
            if users and len(zones) == len(find_zones(view, name)):
                raise InputError(f"The rule {min(users)!r} watches this zone. Remove it first.")
            append_annotations(view.log, [z.model_copy(update={"polygons": ()}) for z in zones])
        return zones


@contextmanager
def _editing(view: TrackView, names: set[str]) -> Iterator[RuleSet]:
    """Afterwards, rules that name these zones watch their new shapes."""
    with view.log.lock(RULES_LOCK) if rules_end(view.log) else nullcontext():
        yield read_rules(view.log)
        # Read again: with no rule yet there was no lock, and the first may have come since.
        for name in sorted(names & read_rules(view.log).zone_names):
            shapes = watched_shapes(view.site.current().graph, find_zones(view, name))
            append_edit(view.log, RuleEdit(zones=shapes))


def append_annotations(log: Log, items: Sequence[Annotation]) -> None:
    log.append([Entry(Topic.ANNOTATIONS, 0, encode_annotation(item)) for item in items])


def _check_shape(zone: Zone) -> None:
    with IMPORT_LOCK:
        import shapely  # slow to import, and no query needs it

    shape = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in zone.polygons])
    if not (shape.is_valid and shape.area):
        raise InputError(
            f"The zone {zone.name!r} has no area, or its outline crosses itself "
            f"({shapely.is_valid_reason(shape)}). List its corners in order."
        )


def import_zones(
    scope: Scope, document: object, path: Path, frame: str | None
) -> tuple[list[Zone], list[str]]:
    """Add the zones of a parsed document, and return them with any warnings. `path` names it."""
    into = frame or _default_frame(scope)
    zones, notes = zones_in(document, path, into, frame_is_given=bool(frame))
    return _store(scope, zones), notes


def _default_frame(scope: Scope) -> str:
    return default_frame(known_frames(*scope.many(None)))


def _store(scope: Scope, zones: list[Zone]) -> list[Zone]:
    for zone in zones:
        _check_shape(zone)
    if len({(z.name, z.frame) for z in (*find_zones(scope.view), *zones)}) > annotations.ZONES:
        raise LimitError(f"A store holds at most {annotations.ZONES:,} zones. Remove some.")
    with _editing(scope.view, {zone.name for zone in zones}):
        append_annotations(scope.view.log, zones)
    with suppress(VerificationError, NotFoundError):  # the zones are stored, whatever is damaged
        for frame in sorted({zone.frame for zone in zones}):
            _warn_if_far(scope, frame, [zone for zone in zones if zone.frame == frame])
    return zones


def _warn_if_far(scope: Scope, frame: str, zones: Sequence[Zone]) -> None:
    """A wrong unit, frame or order of coordinates would otherwise read as "nobody was there"."""
    corners = [np.concatenate(zone.rings) for zone in zones]
    low, high = (np.array([end(each, axis=0) for each in corners]) for end in (np.min, np.max))
    far_m = _FAR_ON_EARTH_M if is_geographic(frame) else _FAR_M
    nearest_m, compared = np.full(len(zones), np.inf), False
    for xy in _some_positions(*scope.many(None, strict=False), frame):
        compared = True
        apart = np.maximum(low - xy.max(axis=0), xy.min(axis=0) - high).clip(0)
        nearest_m = np.fmin(nearest_m, np.hypot(*apart.T))  # NaN is beyond a projection's reach
        if nearest_m.max() <= far_m:
            return
    if compared:
        first, *others = np.flatnonzero(nearest_m > far_m).tolist()
        how_far = f"about {nearest_m[first] / 1000:,.0f} km" if nearest_m[first] < np.inf else "far"
        more = f" {len(others):,} more are over {far_m / 1000:g} km away." if others else ""
        warn_caller(
            f"The zone {zones[first].name!r} is {how_far} from the nearest track in the frame "
            f"{frame!r}.{more} Check the unit, the frame and the order of the coordinates.",
            stacklevel=5,
        )


def _some_positions(reader: TrackReader, tracks: Sequence[str], frame: str) -> Iterator[Floats]:
    """Each track's provisional rows, and the anchors of segments from all over its history."""
    for track in tracks:
        for placement in reader.graph.placements(reader.frames(track), frame):
            spans = reader.spans(track, placement.frame, *ALL_TIME)
            spread = spans[:: -(len(spans) // _SEGMENTS_SAMPLED + 1)]
            sealed = (reader.segments.evidence(span.id) for span in spread)
            for evidence in chain(reader.tail(track).evidence(track), sealed):
                if len(xyz := Timeline([evidence], placement.frame).xyz):
                    yield placement.apply(xyz[:, :2])
