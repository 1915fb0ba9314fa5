"""Named zones: `store.zones`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.api.areas import Numbers, box_ring, default_frame, known_frames, stored_zones
from pipeline.api.bundles import File
from pipeline.api.scope import Scope
from pipeline.api.zone_files import read_document, zones_in
from pipeline.events import annotations
from pipeline.events.annotations import Annotation, Zone, encode_annotation, make
from pipeline.events.errors import InputError, LimitError
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log


class Zones:
    """A name may be used once in each frame. Adding it again replaces its shape.

    With no `frame`, coordinates are in the tracks' only frame, or else in `map`.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __iter__(self) -> Iterator[Zone]:
        return iter(stored_zones(self._scope.context))

    def add(
        self,
        name: str,
        *,
        box: Numbers | None = None,
        polygon: Sequence[Numbers] | None = None,
        frame: str | None = None,
    ) -> Zone:
        """Name a box (x0, y0, x1, y1), or a polygon of (x, y) corners."""
        if (box is None) == (polygon is None):
            raise InputError("Give either a box or a polygon.")
        ring = polygon if box is None else box_ring(box)
        zone = make(Zone, name=name, frame=frame or self._default_frame(), polygons=[[ring]])
        return self._store([zone])[0]

    def import_file(self, path: File, *, frame: str | None = None) -> list[Zone]:
        """Add the polygons of a GeoJSON file, or the rooms of a RuView WorldGraph: all or none."""
        return self._import(read_document(Path(path)), Path(path), frame)

    def remove(self, name: str, *, frame: str | None = None) -> list[Zone]:
        """Remove the name from `frame`, or from every frame. Return what was removed."""
        zones = stored_zones(self._scope.context, name, frame)
        append(self._scope.context.log, [z.model_copy(update={"polygons": ()}) for z in zones])
        return zones

    def _import(self, document: object, path: Path, frame: str | None) -> list[Zone]:
        return self._store(zones_in(document, path, frame, self._default_frame))

    def _default_frame(self) -> str:
        return default_frame(known_frames(*self._scope.many(None)))

    def _store(self, zones: list[Zone]) -> list[Zone]:
        for zone in zones:
            _check_shape(zone)
        if len({(zone.name, zone.frame) for zone in (*self, *zones)}) > annotations.ZONES:
            raise LimitError(f"A store holds at most {annotations.ZONES:,} zones. Remove some.")
        append(self._scope.context.log, zones)
        return zones


def append(log: Log, items: Sequence[Annotation]) -> None:
    log.append([Entry(Topic.ANNOTATIONS, 0, encode_annotation(item)) for item in items])


def _check_shape(zone: Zone) -> None:
    import shapely

    shape = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in zone.polygons])
    if not (shape.is_valid and shape.area):
        raise InputError(
            f"The zone {zone.name!r} has no area, or its outline crosses itself "
            f"({shapely.is_valid_reason(shape)}). List its corners in order."
        )
