"""GeoJSON (RFC 7946): one feature for each unbroken stretch."""

from typing import Any

import numpy as np
import orjson

from pipeline.api.degrees import is_geographic, to_degrees
from pipeline.api.export.selection import Line, Selection
from pipeline.api.export.target import Sink
from pipeline.api.export.text import rfc3339
from pipeline.events.errors import InputError
from pipeline.events.json_output import to_json

# Says "plain metres" to GDAL and QGIS, which otherwise take every GeoJSON for degrees.
_LOCAL_CRS = {"type": "name", "properties": {"name": 'LOCAL_CS["local",UNIT["metre",1]]'}}


def write_geojson(selection: Selection, sink: Sink) -> None:
    head: dict[str, Any] = {"type": "FeatureCollection"}
    if _is_local(selection):
        head["crs"] = _LOCAL_CRS
    sink.write(orjson.dumps(head)[:-1] + b',"features":[')
    separator = b"\n"
    for line in selection.lines():
        sink.write(separator + orjson.dumps(_feature(line)))
        separator = b",\n"
    sink.write(b"\n]}\n")


def _is_local(selection: Selection) -> bool:
    frames = sorted({piece.frame for _, piece in selection.again(source=selection.source)})
    local = [frame for frame in frames if not is_geographic(frame)]
    if local and (mapped := [frame for frame in frames if frame not in local]):
        raise InputError(
            f"One GeoJSON file can't hold both degrees (frame {mapped[0]!r}) and local metres "
            f"(frame {local[0]!r}). Choose with --frame or --track."
        )
    if local:
        selection.warnings.append(
            f"The frame {local[0]!r} has no place on Earth, so the coordinates are its metres, "
            "not degrees. A web map will draw them in the wrong place."
        )
    return bool(local)


def _feature(line: Line) -> dict[str, Any]:
    rows, on_earth = line.rows, is_geographic(line.frame)
    points = rows.xyz.copy()
    if on_earth:
        latitude, longitude = to_degrees(line.frame, points[:, 0], points[:, 1])
        if not np.isfinite(latitude + longitude).all():
            raise InputError(
                f"{line.track!r} has positions that lie outside {line.frame}, and so have no "
                "degrees. Export it as CSV or Parquet."
            )
        # Past 180 degrees rather than back round the globe. Nine decimals are 0.1 mm.
        points[:, 0] = np.unwrap(longitude, period=360).round(9)
        points[:, 1] = latitude.round(9)
    single = len(rows) == 1
    properties = {
        "track": line.track,
        "frame": line.frame,
        "stretch": line.stretch,
        "units": "degrees" if on_earth else "metres",
        "from_ns": rows.t_ns.min(),
        "to_ns": rows.t_ns.max(),
        "error_m": line.error_m,
        "receipts": line.receipts,
        "provisional": line.provisional,
    }
    return {
        "type": "Feature",
        "properties": {**to_json(properties), "times": rfc3339(rows.t_ns)},
        "geometry": {
            "type": "Point" if single else "LineString",
            "coordinates": (points[0] if single else points).tolist(),
        },
    }
