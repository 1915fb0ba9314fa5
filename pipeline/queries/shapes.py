"""The shapes of zones: from coordinates, GeoJSON, and the rooms of a RuView WorldGraph."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.events import limits
from pipeline.events.annotations import Zone
from pipeline.events.errors import InputError, validated
from pipeline.events.text import read_text
from pipeline.kernels.degrees import is_geographic, projection

_FILE_BYTES = 32 * 2**20
_NAME_KEYS = ("name", "title", "label", "id")
# No site's zones are this small in metres, so such coordinates are degrees.
_DEGREES_EXTENT = 0.2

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


def zones_in(document: Any, path: Path, frame: str) -> list[Zone]:
    """`path` names the document in errors, and a lone polygon that has no name."""
    try:
        shapes = list(_rooms(document)) or _placed(list(_features(document, path.stem)), frame)
        zones: dict[str, list[list[Any]]] = {}
        for name, polygons in shapes:
            zones.setdefault(name, []).extend(polygons)
        if not zones:
            raise InputError("It holds no GeoJSON polygon, and no WorldGraph room with bounds_enu.")
        return [
            validated(Zone, "The zone", name=name, frame=frame, polygons=zones[name])
            for name in zones
        ]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} is neither GeoJSON nor a WorldGraph: a field is missing or has the wrong "
            f"form ({str(error)[:80]})."
        ) from None


def read_document(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return json.loads(read_text(file, path, _FILE_BYTES, "Import it in parts."))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.") from None


def _rooms(document: Any) -> Iterator[Shape]:
    """Every object with `bounds_enu`, wherever the graph keeps its nodes."""
    waiting = [document]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and isinstance(bounds := node.get("bounds_enu"), dict):
            name = _name(node)
            if name is None or bounds["shape"] != "rectangle":
                raise InputError(
                    f"The room {name!r} needs a name and a rectangle. Add other shapes with "
                    "`trackseal zones add NAME --polygon`."
                )
            yield name, [[box_ring([bounds[k] for k in ("min_e", "min_n", "max_e", "max_n")])]]
        elif isinstance(node, dict | list):
            waiting.extend(reversed(node.values() if isinstance(node, dict) else node))


def _features(document: Any, stem: str) -> Iterator[Shape]:
    features = document["features"] if document["type"] == "FeatureCollection" else [document]
    for number, feature in enumerate(features, 1):
        geometry = (feature["geometry"] if feature["type"] == "Feature" else feature) or {}
        if geometry.get("type") not in ("Polygon", "MultiPolygon"):
            continue
        name = _name(feature.get("properties") or {}) or _name(feature)
        if name is None and len(features) > 1:
            raise InputError(f"Feature {number} has no name. Give it a 'name' property.")
        given = geometry["coordinates"]
        polygons = [given] if geometry["type"] == "Polygon" else given
        yield name or stem, [[[c[:2] for c in ring] for ring in rings] for rings in polygons]


def _name(fields: dict[str, Any]) -> str | None:
    lowered = {key.strip().lower(): value for key, value in fields.items()}
    names = (lowered[key] for key in _NAME_KEYS if lowered.get(key) not in (None, ""))
    return next((str(name).strip() for name in names), None)


def _placed(shapes: list[Shape], frame: str) -> list[Shape]:
    """Degrees are projected into an EPSG frame, and are never taken for a local frame's metres."""
    corners = [c for _, polygons in shapes for rings in polygons for ring in rings for c in ring]
    xy = np.array(corners, np.float64).reshape(-1, 2)
    if not len(xy) or not (np.abs(xy) <= (180, 90)).all():
        return shapes
    if not is_geographic(frame):
        if np.ptp(xy, axis=0).max() < _DEGREES_EXTENT:
            raise InputError(
                f"Its coordinates are degrees, and the frame {frame!r} has no place on Earth. "
                "Give --frame EPSG:CODE, as `trackseal tracks` shows it, or use metres."
            )
        return shapes
    project = projection(frame).itransform
    return [
        (
            name,
            [[np.round(list(project(ring)), 3).tolist() for ring in rings] for rings in polygons],
        )
        for name, polygons in shapes
    ]
