"""The shapes of zones: from coordinates, GeoJSON, Esri JSON, and a RuView WorldGraph's rooms."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.events import limits
from pipeline.events.annotations import Zone
from pipeline.events.errors import InputError, validated
from pipeline.events.rows import Floats
from pipeline.events.text import read_text
from pipeline.kernels.degrees import (
    LOCAL,
    WGS84,
    counts_degrees,
    crs_named,
    is_geographic,
    projection,
)
from pipeline.queries.esri import as_geojson

_FILE_BYTES = 32 * 2**20
_NAME_KEYS = ("name", "title", "label", "id")
# No site's zones are this small in metres, so such coordinates are degrees.
_DEGREES_EXTENT = 0.2
# Degrees that are out of range are still far smaller than a projection's metres.
_MOST_WRONG_DEGREES = 10_000
_DEPTH = 16
_NAMED = 20
# The outline then lies within 0.03% of the radius.
_CIRCLE_CORNERS = 128
_CIRCLE = ("center_e", "center_n", "radius_m")

Numbers = Sequence[float]
# A name, and its polygons as lists of rings.
Shape = tuple[str, list[list[Any]]]


def box_ring(box: Numbers) -> list[tuple[float, float]]:
    """Any two opposite corners will do."""
    x0, y0, x1, y1 = coordinates(box, "X0,Y0,X1,Y1")
    return [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]


def coordinates(values: Numbers, form: str) -> list[float]:
    try:
        numbers = [] if isinstance(values, str) else [float(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if len(numbers) != form.count(",") + 1 or not all(
        abs(n) <= limits.COORDINATE_M for n in numbers
    ):
        raise InputError(f"Give {form} as finite numbers of metres, with commas between them.")
    return numbers


def zones_in(
    document: Any, path: Path, frame: str, *, frame_is_given: bool
) -> tuple[list[Zone], list[str]]:
    """The zones, and warnings that name what was left out.

    `path` names the document in messages, and a lone polygon that has no name.
    """
    notes: list[str] = []
    left_out: list[str] = []
    try:
        shapes = list(_rooms(document, left_out))
        if not shapes and not left_out:
            document = as_geojson(document)
            shapes = list(_features(document, path.stem, left_out))
            shapes, frame = _placed(shapes, declared_crs(document), frame, frame_is_given, notes)
        if left_out:
            more = f", and {len(left_out) - _NAMED:,} more" if left_out[_NAMED:] else ""
            notes.append(f"Left out: {', '.join(left_out[:_NAMED])}{more}.")
        polygons: dict[str, list[list[Any]]] = {}
        for name, own in shapes:
            polygons.setdefault(name, []).extend(own)
        if not polygons:
            fault = "It holds no GeoJSON polygon, and no WorldGraph room with bounds_enu."
            raise InputError(" ".join([fault, *notes]))
        zones = [
            validated(Zone, f"The zone {name[:60]!r}", name=name, frame=frame, polygons=own)
            for name, own in polygons.items()
        ]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} is neither GeoJSON nor a WorldGraph, nor Esri JSON: a field is missing or has "
            f"the wrong form ({str(error)[:80]})."
        ) from None
    return zones, [f"{path}: {note}" for note in notes]


def declared_crs(document: Any) -> str | None:
    """The `crs` member of a GeoJSON document, as `crs_named` spells it."""
    if not isinstance(document, dict) or not (member := document.get("crs")):
        return None
    if isinstance(member, dict) and isinstance(fields := member.get("properties"), dict):
        member = fields.get("name") or f"EPSG:{fields.get('code')}"
    if (crs := crs_named(str(member))) is None:
        raise InputError(f"Its crs, {str(member)[:80]!r}, is not known. Name it as EPSG:CODE.")
    return crs


def read_document(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return json.loads(read_text(file, path, _FILE_BYTES, "Import it in parts."))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.") from None


def _rooms(document: Any, left_out: list[str]) -> Iterator[Shape]:
    """Every object with `bounds_enu`, wherever the graph keeps its nodes."""
    waiting = [document]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and isinstance(bounds := node.get("bounds_enu"), dict):
            if (name := _name(node)) is None:
                raise InputError("A room has no name. Give it a 'name'.")
            if outline := _OUTLINES.get(str(bounds["shape"]).lower()):
                yield name, [[outline(bounds)]]
            else:
                left_out.append(f"{name[:60]!r} (its shape is {str(bounds['shape'])[:40]!r})")
        elif isinstance(node, dict) and node.get("kind") in ("room", "zone"):
            left_out.append(f"{(_name(node) or 'a room')[:60]!r} (it has no bounds_enu)")
        elif isinstance(node, dict | list):
            waiting.extend(reversed(node.values() if isinstance(node, dict) else node))


def _rectangle(bounds: dict[str, Any]) -> list[Any]:
    return box_ring([bounds[key] for key in ("min_e", "min_n", "max_e", "max_n")])


def _circle(bounds: dict[str, Any]) -> list[Any]:
    east, north, radius_m = coordinates([bounds[key] for key in _CIRCLE], ",".join(_CIRCLE))
    turns = np.linspace(0, 2 * np.pi, _CIRCLE_CORNERS, endpoint=False)
    corners = np.column_stack([np.cos(turns), np.sin(turns)]) * max(radius_m, 0) + (east, north)
    return list(corners.round(6).tolist())


_OUTLINES: dict[str, Callable[[dict[str, Any]], list[Any]]] = {
    "rectangle": _rectangle,
    "circle": _circle,
    "polygon": lambda bounds: [corner[:2] for corner in bounds["vertices"]],
}


def _features(document: Any, stem: str, left_out: list[str]) -> Iterator[Shape]:
    features = list(_members(document, "featurecollection", "features"))
    for number, feature in enumerate(features, 1):
        name = _name(feature.get("properties") or {}) or _name(feature)
        geometry = feature.get("geometry") if "geometry" in feature else feature
        polygons: list[Any] = []
        for part in _members(geometry or {"type": "null"}, "geometrycollection", "geometries"):
            if _kind(part) in ("polygon", "multipolygon") and (given := part["coordinates"]):
                polygons += [given] if _kind(part) == "polygon" else given
            else:
                which = repr(name[:60]) if name else f"feature {number}"
                left_out.append(f"{which} (a {str(part['type'])[:40]} geometry with no area)")
        if polygons and name is None and len(features) > 1:
            raise InputError(f"Feature {number} has no name. Give it a 'name' property.")
        if polygons:
            yield name or stem, [[_corners(ring) for ring in rings] for rings in polygons]


def _corners(ring: list[Any]) -> list[tuple[float, float]]:
    return [(float(east), float(north)) for east, north, *_ in ring]


def _members(node: Any, collection: str, key: str, depth: int = 0) -> Iterator[Any]:
    """The node itself or, from a collection or a bare list, all that it holds."""
    if depth > _DEPTH:
        raise InputError(f"Its collections are nested over {_DEPTH} deep.")
    if isinstance(node, list) or _kind(node) == collection:
        for member in node if isinstance(node, list) else node[key]:
            yield from _members(member, collection, key, depth + 1)
    else:
        yield node


def _kind(node: Any) -> str:
    return str(node.get("type", "")).strip().lower()


def _name(fields: dict[str, Any]) -> str | None:
    lowered = {key.strip().lower(): value for key, value in fields.items()}
    names = (lowered[key] for key in _NAME_KEYS if lowered.get(key) not in (None, ""))
    return next((str(name).strip() for name in names), None)


def _placed(
    shapes: list[Shape], crs: str | None, frame: str, frame_is_given: bool, notes: list[str]
) -> tuple[list[Shape], str]:
    """The shapes in a frame's metres, and that frame. Degrees are never taken for metres."""
    corners = [c for _, polygons in shapes for rings in polygons for ring in rings for c in ring]
    xy = np.array(corners, np.float64).reshape(-1, 2)
    if not len(xy) or crs == LOCAL:
        return shapes, frame
    if crs is None or counts_degrees(crs):
        on_earth = is_geographic(frame)
        if not (np.abs(xy) <= (360 if on_earth or crs else 180, 90)).all():
            if crs or on_earth:
                _refuse_wrong_degrees(xy)
            if crs:
                notes.append(f"Its coordinates can't be degrees, so they are metres in {frame}.")
            return shapes, frame
        if on_earth:
            return _converted(shapes, crs or WGS84, frame), frame
        if np.ptp(xy, axis=0).max() < _DEGREES_EXTENT:
            raise InputError(
                f"Its coordinates are degrees, and the frame {frame!r} has no place on Earth. "
                "Give --frame EPSG:CODE, as `trackseal tracks` shows it, or use metres."
            )
    elif is_geographic(frame):
        return (shapes if crs == frame else _converted(shapes, crs, frame)), frame
    elif not frame_is_given:
        if not is_geographic(crs):
            raise InputError(f"Its crs is {crs[:60]}. Give --frame EPSG:CODE, a frame in metres.")
        notes.append(f"The zones are in its crs, {crs}. For metres in {frame}, give --frame.")
        return shapes, crs
    if crs:
        notes.append(f"Its crs, {crs[:60]}, was not used: {frame} has no place on Earth.")
    return shapes, frame


def _refuse_wrong_degrees(xy: Floats) -> None:
    """Raise for corners beyond the range of degrees that can't be metres either."""
    if np.ptp(xy, axis=0).max() < _DEGREES_EXTENT and np.abs(xy).max() < _MOST_WRONG_DEGREES:
        longitude, latitude = (axis[np.abs(axis).argmax()] for axis in xy.T)
        fault = f"the longitude {longitude:.10g} is beyond 360"
        if abs(longitude) <= 360:
            fault = f"the latitude {latitude:.10g} is beyond 90"
        raise InputError(
            f"Its coordinates look like degrees, but {fault}. Give longitude and then latitude."
        )


def _converted(shapes: list[Shape], crs: str, frame: str) -> list[Shape]:
    convert = projection(frame, crs).itransform
    return [
        (
            name,
            [[np.round(list(convert(ring)), 3).tolist() for ring in rings] for rings in polygons],
        )
        for name, polygons in shapes
    ]
