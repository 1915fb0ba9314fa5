"""Floor plans: adding, listing and removing them, and the one that lies under a frame."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline.events import site
from pipeline.events.errors import (
    InputError,
    LimitError,
    NotFoundError,
    VerificationError,
    validated,
)
from pipeline.events.site import Map, Removal, StoredMap, encode_image, encode_site_edit
from pipeline.events.topics import Topic
from pipeline.keys.pem import File
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.interface import Entry
from pipeline.queries.scope import Scope
from pipeline.queries.shapes import Numbers, coordinates
from pipeline.queries.zones import default_frame, known_frames, warn_if_trackless
from pipeline.tracks.transforms import Rigid
from pipeline.views.files import blames_views
from pipeline.views.tracks.view import TrackView

if TYPE_CHECKING:
    from pipeline.queries.map_files import Nav2Map

_LOCK = "maps"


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
    try:
        found = placed_map(view, frame)
        return found and (found[0], view.site.image(found[1]))
    except VerificationError:  # its image may have been replaced in between
        found = placed_map(view, frame)
        return found and (found[0], view.site.image(found[1]))


def placed_map(view: TrackView, frame: str) -> tuple[FloorPlan, StoredMap] | None:
    """The same, without reading the image."""
    current = view.site.current()
    for placement in current.graph.placements(current.maps, frame):
        stored = current.maps[placement.frame]
        plan = stored.map
        corners = np.array([(0, plan.height), (plan.width, plan.height), (0, 0)], np.float64)
        own = Rigid(plan.rotate_degrees, *plan.origin_m).apply(corners * plan.resolution_m)
        top_left, top_right, bottom_left = placed = placement.apply(own)
        if not np.isnan(placed).any():
            steps = (top_right - top_left) / plan.width, (bottom_left - top_left) / plan.height
            affine = tuple(np.concatenate([*steps, top_left]).tolist())
            return FloorPlan(frame, plan, affine, placement.transforms, placement.error_m), stored
    return None


@blames_views
class Maps:
    """A frame has one floor plan. Adding another replaces it.

    With no `frame`, it is that of the tracks' only frame, or else of `map`.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope, self._view = scope, scope.view

    def __iter__(self) -> Iterator[Map]:
        return (stored.map for _, stored in sorted(self._view.site.current().maps.items()))

    def add(
        self,
        file: File | bytes,
        *,
        frame: str | None = None,
        resolution_m: float | None = None,
        origin_m: Numbers | None = None,
        rotate_degrees: float | None = None,
    ) -> Map:
        """Add a Nav2 map.yaml, or an image as a file or as bytes.

        An image needs `resolution_m`, the side of a pixel. `origin_m` is where its lower left
        corner lies, and it is turned anticlockwise about that. They override a map.yaml's.
        """
        with IMPORT_LOCK:
            from pipeline.queries import map_files  # no query should wait for Pillow and YAML

        nav2, name = None, "The image"
        if not isinstance(file, bytes):
            if (path := Path(file)).suffix.lower() in (".yaml", ".yml"):
                nav2, path = map_files.read_yaml(path)
            file, name = map_files.read_image(path), str(path)
        return _add(self._scope, file, name, nav2, frame, resolution_m, origin_m, rotate_degrees)

    def remove(self, frame: str) -> Map:
        """Remove the frame's floor plan, and its image from the log."""
        with self._view.log.lock(_LOCK):
            if (stored := self._view.site.current().maps.get(frame)) is None:
                raise NotFoundError(f"The frame {frame!r} has no map. `trackseal maps` lists them.")
            _edit(self._view, Removal(frame=frame))
        return stored.map


def add_upload(
    scope: Scope,
    image: bytes,
    yaml: str | None,
    frame: str | None,
    resolution_m: float | None,
    origin_m: Numbers | None,
    rotate_degrees: float | None,
) -> Map:
    """With a map.yaml as text. The file that it names is never opened."""
    with IMPORT_LOCK:
        from pipeline.queries.map_files import parse_yaml

    nav2 = None if yaml is None else parse_yaml(yaml, "in `yaml`")
    return _add(scope, image, "The image", nav2, frame, resolution_m, origin_m, rotate_degrees)


def _add(
    scope: Scope,
    data: bytes,
    name: str,
    nav2: "Nav2Map | None",
    frame: str | None,
    resolution_m: float | None,
    origin_m: Numbers | None,
    rotate_degrees: float | None,
) -> Map:
    with IMPORT_LOCK:
        from pipeline.queries import map_files

    if nav2:
        resolution_m = nav2.resolution if resolution_m is None else resolution_m
        origin_m = nav2.origin[:2] if origin_m is None else origin_m
        rotate_degrees = nav2.rotate_degrees if rotate_degrees is None else rotate_degrees
    if resolution_m is None:
        raise InputError(
            f"{name} needs a scale. Give its map.yaml in its place, or the metres of one pixel "
            "with --resolution, and its lower left corner with --origin X,Y."
        )
    image = map_files.encoded(data, name, nav2.shown if nav2 else None)
    plan = validated(
        Map,
        "The map",
        frame=frame or default_frame(known_frames(*scope.many(None))),
        width=image.width,
        height=image.height,
        resolution_m=resolution_m,
        origin_m=(0, 0) if origin_m is None else coordinates(origin_m, "X,Y"),
        rotate_degrees=rotate_degrees or 0.0,
        media_type=image.media_type,
        size_bytes=len(image.data),
        sha256=hashlib.sha256(image.data).hexdigest(),
    )
    view = scope.view
    with view.log.lock(_LOCK):
        if len({*view.site.current().maps, plan.frame}) > site.MAPS:
            raise LimitError(f"A store holds at most {site.MAPS:,} maps. Remove some.")
        (offset,) = view.log.append([Entry(Topic.MAPS, 0, encode_image(image.data))])
        _edit(view, StoredMap(map=plan, offset=offset))
    warn_if_trackless(scope, view.site.current().graph, plan.frame)
    return plan


def _edit(view: TrackView, edit: StoredMap | Removal) -> None:
    """Then drop the image that it outdates, and any that an edit which was cut off left."""
    before = {stored.offset for stored in view.site.current().maps.values()}
    view.log.append([Entry(Topic.SITE, 0, encode_site_edit(edit))])
    used = {stored.offset for stored in view.site.current().maps.values()}
    latest = range(max(before, default=-1) + 1, view.log.bounds(Topic.MAPS)[0].end)
    if unused := sorted(before.union(latest) - used):
        view.log.remove(Topic.MAPS, 0, unused)
