"""GeoJSON features as rows: points with a time, and lines with a time for each point."""

from collections.abc import Iterator
from typing import Any

from pipeline.events.errors import InputError
from pipeline.kernels.degrees import LOCAL, WGS84, projection
from pipeline.queries.shapes import declared_crs
from replay.readers.columns import parse_heading
from replay.readers.source import Source

# How many lists lie around each kind's positions.
_NESTING = {"point": 0, "multipoint": 1, "linestring": 1, "multilinestring": 2}
_MEMBERS = {"type", "id", "bbox", "geometry", "properties"}
_TIMES = ("times", "coordtimes", "timestamps", "time", "timestamp", "datetimes")


def is_collection(node: dict[str, Any]) -> bool:
    return str(node.get("type")).lower() == "featurecollection"


def is_feature(node: dict[str, Any]) -> bool:
    is_typed = str(node.get("type")).lower() == "feature"
    return "geometry" in node and (is_typed or ("properties" in node and node.keys() <= _MEMBERS))


class Features:
    """A line's end is marked `lost` if its track goes on later, so that no answer joins the two."""

    def __init__(self, source: Source) -> None:
        self.has_breaks = False
        self._source, self._crs, self._count = source, WGS84, 0
        self._ends: dict[tuple[str, ...], dict[str, Any]] = {}

    def take_crs(self, collection: dict[str, Any]) -> None:
        try:
            self._crs = declared_crs(collection) or WGS84
        except InputError as error:
            raise self._source.error(str(error)) from None

    def rows(self, feature: dict[str, Any]) -> Iterator[dict[str, Any]]:
        self._count += 1
        geometry, properties = _object(feature["geometry"]), _object(feature.get("properties"))
        kind = str(geometry.get("type")).lower()
        if kind not in _NESTING:
            return self._leave_out("areas or have no position")
        lines = _nested(geometry.get("coordinates"), _NESTING[kind])
        times = _times(properties, lines, _NESTING[kind])
        fields = {
            name: value
            for name, value in ({"id": feature["id"]} if "id" in feature else {}).items()
            if kind != "point"
        } | {name: value for name, value in properties.items() if _is_kept(name, value, times)}
        if times is None and kind == "point":
            yield fields | self._place(lines[0][0])
        elif times is None:
            self._leave_out("lines with no time for each point (`times` or `coordTimes`)")
        else:
            for line, stamps in zip(lines, times, strict=True):
                yield from self._line(fields | {"feature": str(self._count)}, line, stamps)

    def _line(self, fields: dict[str, Any], line: list[Any], stamps: list[Any]) -> Iterator[Any]:
        track = tuple(
            str(v) for k, v in fields.items() if parse_heading(k).rank("track") is not None
        )
        if line and (end := self._ends.get(track)) and end["stamp"] != stamps[0]:
            self.has_breaks = True
            yield end | {"lost": True}
        for position, stamp in zip(line, stamps, strict=True):
            self._ends[track] = fields | {"stamp": stamp} | self._place(position)
            yield self._ends[track]

    def _place(self, position: Any) -> dict[str, Any]:
        numbers = position[:3] if type(position) is list else []
        if self._crs not in (WGS84, LOCAL):
            try:
                east, north = map(float, numbers[:2])
                numbers[:2] = map(repr, projection(WGS84, self._crs).transform(east, north))
            except (TypeError, ValueError):
                numbers = []
        return dict(zip(("x", "y", "z") if self._crs == LOCAL else ("lon", "lat", "alt"), numbers))  # noqa: B905

    def _leave_out(self, what: str) -> None:
        self._source.warn(f"features that are {what} were left out.")
        self._source.if_all_lost = (
            f"its features are {what}. For areas, use `trackseal zones import`."
        )


def _object(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else {}


def _nested(value: Any, nesting: int) -> list[list[Any]]:
    """As a list of lines."""
    lines = [[value]] if nesting == 0 else [value] if nesting == 1 else value
    return [line for line in lines if type(line) is list] if type(lines) is list else []


def _times(properties: dict[str, Any], lines: list[list[Any]], nesting: int) -> list[Any] | None:
    """From a list among the properties, or else from each position's fourth number."""
    listed = {**properties, **_object(properties.get("coordinateProperties"))}
    for name, value in listed.items():
        if name.lower() in _TIMES and type(value) is list:
            times = _nested(value, max(nesting, 1))
            if list(map(len, times)) == list(map(len, lines)):
                return times
    if nesting and all(type(p) is list and len(p) > 3 for line in lines for p in line):
        return [[position[3] for position in line] for line in lines]
    return None


def _is_kept(name: str, value: Any, times: list[Any] | None) -> bool:
    """The geometry gives the position, and a list of times gives the time."""
    heading = parse_heading(name)
    if (heading.axis() or ("alt",))[0] != "alt" or type(value) is list:
        return False
    return times is None or (heading.rank("t") is None and type(value) is not dict)
