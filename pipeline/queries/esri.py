"""Esri JSON, as ArcGIS writes it, turned into GeoJSON."""

from typing import Any

import numpy as np

from pipeline.events.errors import InputError
from pipeline.kernels.degrees import LOCAL, crs_named
from pipeline.late_imports import IMPORT_LOCK

# Esri's own codes for Web Mercator, which its servers still send.
_EPSG_OF = {102100: 3857, 102113: 3857, 900913: 3857}
_WITHOUT_AREA = {"x": "Point", "points": "MultiPoint", "paths": "Line", "curvePaths": "Line"}
_CORNER_KEYS = ("xmin", "ymin", "xmax", "ymax")
_SHAPE_KEYS = {"rings", "curveRings", "xmin", *_WITHOUT_AREA}
_RINGS = 1000


def as_geojson(document: Any) -> Any:
    """A feature set, a feature or a geometry. GeoJSON with a `spatialReference` gains a `crs`."""
    if not isinstance(document, dict):
        return document
    lone = document if "geometry" in document or "type" in document else {"geometry": document}
    features = document.get("features", [lone])
    if not isinstance(features, list) or not all(isinstance(each, dict) for each in features):
        return document
    geometries = [each.get("geometry") or {} for each in features]
    references = filter(None, (each.get("spatialReference") for each in (document, *geometries)))
    systems = sorted(set(map(_crs, references)))
    if len(systems) > 1:
        both = " and ".join(name[:40] for name in systems[:2])
        raise InputError(f"Its shapes are in {both}. Export them in one spatialReference.")
    if any(map(_is_esri, geometries)):
        document = {
            "type": "FeatureCollection",
            "features": [
                {"properties": each.get("attributes"), "geometry": _geometry(geometry)}
                for each, geometry in zip(features, geometries, strict=True)
            ],
        }
    return {**document, "crs": document.get("crs") or systems[0]} if systems else document


def _is_esri(geometry: dict[str, Any]) -> bool:
    return "type" not in geometry and not _SHAPE_KEYS.isdisjoint(geometry)


def _crs(reference: dict[str, Any]) -> str:
    code = reference.get("latestWkid") or reference.get("wkid")
    names = [f"EPSG:{_EPSG_OF.get(code, code)}", f"ESRI:{code}"] if code else []
    names += [str(reference[key]) for key in ("wkt2", "wkt") if reference.get(key)]
    for name in names:
        if crs := crs_named(name):
            return name if crs == LOCAL else crs
    raise InputError(
        f"Its spatialReference, {str(reference)[:80]}, is not known. Give an EPSG code as its wkid."
    )


def _geometry(geometry: dict[str, Any]) -> dict[str, Any] | None:
    if "curveRings" in geometry:
        raise InputError("It has curves (curveRings). Export it with straight sides.")
    if geometry.get("rings"):
        return {"type": "MultiPolygon", "coordinates": _polygons(geometry["rings"])}
    if geometry.get("xmin") is not None:
        x0, y0, x1, y1 = (geometry[key] for key in _CORNER_KEYS)
        return {"type": "Polygon", "coordinates": [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)]]}
    return next(({"type": kind} for key, kind in _WITHOUT_AREA.items() if key in geometry), None)


def _polygons(rings: list[Any]) -> list[list[Any]]:
    """Outlines and holes come in one list. Nesting tells them apart, as many files mix up turns."""
    with IMPORT_LOCK:
        import shapely  # slow to import, and no query needs it

    if len(rings) > _RINGS:
        raise InputError(f"A shape has over {_RINGS:,} rings. Simplify it.")
    corners = [np.array([corner[:2] for corner in ring], np.float64) for ring in rings]
    if not all(np.isfinite(ring).all() and len(ring) >= 3 for ring in corners):
        raise InputError("A ring needs 3 or more corners, as finite numbers.")
    shapes = list(map(shapely.Polygon, corners))
    polygons: dict[int, list[Any]] = {}
    larger: list[int] = []
    for place in sorted(range(len(rings)), key=lambda place: -shapes[place].area):
        inside = shapes[place].representative_point()
        parent = next((other for other in reversed(larger) if shapes[other].contains(inside)), -1)
        polygons.setdefault(parent if parent in polygons else place, []).append(rings[place])
        larger.append(place)
    return list(polygons.values())
